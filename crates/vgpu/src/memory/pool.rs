//! Hands out addresses. Gaps keep allocations apart, and a freed one is remembered for long, so
//! that a stray access is recognised.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::Origin;

const MAX_REMEMBERED: usize = 1 << 16;
const MAX_GAP: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    Managed,
    Array,
    Heap,
    /// It lasts as long as the program does, whoever frees it.
    Graph,
    Variable(String),
    /// The virtual GPU's own.
    Internal,
}

#[derive(Debug, Clone)]
pub struct Allocation {
    pub start: u64,
    pub size: u64,
    pub kind: Kind,
    pub made_at: Option<Origin>,
    pub freed_at: Option<Origin>,
    /// So that its words' marks need no look.
    pub is_all_written: bool,
    /// What it was allocated with, for the calls that give that back.
    pub flags: u32,
}

impl Allocation {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.size
    }

    pub fn is_live(&self) -> bool {
        self.freed_at.is_none()
    }

    pub fn describe(&self) -> protocol::Allocation<Origin> {
        let kind = match self.kind {
            Kind::Device | Kind::Graph | Kind::Internal => "device memory",
            Kind::Pinned => "pinned memory",
            Kind::Managed => "managed memory",
            Kind::Array => "CUDA array",
            Kind::Heap => "device heap",
            Kind::Variable(_) => "global variable",
        };
        protocol::Allocation {
            kind: kind.to_owned(),
            name: if let Kind::Variable(name) = &self.kind { Some(name.clone()) } else { None },
            address: self.start,
            size: self.size,
            allocated_at: self.made_at.clone(),
            freed_at: self.freed_at.clone(),
        }
    }
}

pub struct Pool {
    pub range: Range<u64>,
    alignment: u64,
    pub capacity: u64,
    pub used: u64,
    next: u64,
    all: BTreeMap<u64, Allocation>,
    freed: VecDeque<u64>,
}

impl Pool {
    pub fn new(range: Range<u64>, alignment: u64, capacity: u64) -> Self {
        let (next, all, freed) = (range.start, BTreeMap::new(), VecDeque::new());
        Self { range, alignment, capacity, used: 0, next, all, freed }
    }

    /// `None` if there is no room.
    pub fn allocate(
        &mut self,
        size: u64,
        kind: Kind,
        made_at: Option<Origin>,
    ) -> Option<&mut Allocation> {
        self.used.checked_add(size).filter(|&used| used <= self.capacity)?;
        let gap = size.min(MAX_GAP).next_multiple_of(self.alignment).max(self.alignment);
        let (span, mut has_wrapped) = (gap + size.next_multiple_of(self.alignment) + gap, false);
        loop {
            if self.next + span > self.range.end {
                if std::mem::replace(&mut has_wrapped, true) {
                    return None;
                }
                self.next = self.range.start;
            }
            let last = self.all.range(..self.next + span).next_back().map(|(_, it)| it);
            match last.filter(|last| last.range().end > self.next) {
                None => break,
                Some(live) if live.is_live() => {
                    self.next = live.range().end.next_multiple_of(self.alignment)
                }
                Some(&Allocation { start, .. }) => drop(self.all.remove(&start)),
            }
        }
        let start = self.next + gap;
        (self.next, self.used) = (self.next + span, self.used + size);
        let is_all_written = !matches!(kind, Kind::Device | Kind::Heap);
        let allocation =
            Allocation { start, size, kind, made_at, freed_at: None, is_all_written, flags: 0 };
        Some(self.all.entry(start).insert_entry(allocation).into_mut())
    }

    /// Returns it as it was, if a live allocation starts there.
    pub fn free(&mut self, start: u64, origin: Origin) -> Option<Allocation> {
        let allocation = self.all.get_mut(&start).filter(|it| it.is_live())?;
        let before = allocation.clone();
        (allocation.freed_at, self.used) = (Some(origin), self.used - allocation.size);
        self.freed.push_back(start);
        if self.freed.len() > MAX_REMEMBERED
            && let Some(oldest) = self.freed.pop_front()
            && self.all.get(&oldest).is_some_and(|it| !it.is_live())
        {
            self.all.remove(&oldest);
        }
        Some(before)
    }

    #[inline]
    pub fn holding(&self, address: u64) -> Option<&Allocation> {
        let (_, last) = self.all.range(..=address).next_back()?;
        (address - last.start < last.size && last.is_live()).then_some(last)
    }

    pub fn starting_at(&mut self, start: u64) -> Option<&mut Allocation> {
        self.all.get_mut(&start).filter(|it| it.is_live())
    }

    /// Live or freed.
    pub fn nearest(&self, address: u64) -> Option<&Allocation> {
        let around = self
            .all
            .range(..=address)
            .next_back()
            .into_iter()
            .chain(self.all.range(address..).next());
        around.map(|(_, it)| it).min_by_key(|it| distance(&it.range(), address))
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.all.values().filter(|it| it.is_live())
    }
}

pub fn distance(range: &Range<u64>, address: u64) -> u64 {
    range.start.saturating_sub(address).max(address.saturating_sub(range.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_addresses_come_back_only_after_all_others() {
        let mut pool = Pool::new(0..480, 16, 64);
        let kept = pool.allocate(16, Kind::Device, None).unwrap().start;
        let mut cycle = || {
            let start = pool.allocate(16, Kind::Device, None).unwrap().start;
            pool.free(start, Origin::Gpu(0)).unwrap();
            assert!(pool.holding(start).is_none() && !pool.nearest(start).unwrap().is_live());
            start
        };
        let starts: Vec<_> = (0..30).map(|_| cycle()).collect();
        assert!(starts[..9].is_sorted_by(|a, b| a < b) && starts[9] < starts[8]);
        assert!(starts.iter().all(|start| start.abs_diff(kept) >= 32));
        assert!(pool.allocate(49, Kind::Device, None).is_none());
    }
}
