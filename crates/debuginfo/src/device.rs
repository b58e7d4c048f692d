//! Where a cubin keeps its PTX registers: the `.nv_debug_info_reg_sass` section.

use std::collections::HashMap;

use gimli::Reader;

use crate::location::RegisterNumber;
use crate::{FileAddr, Result, slice};

/// A place that holds 32 bits, or fewer, of a PTX register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    Register(u32),
    HalfRegister {
        register: u32,
        high: bool,
    },
    Predicate(u32),
    UniformRegister(u32),
    UniformPredicate(u32),
    /// In local memory, at an offset from the address in a register.
    Spilled {
        register: u32,
        offset: u32,
    },
    /// In local memory.
    Local(u32),
    /// In local memory, so far below the stack pointer. Only the virtual GPU has these.
    InFrame(u32),
    Unknown,
}

impl Slot {
    /// The same numbers name the registers of a cubin's call frames.
    pub fn from_number(number: RegisterNumber) -> Self {
        let index = number as u32 & 0xff_ffff;
        match number >> 24 {
            2 => Self::Predicate(index),
            4 => Self::HalfRegister { register: index / 2, high: index % 2 == 1 },
            5 => Self::Register(index),
            6 => Self::Local(index),
            7 => Self::Spilled { register: index >> 16, offset: index & 0xffff },
            9 => Self::UniformPredicate(index),
            11 => Self::UniformRegister(index),
            12 => Self::InFrame(index),
            _ => Self::Unknown,
        }
    }

    /// The inverse of [`Slot::from_number`], for whole registers.
    pub fn number(self) -> Option<RegisterNumber> {
        let (class, index) = match self {
            Self::Predicate(index) => (2, index),
            Self::Register(index) => (5, index),
            Self::UniformPredicate(index) => (9, index),
            Self::UniformRegister(index) => (11, index),
            _ => return None,
        };
        Some(RegisterNumber::from(class << 24 | index))
    }

    fn whole(self) -> Self {
        match self {
            Self::HalfRegister { register, .. } => Self::Register(register),
            other => other,
        }
    }
}

/// The call frames' number for `R<index>`.
pub fn hardware_register(index: u32) -> RegisterNumber {
    Slot::Register(index).number().unwrap_or_default()
}

/// The number by which locations refer to a PTX register such as `%rd5`.
pub fn ptx_register(name: &[u8]) -> RegisterNumber {
    name.iter().fold(0, |number, &byte| number << 8 | RegisterNumber::from(byte))
}

struct Residence {
    word: u32,
    slot: Slot,
    /// The instruction that writes it, and the last that reads it, from the function's start.
    written_at: u64,
    last_read_at: u64,
}

/// One function's registers.
pub struct RegisterMap {
    start: FileAddr,
    residences: HashMap<RegisterNumber, Vec<Residence>>,
}

impl RegisterMap {
    /// `start_of` gives a function's address by its symbol.
    pub(crate) fn read_all(
        section: &[u8],
        start_of: impl Fn(&str) -> Option<FileAddr>,
    ) -> Result<HashMap<FileAddr, Self>> {
        let (mut data, mut maps) = (slice(section), HashMap::new());
        while !data.is_empty() {
            let function = data.read_null_terminated_slice()?;
            let mut residences: HashMap<_, Vec<_>> = HashMap::new();
            for _ in 0..data.read_u32()? {
                let (word, name) = (data.read_u32()?, data.read_null_terminated_slice()?);
                let slot = Slot::from_number(data.read_u32()?.into());
                let (written_at, last_read_at) = (data.read_u32()?.into(), data.read_u32()?.into());
                let residence = Residence { word, slot, written_at, last_read_at };
                residences.entry(ptx_register(&name)).or_default().push(residence);
            }
            if let Some(start) = start_of(&function.to_string_lossy()) {
                maps.insert(start, Self { start, residences });
            }
        }
        Ok(maps)
    }

    /// Where one 32-bit word of a PTX register is when the instruction at `pc` is about to run,
    /// the newest copy first.
    pub fn slots(&self, register: RegisterNumber, word: u32, pc: FileAddr) -> Vec<Slot> {
        let pc = pc.0.wrapping_sub(self.start.0);
        let holds = |r: &&Residence| r.word == word && r.written_at < pc && pc <= r.last_read_at;
        let mut current: Vec<_> =
            self.residences.get(&register).into_iter().flatten().filter(holds).collect();
        current.sort_by_key(|residence| std::cmp::Reverse(residence.written_at));
        current.into_iter().map(|residence| residence.slot).collect()
    }

    pub fn is_wide(&self, register: RegisterNumber) -> bool {
        self.residences
            .get(&register)
            .is_some_and(|all| all.iter().any(|residence| residence.word > 0))
    }

    /// Whether an instruction from `from` up to, but not including, `to` puts a new value there.
    pub fn is_overwritten(&self, slot: Slot, from: FileAddr, to: FileAddr) -> bool {
        let run = from.0.saturating_sub(self.start.0)..to.0.saturating_sub(self.start.0);
        let mut all = self.residences.values().flatten();
        all.any(|other| other.slot.whole() == slot.whole() && run.contains(&other.written_at))
    }
}
