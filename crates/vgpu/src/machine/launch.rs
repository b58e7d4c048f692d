//! One launch: which of its blocks are resident, and which run next. Nothing here depends on time
//! or on the number of cores, so each run is the same.

mod debugging;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::Instant;

pub use debugging::Stride;

use gpu::WarpId;
use protocol::Checks;
use rayon::prelude::*;

use super::block::Progress;
use super::shadow::GlobalShadow;
use super::{Alarm, Block, Environment, Halt, Plan, Result, World};
use crate::error::Error;
use crate::{lock, model};

/// How many blocks run in one tick.
const BATCH: usize = 32;
/// A tick with fewer instructions is not worth spreading over cores.
const PARALLEL_INSTRUCTIONS: u64 = 100_000;
/// How often each resident block runs without any finishing, before more are let in, and before
/// their state is compared with an earlier one.
const PATIENCE: usize = 16;
const IDLE_RUNS: usize = 64;
/// How much global memory a launch may touch before races in it are no longer looked for.
pub const RACE_BYTES_AUTO: u64 = 1 << 20;
pub const RACE_BYTES_ALL: u64 = 256 << 20;

pub enum Tick {
    Running,
    /// It only waits for something outside itself.
    Stalled,
    Broken,
    Alarm(WarpId, Box<Alarm>),
    Ended(Option<Error>),
}

pub struct Launch {
    pub plan: Plan,
    pub blocks: VecDeque<Block>,
    shadow: Option<Mutex<GlobalShadow>>,
    schedule: Schedule,
    /// Its threads go round in a loop that only a write from outside can end.
    pub is_stuck: bool,
    pub started: Instant,
    pub instructions: u64,
    pub thread_instructions: u64,
    /// How many more times each known finding has happened.
    pub repeats: BTreeMap<usize, u64>,
    /// Set when global races are no longer looked for.
    pub has_outgrown_shadow: bool,
    error: Option<Error>,
}

#[derive(Default)]
struct Schedule {
    next_block: u64,
    /// Finished blocks, whose places and memory the next ones take.
    spare: Vec<Block>,
    capacity: usize,
    limit: usize,
    needs_order: bool,
    /// What a block has cost of late, in instructions; 0 until that is known.
    block_cost: u64,
    runs_without_end: usize,
    idle_runs: usize,
    fingerprint: Option<u64>,
}

/// What one run of a block came to.
struct Run {
    outcome: Result<Progress>,
    instructions: u64,
    finished: u64,
}

fn run(block: &mut Block, env: &Environment<'_>) -> Run {
    let (before, mut finished) = (block.state.instructions, 0);
    loop {
        let outcome = block.run(env, None);
        let (instructions, is_finished) =
            (block.state.instructions - before, matches!(outcome, Ok(Progress::Finished)));
        finished += u64::from(is_finished);
        match is_finished.then(|| block.backlog.next()).flatten() {
            Some(next) => block.start(env, next),
            None => return Run { outcome, instructions, finished },
        }
        if instructions > PARALLEL_INSTRUCTIONS {
            return Run { outcome: Ok(Progress::Running), instructions, finished };
        }
    }
}

impl Launch {
    pub fn new(plan: Plan, world: &World<'_>) -> Self {
        let (config, program) = (&plan.config, world.program);
        let (threads, kernel) = (config.block.volume(), program.function(config.kernel));
        let capacity = (model::SMS
            * model::occupancy(
                threads,
                program.static_shared_bytes(kernel) + config.dynamic_shared,
            )) as usize;
        let shadow = match world.policy.checks {
            Checks::Bounds => None,
            Checks::Auto => Some(RACE_BYTES_AUTO),
            Checks::All => Some(RACE_BYTES_ALL),
        };
        Self {
            schedule: Schedule {
                capacity,
                limit: if config.is_cooperative { capacity } else { BATCH },
                ..Schedule::default()
            },
            plan,
            blocks: VecDeque::new(),
            shadow: shadow.map(|bytes| GlobalShadow::covering(bytes).into()),
            is_stuck: false,
            started: Instant::now(),
            instructions: 0,
            thread_instructions: 0,
            repeats: BTreeMap::new(),
            has_outgrown_shadow: false,
            error: None,
        }
    }

