//! A block: its warps take turns, and meet at barriers.

use std::collections::BTreeMap;
use std::ops::Range;

use protocol::{Checks, Dim3, FindingKind};

use super::interpreter::Turn;
use super::registers::blend;
use super::shadow::{Cell, Order, ReadLog};
use super::warp::{Path, Wait, Warp};
use super::{Alarm, Environment, Halt, Result, Runner};
use crate::code::{Barrier, Code, LANES, Op, Other, Row};
use crate::error::Error;
use crate::{Finding, lanes as each_lane, lock};

/// The instructions after which a block lets the next one run.
const QUANTUM: u64 = 64 << 10;
const BARRIERS: usize = 16;
const MAX_PARTIES: usize = 4;

#[derive(Default)]
pub struct Block {
    pub state: BlockState,
    pub warps: Vec<Warp>,
    next_warp: usize,
    /// The blocks that will follow it in its place.
    pub(super) backlog: Range<u64>,
}

#[derive(Default)]
pub struct BlockState {
    /// Within the grid.
    pub number: u64,
    pub index: Dim3,
    /// Its place on the GPU.
    pub slot: u32,
    pub shared: Vec<u32>,
    pub(super) cells: Vec<Cell>,
    pub(super) reads: ReadLog,
    pub(super) order: Order,
    /// The warps that have passed each barrier with `bar.arrive`, since it last opened.
    passed: [u32; BARRIERS],
    pub(super) bypass: Option<Bypass>,
    pub(super) watch_alarm: Option<Box<Alarm>>,
    /// Of all blocks that have been in this place.
    pub(super) instructions: u64,
    pub(super) thread_instructions: u64,
    pub(super) slept: u64,
    /// These are since the launch last looked.
    pub(super) repeats: BTreeMap<usize, u64>,
    pub(super) has_written: bool,
    /// It has read the clock or the program's memory, which change by themselves.
    pub(super) may_be_freed: bool,
    pub(super) has_failed: bool,
}

/// A thread has exited from beyond a barrier that the others then waited at.
#[derive(Clone, Copy)]
pub struct Bypass {
    thread: u32,
    barrier: u32,
    pub store: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Finished,
    Running,
    Polling,
    /// Each warp is at a breakpoint, or waits for one that is.
    Broken,
}

fn barrier_at<'a>(env: &Environment<'a>, path: &Path) -> Option<(&'a Op, &'a Barrier)> {
    let op = &env.world.program.ops[path.frame.pc as usize];
    let Code::Other(other) = &op.code else { return None };
    if let Other::Barrier(barrier) = &**other { Some((op, barrier)) } else { None }
}

impl Block {
    pub(super) fn start(&mut self, env: &Environment<'_>, number: u64) {
        let (plan, state) = (env.plan, &mut self.state);
        (state.number, state.index, state.passed, state.bypass) =
            (number, plan.block_index(number), [0; BARRIERS], None);
        state.shared.resize(plan.shared_words, 0);
        if env.world.policy.checks != Checks::Bounds && plan.shared.len() > 1 {
            state.cells.resize(plan.shared_words, Cell::default());
        }
        let now = state.order.advance();
        state.order = Order { now, barrier: now, released: 0, acquired: 0 };
        self.warps.resize_with(plan.thread_indices.len(), Warp::default);
        for (number, warp) in (0..).zip(&mut self.warps) {
            let count =
                (plan.config.block.volume() as u32 - number * LANES as u32).min(LANES as u32);
            warp.number = number;
            warp.start(
                u32::MAX >> (32 - count),
                plan.config.kernel,
                env.world.program.function(plan.config.kernel),
            );
        }
        self.next_warp = 0;
    }

