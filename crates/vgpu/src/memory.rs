//! Global memory: what is allocated where, and the host memory that kernels may use.

mod arena;
mod pool;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

pub use arena::Arena;
pub use pool::{Allocation, Kind, Pool, distance};
use protocol::FindingKind;

use crate::addresses::{ARENA, DEVICE, HEAP, HOST_VISIBLE};
use crate::error::{Error, Result};
use crate::{Finding, HostMemory, Origin, lock, model};

const DEFAULT_HEAP_BYTES: u64 = 8 << 20;
/// An address that is further from every allocation is a wild one.
const NEARBY_BYTES: u64 = 1 << 30;

pub struct Memory {
    pub arena: Arena,
    pub host: Arc<dyn HostMemory>,
    pub device: Pool,
    pub host_visible: Pool,
    /// Running kernels change it.
    pub heap: Mutex<Pool>,
    /// The ranges of `cudaHostRegister`: each end by its start.
    pub registered: BTreeMap<u64, u64>,
}

/// Addresses that are all valid, and all alike.
#[derive(Debug, Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub size: u64,
    pub home: Home,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Arena { is_all_written: bool },
    Registered,
    Shared,
    Local,
    Parameter,
}

impl Region {
    pub fn new(range: Range<u64>, home: Home) -> Self {
        Self { start: range.start, size: range.end - range.start, home }
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size: u64) -> bool {
        (size <= self.size) & (address.wrapping_sub(self.start) <= self.size.wrapping_sub(size))
    }
}

impl Memory {
    pub fn new(host: Arc<dyn HostMemory>) -> std::io::Result<Self> {
        let pool = |range| Pool::new(range, arena::page_bytes(), model::MEMORY_BYTES);
        let memory = Self {
            arena: Arena::new()?,
            host,
            device: pool(DEVICE),
            host_visible: pool(HOST_VISIBLE),
            heap: Pool::new(HEAP, 16, 0).into(),
            registered: BTreeMap::new(),
        };
        memory.set_heap_bytes(DEFAULT_HEAP_BYTES);
        Ok(memory)
    }

    /// Its pages are never given back, so it goes round in a range that fits its capacity.
    pub fn set_heap_bytes(&self, bytes: u64) {
        let mut heap = lock(&self.heap);
        heap.capacity = bytes.min(model::MEMORY_BYTES);
        heap.range.end = HEAP.end.min(HEAP.start + heap.capacity * 8);
    }

    fn with_pool<T>(&self, address: u64, look: impl FnOnce(&Pool) -> Option<T>) -> Option<T> {
        match address {
            _ if address < HEAP.start => look(&self.device),
            _ if address < HEAP.end => look(&lock(&self.heap)),
            _ => look(&self.host_visible),
        }
    }

    fn pool_mut(&mut self, address: u64) -> &mut Pool {
        if address < HOST_VISIBLE.start { &mut self.device } else { &mut self.host_visible }
    }

    pub fn allocate(
        &mut self,
        size: u64,
        kind: Kind,
        made_at: Option<Origin>,
    ) -> Result<&mut Allocation> {
        let is_host_visible = matches!(kind, Kind::Pinned | Kind::Managed);
        let pool = if is_host_visible { &mut self.host_visible } else { &mut self.device };
        pool.allocate(size, kind, made_at).ok_or(Error::OUT_OF_MEMORY)
    }

    /// Says whether a live allocation started there.
    pub fn free(&mut self, start: u64, origin: Origin) -> bool {
        let Some(freed) = self.pool_mut(start).free(start, origin) else { return false };
        self.arena.discard(start..freed.range().end.next_multiple_of(arena::page_bytes()));
        if freed.kind == Kind::Device {
            self.arena.mark_written(freed.range(), false);
        }
        true
    }

