//! Carries out the moves of a GPU step, and watches for what else may end it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpu::{Advance, Warp};
use protocol::StopReason;

use super::State;
use crate::Engine;
use crate::images::Side;
use crate::stack::Selection;
use crate::stepping::on_gpu::{Action, GpuStep, INSTRUCTION_BYTES, Move};
use crate::stepping::{Arrival, Course};
use crate::target::Thread;

/// The driver looks at a long step only once a second.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Moving {
    step: GpuStep,
    /// The warps of its SM that the move under way may run.
    warps: u64,
    /// Where the move under way may end; `None` for one instruction, which ends anywhere.
    stops: Option<BTreeSet<u64>>,
    /// The step is done as soon as the warp is through the barrier that it waits at.
    arrival: Option<Arrival>,
    /// Breakpoints that the user has been told that other threads have passed.
    passed: BTreeSet<u32>,
    /// Set once the user has interrupted.
    pub deadline: Option<Instant>,
}

impl Engine {
    pub(super) fn start_gpu_step(
        &mut self,
        warp: Rc<Warp>,
        lane: u32,
        course: Course,
    ) -> Result<()> {
        let (step, first) = GpuStep::start(&self.target, warp, lane, course)?;
        let mut moving = Box::new(Moving {
            step,
            warps: 0,
            stops: None,
            arrival: None,
            passed: BTreeSet::new(),
            deadline: None,
        });
        self.start_move(&mut moving, first)?;
        (self.state, self.selection) = (State::MovingWarp(moving), None);
        Ok(())
    }

    fn start_move(&mut self, moving: &mut Moving, next: Move) -> Result<()> {
        let warp = moving.step.warp.clone();
        let (device, sm) = (warp.id.device, warp.id.sm);
        let mut planted = self.standing_gpu_breakpoints();
        let advance = match next {
            Move::Instruction => Advance::Instruction(warp.id),
            Move::To { exits, may_revisit } => {
                // The driver takes twice as long to leave a breakpoint.
                if !may_revisit {
                    planted.remove(&(device, warp.active_pc()));
                }
                planted.extend(exits.iter().map(|&exit| (device, exit)));
                // A warp does not leave the address that it is to run to, and in a recursion an
                // exit may be just there. So the exits are breakpoints, and the goal is padding.
                let image = self.target.images.at(Side::Gpu(device), warp.grid.entry);
                let kernel = image.and_then(|image| {
                    Some(image.loaded(image.symbol_at(warp.grid.entry)?.range.end))
                });
                let pc = kernel.context("The kernel has no symbol.")? - INSTRUCTION_BYTES;
                Advance::Until { device, sm, warps: 1 << warp.id.warp, pc }
            }
            Move::ThroughBarrier(pc) => {
                let neighbours = self.target.gpu()?.backend.warps_of_sm(device, sm, !0)?;
                let block = neighbours.iter().filter(|other| other.shares_block_with(&warp));
                let warps = block.fold(0u64, |mask, other| mask | 1 << other.id.warp);
                if warps.count_ones() > 1
                    && self.breakpoints.places().any(|(side, _)| side == Side::Gpu(device))
                {
                    self.notice("[The block's other warps ran to the barrier, without stopping at breakpoints]");
                }
                planted.clear();
                self.drop_hits(|other| other.shares_block_with(&warp))?;
                Advance::Until { device, sm, warps, pc }
            }
        };
        (moving.warps, moving.stops) = match advance {
            Advance::Until { warps, pc, .. } => {
                (warps, Some(planted.iter().map(|(_, address)| *address).chain([pc]).collect()))
            }
            Advance::Instruction(_) => (!0, None),
        };
        self.drop_hits(|other| other.id == warp.id)?;
        self.plant_on_gpu(planted)?;
        let gpu = self.target.gpu_mut()?;
        gpu.forget_census();
        Ok(gpu.backend.advance(advance)?)
    }

    pub(super) fn interrupt_gpu_step(&mut self) -> Result<()> {
        if let State::MovingWarp(moving) = &mut self.state
            && moving.deadline.is_none()
        {
            moving.deadline = Some(Instant::now() + INTERRUPT_PATIENCE);
            let addresses = moving.step.loop_catches(&self.target);
            self.target.gpu_mut()?.backend.cut_short(moving.step.warp.id.device, addresses);
        }
        Ok(())
    }