    fn has_more(&self) -> bool {
        self.schedule.next_block < self.plan.config.grid.volume() && self.error.is_none()
    }

    /// A new block with `count - 1` more in its backlog, if fewer than `limit` are resident.
    fn admit(
        &mut self,
        world: World<'_>,
        resident: usize,
        limit: usize,
        count: u64,
    ) -> Option<Block> {
        if resident >= limit || !self.has_more() {
            return None;
        }
        let mut block = self.schedule.spare.pop().unwrap_or_else(|| {
            let mut block = Block::default();
            block.state.slot = resident as u32;
            block
        });
        let first = self.schedule.next_block;
        self.schedule.next_block = self.plan.config.grid.volume().min(first + count);
        block.backlog = first + 1..self.schedule.next_block;
        block.start(&self.environment(world, false, true), first);
        Some(block)
    }

    fn environment<'a>(
        &'a self,
        world: World<'a>,
        is_parallel: bool,
        heeds_breakpoints: bool,
    ) -> Environment<'a> {
        Environment {
            world,
            plan: &self.plan,
            shadow: self.shadow.as_ref(),
            is_parallel,
            heeds_breakpoints,
        }
    }

    /// Runs a batch of blocks for a while.
    pub fn tick(&mut self, world: World<'_>) -> Tick {
        match self.run_batch(world, true) {
            Tick::Broken => self.settle(world),
            tick => tick,
        }
    }

    fn run_batch(&mut self, world: World<'_>, heeds_breakpoints: bool) -> Tick {
        if self.shadow.take_if(|shadow| lock(shadow).is_full).is_some() {
            self.has_outgrown_shadow = true;
        }
        let Schedule { block_cost, needs_order, limit, .. } = self.schedule;
        let (mut tally, waiting) = (Tally::default(), self.blocks.len().min(BATCH));
        // Small blocks run several to a place, unless the user may be looking for them.
        let count = if world.has_breakpoints {
            1
        } else {
            (PARALLEL_INSTRUCTIONS / 4 / block_cost.max(1)).max(1)
        };
        let remaining = (self.plan.config.grid.volume() - self.schedule.next_block)
            .min(count * BATCH as u64)
            + waiting as u64;
        let is_worth_it = block_cost * remaining >= PARALLEL_INSTRUCTIONS && remaining > 1;
        if is_worth_it && !needs_order && !world.is_watching && self.shadow.is_none() {
            let mut batch = Vec::from_iter(self.blocks.drain(..waiting));
            while let Some(block) = self.admit(
                world,
                self.blocks.len() + batch.len(),
                limit.min(BATCH + self.blocks.len()),
                count,
            ) {
                batch.push(block);
            }
            let env = self.environment(world, true, heeds_breakpoints);
            let runs: Vec<_> = batch.par_iter_mut().map(|block| run(block, &env)).collect();
            batch
                .into_iter()
                .zip(runs)
                .for_each(|(block, run)| self.absorb(block, run, &mut tally));
        } else {
            for turn in 0..waiting + BATCH {
                let next = if turn < waiting {
                    self.blocks.pop_front()
                } else {
                    self.admit(world, self.blocks.len(), limit, 1)
                };
                let Some(mut block) = next else { break };
                let run = run(&mut block, &self.environment(world, false, heeds_breakpoints));
                self.absorb(block, run, &mut tally);
                if tally.stop.is_some() || tally.is_broken {
                    break;
                }
            }
        }
        self.conclude(tally)
    }

    fn absorb(&mut self, mut block: Block, run: Run, tally: &mut Tally) {
        let state = &mut block.state;
        self.instructions += run.instructions;
        self.thread_instructions += std::mem::take(&mut state.thread_instructions);
        std::mem::take(&mut state.repeats)
            .into_iter()
            .for_each(|(index, count)| *self.repeats.entry(index).or_default() += count);
        self.error =
            self.error.or(std::mem::take(&mut state.has_failed).then_some(Error::ASSERTION));
        (tally.runs, tally.finished, tally.instructions) =
            (tally.runs + 1, tally.finished + run.finished, tally.instructions + run.instructions);
        tally.has_written |= std::mem::take(&mut state.has_written);
        tally.may_be_freed |= std::mem::take(&mut state.may_be_freed);
        tally.is_broken |= block.warps.iter().any(|warp| warp.is_broken);
        match run.outcome {
            Ok(Progress::Finished) => return self.schedule.spare.push(block),
            Ok(progress) => tally.has_polled |= progress == Progress::Polling,
            Err(Halt::NeedsOrder) => self.schedule.needs_order = true,
            // Another block's alarm is found again when it goes on.
            Err(_) if tally.stop.is_some() => {}
            Err(Halt::Abort(error)) => {
                tally.stop = Some(Tick::Ended(Some(self.error.unwrap_or(error))))
            }
            Err(Halt::Alarm(alarm)) => {
                tally.stop =
                    Some(Tick::Alarm(self.plan.place(block.state.slot, alarm.warp), alarm));
                return self.blocks.push_front(block);
            }
        }
        self.blocks.push_back(block);
    }

    fn conclude(&mut self, tally: Tally) -> Tick {
        let (resident, has_more, schedule) =
            (self.blocks.len(), self.has_more(), &mut self.schedule);
        schedule.block_cost = tally.instructions
            / if tally.finished > 0 { tally.finished } else { tally.runs.max(1) as u64 };
        schedule.runs_without_end =
            if tally.finished > 0 { 0 } else { schedule.runs_without_end + tally.runs };
        let is_idle = tally.finished == 0 && !tally.has_written;
        let is_waiting = tally.finished == 0 && tally.has_polled
            || schedule.runs_without_end > PATIENCE * resident;
        if let Some(stop) = tally.stop {
            return stop;
        } else if tally.is_broken {
            return Tick::Broken;
        } else if resident == 0 && !has_more {
            return Tick::Ended(self.error);
        } else if is_waiting && has_more && schedule.limit < schedule.capacity {
            (schedule.limit, schedule.runs_without_end) =
                (schedule.capacity.min(schedule.limit.max(resident) + BATCH), 0);
            return Tick::Running;
        }
        if is_idle && !tally.may_be_freed {
            schedule.idle_runs += tally.runs;
        } else {
            self.unstick();
        }
        if self.schedule.idle_runs >= IDLE_RUNS * resident.max(1) {
            let now = Some(self.fingerprint());
            (self.is_stuck, self.schedule.idle_runs) =
                (std::mem::replace(&mut self.schedule.fingerprint, now) == now, 0);
        }
        match self.error {
            // It waits for a thread whose assertion has failed.
            Some(error) if self.is_stuck => Tick::Ended(Some(error)),
            _ if is_idle && tally.has_polled || self.is_stuck => Tick::Stalled,
            _ => Tick::Running,
        }
    }

    /// Memory may have changed.
    pub fn unstick(&mut self) {
        (self.is_stuck, self.schedule.idle_runs, self.schedule.fingerprint) = (false, 0, None);
    }

    fn fingerprint(&self) -> u64 {
        let of_warp = |warp: &super::Warp| {
            let mut hasher = DefaultHasher::new();
            warp.rows.hash(&mut hasher);
            warp.paths
                .iter()
                .for_each(|path| (path.lanes, path.frame, path.wait).hash(&mut hasher));
            hasher.finish()
        };
        self.blocks.iter().flat_map(|block| &block.warps).map(of_warp).fold(0, u64::wrapping_add)
    }

    /// Returns the alarm, unless the user has been told of this loop.
    pub fn report_stuck(&mut self, world: World<'_>) -> Option<Tick> {
        let env = Environment {
            world,
            plan: &self.plan,
            shadow: None,
            is_parallel: false,
            heeds_breakpoints: false,
        };
        let block = self.blocks.iter_mut().min_by_key(|block| block.state.number)?;
        let message = "The kernel loops for ever: nothing that it reads can change, and the program waits for it.";
        let Err(Halt::Alarm(alarm)) = block.blame_waiters(&env, "repeated", message) else {
            block.state.repeats.clear();
            return None;
        };
        Some(Tick::Alarm(self.plan.place(block.state.slot, alarm.warp), alarm))
    }
}

/// What the runs of one tick came to.
#[derive(Default)]
struct Tally {
    runs: usize,
    finished: u64,
    instructions: u64,
    has_written: bool,
    has_polled: bool,
    may_be_freed: bool,
    is_broken: bool,
    stop: Option<Tick>,
}