    #[inline]
    pub fn region(&self, address: u64) -> Option<Region> {
        if !ARENA.contains(&address) {
            let (&start, &end) = self.registered.range(..=address).next_back()?;
            return (address < end).then(|| Region::new(start..end, Home::Registered));
        }
        let region = |it: &Allocation| {
            Region::new(it.range(), Home::Arena { is_all_written: it.is_all_written })
        };
        self.with_pool(address, |pool| pool.holding(address).map(region))
    }

    pub fn holding(&self, address: u64) -> Option<Allocation> {
        self.with_pool(address, |pool| pool.holding(address).cloned())
    }

    pub fn nearest(&self, address: u64) -> Option<Allocation> {
        let nearest = self.with_pool(address, |pool| pool.nearest(address).cloned());
        nearest.filter(|it| distance(&it.range(), address) < NEARBY_BYTES)
    }

    /// Why these bytes may not be used. `action` is the start of the sentence.
    pub fn explain(&self, action: &str, address: u64, size: u64) -> Finding {
        misuse(action, address, size, self.nearest(address).map(|it| it.describe()))
    }

    /// Why nothing can be freed at this address.
    pub fn explain_free(&self, call: &str, address: u64) -> Finding {
        let nearest = self.nearest(address).filter(|it| it.range().contains(&address));
        let why = match &nearest {
            Some(it) if !it.is_live() => "has been freed already",
            Some(it) if it.start != address => "is inside an allocation, not at its start",
            Some(_) => "was allocated by another kind of call",
            None => "was never allocated on the GPU",
        };
        let message = format!("{call} is given {address:#x}, which {why}.");
        let allocation = nearest.map(|it| it.describe());
        Finding {
            address: Some(address),
            allocation,
            ..Finding::new(FindingKind::InvalidFree, message)
        }
    }

    /// Bytes of one allocation.
    pub fn bytes(&mut self, address: u64, size: u64) -> Option<&mut [u8]> {
        let is_valid = ARENA.contains(&address) && self.region(address)?.holds(address, size);
        is_valid.then(|| self.arena.bytes(address, size))
    }

    /// Likewise, and from now on they count as written.
    pub fn bytes_to_write(&mut self, address: u64, size: u64) -> Option<&mut [u8]> {
        self.bytes(address, size)?;
        if let Some(whole) = self.pool_mut(address).starting_at(address) {
            whole.is_all_written |= whole.size == size;
        }
        if size > 0 && self.region(address)?.home == (Home::Arena { is_all_written: false }) {
            self.arena.mark_written(address..address + size, true);
        }
        self.bytes(address, size)
    }
}

pub fn count_of_bytes(count: u64) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}

/// Describes an access that is not within `nearest`, or that comes after its end of life.
pub fn misuse(
    action: &str,
    address: u64,
    size: u64,
    nearest: Option<protocol::Allocation<Origin>>,
) -> Finding {
    let (kind, place) = match &nearest {
        None => (FindingKind::OutOfBounds, "which is in no allocation".to_owned()),
        Some(it) => match address.checked_sub(it.address) {
            None => (
                FindingKind::OutOfBounds,
                format!("{} before its allocation", count_of_bytes(it.address - address)),
            ),
            Some(offset) if offset < it.size && it.freed_at.is_some() => {
                (FindingKind::UseAfterFree, "in memory that has been freed".to_owned())
            }
            Some(offset) if offset < it.size => {
                let excess = count_of_bytes(offset.saturating_add(size) - it.size);
                (
                    FindingKind::OutOfBounds,
                    format!("running {excess} over the end of its allocation"),
                )
            }
            Some(offset) if offset == it.size => {
                (FindingKind::OutOfBounds, "just past the end of its allocation".to_owned())
            }
            Some(offset) => (
                FindingKind::OutOfBounds,
                format!("{} past the end of its allocation", count_of_bytes(offset - it.size)),
            ),
        },
    };
    let message = format!("{action} of {} at {address:#x}, {place}.", count_of_bytes(size));
    Finding { address: Some(address), allocation: nearest, ..Finding::new(kind, message) }
}
