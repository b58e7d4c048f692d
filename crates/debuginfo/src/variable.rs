//! A variable's type, and where its value is kept.

use gimli::{AttributeValue, constants as dw};

use crate::dwarf::Entry;
use crate::location::Expression;
use crate::types::{Space, Type};
use crate::{FileAddr, Result, type_reader};

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    entry: Entry,
}

#[derive(Clone)]
pub enum Storage {
    Computed(Expression),
    /// Little-endian, and perhaps longer than the type.
    Constant(Vec<u8>),
    OptimizedOut,
}

impl Variable {
    pub(crate) fn new(entry: Entry) -> Option<Self> {
        Some(Self { name: entry.name()?, entry })
    }

    /// The same for all instances of one source variable.
    pub(crate) fn declaration(&self) -> Option<u64> {
        self.entry.origins().last().map(|entry| entry.id())
    }

    /// Whether it lives outside every frame.
    pub(crate) fn is_static(&self) -> bool {
        match self.storage(None) {
            Ok(Storage::Computed(expression)) => expression.is_fixed_address(),
            storage => matches!(storage, Ok(Storage::Constant(_))),
        }
    }

    pub fn is_parameter(&self) -> bool {
        self.entry.tag() == dw::DW_TAG_formal_parameter
    }

    pub fn ty(&self) -> Result<Type> {
        type_reader::type_of(&self.entry)
    }

    /// With the lengths that its variable-length arrays have in one frame.
    pub fn ty_with_bounds(&self, bound: type_reader::Bound<'_>) -> Result<Type> {
        type_reader::type_with_bounds(&self.entry, bound)
    }

    /// The address space of its address, if it has one.
    pub fn space(&self) -> Space {
        Space::of_address_class(self.entry.number(dw::DW_AT_address_class))
    }

    /// The symbol by which other modules know it, and may have replaced it.
    pub fn exported_as(&self) -> Option<String> {
        self.entry.holder_of(dw::DW_AT_external)?;
        Some(self.entry.linkage_name().unwrap_or_else(|| self.name.clone()))
    }

    /// For a variable with no location: the one thread-local symbol that has its name.
    pub(crate) fn storage_among(&self, thread_locals: &[(String, u64)]) -> Option<Storage> {
        let own = self.entry.qualified_name()?;
        let mut offsets = thread_locals.iter().filter(|it| crate::names::demangle(&it.0) == own);
        let (_, offset) = offsets.next()?;
        let code =
            [&[dw::DW_OP_const8u.0], &offset.to_le_bytes()[..], &[dw::DW_OP_form_tls_address.0]];
        let is_unique = offsets.all(|(_, other)| other == offset);
        is_unique.then(|| Storage::Computed(Expression::standalone(&code.concat())))
    }

    /// Whether nvcc compiled it. Its host code has a stand-in for each `__device__` variable.
    pub fn is_from_cuda_source(&self) -> bool {
        let unit = self.entry.unit.raw.name.as_ref().map(crate::dwarf::text);
        unit.is_some_and(|name| name.ends_with(".cu") || name.contains(".cudafe1."))
    }

    /// Whether it is kept anywhere, at any time.
    pub fn has_location(&self) -> bool {
        self.entry.holder_of(dw::DW_AT_location).is_some()
    }

    /// `pc` matters only for a local variable.
    pub fn storage(&self, pc: Option<FileAddr>) -> Result<Storage> {
        if let Some(holder) = self.entry.holder_of(dw::DW_AT_location) {
            let expression = Expression::of(&holder, dw::DW_AT_location, pc)?;
            return Ok(expression.map_or(Storage::OptimizedOut, Storage::Computed));
        }
        let constant = self.entry.holder_of(dw::DW_AT_const_value).and_then(|e| constant(&e));
        Ok(constant.map_or(Storage::OptimizedOut, Storage::Constant))
    }
}

/// The bytes of an entry's `DW_AT_const_value`.
pub(crate) fn constant(entry: &Entry) -> Option<Vec<u8>> {
    let number: i128 = match entry.attribute(dw::DW_AT_const_value)? {
        AttributeValue::Block(bytes) => return Some(bytes.bytes().to_vec()),
        AttributeValue::Sdata(number) => number.into(),
        AttributeValue::Data16(number) => number as i128,
        other => match other.udata_value() {
            Some(number) => number.into(),
            None => return Some((entry.string(dw::DW_AT_const_value)? + "\0").into_bytes()),
        },
    };
    Some(number.to_le_bytes().to_vec())
}
