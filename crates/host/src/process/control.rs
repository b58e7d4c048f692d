//! Stopping, resuming and stepping threads.

use super::{Event, Process, Step};
use crate::cpu::{AtomicSequence, Cpu, Flow, Native};
use crate::sys::{self, Resume};
use crate::{Tid, signals};

impl Process {
    /// Stops every thread and takes the terminal back. What the threads report meanwhile is kept.
    pub fn stop(&mut self) {
        self.stop_threads();
        self.terminal = None;
    }

    pub(super) fn stop_threads(&mut self) {
        self.is_running = false;
        for (&tid, _) in self.threads.iter().filter(|(_, thread)| thread.is_running) {
            let _ = sys::interrupt(tid);
        }
        self.wait_until(|process| process.threads.values().all(|thread| !thread.is_running));
    }

    /// Lets all threads run, except those with an event that has yet to be taken.
    pub fn resume(&mut self) {
        let leaving: Vec<Tid> =
            self.threads.keys().copied().filter(|&tid| self.must_leave_trap(tid)).collect();
        for tid in leaving {
            self.step_alone(tid, false);
        }
        self.is_running = true;
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.continue_if_running(tid);
        }
    }

    /// Runs one instruction of a thread, and reports [`Event::Stepped`]. The other threads stay
    /// stopped, unless the instruction may wait for them.
    pub fn step(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.is_held) {
            thread.step_depth = Some(thread.errands.len());
            return self.resume();
        }
        let is_waiting =
            self.registers(tid).is_ok_and(|registers| Native::is_in_system_call(&registers));
        if !is_waiting && !self.is_at_system_call(tid) {
            if self.step_alone(tid, true) {
                return;
            }
        } else {
            if !is_waiting {
                self.step_alone(tid, false);
            }
            if let Some(thread) = self.threads.get_mut(&tid) {
                thread.reported_at = None;
                thread.step = Some(Step { how: Resume::Step, is_reported: true, saved_mask: None });
            }
        }
        self.resume();
    }

    /// A step that is under way will end without an event.
    pub fn forget_steps(&mut self) {
        self.events.retain(|event| !matches!(event, Event::Stepped { .. }));
        for thread in self.threads.values_mut() {
            thread.step_depth = None;
            thread.step.iter_mut().for_each(|step| step.is_reported = false);
        }
    }

    /// A step from within it goes on to its end.
    pub fn atomic_sequence(&self, address: u64) -> Option<AtomicSequence> {
        Native::atomic_sequence(address, &|at| Some(self.read_word(at).ok()? as u32))
    }

    fn must_leave_trap(&self, tid: Tid) -> bool {
        let thread = &self.threads[&tid];
        !thread.is_held
            && thread.reported_at.is_some_and(|address| {
                self.memory.has_trap(address)
                    && self.registers(tid).is_ok_and(|r| r.pc() == address)
            })
    }

    fn is_at_system_call(&self, tid: Tid) -> bool {
        let instruction = self.registers(tid).ok().and_then(|r| self.instruction_at(r.pc()));
        instruction.is_some_and(|instruction| instruction.flow == Flow::SystemCall)
    }

    /// Runs one instruction or atomic sequence, or only enters a system call, with any trap there
    /// lifted. All other threads are stopped, so that none slips past it. Returns whether the
    /// thread came back.
    fn step_alone(&mut self, tid: Tid, is_reported: bool) -> bool {
        self.stop_threads();
        let Ok(pc) = self.registers(tid).map(|registers| registers.pc()) else { return false };
        let sequence = self.atomic_sequence(pc);
        let how = match sequence {
            Some(_) => Resume::Continue,
            None if self.is_at_system_call(tid) => Resume::ToSystemCall,
            None => Resume::Step,
        };
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        // Signals that come now stay pending, whole and in order. One that is being delivered
        // would save our mask in its handler's frame.
        let saved_mask = sys::signal_mask(tid).ok().filter(|_| thread.signal.is_none());
        if let Some(mask) = saved_mask {
            let _ = sys::set_signal_mask(tid, mask | signals::asynchronous_mask());
        }
        thread.step = Some(Step { how, is_reported, saved_mask });
        self.events
            .retain(|event| !matches!(event, Event::Breakpoint { tid: own, .. } if *own == tid));
        let usual_traps = sequence.map(|sequence| self.memory.clear_way_through(&sequence));
        self.memory.lift(pc);
        let mut came_back = true;
        while came_back
            && !self.has_exited
            && self.threads.get(&tid).is_some_and(|t| t.step.is_some())
        {
            came_back = self.run_to_next_stop(tid);
        }
        if let Some(traps) = usual_traps {
            // It may be spinning on a lock whose owner is stopped.
            self.stop_threads();
            let unfinished = self.end_step(tid).filter(|step| step.is_reported);
            self.events.extend(unfinished.map(|_| Event::Stepped { tid }));
            self.memory.set_traps(&traps);
            came_back = true;
        }
        self.memory.restore(pc);
        came_back && self.threads.contains_key(&tid)
    }

    /// Returns false if patience ran out first.
    pub(super) fn run_to_next_stop(&mut self, tid: Tid) -> bool {
        self.run(tid);
        self.wait_until(|process| process.threads.get(&tid).is_none_or(|it| !it.is_running))
    }

    pub(super) fn continue_if_running(&mut self, tid: Tid) {
        let is_its_own = |event: &Event| match *event {
            Event::Breakpoint { tid: own, .. }
            | Event::Stepped { tid: own }
            | Event::Signal { tid: own, .. } => own == tid,
            Event::Exec | Event::Exited(_) => true,
        };
        if self.is_running && !self.events.iter().any(is_its_own) {
            self.run(tid);
        }
    }

    pub(super) fn run(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|it| !it.is_running && !it.is_held)
        {
            let how = thread.step.map_or(Resume::Continue, |step| step.how);
            // It fails only for a thread that is being killed, whose status will come.
            let _ = sys::resume(tid, how, thread.signal.take().unwrap_or(0));
            (thread.is_running, thread.reported_at) = (true, None);
            thread.registers.take();
        }
    }
}
