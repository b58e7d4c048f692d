//! Linux processes under ptrace. A [`Process`] belongs to the thread that launched it.

pub mod cpu;
mod launch;
mod loader;
mod memory;
mod process;
pub mod signals;
mod sys;
pub mod terminal;
mod wakeup;

pub use launch::Command;
pub use loader::{LoadedObject, StartInfo};
pub use memory::RemoteMemory;
pub use process::{Argument, Arguments, Event, Exit, Process};
pub use wakeup::{Waker, Wakeup};

/// The kernel's number for a thread.
pub type Tid = i32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Launch(String),
    #[error("Cannot access memory at address {0:#x}")]
    Memory(u64),
    #[error("thread {0} has exited")]
    NoThread(Tid),
    #[error("thread {0} is blocked in the kernel and has not stopped")]
    NotStopped(Tid),
    #[error(transparent)]
    Os(#[from] std::io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;
