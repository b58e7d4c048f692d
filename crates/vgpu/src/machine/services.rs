//! What a thread asks of the GPU around it: special registers, the heap, output, copies and textures.

use protocol::FindingKind;

use super::inspection::{Request, Verb};
use super::registers::wide_of;
use super::{Result, Runner, printf};
use crate::code::{
    Call, LANES, Op, Slot, Special, Strength, Texel, TexelAction, Transfer, relation,
};
use crate::error::Error;
use crate::memory::{Home, Kind};
use crate::{Finding, Origin, lanes as each_lane, lock};

/// Time is made up, so that it is the same in each run. One cycle is a nanosecond.
const CYCLES_PER_INSTRUCTION: u64 = 16;
/// Of output that waits for the program to synchronise, and so of any one string.
pub const MAX_OUTPUT_BYTES: usize = 256 << 20;

impl Runner<'_> {
    pub(super) fn special(&mut self, target: Slot, special: Special, lanes: u32) {
        let plan = self.env.plan;
        let axis = |dim: protocol::Dim3, axis: usize| u64::from([dim.x, dim.y, dim.z][axis]);
        let value = match special {
            Special::Lane => {
                return self.registers(lanes).set_wide(target, &wide_of(|lane| lane as u64));
            }
            Special::LaneMask(relations) => {
                let part = |relation: u8, mask: u32| {
                    if relations & relation != 0 { u64::from(mask) } else { 0 }
                };
                let mask = |lane: usize| {
                    part(relation::LESS, (1 << lane) - 1)
                        | part(relation::EQUAL, 1 << lane)
                        | part(relation::GREATER, !1 << lane)
                };
                return self.registers(lanes).set_wide(target, &wide_of(mask));
            }
            Special::BlockIndex(at) => axis(self.block.index, at),
            Special::BlockDim(at) => axis(plan.config.block, at),
            Special::GridDim(at) => axis(plan.config.grid, at),
            Special::Warp => plan.place(self.block.slot, self.warp.number).warp.into(),
            Special::Sm => (self.block.slot % crate::model::SMS).into(),
            Special::Grid => plan.id,
            Special::ActiveMask => lanes.into(),
            Special::Clock(shift) => {
                self.block.may_be_freed = true;
                (plan.start_time
                    + self.block.slept
                    + self.block.instructions * CYCLES_PER_INSTRUCTION)
                    >> shift
            }
            Special::Workspace(shift) => plan.workspace >> shift,
            Special::DynamicSharedBytes => plan.config.dynamic_shared,
            Special::TotalSharedBytes => {
                plan.shared.iter().skip(1).map(|(region, _)| region.size).sum()
            }
        };
        self.registers(lanes).set_wide(target, &[value; LANES]);
    }

    pub(super) fn sleep(&mut self, op: &Op, lanes: u32) {
        self.block.slept +=
            u64::from(self.registers(0).get(op.sources[0]).0[lanes.trailing_zeros() as usize]);
        self.warp.polls = self.warp.polls.saturating_add(16);
    }

    fn arguments<const N: usize>(&mut self, call: &Call, lane: usize) -> [u64; N] {
        std::array::from_fn(|at| self.registers(0).get_wide(call.arguments[at].0)[lane])
    }

    fn give(&mut self, call: &Call, lane: usize, result: u64) {
        for &(slot, rows) in &call.results {
            let base = self.warp.path().frame.base + slot.0;
            (0..rows.min(2)).for_each(|row| {
                self.warp.rows[(base + row) as usize].0[lane] = (result >> (32 * row)) as u32
            });
        }
    }

    fn string(&self, lane: usize, address: u64, limit: usize) -> Option<Vec<u8>> {
        let region = self.locate(address)?;
        let bytes = (address..region.start + region.size)
            .map(|at| self.read(region.home, lane, at, 1) as u8);
        Some(bytes.take(limit.min(MAX_OUTPUT_BYTES)).take_while(|&byte| byte != 0).collect())
    }

    pub(super) fn printf(&mut self, call: &Call, lanes: u32) -> Result {
        self.keep_order()?;
        let mut printed = Vec::new();
        for lane in each_lane(lanes) {
            let [format, list] = self.arguments(call, lane);
            let arguments = printf::Arguments {
                bytes: &|offset, size| self.read_bytes(lane, list.wrapping_add(offset), size),
                string: &|address, limit| self.string(lane, address, limit),
            };
            let text = self
                .string(lane, format, usize::MAX)
                .and_then(|format| printf::format(&format, &arguments));
            if text.is_none() {
                let (kind, message) = (
                    FindingKind::OutOfBounds,
                    "printf lacks an argument, or is given a string that is in no allocation.",
                );
                self.report((kind, None), 1 << lane, "called", |_| Finding::new(kind, message))?;
            }
            printed.push((lane, text));
        }
        let mut output = lock(self.env.world.output);
        for (lane, text) in printed {
            self.give(call, lane, text.as_ref().map_or(u64::MAX, |(_, count)| *count));
            output.has_overflowed |= output.standard.len() > MAX_OUTPUT_BYTES;
            if !output.has_overflowed {
                output.standard.extend(text.into_iter().flat_map(|(bytes, _)| bytes));
            }
        }
        self.block.has_written = true;
        Ok(())
    }

    pub(super) fn assertion(&mut self, call: &Call, lanes: u32) -> Result {
        self.keep_order()?;
        let texts = |runner: &mut Self, lane| {
            let [condition, file, line, function] = runner.arguments(call, lane);
            let text = |address| {
                String::from_utf8_lossy(
                    &runner.string(lane, address, usize::MAX).unwrap_or_default(),
                )
                .into_owned()
            };
            (text(condition), format!("{}:{}: {}", text(file), line as u32, text(function)))
        };
        let message =
            format!("Assertion `{}` failed.", texts(self, lanes.trailing_zeros() as usize).0);
        self.report((FindingKind::Assertion, None), lanes, "failed", |_| {
            Finding::new(FindingKind::Assertion, message)
        })?;
        for lane in each_lane(lanes) {
            let ((condition, place), block, thread) = (
                texts(self, lane),
                self.block.index,
                self.env.plan.thread_index(self.warp.thread(lane)),
            );
            let [block, thread] = [block, thread].map(|it| format!("[{},{},{}]", it.x, it.y, it.z));
            let line = format!(
                "{place}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n"
            );
            lock(self.env.world.output).errors.extend(line.bytes());
        }
        self.block.has_failed = true;
        Ok(())
    }

    fn origin(&self) -> Origin {
        Origin::Gpu(self.env.world.program.address(self.site()))
    }

    pub(super) fn malloc(&mut self, call: &Call, lanes: u32) -> Result {
        self.keep_order()?;
        let memory = self.env.world.memory;
        for lane in each_lane(lanes) {
            let [size] = self.arguments(call, lane);
            let range = lock(&memory.heap)
                .allocate(size.max(1), Kind::Heap, Some(self.origin()))
                .map(|it| it.range());
            range.iter().for_each(|range| memory.arena.mark_written(range.clone(), false));
            self.give(call, lane, range.map_or(0, |range| range.start));
        }
        Ok(())
    }

    pub(super) fn free(&mut self, call: &Call, lanes: u32) -> Result {
        self.keep_order()?;
        let (memory, addresses) =
            (self.env.world.memory, self.registers(0).get_wide(call.arguments[0].0));
        // All lanes are looked at first, since a report makes the operation start again.
        for lane in each_lane(lanes).filter(|&lane| addresses[lane] != 0) {
            let is_repeat =
                each_lane(lanes).any(|other| other < lane && addresses[other] == addresses[lane]);
            if is_repeat || lock(&memory.heap).starting_at(addresses[lane]).is_none() {
                self.report((FindingKind::InvalidFree, None), 1 << lane, "called", |_| {
                    let finding = memory.explain_free("free", addresses[lane]);
                    let repeat =
                        format!("free is given {:#x} by several threads.", addresses[lane]);
                    Finding { message: if is_repeat { repeat } else { finding.message }, ..finding }
                })?;
            }
        }
        each_lane(lanes)
            .for_each(|lane| drop(lock(&memory.heap).free(addresses[lane], self.origin())));
        Ok(())
    }

    /// `cp.async`. Doing it again after a report does no harm.
    pub(super) fn transfer(&mut self, op: &Op, transfer: &Transfer, lanes: u32) -> Result {
        let (to, from) = (self.addresses(transfer.to), self.addresses(transfer.from));
        let [sizes, reads] = [0, 1].map(|at| *self.registers(0).get(op.sources[at]));
        for lane in each_lane(lanes) {
            for offset in (0..sizes.0[lane]).step_by(4) {
                let home =
                    |runner: &mut Self, verb, base: u64, size| -> Result<Option<(Home, u64)>> {
                        let (request, address) = (
                            Request { verb, size, strength: Strength::Plain, stored: None },
                            base.wrapping_add(offset.into()),
                        );
                        Ok(runner
                            .inspect(&request, &[address; LANES], 1 << lane)?
                            .1
                            .map(|region| (region.home, address)))
                    };
                let (wanted, mut value) = (reads.0[lane].saturating_sub(offset).min(4), 0);
                if wanted > 0
                    && let Some((home, address)) =
                        home(self, Verb::Read, from[lane], 1 << wanted.ilog2())?
                {
                    value = self.read(home, lane, address, 4) & u32::MAX >> (32 - 8 * wanted);
                }
                if let Some((home, address)) = home(self, Verb::Write, to[lane], 4)? {
                    self.write(home, lane, address, 4, value);
                }
            }
            self.check_watches(&to, sizes.0[lane], 1 << lane);
        }
        self.block.has_written = true;
        Ok(())
    }

    pub(super) fn texel(&mut self, op: &Op, texel: &Texel, lanes: u32) -> Result {
        let (world, base, handles) = (
            self.env.world,
            self.warp.path().frame.base,
            self.registers(0).get_wide(op.sources[0]),
        );
        let (mut results, mut last) = ([[0; 4]; LANES], None);
        for lane in each_lane(lanes) {
            let texture = match last.filter(|(handle, _)| *handle == handles[lane]) {
                Some((_, texture)) => Some(texture),
                None => world
                    .textures
                    .get(&handles[lane])
                    .filter(|it| world.memory.region(it.address).is_some()),
            };
            let Some(texture) = texture else {
                let message = format!(
                    "{:#x} is no texture or surface object, or its memory has been freed.",
                    handles[lane]
                );
                return self.fail(
                    FindingKind::UseAfterFree,
                    1 << lane,
                    message,
                    Error::ILLEGAL_ADDRESS,
                );
            };
            last = Some((handles[lane], texture));
            let words = |slots: &[Slot]| {
                std::array::from_fn(|at| {
                    slots.get(at).map_or(0, |&slot| self.word(base, slot, lane))
                })
            };
            let (arena, coordinates) = (&world.memory.arena, words(&texel.coordinates));
            let TexelAction::Surface { writes, piece_bytes, outside } = texel.action else {
                results[lane] = texture.read(arena, texel.action, texel.geometry, coordinates);
                continue;
            };
            let size = piece_bytes * texel.values.len() as u32;
            let address = match texture.surface_address(texel.geometry, coordinates, size, outside)
            {
                Ok(address) => address,
                Err(message) => {
                    return self.fail(
                        FindingKind::OutOfBounds,
                        1 << lane,
                        message,
                        Error::ILLEGAL_ADDRESS,
                    );
                }
            };
            results[lane] = if writes { words(&texel.values) } else { [0; 4] };
            for (at, value) in address
                .into_iter()
                .flat_map(|it| (it..it + u64::from(size)).step_by(piece_bytes as usize))
                .zip(&mut results[lane])
            {
                if writes {
                    arena.store(at, piece_bytes, *value)
                } else {
                    *value = arena.load(at, piece_bytes)
                }
            }
            self.block.has_written |= writes;
        }
        if !matches!(texel.action, TexelAction::Surface { writes: true, .. }) {
            for (at, &slot) in texel.values.iter().enumerate() {
                self.registers(lanes).set(slot, crate::code::Row(results.map(|it| it[at])));
            }
        }
        Ok(())
    }
}
