//! What the debugger sees of the GPU, and may change.

use std::collections::BTreeSet;

use gpu::{LaneId, Register, Space, WarpId};

use super::Device;
use crate::addresses::{ARENA, LOCAL, PARAMETER, SHARED, program_and_pc, window};
use crate::code::LANES;
use crate::machine::{Block, Launch, Path, Warp, call_at};
use crate::program::Program;
use crate::watch::Watch;
use crate::{lanes, lock};

/// More than any value that is worth watching, and little enough to compare at each store.
const MAX_WATCH_BYTES: u64 = 1 << 16;

/// Where a warp is, by its index in each list.
#[derive(Clone, Copy)]
pub struct Place {
    pub item: usize,
    pub block: usize,
    pub warp: usize,
}

fn refusal(why: &str) -> gpu::Error {
    gpu::Error::Other(why.to_owned())
}

fn describe(launch: &Launch, program: &Program, block: &Block, warp: &Warp) -> gpu::Warp {
    let (config, mut pcs) = (&launch.plan.config, [0; LANES]);
    for path in &warp.paths {
        lanes(path.lanes).for_each(|lane| pcs[lane] = program.address(path.frame.pc));
    }
    let entry = program.address(program.function(config.kernel).code.start);
    gpu::Warp {
        id: launch.plan.place(block.state.slot, warp.number),
        grid: gpu::Grid {
            id: launch.plan.id,
            entry,
            grid_dim: config.grid,
            block_dim: config.block,
        },
        block: block.state.index,
        first_thread: warp.thread(0),
        valid: warp.alive,
        active: warp.paths.get(warp.current).map_or(0, |path| path.lanes),
        in_driver: 0,
        is_broken: warp.is_broken,
        fault: None,
        pcs,
    }
}

impl Device {
    pub(crate) fn warps(&self) -> impl Iterator<Item = gpu::Warp> {
        self.queue.launches().flat_map(move |launch| {
            let program = &self.resources.programs[launch.plan.config.program];
            let warps = launch
                .blocks
                .iter()
                .flat_map(|block| block.warps.iter().map(move |warp| (block, warp)));
            warps
                .filter(|(_, warp)| warp.alive != 0)
                .map(move |(block, warp)| describe(launch, program, block, warp))
        })
    }

    pub(super) fn find(&self, id: WarpId) -> Option<Place> {
        self.queue.items.iter().enumerate().find_map(|(item, own)| {
            let launch = own.launch()?;
            let (slot, warp) = launch.plan.slot_and_warp(id)?;
            Some(Place {
                item,
                block: launch.blocks.iter().position(|block| block.state.slot == slot)?,
                warp,
            })
        })
    }

    fn block(&self, id: WarpId) -> gpu::Result<(&Launch, &Block, &Warp)> {
        let found = self.find(id).and_then(|at| Some((self.queue.items[at.item].launch()?, at)));
        let (launch, at) = found.ok_or_else(|| refusal("the warp has exited"))?;
        Ok((launch, &launch.blocks[at.block], &launch.blocks[at.block].warps[at.warp]))
    }

    fn path(&self, lane: LaneId) -> gpu::Result<(&Program, &Warp, &Path)> {
        let (launch, _, warp) = self.block(lane.warp)?;
        let path = warp.path_of(lane.lane).ok_or_else(|| refusal("the thread has exited"))?;
        Ok((&self.resources.programs[launch.plan.config.program], warp, path))
    }

    pub(crate) fn return_addresses(&self, lane: LaneId) -> gpu::Result<Vec<u64>> {
        let (program, _, path) = self.path(lane)?;
        Ok(path.callers.iter().rev().map(|caller| program.address(caller.pc + 1)).collect())
    }

    /// As on a real GPU, R1 is the stack pointer, and R4 and R5 hold what a call has just returned.
    pub(crate) fn register(&self, lane: LaneId, register: Register) -> gpu::Result<u32> {
        let (program, warp, Path { frame, .. }) = self.path(lane)?;
        let call = frame.pc.checked_sub(1).and_then(|pc| call_at(&program.ops[pc as usize]));
        match (register, call.and_then(|call| call.results.first())) {
            (Register::General(1), _) => {
                Ok(4 * (frame.base + program.function(frame.function).frame_rows))
            }
            (Register::General(index @ (4 | 5)), Some((slot, _))) => {
                Ok(warp.rows[(frame.base + slot.0 + index - 4) as usize].0[lane.lane as usize])
            }
            _ => Err(refusal("the virtual GPU runs PTX, and has no machine registers")),
        }
    }

    fn visit_own(
        &mut self,
        lane: LaneId,
        address: u64,
        size: usize,
        mut visit: impl FnMut(&mut u8),
    ) -> gpu::Result<()> {
        let invalid = || refusal("it is outside the thread's memory");
        let at = self.find(lane.warp).ok_or_else(invalid)?;
        let Launch { plan, blocks, .. } =
            self.queue.items[at.item].launch_mut().ok_or_else(invalid)?;
        let block = &mut blocks[at.block];
        if window(address) == SHARED
            && !plan.shared.iter().any(|(region, _)| region.holds(address, size as u64))
        {
            return Err(refusal("it is in none of the block's shared variables"));
        }
        for offset in (address as u32 as usize..).take(size) {
            let word = match window(address) {
                SHARED => block.state.shared.get_mut(offset / 4),
                PARAMETER => plan.parameters.get_mut(offset / 4),
                _ => block.warps[at.warp]
                    .rows
                    .get_mut(offset / 4)
                    .map(|row| &mut row.0[lane.lane as usize]),
            };
            let word = word.ok_or_else(invalid)?;
            let mut bytes = word.to_le_bytes();
            visit(&mut bytes[offset % 4]);
            *word = u32::from_le_bytes(bytes);
        }
        Ok(())
    }

