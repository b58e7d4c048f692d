//! Running and stopping. The host and the GPUs stop together.

mod attach;
mod faults;
mod gpu_events;
mod gpu_hits;
mod gpu_moves;
mod host_events;
pub(crate) mod loading;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use protocol::{Event, Motion, Stop, StopReason};

use crate::Engine;
use crate::breakpoints::Encounter;
use crate::evaluation::View;
use crate::images::Side;
use crate::stack::Selection;
use crate::stepping::Arrival;
use crate::stepping::on_host::{Action, HostStep};
use crate::target::Thread;

pub(crate) enum State {
    /// Stopped, or with nothing to run.
    Still,
    /// `previous` is where the focus was, and stays if it can.
    Running { step: Option<Box<HostStep>>, previous: Option<Thread> },
    /// One warp or block runs, and all else is stopped.
    MovingWarp(Box<gpu_moves::Moving>),
}

impl State {
    /// How long the engine may sleep.
    pub fn patience(&self) -> Option<Duration> {
        let Self::MovingWarp(moving) = self else { return None };
        Some(moving.deadline?.saturating_duration_since(Instant::now()))
    }

    fn previous(&self) -> Option<&Thread> {
        if let Self::Running { previous, .. } = self { previous.as_ref() } else { None }
    }

    fn host_step(&mut self) -> Option<&mut HostStep> {
        if let Self::Running { step, .. } = self { step.as_deref_mut() } else { None }
    }
}

impl Engine {
    /// Handles what has happened. Returns whether there was anything.
    pub(crate) fn poll(&mut self, was_interrupted: bool) -> Result<bool> {
        if was_interrupted {
            self.interrupt()?;
        }
        Ok(self.poll_host()? | self.poll_gpu()? | self.poll_virtual_gpu()? | was_interrupted)
    }

    pub(crate) fn resume(&mut self, motion: Motion) -> Result<()> {
        if self.target.process.is_none() && self.target.gpu.is_some() {
            bail!("A core dump can't be run; `run` starts the program afresh.");
        }
        self.target.process()?;
        if motion == Motion::Continue && self.end_if_faulted()? {
            return Ok(());
        }
        let has_faulted = self.target.gpu.as_ref().is_some_and(|gpu| gpu.fault.is_some());
        ensure!(
            !has_faulted,
            "The program can't go on after the GPU's fault; `continue` ends it, and `run` starts it afresh."
        );
        let mut selection = match (&self.selection, motion) {
            (None, Motion::Continue) => return self.run_on(None, None),
            (selection, _) => selection.clone().context("No thread is in focus.")?,
        };
        if motion == Motion::Step && selection.hidden > 0 {
            (selection.level, selection.hidden) = (0, selection.hidden - 1);
            return self.stop(Some(selection), StopReason::Stepped { changed_frame: true });
        }
        match (self.target.course(&selection, motion)?, selection.thread.clone()) {
            (None, Thread::Gpu(..)) if motion != Motion::Continue => {
                bail!(
                    "The kernel has no line information; build it with -G or -lineinfo, or use `stepi`."
                )
            }
            (None, thread) => self.run_on(None, Some(thread)),
            (Some(course), Thread::Gpu(warp, lane)) => self.start_gpu_step(warp, lane, course),
            (Some(course), Thread::Host(tid)) => self
                .run_on(Some(HostStep::start(&self.target, tid, course)?), Some(Thread::Host(tid))),
        }
    }

    /// Lets the whole program go, unless a GPU thread has a stop still to report.
    fn run_on(&mut self, step: Option<(HostStep, Action)>, previous: Option<Thread>) -> Result<()> {
        let (step, action) = step.unzip();
        (self.state, self.selection) =
            (State::Running { step: step.map(Box::new), previous }, None);
        let outcome = self.resume_gpu().and_then(|is_running| match is_running {
            true => self.act_on_host(action.unwrap_or(Action::Run)),
            false => Ok(()),
        });
        // The request has taken effect, so its failure is a stop and not a refusal.
        outcome.unwrap_or_else(|error| self.give_up_running(&error));
        Ok(())
    }

    /// Undoes a halt that the user is not to see. The host's step, if any, goes on.
    #[cfg_attr(not(feature = "virtual-gpu"), expect(dead_code))]
    pub(crate) fn go_on(&mut self) -> Result<()> {
        if self.resume_gpu()? { self.act_on_host(Action::Run) } else { Ok(()) }
    }

    fn interrupt(&mut self) -> Result<()> {
        match self.state {
            State::Still => Ok(()),
            State::MovingWarp(_) => self.interrupt_gpu_step(),
            State::Running { .. } => {
                self.halt_all();
                let thread =
                    self.some_gpu_thread(self.state.previous()).or_else(|| self.some_host_thread());
                self.stop(thread.map(Selection::of), StopReason::Interrupted)
            }
        }
    }

    pub(crate) fn give_up_running(&mut self, error: &anyhow::Error) {
        if let State::Still = self.state {
            return self.notice(format!("warning: {error:#}"));
        }
        let reason = StopReason::Failed(format!("{error:#}"));
        let stop = |engine: &mut Self| {
            engine.halt_all();
            let thread = engine.moving_thread().or_else(|| engine.some_host_thread());
            engine.stop(thread.map(Selection::of), reason.clone())
        };
        if self.guarded(stop).is_err() {
            (self.state, self.selection) = (State::Still, None);
            self.emit(Event::Stopped(Box::new(Stop { reason, at: None, threaded: false })));
        }
    }

