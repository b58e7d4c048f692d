//! Connects expressions to the program: what names mean, and where their values are.

mod names;
mod registers;
mod view;

pub(crate) use names::{Binding, Names, UNASSIGNED};
pub(crate) use registers::RegisterBatch;
pub(crate) use view::View;
