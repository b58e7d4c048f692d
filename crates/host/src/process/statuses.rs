//! Turns what `waitpid` says into thread states and events.

use std::path::Path;

use super::{Event, Exit, Process, Step, Thread};
use crate::cpu::{Cpu, Native};
use crate::memory::Memory;
use crate::sys::{self, Resume, Status};
use crate::{Tid, signals, terminal};

/// Threads that stop without pause must not keep the caller from its other work.
const MAX_STATUSES_AT_ONCE: usize = 1000;

impl Process {
    pub(super) fn collect(&mut self) {
        for _ in 0..MAX_STATUSES_AT_ONCE {
            let Some((tid, status)) = sys::try_wait(-1) else { return };
            self.absorb(tid, status);
        }
        self.wakeup.waker().wake();
    }

    fn absorb(&mut self, tid: Tid, status: Status) {
        match status {
            Status::Exited(code) => return self.reap(tid, Exit::Code(code)),
            Status::Killed(signal) => return self.reap(tid, Exit::Signal(signal)),
            Status::Event(libc::PTRACE_EVENT_EXEC) => return self.become_new_program(),
            Status::Event(libc::PTRACE_EVENT_EXIT) => {
                // It will never stop again, and a leader is not reaped until the rest are.
                self.threads.remove(&tid);
                let _ = sys::resume(tid, Resume::Continue, 0);
                return;
            }
            _ => {}
        }
        let Some(thread) = self.threads.get_mut(&tid) else {
            self.unclaimed.insert(tid);
            return;
        };
        thread.is_running = false;
        match status {
            Status::Signal(signal) => self.absorb_signal(tid, signal),
            Status::SystemCall => drop(self.end_step(tid)),
            Status::Event(libc::PTRACE_EVENT_VFORK_DONE) => {
                self.vfork_parent = None;
                self.memory.restore_all();
            }
            Status::Event(
                kind @ (libc::PTRACE_EVENT_CLONE
                | libc::PTRACE_EVENT_FORK
                | libc::PTRACE_EVENT_VFORK),
            ) => {
                if let Ok(child) = sys::event_message(tid) {
                    self.adopt(tid, child as Tid, kind == libc::PTRACE_EVENT_VFORK);
                }
            }
            // Our own interrupt, a new thread's first stop, or job control.
            _ => {}
        }
        self.continue_if_running(tid);
    }

    fn reap(&mut self, tid: Tid, exit: Exit) {
        self.threads.remove(&tid);
        self.unclaimed.remove(&tid);
        if tid == self.pid {
            self.has_exited = true;
            self.threads.clear();
            self.terminal = None;
            self.events = [Event::Exited(exit)].into();
        }
    }

    /// Whichever thread called `exec` now has the process's own id, and the others are gone.
    fn become_new_program(&mut self) {
        self.threads = [(self.pid, Thread { number: 1, ..Thread::default() })].into();
        if let Ok(memory) = Memory::of(self.pid) {
            self.memory = memory;
        }
        self.events = [Event::Exec].into();
    }

    fn adopt(&mut self, parent: Tid, child: Tid, shares_memory: bool) {
        if Path::new(&format!("/proc/{}/task/{child}", self.pid)).exists() {
            self.threads_seen += 1;
            let is_running = !self.unclaimed.remove(&child);
            self.threads.insert(
                child,
                Thread { number: self.threads_seen, is_running, ..Thread::default() },
            );
            return self.continue_if_running(child);
        }
        // Child processes are not debugged, and a trap would kill them.
        let was_running = std::mem::replace(&mut self.is_running, false);
        self.wait_until(|process| process.unclaimed.contains(&child));
        self.unclaimed.remove(&child);
        if shares_memory {
            self.stop_threads();
        }
        let _ = self.memory.clean(child);
        let _ = sys::detach(child, 0);
        if shares_memory {
            self.vfork_parent = Some(parent);
            self.run(parent);
            self.wait_until(|process| process.vfork_parent.is_none());
        }
        self.is_running = was_running;
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            // One that the engine is looking at stays where it is.
            if self.threads[&tid].reported_at.is_none() {
                self.continue_if_running(tid);
            }
        }
    }

    pub(super) fn end_step(&mut self, tid: Tid) -> Option<Step> {
        let step = self.threads.get_mut(&tid)?.step.take()?;
        if let Some(mask) = step.saved_mask {
            let _ = sys::set_signal_mask(tid, mask);
        }
        Some(step)
    }

    fn absorb_signal(&mut self, tid: Tid, signal: i32) {
        if signal == libc::SIGTRAP && self.absorb_trap(tid) {
            return;
        }
        if matches!(signal, libc::SIGTTIN | libc::SIGTTOU) {
            self.terminal = self.terminal.take().or_else(|| terminal::Loan::to(self.pid));
            if self.terminal.is_some() {
                return;
            }
        }
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.signal = Some(signal);
        }
        if !signals::is_routine(signal) {
            self.end_step(tid);
            self.events.push_back(Event::Signal { tid, signal });
        }
    }

    /// Returns whether the SIGTRAP was of our making.
    fn absorb_trap(&mut self, tid: Tid) -> bool {
        let (Ok((code, sender)), Ok(registers)) = (sys::signal_origin(tid), self.registers(tid))
        else {
            return true;
        };
        // On aarch64, a step over a system call ends as if process 0 had sent the signal.
        let is_stepping = self.threads.get(&tid).is_some_and(|thread| thread.step.is_some());
        let was_sent = code <= 0 && !(is_stepping && sender == 0);
        if was_sent {
            return false;
        }
        let is_steps_end = |step: &Step| code != Native::TRAP_CODE || step.how == Resume::Continue;
        if let Some(step) = self.end_step(tid).filter(is_steps_end) {
            self.events.extend(step.is_reported.then_some(Event::Stepped { tid }));
            return true;
        }
        let address = registers.pc().wrapping_sub(Native::TRAP_ADVANCE);
        // With no trap there at all, ours was removed after it fired: the thread must still go back.
        let is_ours =
            !self.has_own_trap(address) && matches!(code, libc::SI_KERNEL | libc::TRAP_BRKPT);
        if is_ours && self.set_register(tid, Native::PC, &address.to_ne_bytes()).is_ok() {
            self.events.push_back(Event::Breakpoint { tid, address });
        }
        is_ours
    }
}