    fn runner<'a>(&'a mut self, env: &'a Environment<'a>, warp: usize) -> Runner<'a> {
        Runner { env, block: &mut self.state, warp: &mut self.warps[warp] }
    }

    pub fn is_finished(&self) -> bool {
        self.warps.iter().all(|warp| warp.alive == 0)
    }

    /// Blocks that are checked for global races keep one time.
    fn in_time<T>(&mut self, env: &Environment<'_>, work: impl FnOnce(&mut Self) -> T) -> T {
        let Some(shadow) = env.shadow else { return work(self) };
        self.state.order.now = self.state.order.now.max(lock(shadow).now);
        let outcome = work(self);
        lock(shadow).now = self.state.order.now;
        outcome
    }

    pub(super) fn take_turn(
        &mut self,
        env: &Environment<'_>,
        warp: usize,
        is_step: bool,
    ) -> Result<Turn> {
        self.in_time(env, |block| block.runner(env, warp).take_turn(is_step))
    }

    /// `held` is a warp that is not to run; then the block stops as soon as that could.
    pub(super) fn run(&mut self, env: &Environment<'_>, held: Option<usize>) -> Result<Progress> {
        let end = self.state.instructions + QUANTUM;
        self.in_time(env, |block| {
            loop {
                let (mut has_worked, mut has_polled) = (block.next_warp > 0, false);
                while block.next_warp < block.warps.len() {
                    if block.state.instructions >= end {
                        return Ok(Progress::Running);
                    }
                    if block.warps[block.next_warp].can_run() && held != Some(block.next_warp) {
                        let is_polling =
                            block.runner(env, block.next_warp).take_turn(false)? == Turn::Polling;
                        (has_worked, has_polled) =
                            (has_worked | !is_polling, has_polled | is_polling);
                    }
                    block.next_warp += 1;
                }
                block.next_warp = 0;
                has_worked |= block.open_barriers(env)?;
                let is_held_ready = held.is_some_and(|warp| block.warps[warp].can_run());
                if block.is_finished() {
                    return Ok(Progress::Finished);
                } else if has_worked && is_held_ready {
                    return Ok(Progress::Running);
                } else if !has_worked && (has_polled || is_held_ready) {
                    return Ok(Progress::Polling);
                } else if !has_worked && block.warps.iter().any(|warp| warp.is_broken) {
                    return Ok(Progress::Broken);
                } else if !has_worked {
                    return block.report_deadlock(env);
                }
            }
        })
    }

    /// The barrier that all of a warp's lanes have come to, and how many threads that awaits.
    fn arrival(&mut self, env: &Environment<'_>, warp: usize) -> Option<(usize, u32)> {
        let runner = self.runner(env, warp);
        let mut all = runner.warp.paths.iter().map(|path| {
            let (op, _) = barrier_at(env, path).filter(|_| path.wait == Wait::AtBarrier)?;
            let [number, count] = [0, 1].map(|at| {
                runner.word(path.frame.base, op.sources[at], path.lanes.trailing_zeros() as usize)
            });
            Some((number as usize % BARRIERS, count))
        });
        let first = all.next()??;
        all.all(|other| other == Some(first)).then_some(first)
    }

    /// Says whether any warp can go on that could not.
    pub(super) fn open_barriers(&mut self, env: &Environment<'_>) -> Result<bool> {
        let living = self.warps.iter().filter(|warp| warp.alive != 0).count() as u32;
        let (mut waiting, mut has_opened) = ([0u32; BARRIERS], false);
        for warp in 0..self.warps.len() {
            let Some((number, count)) = self.arrival(env, warp) else { continue };
            if barrier_at(env, &self.warps[warp].paths[0]).is_some_and(|(_, barrier)| barrier.waits)
            {
                waiting[number] |= 1 << warp;
            } else {
                self.state.passed[number] += 1;
                self.release(env, 1 << warp, false);
                has_opened = true;
            }
            // Warps that have exited count as having come.
            let awaited = if count == 0 { living } else { count.div_ceil(LANES as u32) };
            let is_all = count == 0 || count as usize >= LANES * self.warps.len();
            if waiting[number].count_ones() + self.state.passed[number]
                >= if is_all { living } else { awaited }
            {
                let warps = std::mem::take(&mut waiting[number]);
                if count == 0 && warps != 0 && env.world.policy.checks != Checks::Bounds {
                    self.check_barrier(env, warps)?;
                }
                self.release(env, warps, warps.count_ones() == living);
                (self.state.passed[number], has_opened) = (0, true);
            }
        }
        Ok(has_opened)
    }

    fn release(&mut self, env: &Environment<'_>, warps: u32, is_whole_block: bool) {
        let now = self.state.order.advance();
        if is_whole_block {
            self.state.order.barrier = now;
        } else {
            (self.state.order.released, self.state.order.acquired) = (now, now);
        }
        let mut votes = Vec::new();
        for warp in each_lane(warps) {
            let runner = self.runner(env, warp);
            for path in &runner.warp.paths {
                if let Some((op, Barrier { reduction: Some(_), .. })) = barrier_at(env, path) {
                    votes.extend(
                        each_lane(path.lanes)
                            .map(|lane| runner.word(path.frame.base, op.sources[2], lane)),
                    );
                }
            }
        }
        let mut outcome = None;
        for Warp { paths, rows, .. } in
            self.warps.iter_mut().filter(|warp| warps >> warp.number & 1 != 0)
        {
            for path in paths {
                if let Some((op, Barrier { reduction: Some(how), .. })) = barrier_at(env, path) {
                    let outcome = *outcome.get_or_insert_with(|| how.of(votes.iter().copied()));
                    blend(
                        &mut rows[(path.frame.base + op.target.0) as usize],
                        &Row([outcome; LANES]),
                        path.lanes,
                    );
                }
                (path.wait, path.frame.pc) = (Wait::No, path.frame.pc + 1);
            }
        }
    }

    /// All threads must come to the same `__syncthreads`.
    fn check_barrier(&mut self, env: &Environment<'_>, warps: u32) -> Result {
        let program = env.world.program;
        let paths = each_lane(warps).flat_map(|warp| {
            self.warps[warp].paths.iter().enumerate().map(move |(at, path)| (warp, at, path))
        });
        let mut aligned =
            paths.filter(|(.., path)| barrier_at(env, path).is_some_and(|(_, it)| it.is_aligned));
        let Some((warp, _, first)) = aligned.next() else { return Ok(()) };
        let (site, thread) =
            (first.site(), self.warps[warp].thread(first.lanes.trailing_zeros() as usize));
        let stray = aligned
            .find(|(.., path)| program.line(path.site()) != program.line(site))
            .map(|(warp, at, path)| (warp, at, path.lanes));
        if let Some((warp, at, lanes)) = stray {
            self.warps[warp].current = at;
            let kind = FindingKind::BarrierMisuse;
            self.runner(env, warp).report((kind, Some(site)), lanes, "waited for", |runner| {
                Finding {
                    parties: vec![runner.party("waited for", runner.block.number, thread, site)],
                    ..Finding::new(kind, "The threads of a block come to different barriers.")
                }
            })?;
        }
        let function = &program.function(program.function_at(site).unwrap_or(0)).code;
        for warp in &mut self.warps {
            let stores = std::mem::take(&mut warp.last_store);
            let exited = each_lane(!warp.alive).find(|&lane| {
                (site..function.end).contains(&stores.0[lane]) && stores.0[lane] != 0
            });
            self.state.bypass = self.state.bypass.or(exited.map(|lane| Bypass {
                thread: warp.thread(lane),
                barrier: site,
                store: stores.0[lane],
            }));
        }
        Ok(())
    }

    /// One thread for each line that some are at.
    pub(super) fn blame_waiters(
        &mut self,
        env: &Environment<'_>,
        action: &str,
        message: &str,
    ) -> Result {
        let mut places = BTreeMap::new();
        for warp in &self.warps {
            for (at, path) in warp.paths.iter().enumerate() {
                places.entry(env.world.program.line(path.site())).or_insert((
                    warp.number,
                    at,
                    path.lanes,
                    path.site(),
                ));
            }
        }
        let mut places = places.into_values().take(MAX_PARTIES);
        let Some((warp, at, lanes, _)) = places.next() else { return Ok(()) };
        self.warps[warp as usize].current = at;
        self.runner(env, warp as usize).report(
            (FindingKind::Deadlock, None),
            lanes & lanes.wrapping_neg(),
            action,
            |runner| {
                let party = |(warp, _, lanes, site): (u32, _, u32, _)| {
                    runner.party(
                        action,
                        runner.block.number,
                        warp * LANES as u32 + lanes.trailing_zeros(),
                        site,
                    )
                };
                Finding {
                    parties: places.map(party).collect(),
                    ..Finding::new(FindingKind::Deadlock, message)
                }
            },
        )
    }

    fn report_deadlock(&mut self, env: &Environment<'_>) -> Result<Progress> {
        self.blame_waiters(
            env,
            "awaited",
            "Each thread of the block that has not exited waits for threads that will never come.",
        )?;
        Err(Halt::Abort(Error::LAUNCH_FAILURE))
    }
}

impl Runner<'_> {
    #[cold]
    pub(super) fn report_bypass(
        &mut self,
        Bypass { thread, barrier, .. }: Bypass,
        lanes: u32,
    ) -> Result {
        let (kind, lane) = (FindingKind::BarrierMisuse, lanes & lanes.wrapping_neg());
        self.report((kind, Some(barrier)), lane, "noticed", |runner| Finding {
            parties: vec![runner.party("skipped", runner.block.number, thread, barrier)],
            ..Finding::new(
                kind,
                "Some threads of the block go around a barrier that the others wait at.",
            )
        })?;
        self.block.bypass = None;
        Ok(())
    }
}
