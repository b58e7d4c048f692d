//! How a launch runs when the user has breakpoints in it, or steps one of its warps.

use super::{Launch, Run, Tally, Tick, run};
use crate::machine::block::Progress;
use crate::machine::interpreter::Turn;
use crate::machine::{Block, Cause, Halt, World};

/// How far the debugger wants one warp to go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    Instruction,
    ToBreakpoint,
    /// It has come to a barrier in its one instruction.
    ThroughBarrier,
}

impl Launch {
    /// At a breakpoint, the GPU is filled as a real one would be, and each block gets to run.
    pub(super) fn settle(&mut self, world: World<'_>) -> Tick {
        while let Some(block) = self.admit(world, self.blocks.len(), self.schedule.capacity, 1) {
            self.blocks.push_back(block);
        }
        let mut tally = Tally::default();
        for mut block in std::mem::take(&mut self.blocks) {
            let mut run = run(&mut block, &self.environment(world, false, true));
            // The breakpoint is reported first. A fault happens again when the block goes on.
            match run.outcome {
                Err(Halt::Alarm(ref alarm)) if matches!(alarm.cause, Cause::Watch(_)) => {}
                Err(_) => run.outcome = Ok(Progress::Running),
                Ok(_) => {}
            }
            self.absorb(block, run, &mut tally);
        }
        tally.stop.unwrap_or(Tick::Broken)
    }

    /// Moves one warp, and others only as far as it waits for them, with no regard for their
    /// breakpoints. `Broken` says that it has arrived or exited; `Stalled` that others have run.
    pub fn advance(
        &mut self,
        world: World<'_>,
        (index, warp): (usize, usize),
        stride: &mut Stride,
    ) -> Tick {
        let Some(mut block) = self.blocks.remove(index) else { return Tick::Broken };
        let (own, others) =
            (self.environment(world, false, true), self.environment(world, false, false));
        let (before, mut arrived, mut have_others_run) = (block.state.instructions, false, false);
        let mut work = || {
            let is_step = *stride == Stride::Instruction;
            let leave_breakpoint = |block: &mut Block| {
                let moved = &mut block.warps[warp];
                if moved.choose().is_some() {
                    moved.path_mut().is_past_breakpoint = true;
                }
            };
            if is_step {
                leave_breakpoint(&mut block);
            }
            let turn = if *stride == Stride::ThroughBarrier {
                Turn::Blocked
            } else {
                block.take_turn(&own, warp, is_step)?
            };
            block.open_barriers(&own)?;
            let moved = &block.warps[warp];
            arrived = moved.is_broken
                || moved.alive == 0
                || *stride != Stride::ToBreakpoint && moved.can_run();
            if arrived || moved.can_run() && turn != Turn::Polling {
                // The user sees the warp here, so a breakpoint here has had its say.
                if *stride != Stride::ToBreakpoint {
                    leave_breakpoint(&mut block);
                }
                return Ok(Progress::Running);
            }
            if is_step {
                *stride = Stride::ThroughBarrier;
            }
            have_others_run = true;
            block.warps.iter_mut().for_each(|warp| warp.is_broken = false);
            block.run(&others, Some(warp))
        };
        let outcome = work();
        let (is_polling, mut tally) = (matches!(outcome, Ok(Progress::Polling)), Tally::default());
        if is_polling {
            // It waits for other blocks.
            for other in &mut self.blocks {
                other.warps.iter_mut().for_each(|warp| warp.is_broken = false);
            }
            if let stop @ (Tick::Alarm(..) | Tick::Ended(Some(_))) = self.run_others(world) {
                tally.stop = Some(stop);
            }
        }
        let run = Run { outcome, instructions: block.state.instructions - before, finished: 0 };
        self.absorb(block, run, &mut tally);
        tally.stop.unwrap_or(if arrived {
            Tick::Broken
        } else if have_others_run {
            Tick::Stalled
        } else {
            Tick::Running
        })
    }

    /// Gives each resident block a run.
    fn run_others(&mut self, world: World<'_>) -> Tick {
        let mut tally = Tally::default();
        for mut block in std::mem::take(&mut self.blocks) {
            let run = run(&mut block, &self.environment(world, false, false));
            self.absorb(block, run, &mut tally);
        }
        tally.stop.unwrap_or(Tick::Running)
    }
}
