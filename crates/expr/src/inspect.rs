//! Reads a value into the tree that front ends show.

use debuginfo::types::{Encoding, Enum, FloatKind, Kind, Member, MemberPosition, Record, Type};
use protocol::{Field, Format, Run, Value as Shown};

use crate::number::{Scalar, extend, float_text};
use crate::text::quote;
use crate::value::BitField;
use crate::{Address, Error, Memory, Place, Result, Unavailable, Value, builtin};

/// Records and arrays nested more deeply are elided.
const MAX_DEPTH: usize = 20;
/// One value has at most this many parts, unless the limit on elements is higher.
const MAX_PARTS: usize = 20_000;
/// This many equal elements in a row are folded.
const MIN_REPEATS: usize = 10;
/// How much of an array is read at once, and so how long a folded run can be.
const WINDOW_BYTES: u64 = 1 << 20;
/// A string is read in aligned pieces, since the page after its end may not be mapped.
const STRING_PIECE: u64 = 64;

#[derive(Debug, Clone, Copy)]
pub struct Style {
    pub format: Format,
    /// How many elements of an array, or characters of a string, are shown.
    pub elements: usize,
    /// Whether records and arrays are elided.
    pub brief: bool,
}

pub fn inspect(value: &Value, memory: &dyn Memory, style: Style) -> Result<Shown> {
    let mut inspector = Inspector { memory, style, parts_left: MAX_PARTS.max(style.elements) };
    inspector.value(&value.ty, &value.place, &value.place, 0)
}

/// The quoted text at an address, and how many bytes it takes.
pub fn read_string(address: Address, memory: &dyn Memory, limit: usize) -> Result<(String, u64)> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit {
        let at = address.plus(bytes.len() as u64);
        let read = |size| Place::Memory(at).read(0, size, memory);
        let piece = read(STRING_PIECE - at.offset % STRING_PIECE).or_else(|_| read(1))?;
        bytes.extend(piece.iter().take_while(|&&byte| byte != 0));
        if piece.contains(&0) && bytes.len() <= limit {
            return Ok((quote(&bytes, '"'), bytes.len() as u64 + 1));
        }
    }
    Ok((quote(&bytes[..limit], '"') + "...", limit as u64))
}

impl From<Error> for Shown {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(Unavailable::OptimizedOut) => Self::OptimizedOut,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

struct Inspector<'a> {
    memory: &'a dyn Memory,
    style: Style,
    parts_left: usize,
}

