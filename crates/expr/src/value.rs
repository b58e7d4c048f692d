use debuginfo::types::{Space, Type};

use crate::number::Scalar;
use crate::{Error, Memory, Result, Unavailable, invalid};

/// No more is ever copied at once, as by an assignment or into the history.
const MAX_COPY_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub space: Space,
    pub offset: u64,
}

impl Address {
    pub fn generic(offset: u64) -> Self {
        Self { space: Space::Generic, offset }
    }

    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Memory(Address),
    /// Out of registers, or computed. A byte that was optimised away is `None`.
    Bytes(Vec<Option<u8>>),
}

impl Place {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.iter().copied().map(Some).collect())
    }

    pub(crate) fn part(&self, offset: u64, size: u64) -> Self {
        match self {
            Self::Memory(address) => Self::Memory(address.plus(offset)),
            Self::Bytes(bytes) => Self::Bytes(
                bytes.iter().skip(offset as usize).take(size as usize).copied().collect(),
            ),
        }
    }

    pub(crate) fn read(&self, offset: u64, size: u64, memory: &dyn Memory) -> Result<Vec<u8>> {
        if size > MAX_COPY_BYTES {
            return invalid(format!("The value takes {size} bytes, and the limit is 1 MiB."));
        }
        match self {
            Self::Memory(address) => {
                let mut bytes = vec![0; size as usize];
                memory.read(address.plus(offset), &mut bytes)?;
                Ok(bytes)
            }
            Self::Bytes(bytes) => {
                let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..size as usize));
                let part = part.ok_or_else(|| Error::Invalid("No such element.".to_owned()))?;
                Ok(part.iter().copied().collect::<Option<_>>().ok_or(Unavailable::OptimizedOut)?)
            }
        }
    }

    /// At most 16 bytes, as a little-endian number.
    pub(crate) fn number(&self, offset: u64, size: u64, memory: &dyn Memory) -> Result<u128> {
        let bytes = self.read(offset, size, memory)?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte)))
    }

    /// A bit field, sign-extended if its type is signed.
    pub(crate) fn bits(
        &self,
        field: BitField,
        scalar: Scalar,
        memory: &dyn Memory,
    ) -> Result<u128> {
        let (offset, size) = field.bytes();
        Ok(field.extend(self.number(offset, size, memory)? >> (field.offset % 8), scalar))
    }

    /// Where a virtual base lies within the object that is here.
    pub(crate) fn virtual_base_offset(&self, slot: i64, memory: &dyn Memory) -> Result<u64> {
        let table = Address::generic(self.number(0, 8, memory)? as u64);
        Ok(Self::Memory(table).number(slot as u64, 8, memory)? as u64)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BitField {
    pub offset: u64,
    pub width: u32,
}

impl BitField {
    /// The offset and count of the bytes that it touches.
    pub fn bytes(self) -> (u64, u64) {
        (self.offset / 8, (self.offset % 8 + u64::from(self.width)).div_ceil(8))
    }

    pub fn extend(self, number: u128, scalar: Scalar) -> u128 {
        crate::number::extend(number, self.width, scalar.is_signed())
    }
}

#[derive(Clone)]
pub struct Value {
    pub ty: Type,
    pub place: Place,
}

impl Value {
    pub fn of_number(ty: Type, number: u128) -> Self {
        Self { place: Place::of_bytes(&number.to_le_bytes()[..ty.size().min(16) as usize]), ty }
    }

    /// A copy that later changes to memory don't reach. What is too large, or no data, stays put.
    pub fn snapshot(&self, memory: &dyn Memory) -> Result<Self> {
        let size = self.ty.size();
        let is_code = matches!(self.ty.kind(), debuginfo::types::Kind::Function { .. });
        if is_code || size == 0 || size > MAX_COPY_BYTES || matches!(self.place, Place::Bytes(_)) {
            return Ok(self.clone());
        }
        Ok(Self { ty: self.ty.clone(), place: Place::of_bytes(&self.place.read(0, size, memory)?) })
    }

    /// Where it points, if it is a pointer or an integer; else where it is.
    pub fn as_address(&self, memory: &dyn Memory) -> Result<Address> {
        let space = match self.ty.kind() {
            debuginfo::types::Kind::Pointer { space, .. } => *space,
            _ => Space::Generic,
        };
        match (Scalar::of(&self.ty), &self.place) {
            (Some(scalar @ Scalar::Integer { .. }), place) => {
                let number = scalar.normalize(place.number(0, scalar.size(), memory)?);
                Ok(Address { space, offset: number as u64 })
            }
            (None, Place::Memory(address)) => Ok(*address),
            _ => invalid(format!("A value of type {} is not an address.", self.ty)),
        }
    }
}