    /// A GPU that won't halt must not keep the user from the host.
    pub(crate) fn halt_all(&mut self) {
        if let Ok(mut process) = self.target.process_mut() {
            process.stop();
        }
        if let Some(Err(error)) = self.target.gpu.as_mut().map(|gpu| gpu.halt()) {
            self.notice(format!("warning: The GPU could not be halted: {error:#}."));
        }
    }

    /// The one that had the focus if it still lives, else the oldest.
    pub(crate) fn some_host_thread(&self) -> Option<Thread> {
        let threads = self.target.process().ok()?.threads();
        let is_previous = |&&(_, tid): &&(u32, host::Tid)| matches!(self.state.previous(), Some(&Thread::Host(own)) if own == tid);
        threads.iter().find(is_previous).or(threads.first()).map(|&(_, tid)| Thread::Host(tid))
    }

    pub(crate) fn stop(&mut self, selection: Option<Selection>, reason: StopReason) -> Result<()> {
        self.halt_all();
        if let Ok(mut process) = self.target.process_mut() {
            process.forget_steps();
        }
        (self.state, self.selection) = (State::Still, selection);
        // Reading arguments may make the driver fetch all registers, and a plain step shows none.
        let with_arguments = !matches!(reason, StopReason::Stepped { changed_frame: false });
        let at =
            self.selection.is_some().then(|| self.describe_selection(with_arguments)).transpose();
        let at = at.unwrap_or_else(|error| {
            self.notice(format!("warning: {error:#}"));
            None
        });
        let threaded = self.target.process().is_ok_and(|process| process.has_had_threads());
        self.emit(Event::Stopped(Box::new(Stop { reason, at, threaded })));
        Ok(())
    }

    /// `verdict` is the outcome of the condition, which is true or an error.
    fn stop_at_breakpoint(
        &mut self,
        thread: Thread,
        encounter: &Encounter,
        verdict: expr::Result<bool>,
    ) -> Result<()> {
        let (number, condition_error) =
            (encounter.number, verdict.err().map(|error| error.to_string()));
        let activation = self.target.innermost(&thread)?;
        let mut others = self.encounters(thread.side(), activation.pc);
        let view = View::of(&self.target, &thread, &activation);
        others.retain(|other| other.number != number && other.verdict(&view) == Ok(true));
        for other in others {
            self.breakpoints.record_hit(other.number);
        }
        let temporary = self.breakpoints.record_hit(number);
        let selection = Selection { thread, level: 0, hidden: encounter.hidden };
        self.stop(Some(selection), StopReason::Breakpoint { number, temporary, condition_error })
    }

    /// Stops if a breakpoint at the thread's address asks for it, and says so.
    fn check_breakpoints(&mut self, thread: &Thread, pc: u64) -> Result<bool> {
        let activation = self.target.activation_at(thread, pc);
        for encounter in self.encounters(thread.side(), pc) {
            let verdict = encounter.verdict(&View::of(&self.target, thread, &activation));
            if verdict != Ok(false) {
                return self.stop_at_breakpoint(thread.clone(), &encounter, verdict).map(|()| true);
            }
        }
        Ok(false)
    }

    fn stop_on_arrival(&mut self, thread: Thread, arrival: Arrival) -> Result<()> {
        let mut selection = Selection::of(thread);
        let reason = match arrival {
            Arrival::Stepped { hidden, changed_frame } => {
                selection.hidden = hidden;
                StopReason::Stepped { changed_frame }
            }
            Arrival::Returned(ty) => {
                // The result may point to GPU memory.
                self.halt_all();
                StopReason::Finished {
                    value: ty.and_then(|ty| self.returned_value(&selection.thread, &ty)),
                }
            }
        };
        self.stop(Some(selection), reason)
    }

    fn plant_on_host(&mut self) -> Result<()> {
        let users = self
            .breakpoints
            .places()
            .filter(|(side, _)| *side == Side::Host)
            .map(|(_, address)| address);
        let hooks = self
            .target
            .hooks
            .driver
            .iter()
            .chain(&self.target.hooks.exit)
            .copied()
            .chain(self.target.hooks.loader.map(|(hook, _)| hook));
        let mut wanted: BTreeSet<u64> = users.chain(hooks).collect();
        wanted.extend(self.state.host_step().into_iter().flat_map(|step| step.traps()));
        // The runtime has hundreds of traps, and each call to it comes through here.
        if self.target.hooks.planted.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let own = self.target.virtual_gpu.traps().chain(self.target.hooks.errand_end);
        let all = wanted.iter().copied().chain(own).collect();
        let failures = self.target.process_mut()?.set_breakpoints(&all);
        self.target.hooks.planted = failures.is_empty().then_some(wanted);
        match failures.first() {
            Some(address) if self.target.process()?.instruction_at(*address).is_some() => {
                bail!(
                    "Cannot insert a breakpoint at {address:#x}: the code there can't be written."
                )
            }
            // Its library is being unloaded, or the process is dying.
            _ => Ok(()),
        }
    }
}