impl Inspector<'_> {
    /// `bytes` is `home`, or a copy of it that spares small reads.
    fn value(&mut self, ty: &Type, home: &Place, bytes: &Place, depth: usize) -> Result<Shown> {
        self.parts_left = self.parts_left.saturating_sub(1);
        if let Some(scalar) = Scalar::of(ty) {
            let number = scalar.normalize(bytes.number(0, scalar.size(), self.memory)?);
            return Ok(self.scalar(ty, scalar, number));
        }
        let is_elided = self.style.brief || depth >= MAX_DEPTH || self.parts_left == 0;
        Ok(match (ty.kind(), home) {
            (Kind::Record(_) | Kind::Array { .. }, _) if is_elided => Shown::Elided,
            (Kind::Record(record), _) => self.record(record, home, bytes, depth)?,
            (Kind::Array { element, count: Some(count) }, _) => {
                self.array(element, *count, home, bytes, depth)?
            }
            (Kind::Array { element, .. }, Place::Memory(at)) => {
                self.scalar(&element.pointer_in(at.space), Scalar::ADDRESS, at.offset.into())
            }
            (Kind::Array { .. }, _) => Shown::Elided,
            (Kind::Reference { target, space, .. }, _) => {
                let address = bytes.number(0, 8, self.memory)? as u64;
                let place = Place::Memory(Address { space: *space, offset: address });
                match self.value(target, &place, &place, depth + 1).unwrap_or_else(Shown::from) {
                    Shown::Elided => Shown::Elided,
                    target => Shown::Reference { address, target: target.into() },
                }
            }
            (Kind::Function { .. }, Place::Memory(at)) => {
                Shown::Scalar(format!("{{{ty}}} {}", self.address(at.offset)))
            }
            (&Kind::Base { encoding: Encoding::Complex(kind), size, .. }, _) => {
                let part = |offset| bytes.number(offset, Scalar::Float(kind).size(), self.memory);
                let (real, imaginary) =
                    (float_text(kind, part(0)?), float_text(kind, part(size / 2)?));
                Shown::Scalar(format!("{real} + {imaginary}i"))
            }
            (Kind::Base { size, .. }, _) => {
                let bytes = bytes.read(0, (*size).min(self.style.elements as u64), self.memory)?;
                let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                Shown::Scalar(format!("<bytes of {ty}: {}>", hex.join(" ")))
            }
            _ => Shown::Scalar("void".to_owned()),
        })
    }

    fn record(
        &mut self,
        record: &Record,
        home: &Place,
        bytes: &Place,
        depth: usize,
    ) -> Result<Shown> {
        let Some(members) = record.members()? else {
            return Ok(Shown::Scalar("<incomplete type>".into()));
        };
        let copy = match bytes {
            Place::Memory(_) if record.size <= WINDOW_BYTES => {
                &Place::of_bytes(&bytes.read(0, record.size, self.memory)?)
            }
            _ => bytes,
        };
        let field = |member: &Member| Field {
            name: member.name.clone(),
            is_base: member.is_base,
            value: self.member(member, home, copy, depth).unwrap_or_else(Shown::from),
        };
        Ok(Shown::Record(members.iter().map(field).collect()))
    }

    fn member(
        &mut self,
        member: &Member,
        home: &Place,
        bytes: &Place,
        depth: usize,
    ) -> Result<Shown> {
        let (ty, size) = (&member.ty, member.ty.size());
        match member.position {
            MemberPosition::Bytes(at) => {
                self.value(ty, &home.part(at, size), &bytes.part(at, size), depth + 1)
            }
            MemberPosition::Virtual { slot } => {
                let base = home.part(bytes.virtual_base_offset(slot, self.memory)?, size);
                self.value(ty, &base, &base, depth + 1)
            }
            MemberPosition::Bits { offset, width } => {
                let scalar = Scalar::of(ty).unwrap_or(Scalar::ADDRESS);
                Ok(self.scalar(
                    ty,
                    scalar,
                    bytes.bits(BitField { offset, width }, scalar, self.memory)?,
                ))
            }
        }
    }

    fn array(
        &mut self,
        element: &Type,
        count: u64,
        home: &Place,
        bytes: &Place,
        depth: usize,
    ) -> Result<Shown> {
        let (size, limit) = (element.size().max(1), self.style.elements);
        // Elements that are too large to compare, or partly optimised out, are read one by one.
        let most = count.min(WINDOW_BYTES / size);
        let read = |count: u64| bytes.read(0, count * size, self.memory);
        let window = match read(most).or_else(|_| read(most.min(limit as u64))) {
            Ok(window) => window,
            Err(_) => read(most.min(1)).or_else(|error| match bytes {
                Place::Memory(_) => Err(error),
                Place::Bytes(_) => Ok(Vec::new()),
            })?,
        };
        if is_character(element) && self.style.format == Format::Natural && !window.is_empty() {
            return Ok(Shown::Scalar(character_array(&window, count, limit)));
        }
        let known: Vec<&[u8]> = window.chunks_exact(size as usize).collect();
        let (mut runs, mut index) = (Vec::new(), 0);
        while index < count && runs.len() < limit && self.parts_left > 0 {
            let rest = known.get(index as usize..).unwrap_or_default();
            let equal = rest.iter().take_while(|other| *other == &rest[0]).count();
            let repeats = if equal >= MIN_REPEATS { equal as u64 } else { 1 };
            let offset = index.wrapping_mul(size);
            let copy =
                rest.first().map_or_else(|| bytes.part(offset, size), |own| Place::of_bytes(own));
            let value = self.value(element, &home.part(offset, size), &copy, depth + 1);
            let value = value.unwrap_or_else(Shown::from);
            let is_unreadable = matches!(value, Shown::Unavailable(_));
            runs.push(Run { value, count: repeats });
            index += repeats;
            if is_unreadable || repeats > 1 && index as usize == known.len() {
                break;
            }
        }
        Ok(Shown::Array { runs, truncated: index < count })
    }

    fn scalar(&self, ty: &Type, scalar: Scalar, number: u128) -> Shown {
        if let Some(text) = self.formatted(scalar, number) {
            return Shown::Scalar(text);
        }
        Shown::Scalar(match (ty.kind(), scalar) {
            (_, Scalar::Float(kind)) => float_text(kind, number),
            (Kind::Base { encoding: Encoding::Bool, .. }, _) if number < 2 => {
                (number == 1).to_string()
            }
            (Kind::Enum(enumeration), _) => enumerator(enumeration, scalar, number),
            (Kind::Pointer { target, space }, _) if is_character(target) && number != 0 => {
                let address = Address { space: *space, offset: number as u64 };
                let text = read_string(address, self.memory, self.style.elements);
                format!(
                    "{number:#x} {}",
                    text.map_or_else(|error| format!("<error: {error}>"), |t| t.0)
                )
            }
            (Kind::Pointer { target, .. }, _) => {
                let type_name = (!is_character(target)).then(|| ty.to_string());
                return Shown::Pointer { type_name, text: self.address(number as u64) };
            }
            _ if is_character(ty) => character(scalar, number),
            _ => decimal(scalar, number),
        })
    }

    /// `None` if the value is to be shown as its type suggests.
    fn formatted(&self, scalar: Scalar, number: u128) -> Option<String> {
        let width = scalar.size() as u32 * 8;
        let bits = extend(number, width, false);
        Some(match self.style.format {
            Format::Natural => return None,
            Format::Float if matches!(scalar, Scalar::Float(_)) => return None,
            Format::Float => {
                let double = scalar.convert(number, Scalar::Float(FloatKind::Double)).ok()?;
                float_text(FloatKind::Double, double)
            }
            Format::Hex => format!("{bits:#x}"),
            Format::PaddedHex => format!("0x{bits:0digits$x}", digits = width as usize / 4),
            Format::Octal if bits == 0 => "0".to_owned(),
            Format::Octal => format!("0{bits:o}"),
            Format::Binary => format!("{bits:b}"),
            Format::Signed => (extend(number, width, true) as i128).to_string(),
            Format::Unsigned => bits.to_string(),
            Format::Address => self.address(bits as u64),
            Format::Character => {
                let own = if width == 8 { scalar } else { Scalar::of(&builtin::character())? };
                character(own, scalar.convert(number, own).ok()?)
            }
        })
    }

    fn address(&self, address: u64) -> String {
        match self.memory.symbol_at(address) {
            Some(symbol) => format!("{address:#x} <{symbol}>"),
            None => format!("{address:#x}"),
        }
    }
}

