//! Finds accesses by two threads that nothing puts in order.
//!
//! Each word remembers its last write and two of its reads, with the time of each. Barriers order
//! a block's accesses exactly. Warp-level synchronisation, and a fence that is followed by an atomic
//! or volatile read, are taken to order more than they do, so that a correct program is never blamed.

use std::collections::HashMap;

use protocol::{Checks, FindingKind};

use super::inspection::{Request, Verb};
use super::registers::mask_of;
use super::shadow::{Cell, GROUP, GlobalShadow, LoggedRead, MAX_LOGGED_READS, PAGE_WORDS, Touch};
use super::{Result, Runner};
use crate::addresses::SHARED;
use crate::code::{LANES, Strength, Wide};
use crate::memory::{Home, Region};
use crate::{lanes as each_lane, lock};

/// The cells of some memory, from one word on.
struct Shadow<'a> {
    cells: &'a mut [Cell],
    first_word: u64,
    /// `None` for shared memory, where what other blocks did is long past.
    released: Option<&'a HashMap<u32, u32>>,
}

impl Runner<'_> {
    #[inline(always)]
    pub(super) fn check_races(
        &mut self,
        request: &Request<'_>,
        region: Region,
        addresses: &Wide,
        lanes: u32,
    ) -> Result {
        match (region.home, self.env.shadow) {
            _ if self.block.order.now == u32::MAX => Ok(()),
            // The reserved part is for NVIDIA's headers.
            (Home::Shared, _) if region.start != SHARED => {
                let (variable, barrier) = (1 << (region.start / 64 % 61), self.block.order.barrier);
                let log = &mut self.block.reads;
                if log.barrier != barrier {
                    log.reads.clear();
                    (log.barrier, log.read, log.written) = (barrier, 0, 0);
                }
                if request.verb == Verb::Read
                    && request.size >= 4
                    && log.written & variable == 0
                    && log.reads.len() < MAX_LOGGED_READS
                {
                    let (touch, mut words) = (self.touch(request), [0; LANES]);
                    (0..LANES).for_each(|lane| words[lane] = (addresses[lane] as u32 / 4) as u16);
                    self.block.reads.reads.push(LoggedRead {
                        touch,
                        lanes,
                        words,
                        length: request.size / 4,
                    });
                    self.block.reads.read |= variable;
                    return Ok(());
                }
                self.check_shared(request, variable, addresses, lanes)
            }
            (Home::Arena { .. } | Home::Registered, Some(_)) => {
                self.check_global(request, region.home, addresses, lanes)
            }
            _ => Ok(()),
        }
    }

    /// That of the warp's first lane, to a whole word.
    #[inline(always)]
    fn touch(&self, request: &Request<'_>) -> Touch {
        Touch {
            time: self.block.order.now,
            site: self.site(),
            block: self.block.number as u32,
            thread: self.warp.thread(0) as u16,
            bytes: ((1 << request.size.min(4)) - 1) as u8,
            strength: request.strength,
        }
    }

    fn check_shared(
        &mut self,
        request: &Request<'_>,
        variable: u64,
        addresses: &Wide,
        lanes: u32,
    ) -> Result {
        let (mut cells, log) = (std::mem::take(&mut self.block.cells), &mut self.block.reads);
        if log.read & variable != 0 {
            log.enter(&mut cells);
        }
        log.written |= if request.verb == Verb::Read { 0 } else { variable };
        let shadow = Shadow { cells: &mut cells, first_word: SHARED / 4, released: None };
        let outcome = self.check_cells(shadow, request, Home::Shared, addresses, lanes);
        self.block.cells = cells;
        outcome
    }

    fn check_global(
        &mut self,
        request: &Request<'_>,
        home: Home,
        addresses: &Wide,
        mut rest: u32,
    ) -> Result {
        let Some(mut all) = self.env.shadow.map(lock) else { return Ok(()) };
        let GlobalShadow { pages, released, max_pages, is_full, .. } = &mut *all;
        for first in [0, GROUP] {
            let (start, size, lanes) = (addresses[first], u64::from(request.size), 0xffff << first);
            let in_order =
                mask_of(|lane| addresses[lane] == start.wrapping_add((lane % GROUP) as u64 * size));
            if *is_full
                || size < 4
                || start % (GROUP as u64 * size) != 0
                || rest & in_order & lanes != lanes
            {
                continue;
            }
            let (page, new) =
                (pages.entry(start / 4 / PAGE_WORDS).or_default(), self.touch(request));
            let new = Touch { thread: new.thread + first as u16, ..new };
            let is_past = |old: &Touch| {
                old.bytes == 0 || old.time < self.block.order.barrier && old.block == new.block
            };
            let is_harmless =
                |old: &Touch| is_past(old) || (old.thread, old.block) == (new.thread, new.block);
            match page.group((start / 4 % PAGE_WORDS) as usize, size as usize / 4) {
                Some(cell) if !is_harmless(&cell.write) => continue,
                Some(cell) if request.verb == Verb::Read => {
                    cell.reads[usize::from(!is_past(&cell.reads[0]))] = new
                }
                Some(cell) if cell.reads.iter().all(is_harmless) => cell.write = new,
                _ => continue,
            }
            (rest, *is_full) = (rest & !lanes, pages.len() > *max_pages);
        }
        while rest != 0 && !*is_full {
            let page_of = |lane: usize| addresses[lane] / 4 / PAGE_WORDS;
            let page = page_of(rest.trailing_zeros() as usize);
            let lanes =
                each_lane(rest).fold(0, |all, lane| all | u32::from(page_of(lane) == page) << lane);
            let cells = pages.entry(page).or_default().words();
            self.check_cells(
                Shadow { cells, first_word: page * PAGE_WORDS, released: Some(released) },
                request,
                home,
                addresses,
                lanes,
            )?;
            (rest, *is_full) = (rest & !lanes, pages.len() > *max_pages);
        }
        Ok(())
    }

    #[inline(always)]
    fn check_cells(
        &mut self,
        shadow: Shadow<'_>,
        request: &Request<'_>,
        home: Home,
        addresses: &Wide,
        lanes: u32,
    ) -> Result {
        let (order, is_shared, template) =
            (self.block.order, shadow.released.is_none(), self.touch(request));
        let block = template.block;
        let is_past = |old: &Touch| {
            old.bytes == 0 || old.time < order.barrier && (is_shared || old.block == block)
        };
        for lane in each_lane(lanes) {
            let new = Touch {
                thread: template.thread + lane as u16,
                bytes: template.bytes << (addresses[lane] % 4),
                ..template
            };
            let first = (addresses[lane] / 4 - shadow.first_word) as usize;
            for cell in &mut shadow.cells[first..first + request.size.div_ceil(4) as usize] {
                let may_clash = |old: &Touch| {
                    !is_past(old)
                        && old.bytes & new.bytes != 0
                        && (old.thread, old.block) != (new.thread, block)
                };
                if may_clash(&cell.write)
                    || request.verb != Verb::Read && cell.reads.iter().any(may_clash)
                {
                    let earlier = [
                        (cell.write, Verb::Write),
                        (cell.reads[0], Verb::Read),
                        (cell.reads[1], Verb::Read),
                    ];
                    let earlier = earlier.into_iter().filter(|(old, verb)| {
                        may_clash(old) && (*verb, request.verb) != (Verb::Read, Verb::Read)
                    });
                    self.judge(earlier, shadow.released, request, (home, addresses), lane)?;
                }
                if request.verb != Verb::Read {
                    cell.write = new;
                } else {
                    cell.reads[usize::from(!is_past(&cell.reads[0]))] = new;
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn judge(
        &mut self,
        mut earlier: impl Iterator<Item = (Touch, Verb)>,
        released: Option<&HashMap<u32, u32>>,
        request: &Request<'_>,
        (home, addresses): (Home, &Wide),
        lane: usize,
    ) -> Result {
        let is_race = |&(old, verb): &(Touch, Verb)| {
            let is_expected =
                match (old.strength.min(request.strength), old.strength.max(request.strength)) {
                    (_, Strength::Plain | Strength::Counting) => {
                        old.strength != Strength::Plain && request.strength != Strength::Plain
                    }
                    (Strength::Plain, Strength::Settling) => {
                        verb == Verb::Read || request.verb == Verb::Read
                    }
                    _ => true,
                };
            // As in `a[i] += a[i ^ 1]`, which works as long as the lanes keep together.
            let relies_on_lockstep = verb == Verb::Read
                && self.lane_of(&old).is_some_and(|other| self.warp.path().lanes >> other & 1 != 0);
            !is_expected
                && (!relies_on_lockstep || self.env.world.policy.checks == Checks::All)
                && !self.is_ordered(&old, lane, released)
                && !self.changes_nothing(&old, request, home, addresses, lane)
        };
        let Some((old, mut verb)) = earlier.find(is_race) else { return Ok(()) };
        if old.strength != Strength::Plain {
            verb = Verb::Update;
        }
        let kind =
            if home == Home::Shared { FindingKind::SharedRace } else { FindingKind::GlobalRace };
        self.report((kind, Some(old.site)), 1 << lane, request.verb.past(), |runner| {
            let between = if old.block == runner.block.number as u32 {
                "no barrier"
            } else {
                "no synchronisation"
            };
            let why = format!("which another thread has {} with {between} in between", verb.past());
            let other = runner.party(verb.past(), old.block.into(), old.thread.into(), old.site);
            crate::Finding {
                parties: vec![other],
                ..runner.about_access(kind, request, addresses[lane], &why)
            }
        })
    }

    fn lane_of(&self, old: &Touch) -> Option<usize> {
        let is_own =
            old.block == self.block.number as u32 && u32::from(old.thread / 32) == self.warp.number;
        is_own.then_some(usize::from(old.thread % 32))
    }

    fn is_ordered(&self, old: &Touch, lane: usize, released: Option<&HashMap<u32, u32>>) -> bool {
        let order = self.block.order;
        let released = match released.filter(|_| old.block != self.block.number as u32) {
            Some(all) => all.get(&old.block).copied().unwrap_or(0),
            None => order.released,
        };
        let have_met =
            |other: usize| old.time < self.warp.met_at[lane].min(self.warp.met_at[other]);
        old.time < released.min(order.acquired) || self.lane_of(old).is_some_and(have_met)
    }

    /// Threads may all write one value, as they do to raise a flag.
    fn changes_nothing(
        &self,
        old: &Touch,
        request: &Request<'_>,
        home: Home,
        addresses: &Wide,
        lane: usize,
    ) -> bool {
        let Some(store) = request.stored else { return false };
        let (base, mask) = (self.warp.path().frame.base, u32::MAX >> (32 - 8 * store.piece_bytes));
        let matches = |other: &dyn Fn(u32, crate::code::Slot) -> u32| {
            (0..)
                .zip(&store.pieces)
                .all(|(at, &piece)| (self.word(base, piece, lane) ^ other(at, piece)) & mask == 0)
        };
        let in_memory = |at: u32, _| {
            self.read(
                home,
                lane,
                addresses[lane] + u64::from(at * store.piece_bytes),
                store.piece_bytes,
            )
        };
        // Another lane of this very store has not written yet.
        match self
            .lane_of(old)
            .filter(|&other| old.site == self.site() && addresses[other] == addresses[lane])
        {
            Some(other) => matches(&|_, piece| self.word(base, piece, other)),
            None => matches(&in_memory),
        }
    }

    pub(super) fn release(&mut self) {
        self.block.order.released = self.block.order.advance();
        if let Some(shadow) = self.env.shadow {
            lock(shadow).released.insert(self.block.number as u32, self.block.order.released);
        }
    }
}
