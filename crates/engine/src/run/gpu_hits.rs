//! Decides which of the warps that have stopped by themselves the user is to see.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use expr::Unavailable;
use gpu::Warp;
use protocol::StopReason;

use crate::Engine;
use crate::breakpoints::Encounter;
use crate::evaluation::{RegisterBatch, UNASSIGNED, View};
use crate::images::Side;
use crate::target::{Thread, because};

/// How many warps have their condition tested at once, and so between looks at Ctrl-C.
const WARPS_AT_ONCE: usize = 128;

/// A lane at which a breakpoint stops.
struct Match {
    /// Among the warps that were tested.
    index: usize,
    lane: u32,
    encounter: Encounter,
    verdict: expr::Result<bool>,
}

fn place(warp: &Warp) -> (Side, u64) {
    (Side::Gpu(warp.id.device), warp.active_pc())
}

impl Engine {
    /// Reports the next stop of the halted GPU, and says whether there was one.
    ///
    /// All warps that are at an unconditional breakpoint make one stop. A condition picks threads
    /// out, so each warp that meets it gets a stop of its own.
    pub(super) fn report_gpu_stop(&mut self) -> Result<bool> {
        if !self.target.gpu()?.is_halted {
            return Ok(false);
        }
        if self.report_fault()? {
            return Ok(true);
        }
        self.put_previous_focus_first()?;
        while let Some(first) = self.target.gpu()?.hits.front() {
            let (warp, here) = (first.warp.clone(), place(&first.warp));
            let thread = Thread::Gpu(warp.clone(), self.preferred_lane(&warp));
            if !first.is_at_breakpoint {
                self.drop_hits(|other| place(other) == here)?;
                return self.stop_in_users_frame(thread, StopReason::GpuTrap).map(|()| true);
            }
            if self.report_assertion(&warp)? {
                return Ok(true);
            }
            let encounters = self.encounters(here.0, here.1);
            let is_launch = self.launch_breakpoints().any(|launch| launch == here)
                && self.target.gpu_mut()?.greeted.insert((warp.id.device, warp.grid.id));
            if let Some(encounter) =
                encounters.iter().find(|encounter| encounter.condition.is_none())
            {
                self.drop_hits(|other| place(other) == here)?;
                return self.stop_at_breakpoint(thread, encounter, Ok(true)).map(|()| true);
            } else if is_launch {
                return self.stop_in_users_frame(thread, StopReason::KernelLaunch).map(|()| true);
            } else if encounters.is_empty() {
                self.drop_hits(|other| place(other) == here && other.grid == warp.grid)?;
            } else if self.interrupted.load(Ordering::SeqCst) {
                break;
            } else if self.test_some_hits(&warp, &encounters)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn put_previous_focus_first(&mut self) -> Result<()> {
        let Some(Thread::Gpu(previous, _)) = self.state.previous() else { return Ok(()) };
        let hits = &mut self.target.gpu_mut()?.hits;
        let at = hits.iter().position(|hit| hit.warp.identity() == previous.identity());
        at.and_then(|at| hits.remove(at)).into_iter().for_each(|hit| hits.push_front(hit));
        Ok(())
    }

    fn preferred_lane(&self, warp: &Warp) -> u32 {
        match self.state.previous() {
            Some(Thread::Gpu(old, lane))
                if old.identity() == warp.identity() && warp.is_active(*lane) =>
            {
                *lane
            }
            _ => warp.first_active(),
        }
    }

    pub(super) fn drop_hits(&mut self, is_done: impl Fn(&Warp) -> bool) -> Result<()> {
        self.target.gpu_mut()?.hits.retain(|hit| !is_done(&hit.warp));
        Ok(())
    }

    /// Tests some of the warps that are where `first` is. Returns whether one was stopped at.
    fn test_some_hits(&mut self, first: &Warp, encounters: &[Encounter]) -> Result<bool> {
        let all = self.target.gpu()?.hits.iter().map(|hit| &hit.warp);
        let is_alike = |warp: &Warp| place(warp) == place(first) && warp.grid == first.grid;
        let mut warps: Vec<_> =
            all.filter(|warp| is_alike(warp)).take(WARPS_AT_ONCE).cloned().collect();
        let found = self.first_match(&warps, encounters)?;
        warps.truncate(found.as_ref().map_or(WARPS_AT_ONCE, |found| found.index + 1));
        // These failures don't depend on the thread, and would only repeat.
        let is_hopeless = found.as_ref().is_some_and(|found| {
            [Unavailable::OptimizedOut, because(UNASSIGNED)]
                .into_iter()
                .any(|why| found.verdict == Err(why.into()))
                || matches!(found.encounter.condition, Some(Err(_)))
        });
        self.drop_hits(|other| {
            is_hopeless && is_alike(other) || warps.iter().any(|tested| tested.id == other.id)
        })?;
        let Some(Match { index, lane, encounter, verdict }) = found else { return Ok(false) };
        self.stop_at_breakpoint(Thread::Gpu(warps[index].clone(), lane), &encounter, verdict)
            .map(|()| true)
    }

    /// The breakpoint that one of a warp's active lanes is at, and meets the condition of.
    pub(super) fn breakpoint_met_by(&self, warp: &Rc<Warp>) -> Result<Option<u32>> {
        let (side, pc) = place(warp);
        let found = self.first_match(std::slice::from_ref(warp), &self.encounters(side, pc))?;
        Ok(found.map(|found| found.encounter.number))
    }

    /// Tests all lanes in rounds. Each round fetches the registers that the last one lacked, so
    /// only those are read that some thread's test really needs.
    fn first_match(&self, warps: &[Rc<Warp>], encounters: &[Encounter]) -> Result<Option<Match>> {
        let Some(first) = warps.first() else { return Ok(None) };
        let activation =
            self.target.activation_at(&Thread::Gpu(first.clone(), 0), first.active_pc());
        let lanes = warps.iter().enumerate().flat_map(|(index, warp)| {
            gpu::bits(warp.active & warp.valid).map(move |lane| (index, lane))
        });
        let (mut undecided, mut batch, mut found) =
            (Vec::from_iter(lanes), RegisterBatch::default(), None);
        while !undecided.is_empty() {
            batch.fetch(&*self.target.gpu()?.backend)?;
            for (index, lane) in std::mem::take(&mut undecided) {
                let thread = Thread::Gpu(warps[index].clone(), lane);
                let view = View::of(&self.target, &thread, &activation).with_batch(&batch);
                let stop = encounters
                    .iter()
                    .map(|it| (it, it.verdict(&view)))
                    .find(|(_, verdict)| *verdict != Ok(false));
                if batch.take_miss() {
                    undecided.push((index, lane));
                } else if let Some((encounter, verdict)) = stop {
                    found = Some(Match { index, lane, encounter: encounter.clone(), verdict });
                    break;
                }
            }
        }
        Ok(found)
    }
}
