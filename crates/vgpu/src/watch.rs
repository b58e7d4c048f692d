//! Watchpoints on device memory.

use protocol::Party;

use crate::Origin;
use crate::addresses::{SHARED, window};

pub struct Watch {
    pub number: u32,
    /// A generic address.
    pub address: u64,
    /// For shared and local memory: the launch, block and thread whose it is.
    pub owner: Option<(u64, u64, u32)>,
    pub value: Vec<u8>,
}

pub struct Change {
    pub number: u32,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    pub writer: Party<Origin>,
}

impl Watch {
    pub fn overlaps(&self, address: u64, size: u64) -> bool {
        address < self.address + self.value.len() as u64
            && self.address < address.saturating_add(size)
    }

    /// Whether its address means the same to this thread of this block of this launch.
    pub fn is_seen_by(&self, thread: (u64, u64, u32)) -> bool {
        self.owner.is_none_or(|owner| {
            owner == thread
                || window(self.address) == SHARED && (owner.0, owner.1) == (thread.0, thread.1)
        })
    }

    /// `None` if the value is as it was.
    pub fn update(
        &mut self,
        new: Vec<u8>,
        writer: impl FnOnce() -> Party<Origin>,
    ) -> Option<Change> {
        let old = std::mem::replace(&mut self.value, new.clone());
        (old != new).then(|| Change { number: self.number, old, new, writer: writer() })
    }
}
