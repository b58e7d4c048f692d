//! Moves words between registers and memory.

use super::inspection::{Request, Verb};
use super::registers::{blend, mask_of, row_of, wide_of};
use super::{Alarm, Cause, Result, Runner};
use crate::addresses::{HOST_VISIBLE, LOCAL};
use crate::code::{Access, Address, Atomic, Op, Row, Slot, Strength, Wide};
use crate::memory::{Home, Region};
use crate::{lanes as each_lane, lock};

/// The bytes from an address on, in the low end of a word.
#[inline(always)]
fn part(word: u32, address: u64) -> u32 {
    word >> (address % 4 * 8)
}

#[inline(always)]
fn set_part(word: &mut u32, address: u64, size: u32, value: u32) {
    let (shift, mask) = (address % 4 * 8, u32::MAX >> (32 - 8 * size));
    *word = if size == 4 { value } else { *word & !(mask << shift) | (value & mask) << shift };
}

#[inline(always)]
fn index(address: u64) -> usize {
    (address as u32 / 4) as usize
}

#[inline(always)]
fn is_uniform(addresses: &Wide, lanes: u32) -> bool {
    let first = addresses[lanes.trailing_zeros() as usize];
    lanes & mask_of(|lane| addresses[lane] != first) == 0
}

#[inline(always)]
fn for_lanes(lanes: u32, mut action: impl FnMut(usize)) {
    if lanes == u32::MAX {
        for lane in 0..32 {
            action(lane);
        }
    } else {
        for lane in each_lane(lanes) {
            action(lane);
        }
    }
}