fn is_character(ty: &Type) -> bool {
    matches!(ty.kind(), Kind::Base { encoding: Encoding::Character { .. }, size: 1, .. })
}

fn decimal(scalar: Scalar, number: u128) -> String {
    if scalar.is_signed() { (number as i128).to_string() } else { number.to_string() }
}

fn character(scalar: Scalar, number: u128) -> String {
    format!("{} {}", decimal(scalar, number), quote(&[number as u8], '\''))
}

/// `window` is the start of an array of `count` characters.
fn character_array(window: &[u8], count: u64, limit: usize) -> String {
    let zeros = window.iter().rev().take_while(|&&byte| byte == 0).count();
    let text = &window[..window.len() - zeros];
    if text.len() > limit || (window.len() as u64) < count {
        return quote(&window[..limit.min(window.len())], '"') + "...";
    }
    // The last zero is the terminator, and goes without saying.
    match zeros.saturating_sub(1) {
        few @ ..MIN_REPEATS => quote(&window[..text.len() + few], '"'),
        many if text.is_empty() => format!("'\\000' <repeats {many} times>"),
        many => format!("{}, '\\000' <repeats {many} times>", quote(text, '"')),
    }
}

fn enumerator(enumeration: &Enum, scalar: Scalar, number: u128) -> String {
    let all = || {
        enumeration.enumerators.iter().map(|(name, value)| (name, scalar.normalize(*value as u128)))
    };
    if let Some((name, _)) = all().find(|&(_, value)| value == number) {
        return name.clone();
    }
    let flags: Vec<_> = all().filter(|(_, value)| number & value != 0).collect();
    let are_flags = all().all(|(_, value)| value.count_ones() <= 1);
    if !are_flags || number == 0 || flags.iter().fold(0, |all, (_, value)| all | value) != number {
        return decimal(scalar, number);
    }
    format!("({})", flags.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" | "))
}
