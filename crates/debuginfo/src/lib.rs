//! ELF and DWARF: symbols, lines, scopes, types, locations and call frames, for host code and
//! cubins alike. Everything is read on first use, and damage spoils only what it touches.

pub mod cfi;
pub mod device;
mod dwarf;
mod elf;
mod index;
mod lines;
pub mod location;
mod module;
pub mod names;
mod scopes;
mod symbols;
mod type_reader;
pub mod types;
mod variable;

pub use elf::Machine;
pub use lines::{LineRow, Position};
pub use module::{Global, LineSite, Lookup, Module, SourceFrame};
pub use symbols::Symbol;
pub use variable::{Storage, Variable};

/// An address as a file states it, before the loader has moved the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddr(pub u64);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(String),
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is not a 64-bit little-endian ELF file")]
    UnsupportedElf,
    #[error("the ELF file is cut short or damaged ({0})")]
    DamagedElf(String),
    #[error("the debug information is damaged ({0})")]
    DamagedDwarf(String),
    #[error(
        "debug information made with -gsplit-dwarf, -fdebug-types-section or dwz is not supported"
    )]
    KeptApart,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::DamagedElf(error.to_string())
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self::DamagedDwarf(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

fn damaged(what: &str) -> Error {
    Error::DamagedDwarf(what.to_owned())
}

type Bytes = gimli::EndianArcSlice<gimli::LittleEndian>;
type Slice<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

fn slice(bytes: &[u8]) -> Slice<'_> {
    Slice::new(bytes, gimli::LittleEndian)
}