impl Runner<'_> {
    #[inline(always)]
    pub(super) fn addresses(&mut self, address: Address) -> Wide {
        let registers = self.registers(0);
        let (low, high) = (registers.get(address.base), registers.get(address.base.plus(1)));
        match address.window {
            Some(window) => {
                wide_of(|lane| window | u64::from(low.0[lane].wrapping_add(address.offset as u32)))
            }
            None => wide_of(|lane| {
                (u64::from(high.0[lane]) << 32 | u64::from(low.0[lane]))
                    .wrapping_add_signed(address.offset)
            }),
        }
    }

    /// Up to 4 aligned bytes. The rest of the word is unspecified.
    #[inline(always)]
    pub(super) fn read(&self, home: Home, lane: usize, address: u64, size: u32) -> u32 {
        match home {
            Home::Arena { .. } => self.env.world.memory.arena.load(address, size),
            Home::Shared => part(self.block.shared[index(address)], address),
            Home::Local => part(self.warp.rows[index(address)].0[lane], address),
            Home::Parameter => part(self.env.plan.parameters[index(address)], address),
            Home::Registered => {
                let mut bytes = [0; 4];
                self.env.world.memory.host.read(address, &mut bytes[..size as usize]);
                u32::from_le_bytes(bytes)
            }
        }
    }

    #[inline(always)]
    pub(super) fn write(&mut self, home: Home, lane: usize, address: u64, size: u32, value: u32) {
        match home {
            Home::Arena { .. } => self.env.world.memory.arena.store(address, size, value),
            Home::Shared => set_part(&mut self.block.shared[index(address)], address, size, value),
            Home::Local => {
                set_part(&mut self.warp.rows[index(address)].0[lane], address, size, value)
            }
            Home::Parameter => {}
            Home::Registered => drop(
                self.env.world.memory.host.write(address, &value.to_le_bytes()[..size as usize]),
            ),
        }
    }

    /// `None` if some of it is not valid for this lane.
    pub(super) fn read_bytes(&self, lane: usize, address: u64, size: usize) -> Option<Vec<u8>> {
        let home = self.locate(address).filter(|region| region.holds(address, size as u64))?.home;
        Some((address..).take(size).map(|at| self.read(home, lane, at, 1) as u8).collect())
    }

    #[inline(always)]
    fn gather(&self, home: Home, lanes: u32, addresses: &Wide, offset: u64, size: u32) -> Row {
        let mut row = Row::default();
        // One loop for each common case, with nothing left to decide inside it.
        match home {
            Home::Shared => {
                let words = &self.block.shared[..];
                let Some(last) = words.len().checked_sub(1) else { return row };
                row = row_of(|lane| {
                    let address = addresses[lane].wrapping_add(offset);
                    part(words[index(address).min(last)], address)
                });
            }
            Home::Local if is_uniform(addresses, lanes) => {
                let address = addresses[lanes.trailing_zeros() as usize];
                let words = &self.warp.rows[index(address + offset)];
                row = row_of(|lane| part(words.0[lane], address + offset));
            }
            Home::Arena { .. } | Home::Parameter if is_uniform(addresses, lanes) => {
                let address = addresses[lanes.trailing_zeros() as usize];
                row = Row([self.read(home, 0, address + offset, size); 32]);
            }
            Home::Arena { .. } => {
                let arena = &self.env.world.memory.arena;
                match size {
                    4 => for_lanes(lanes, |lane| {
                        row.0[lane] = arena.load(addresses[lane] + offset, 4)
                    }),
                    1 => for_lanes(lanes, |lane| {
                        row.0[lane] = arena.load(addresses[lane] + offset, 1)
                    }),
                    _ => for_lanes(lanes, |lane| {
                        row.0[lane] = arena.load(addresses[lane] + offset, 2)
                    }),
                }
            }
            _ => for_lanes(lanes, |lane| {
                row.0[lane] = self.read(home, lane, addresses[lane] + offset, size)
            }),
        }
        row
    }

    #[inline(always)]
    fn scatter(
        &mut self,
        home: Home,
        lanes: u32,
        addresses: &Wide,
        offset: u64,
        size: u32,
        row: &Row,
    ) {
        match (home, size) {
            (Home::Shared, 4) => {
                let words = &mut self.block.shared[..];
                for_lanes(lanes, |lane| words[index(addresses[lane] + offset)] = row.0[lane]);
            }
            (Home::Local, _) if is_uniform(addresses, lanes) => {
                let address = addresses[lanes.trailing_zeros() as usize] + offset;
                let words = &mut self.warp.rows[index(address)];
                let new = row_of(|lane| {
                    let mut word = words.0[lane];
                    set_part(&mut word, address, size, row.0[lane]);
                    word
                });
                blend(words, &new, lanes);
            }
            (Home::Arena { .. }, 1) => {
                let arena = &self.env.world.memory.arena;
                for_lanes(lanes, |lane| arena.store(addresses[lane] + offset, 1, row.0[lane]));
            }
            (Home::Arena { .. }, 4) => {
                let arena = &self.env.world.memory.arena;
                for_lanes(lanes, |lane| arena.store(addresses[lane] + offset, 4, row.0[lane]));
            }
            _ => for_lanes(lanes, |lane| {
                self.write(home, lane, addresses[lane] + offset, size, row.0[lane])
            }),
        }
    }

    /// The lanes that may go ahead, and their region if they all have the same.
    #[inline(always)]
    fn admit(
        &mut self,
        access: &Access,
        verb: Verb,
        addresses: &Wide,
        lanes: u32,
    ) -> Result<(u32, Option<Region>)> {
        if access.is_in_frame {
            return Ok((lanes, Some(Region::new(0..0, Home::Local))));
        }
        let stored = (verb == Verb::Write).then_some(access);
        self.inspect(
            &Request { verb, size: access.size(), strength: access.strength, stored },
            addresses,
            lanes,
        )
    }

    /// Takes the next lanes that have one region out of those that were admitted.
    #[inline(always)]
    fn next_admitted(
        &self,
        (rest, only): &mut (u32, Option<Region>),
        addresses: &Wide,
        size: u32,
    ) -> Option<(Home, u32)> {
        let (region, lanes) = match only {
            _ if *rest == 0 => return None,
            Some(region) => (*region, *rest),
            None => self.group(addresses, *rest, size)?,
        };
        *rest &= !lanes;
        Some((region.home, lanes))
    }

    #[inline(always)]
    pub(super) fn load(&mut self, access: &Access, lanes: u32) -> Result {
        let addresses = self.addresses(access.address);
        let mut admitted = self.admit(access, Verb::Read, &addresses, lanes)?;
        if admitted.0 != lanes {
            access
                .pieces
                .iter()
                .for_each(|&piece| self.registers(lanes & !admitted.0).set(piece, Row::default()));
        }
        while let Some((home, lanes)) = self.next_admitted(&mut admitted, &addresses, access.size())
        {
            for (at, &piece) in (0..).zip(&access.pieces) {
                let row = self.gather(
                    home,
                    lanes,
                    &addresses,
                    u64::from(at * access.piece_bytes),
                    access.piece_bytes,
                );
                self.registers(lanes).set(piece, row);
            }
            self.note_read(home, addresses[lanes.trailing_zeros() as usize]);
        }
        if access.strength == Strength::Volatile {
            self.warp.polls = self.warp.polls.saturating_add(1);
            self.block.order.acquire();
        }
        Ok(())
    }

    /// The program may change its own memory at any time, so a loop that reads it is not stuck.
    #[inline(always)]
    fn note_read(&mut self, home: Home, address: u64) {
        self.block.may_be_freed |= home == Home::Registered || HOST_VISIBLE.contains(&address);
    }

    #[inline(always)]
    pub(super) fn store(&mut self, access: &Access, lanes: u32) -> Result {
        let addresses = self.addresses(access.address);
        let mut admitted = self.admit(access, Verb::Write, &addresses, lanes)?;
        while let Some((home, lanes)) = self.next_admitted(&mut admitted, &addresses, access.size())
        {
            for (at, &piece) in (0..).zip(&access.pieces) {
                let row = *self.registers(0).get(piece);
                self.scatter(
                    home,
                    lanes,
                    &addresses,
                    u64::from(at * access.piece_bytes),
                    access.piece_bytes,
                    &row,
                );
            }
            self.block.has_written |= home != Home::Local;
        }
        self.check_watches(&addresses, access.size(), lanes);
        Ok(())
    }

    pub(super) fn atomic(&mut self, op: &Op, atomic: &Atomic, lanes: u32) -> Result {
        let (addresses, size) = (self.addresses(atomic.address), atomic.size);
        let request = Request { verb: Verb::Update, size, strength: atomic.strength, stored: None };
        let mut admitted = self.inspect(&request, &addresses, lanes)?;
        let [first, second] = [0, 1].map(|at| self.registers(0).get_wide(op.sources[at]));
        let (mut olds, mut has_written, mask) = ([0; 32], false, u64::MAX >> (64 - 8 * size));
        while let Some((home, lanes)) = self.next_admitted(&mut admitted, &addresses, size) {
            for lane in each_lane(lanes) {
                let (address, change) =
                    (addresses[lane], |old| (atomic.change)(old, first[lane], second[lane]) & mask);
                if let Home::Arena { .. } = home {
                    olds[lane] = self.env.world.memory.arena.update(address, size, change);
                } else {
                    let words = (0..u64::from(size)).step_by(4);
                    let word = |at: u64| {
                        u64::from(self.read(home, lane, address + at, size.min(4))) << (8 * at)
                    };
                    olds[lane] = words.clone().map(word).sum::<u64>() & mask;
                    let new = change(olds[lane]);
                    words.for_each(|at| {
                        self.write(home, lane, address + at, size.min(4), (new >> (8 * at)) as u32)
                    });
                }
                has_written = has_written || change(olds[lane]) != olds[lane];
                self.note_read(home, address);
            }
        }
        self.registers(lanes).set_wide(op.target, &olds);
        self.warp.polls = self.warp.polls.saturating_add((!has_written).into());
        self.block.has_written |= has_written;
        self.block.order.acquire();
        self.check_watches(&addresses, size, lanes);
        Ok(())
    }

    #[cold]
    pub(super) fn watched_spill(&mut self, op: &Op, lanes: u32) {
        let mut registers = self.registers(lanes);
        registers.set(op.target, *registers.get(op.sources[0]));
        // A wide value takes several operations, and is looked at once it is whole.
        if self.env.world.program.ops[self.warp.path().frame.pc as usize + 1].starts_instruction {
            self.check_watches(&[LOCAL; 32], u32::MAX, lanes);
        }
    }

    #[inline(always)]
    pub(super) fn check_watches(&mut self, addresses: &Wide, size: u32, lanes: u32) {
        if self.env.world.is_watching {
            self.find_change(addresses, size, lanes);
        }
    }

    #[cold]
    fn find_change(&mut self, addresses: &Wide, size: u32, lanes: u32) {
        for watch in lock(self.env.world.watches).iter_mut() {
            let is_writer = |&lane: &usize| {
                watch.overlaps(addresses[lane], size.into())
                    && watch.is_seen_by((
                        self.env.plan.id,
                        self.block.number,
                        self.warp.thread(lane),
                    ))
            };
            let Some(lane) = each_lane(lanes).filter(is_writer).last() else { continue };
            let now = self.read_bytes(lane, watch.address, watch.value.len());
            if let Some(change) =
                now.and_then(|now| watch.update(now, || self.own_party("written", lane)))
            {
                let (warp, lane, cause) = (self.warp.number, lane as u32, Cause::Watch(change));
                self.block.watch_alarm = Some(Box::new(Alarm { warp, lane, cause }));
                return;
            }
        }
    }

    /// One lane's word of a slot.
    pub(super) fn word(&self, base: u32, slot: Slot, lane: usize) -> u32 {
        match slot.0 >= Slot::CONSTANT {
            true => self.env.world.program.constants[slot.index()].0[lane],
            false => self.warp.rows[base as usize + slot.index()].0[lane],
        }
    }
}
