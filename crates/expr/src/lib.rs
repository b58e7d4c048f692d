//! C++ expressions. Text is parsed, then compiled against a [`Scope`] to a small stack code, which
//! can be run many times against a [`Target`]: once for each thread that meets a condition.

pub mod builtin;
mod code;
mod compile;
mod describe;
mod inspect;
mod lexer;
mod number;
mod parser;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use code::Program;
pub use compile::{check_syntax, compile, compile_condition, type_of};
pub use debuginfo::location::Unavailable;
use debuginfo::types::{Space, Type};
pub use describe::definition;
pub use inspect::{Style, inspect, read_string};
pub use parser::{MAX_LENGTH, MAX_NESTING};
pub use value::{Address, Place, Value};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("A syntax error in expression, near `{0}'.")]
    Syntax(String),
    #[error("No symbol \"{0}\" in current context.")]
    UnknownName(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<debuginfo::Error> for Error {
    fn from(error: debuginfo::Error) -> Self {
        Self::Unavailable(error.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(message.into()))
}

/// What a name stands for. `V` is the scope's own handle for a variable.
pub enum Name<V> {
    Variable {
        variable: V,
        ty: Type,
        space: Space,
    },
    /// The same for every thread.
    Known(Value),
}

/// The names that are visible at one place in a program.
pub trait Scope {
    type Variable;

    /// A parameter, a local, or one of the debugger's `$` names.
    fn local(&self, name: &str) -> Result<Option<Name<Self::Variable>>>;
    fn global(&self, name: &str) -> Result<Option<Name<Self::Variable>>>;
    fn type_named(&self, name: &str) -> Result<Option<Type>>;
}

pub trait Memory {
    fn read(&self, address: Address, bytes: &mut [u8]) -> std::result::Result<(), Unavailable>;
    /// `name` or `name+offset`.
    fn symbol_at(&self, address: u64) -> Option<String>;
}

/// One frame of one thread.
pub trait Target<V>: Memory {
    fn locate(&self, variable: &V, size: u64) -> std::result::Result<Place, Unavailable>;
    fn write(&self, address: Address, bytes: &[u8]) -> std::result::Result<(), Unavailable>;
    /// Sets the whole of a variable that is not in memory.
    fn assign(&self, variable: &V, bytes: &[u8]) -> std::result::Result<(), Unavailable>;
}
