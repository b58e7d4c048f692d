//! Builds types from their entries.

use std::cell::OnceCell;

use gimli::{AttributeValue, Reader, constants as dw};

use crate::dwarf::Entry;
use crate::location::Expression;
use crate::types::{Encoding, Enum, FloatKind, Kind, Member, MemberPosition, Record, Space, Type};
use crate::{Result, damaged, index, names, variable};

/// How many entries one type may be made of, not counting members. It ends cycles.
const MAX_PARTS: u32 = 500;
const DEFAULTED_IN_CLASS: u64 = 1;
/// nvcc describes a base class as a member with this prefix.
const DEVICE_BASE_PREFIX: &str = "__b_";

/// The type that an entry's `DW_AT_type` names.
pub(crate) fn type_of(entry: &Entry) -> Result<Type> {
    Builder { parts: 0, bound: &|_| None }.target(entry)
}

/// Works out the bound of a variable-length array.
pub type Bound<'a> = &'a dyn Fn(&Expression) -> Option<u64>;

pub(crate) fn type_with_bounds(entry: &Entry, bound: Bound<'_>) -> Result<Type> {
    Builder { parts: 0, bound }.target(entry)
}

/// The type that an entry is.
pub(crate) fn read(entry: &Entry) -> Result<Type> {
    Builder { parts: 0, bound: &|_| None }.read(entry)
}

struct Builder<'a> {
    parts: u32,
    bound: Bound<'a>,
}

impl Builder<'_> {
    fn target(&mut self, entry: &Entry) -> Result<Type> {
        let holder = entry.holder_of(dw::DW_AT_type);
        match holder.map(|holder| holder.follow(dw::DW_AT_type)).transpose()?.flatten() {
            Some(target) => self.read(&target),
            None => Ok(Type::new(Kind::Void)),
        }
    }

    fn read(&mut self, entry: &Entry) -> Result<Type> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(damaged("a type refers to itself"));
        }
        let name = || entry.qualified_name().unwrap_or_default();
        let space = Space::of_address_class(entry.number(dw::DW_AT_address_class));
        let kind = match entry.tag() {
            dw::DW_TAG_base_type => return Ok(base(entry)),
            dw::DW_TAG_array_type => return self.array(entry),
            dw::DW_TAG_structure_type => return Ok(record(entry, "struct")),
            dw::DW_TAG_class_type => return Ok(record(entry, "class")),
            dw::DW_TAG_union_type => return Ok(record(entry, "union")),
            dw::DW_TAG_atomic_type | dw::DW_TAG_template_type_parameter => {
                return self.target(entry);
            }
            dw::DW_TAG_enumeration_type => Kind::Enum(self.enumeration(entry)?),
            dw::DW_TAG_pointer_type => Kind::Pointer { target: self.target(entry)?, space },
            tag @ (dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type) => {
                let is_rvalue = tag == dw::DW_TAG_rvalue_reference_type;
                Kind::Reference { target: self.target(entry)?, space, is_rvalue }
            }
            dw::DW_TAG_typedef => Kind::Alias { name: name(), target: self.target(entry)? },
            dw::DW_TAG_const_type => self.qualified("const", entry)?,
            dw::DW_TAG_volatile_type => self.qualified("volatile", entry)?,
            dw::DW_TAG_restrict_type => self.qualified("__restrict__", entry)?,
            dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine => {
                let mut parameters = Vec::new();
                for child in entry.children()? {
                    if child.tag() == dw::DW_TAG_formal_parameter {
                        parameters.push(self.target(&child)?);
                    }
                }
                Kind::Function { result: self.target(entry)?, parameters }
            }
            dw::DW_TAG_unspecified_type if name().contains("nullptr") => {
                Kind::Alias { name: name(), target: Type::new(Kind::Void).pointer_in(space) }
            }
            dw::DW_TAG_unspecified_type => Kind::Void,
            dw::DW_TAG_ptr_to_member_type => {
                let is_method = matches!(self.target(entry)?.kind(), Kind::Function { .. });
                let size = if is_method { 16 } else { 8 };
                return Ok(Type::base("<pointer to member>", size, Encoding::Opaque));
            }
            _ => return Err(damaged("a variable's type is not a type")),
        };
        Ok(Type::new(kind))
    }

    fn qualified(&mut self, qualifier: &'static str, entry: &Entry) -> Result<Kind> {
        Ok(Kind::Qualified { qualifier, target: self.target(entry)? })
    }

    fn array(&mut self, entry: &Entry) -> Result<Type> {
        let mut element = self.target(entry)?;
        for dimension in entry.children()?.iter().take(MAX_PARTS as usize).rev() {
            let computed =
                || (self.bound)(&Expression::of(dimension, dw::DW_AT_upper_bound, None).ok()??);
            let from_bound = || {
                dimension.number(dw::DW_AT_upper_bound).or_else(computed).map(|n| n.wrapping_add(1))
            };
            // An `extern __shared__` array, or a flexible member, has a count of 0.
            let count = dimension.number(dw::DW_AT_count).or_else(from_bound).filter(|&n| n != 0);
            element = Type::new(Kind::Array { element, count });
        }
        Ok(match entry.attribute(dw::DW_AT_GNU_vector) {
            Some(_) => {
                Type::new(Kind::Qualified { qualifier: crate::types::VECTOR, target: element })
            }
            None => element,
        })
    }

    fn enumeration(&mut self, entry: &Entry) -> Result<Enum> {
        let name = entry.qualified_name().unwrap_or_default();
        let scope = if entry.flag(dw::DW_AT_enum_class) {
            format!("{name}::").into()
        } else {
            entry.qualifier()
        };
        let mut enumerators = Vec::new();
        for child in entry.children()? {
            let value = variable::constant(&child).and_then(|bytes| bytes.try_into().ok());
            if let (Some(own), Some(value)) = (child.name(), value) {
                enumerators.push((format!("{scope}{own}"), i128::from_le_bytes(value)));
            }
        }
        let underlying = self.target(entry)?;
        let signed = match underlying.kind() {
            Kind::Base { encoding, .. } => matches!(
                encoding,
                Encoding::Integer { signed: true } | Encoding::Character { signed: true }
            ),
            _ => enumerators.iter().any(|(_, value)| *value < 0),
        };
        let size = entry.number(dw::DW_AT_byte_size).unwrap_or(underlying.size()).clamp(1, 16);
        Ok(Enum { name, size, signed, enumerators })
    }
}