    /// The thread that is being stepped, as it is now.
    pub(super) fn moving_thread(&self) -> Option<Thread> {
        let State::MovingWarp(moving) = &self.state else { return None };
        self.some_gpu_thread(Some(&Thread::Gpu(moving.step.warp.clone(), moving.step.lane)))
    }

    pub(super) fn on_warp_moved(&mut self, result: gpu::Result<()>) -> Result<()> {
        let State::MovingWarp(moving) = &self.state else { return Ok(()) };
        let previous = Some(Thread::Gpu(moving.step.warp.clone(), moving.step.lane));
        // If this fails, the engine must find itself running, so that it reports a stop.
        let State::MovingWarp(mut moving) =
            std::mem::replace(&mut self.state, State::Running { step: None, previous })
        else {
            return Ok(());
        };
        let next = match result {
            Err(gpu::Error::WarpsAreWaiting) => Some(Move::Instruction),
            result => {
                result.context("The GPU could not step")?;
                self.review_move(&mut moving)?
            }
        };
        if let Some(next) = next {
            self.start_move(&mut moving, next)?;
            self.state = State::MovingWarp(moving);
        }
        Ok(())
    }

    /// `None` if the step is over, and its stop has been reported.
    fn review_move(&mut self, moving: &mut Moving) -> Result<Option<Move>> {
        let (before, lane) = (moving.step.warp.clone(), moving.step.lane);
        let neighbours =
            self.target.gpu()?.backend.warps_of_sm(before.id.device, before.id.sm, moving.warps)?;
        let neighbours: Vec<_> = neighbours.into_iter().map(Rc::new).collect();
        let has_fault = neighbours.iter().any(|warp| warp.fault.is_some());
        let own = neighbours
            .iter()
            .find(|warp| warp.identity() == before.identity() && warp.has_lane(lane));
        if (has_fault || own.is_none()) && self.report_fault()? {
            return Ok(None);
        }
        let Some(warp) = own.cloned() else {
            let exited = self.target.gpu()?.coordinates(&before, lane);
            let next =
                self.some_gpu_thread(self.state.previous()).or_else(|| self.some_host_thread());
            return self
                .stop(next.map(Selection::of), StopReason::GpuThreadExited(exited))
                .map(|()| None);
        };
        let (thread, pc) = (Thread::Gpu(warp.clone(), lane), warp.pc(lane));
        if moving.deadline.is_some() {
            return self.stop(Some(Selection::of(thread)), StopReason::Interrupted).map(|()| None);
        }
        if self.report_assertion(&warp)? {
            return Ok(None);
        }
        if warp.is_broken
            && moving.stops.as_ref().is_some_and(|stops| !stops.contains(&warp.active_pc()))
        {
            let culprit = if warp.is_active(lane) { lane } else { warp.first_active() };
            return self
                .stop_in_users_frame(Thread::Gpu(warp, culprit), StopReason::GpuTrap)
                .map(|()| None);
        }
        if let Some(arrival) = moving.arrival.take() {
            return self.stop_on_arrival(thread, arrival).map(|()| None);
        }
        let has_moved = pc != before.pc(lane) || before.is_active(lane) && warp.is_active(lane);
        if has_moved && self.check_breakpoints(&thread, pc)? {
            return Ok(None);
        }
        self.mention_passed_breakpoints(&neighbours, moving)?;
        // A run that ends with no break has timed out at a barrier, with the pc already past it.
        let is_waiting = !warp.is_broken && moving.stops.is_some();
        match moving.step.advance(&self.target, warp, has_moved)? {
            Action::Arrive(arrival) if is_waiting => moving.arrival = Some(arrival),
            Action::Arrive(arrival) => return self.stop_on_arrival(thread, arrival).map(|()| None),
            Action::Move(_) if is_waiting => {}
            Action::Move(next) => return Ok(Some(next)),
        }
        Ok(Some(Move::Instruction))
    }

    /// A step stops at breakpoints only for its own thread, and tells of the others'.
    fn mention_passed_breakpoints(&self, warps: &[Rc<Warp>], moving: &mut Moving) -> Result<()> {
        for warp in warps.iter().filter(|warp| warp.is_broken) {
            if let Some(number) =
                self.breakpoint_met_by(warp)?.filter(|&number| moving.passed.insert(number))
            {
                self.notice(format!("[Other threads came to breakpoint {number} during the step]"));
            }
        }
        Ok(())
    }
}