    /// Hands each byte to a function, which may change it.
    pub(crate) fn visit(
        &mut self,
        space: Space,
        address: u64,
        size: usize,
        visit: impl FnMut(&mut u8),
        writes: bool,
    ) -> gpu::Result<()> {
        let (address, lane) = generic(space, address);
        if let Some(lane) = lane {
            return self.visit_own(lane, address, size, visit);
        } else if !ARENA.contains(&address) {
            return Err(gpu::Error::InHostMemory);
        }
        let memory = &mut self.resources.memory;
        let why = match memory.nearest(address).filter(|it| it.range().contains(&address)) {
            Some(it) if !it.is_live() => "it has been freed",
            Some(_) => "it runs over the end of its allocation",
            None => "it is in no allocation",
        };
        let bytes = if writes {
            memory.bytes_to_write(address, size as u64)
        } else {
            memory.bytes(address, size as u64)
        };
        bytes.map(|bytes| bytes.iter_mut().for_each(visit)).ok_or_else(|| refusal(why))
    }

    /// The user has changed memory, so what depends on that is looked at afresh.
    pub(crate) fn after_write(&mut self, space: Space, address: u64, bytes: &[u8]) {
        self.queue.launches_mut().for_each(Launch::unstick);
        let (address, lane) = generic(space, address);
        let owner = lane.and_then(|lane| self.owner(lane).ok());
        for watch in lock(&self.resources.watches)
            .iter_mut()
            .filter(|watch| owner.is_none_or(|owner| watch.is_seen_by(owner)))
        {
            for (at, &byte) in (address..).zip(bytes) {
                watch
                    .value
                    .get_mut(at.wrapping_sub(watch.address) as usize)
                    .into_iter()
                    .for_each(|own| *own = byte);
            }
        }
    }

    fn owner(&self, lane: LaneId) -> gpu::Result<(u64, u64, u32)> {
        let (launch, block, warp) = self.block(lane.warp)?;
        Ok((launch.plan.id, block.state.number, warp.thread(lane.lane as usize)))
    }

    pub fn watch(&mut self, number: u32, space: Space, address: u64, size: u64) -> gpu::Result<()> {
        if !(1..=MAX_WATCH_BYTES).contains(&size) {
            return Err(refusal("a watchpoint covers from 1 byte to 64 KiB"));
        }
        let mut value = Vec::new();
        self.visit(space, address, size as usize, |byte| value.push(*byte), false)?;
        let (address, lane) = generic(space, address);
        let owner = lane.map(|lane| self.owner(lane)).transpose()?;
        lock(&self.resources.watches).push(Watch { number, address, owner, value });
        Ok(())
    }

    pub fn unwatch(&mut self, number: u32) {
        lock(&self.resources.watches).retain(|watch| watch.number != number);
    }

    /// Returns those that are at no instruction.
    pub(crate) fn set_breakpoints(&mut self, wanted: &BTreeSet<(u32, u64)>) -> Vec<u64> {
        let super::Resources { programs, breakpoints, .. } = &mut self.resources;
        breakpoints
            .drain(..)
            .for_each(|(program, pc)| programs[program].ops[pc as usize].has_breakpoint = false);
        let mut plant = |address: u64| {
            let (program, pc) = program_and_pc(address)?;
            programs.get_mut(program)?.ops.get_mut(pc as usize)?.has_breakpoint = true;
            breakpoints.push((program, pc));
            Some(())
        };
        wanted
            .iter()
            .map(|(_, address)| *address)
            .filter(|&address| plant(address).is_none())
            .collect()
    }

    /// One warp, or else all, may go past its breakpoint.
    pub(crate) fn release(&mut self, only: Option<WarpId>) {
        for Launch { plan, blocks, .. } in self.queue.launches_mut() {
            for block in blocks {
                let is_meant = |warp: &&mut Warp| {
                    only.is_none_or(|id| id == plan.place(block.state.slot, warp.number))
                };
                block.warps.iter_mut().filter(is_meant).for_each(|warp| warp.is_broken = false);
            }
        }
    }

    /// The PTX from an address on; `None` if that is not in code.
    pub(crate) fn instructions(&self, address: u64, count: usize) -> Option<Vec<(u64, String)>> {
        let (program, pc) = program_and_pc(address)?;
        let program = self.resources.programs.get(program)?;
        let starts = (pc..)
            .zip(program.ops.get(pc as usize..)?)
            .filter(|(at, op)| op.starts_instruction || *at == pc);
        starts.take(count).map(|(pc, _)| Some((program.address(pc), program.text(pc)?))).collect()
    }
}

/// With the lane whose window it is in, if any.
fn generic(space: Space, address: u64) -> (u64, Option<LaneId>) {
    let first_lane = |warp| Some(LaneId { warp, lane: 0 });
    match space {
        Space::Generic(lane) if [LOCAL, SHARED, PARAMETER].contains(&window(address)) => {
            (address, Some(lane))
        }
        Space::Generic(_) | Space::Global => (address, None),
        Space::Local(lane) => (LOCAL | address & u64::from(u32::MAX), Some(lane)),
        Space::Shared(warp) => (SHARED | address & u64::from(u32::MAX), first_lane(warp)),
        Space::Parameter(warp) => (PARAMETER | address & u64::from(u32::MAX), first_lane(warp)),
    }
}