fn base(entry: &Entry) -> Type {
    let name = entry.name().unwrap_or_default();
    let size = entry.number(dw::DW_AT_byte_size).unwrap_or(0);
    let float = |size| match size {
        2 if name.contains("bf") => Some(FloatKind::BFloat),
        2 => Some(FloatKind::Half),
        4 => Some(FloatKind::Single),
        8 => Some(FloatKind::Double),
        16 if name.ends_with("long double") && entry.dwarf.has_x87 => Some(FloatKind::Extended),
        16 if name.ends_with("long double") && !entry.dwarf.is_device => Some(FloatKind::Quad),
        _ => None,
    };
    let is_integer_size = matches!(size, 1 | 2 | 4 | 8 | 16);
    let encoding = match entry.attribute(dw::DW_AT_encoding) {
        Some(AttributeValue::Encoding(encoding)) => match encoding {
            dw::DW_ATE_float => float(size).map(Encoding::Float),
            dw::DW_ATE_complex_float => float(size / 2).map(Encoding::Complex),
            _ if !is_integer_size => None,
            dw::DW_ATE_boolean => Some(Encoding::Bool),
            dw::DW_ATE_signed => Some(Encoding::Integer { signed: true }),
            dw::DW_ATE_unsigned | dw::DW_ATE_UTF => Some(Encoding::Integer { signed: false }),
            dw::DW_ATE_signed_char => Some(Encoding::Character { signed: true }),
            dw::DW_ATE_unsigned_char => Some(Encoding::Character { signed: false }),
            _ => None,
        },
        _ => None,
    };
    let name = match name.as_str() {
        "short int" => "short",
        "short unsigned int" => "unsigned short",
        "long int" => "long",
        "long unsigned int" => "unsigned long",
        "long long int" => "long long",
        "long long unsigned int" => "unsigned long long",
        other => other,
    };
    Type::base(name, size, encoding.unwrap_or(Encoding::Opaque))
}

fn record(entry: &Entry, keyword: &'static str) -> Type {
    let name = entry.qualified_name().unwrap_or_default();
    // CUDA's headers wrap these numbers in structs.
    match name.as_str() {
        "__half" => return Type::base(&name, 2, Encoding::Float(FloatKind::Half)),
        "__nv_bfloat16" => return Type::base(&name, 2, Encoding::Float(FloatKind::BFloat)),
        _ => {}
    }
    let entry = match entry.flag(dw::DW_AT_declaration) {
        true => definition(entry, &name),
        false => Some(entry.clone()),
    };
    let size = entry.as_ref().and_then(|entry| entry.number(dw::DW_AT_byte_size)).unwrap_or(0);
    Type::new(Kind::Record(Record { name, keyword, size, entry, members: OnceCell::new() }))
}

/// A class may be defined in one unit only, and declared in the others.
fn definition(declaration: &Entry, name: &str) -> Option<Entry> {
    let dwarf = &declaration.dwarf;
    let mentions = dwarf.index().find(name, index::Kind::Type);
    mentions.filter_map(|at| dwarf.entry(at.unit, at.offset).ok()).find(|entry| {
        entry.tag() != dw::DW_TAG_typedef && entry.qualified_name().as_deref() == Some(name)
    })
}

