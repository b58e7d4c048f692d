//! The virtual GPU. It interprets a program's PTX, checks what that does, and answers the program's
//! calls to the CUDA runtime. It has no thread of its own: its owner lends it time.

mod addresses;
mod backend;
mod code;
mod decode;
mod device;
mod error;
mod float;
mod image;
mod machine;
mod memory;
mod model;
mod program;
mod runtime;
mod texture;
mod watch;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use backend::Backend;
pub use device::{Alarm, Cause, Culprit, Device};
pub use machine::Policy;
pub use runtime::{Abi, Argument, Caller, Function, Order, Runtime, is_entry_point, is_served};
pub use watch::Change;

/// The host's number for one of the program's threads.
pub type Thread = i32;
pub type Finding = protocol::Finding<Origin>;

/// A place in code.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Origin {
    Gpu(u64),
    /// Some return addresses, innermost first.
    Host(Arc<[u64]>),
}

/// The program's own memory. Each says whether it could do all.
pub trait HostMemory: Send + Sync {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool;
    fn write(&self, address: u64, bytes: &[u8]) -> bool;
}

#[inline(always)]
fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize % 32;
        (mask != 0).then(|| {
            mask &= mask - 1;
            lane
        })
    })
}

/// A panic fails the run that it is in, and what the lock guards is still good for looking at.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
