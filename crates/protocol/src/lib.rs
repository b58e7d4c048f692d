//! What front ends and the engine say to each other: plain data, one request for each user action.

mod connection;
mod event;
mod finding;
mod gpu;
mod program;
pub mod raw_path;
mod request;
mod value;

pub use connection::*;
pub use event::*;
pub use finding::*;
pub use gpu::*;
pub use program::*;
pub use request::*;
pub use value::*;