pub(crate) fn members(record: &Entry) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for entry in record.children()? {
        let inherits = entry.tag() == dw::DW_TAG_inheritance;
        let is_static = entry.flag(dw::DW_AT_declaration) || entry.flag(dw::DW_AT_external);
        if !inherits && (entry.tag() != dw::DW_TAG_member || is_static) {
            continue;
        }
        let (name, ty) = (entry.name().unwrap_or_default(), type_of(&entry)?);
        let is_base = inherits || entry.dwarf.is_device && name.starts_with(DEVICE_BASE_PREFIX);
        let name = if is_base { ty.to_string() } else { name };
        members.push(Member { name, is_base, position: position(&entry, &ty)?, ty });
    }
    Ok(members)
}

pub(crate) fn manages_itself(record: &Entry) -> Option<bool> {
    let (own_name, mut has_deleted) = (record.name().unwrap_or_default(), false);
    let is_own = |name: &str| names::base(name) == names::base(&own_name);
    for entry in record.children().ok()? {
        let name = entry.name().unwrap_or_default();
        let copies = || {
            let method = read(&entry).ok()?;
            let Kind::Function { parameters, .. } = method.kind() else { return None };
            let Kind::Reference { target, .. } = parameters.get(1)?.kind() else { return None };
            is_own(&target.resolved().to_string()).then_some(())
        };
        let is_special = name.starts_with('~') || is_own(&name) && copies().is_some();
        let is_defaulted = entry.number(dw::DW_AT_defaulted) == Some(DEFAULTED_IN_CLASS);
        has_deleted |= is_special && entry.flag(dw::DW_AT_deleted);
        if entry.die.has_attr(dw::DW_AT_virtuality)
            || is_special && !is_defaulted && !entry.flag(dw::DW_AT_deleted)
        {
            return Some(true);
        }
    }
    (!has_deleted).then_some(false)
}

fn position(member: &Entry, ty: &Type) -> Result<MemberPosition> {
    let offset = match member.attribute(dw::DW_AT_data_member_location) {
        None => 0,
        Some(value) => match (value.udata_value(), value.exprloc_value()) {
            (Some(offset), _) => offset,
            (None, Some(gimli::Expression(mut code))) => match gimli::DwOp(code.read_u8()?) {
                dw::DW_OP_plus_uconst => code.read_uleb128()?,
                dw::DW_OP_dup => return virtual_base(code),
                _ => return Err(damaged("a member's offset has an unknown form")),
            },
            _ => return Err(damaged("a member's offset has an unknown form")),
        },
    };
    let Some(width) = member.number(dw::DW_AT_bit_size) else {
        return Ok(MemberPosition::Bytes(offset));
    };
    let from_top = member.die.attr(dw::DW_AT_bit_offset).and_then(|attribute| {
        attribute.udata_value().map(i128::from).or(attribute.sdata_value().map(i128::from))
    });
    let bits = match (member.number(dw::DW_AT_data_bit_offset), from_top) {
        (Some(bits), _) => bits.into(),
        // The older form counts from the most significant bit of the storage unit.
        (None, Some(from_top)) => {
            let unit = member.number(dw::DW_AT_byte_size).unwrap_or(ty.size());
            (i128::from(offset) + i128::from(unit)) * 8 - from_top - i128::from(width)
        }
        (None, None) => i128::from(offset) * 8,
    };
    match (u64::try_from(bits), width) {
        (Ok(offset), 1..=120) => Ok(MemberPosition::Bits { offset, width: width as u32 }),
        _ => Err(damaged("a bit field is out of range")),
    }
}

/// The Itanium ABI's `dup, deref, N, minus, deref, plus`, after its first operation.
fn virtual_base(mut code: crate::Bytes) -> Result<MemberPosition> {
    let unknown = || damaged("a virtual base's offset has an unknown form");
    code.skip(1)?;
    let distance = match gimli::DwOp(code.read_u8()?) {
        op if (dw::DW_OP_lit0..=dw::DW_OP_lit31).contains(&op) => (op.0 - dw::DW_OP_lit0.0).into(),
        dw::DW_OP_const1u => code.read_u8()?.into(),
        dw::DW_OP_const2u => code.read_u16()?.into(),
        dw::DW_OP_constu => code.read_uleb128()? as i64,
        _ => return Err(unknown()),
    };
    match gimli::DwOp(code.read_u8()?) {
        dw::DW_OP_minus => Ok(MemberPosition::Virtual { slot: distance.wrapping_neg() }),
        _ => Err(unknown()),
    }
}
