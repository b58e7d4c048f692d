//! NVIDIA's containers for device code, and the PTX text inside them.

pub mod fatbin;
mod lexer;
pub mod listing;
mod parser;
pub mod syntax;

pub use parser::{Error, parse};
