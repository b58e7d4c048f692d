//! What the host's threads report.

use anyhow::Result;
use host::{Tid, signals};
use protocol::{Event, Exit, Signal, StopReason};

use super::State;
use crate::Engine;
use crate::stack::Selection;
use crate::stepping::on_host::Action;
use crate::target::Thread;

fn signal(number: i32) -> Signal {
    Signal { number, name: signals::name(number), description: signals::description(number) }
}

impl Engine {
    pub(super) fn poll_host(&mut self) -> Result<bool> {
        let event = match (self.target.process_mut(), &self.state) {
            (Err(_), _) => None,
            (Ok(mut process), State::Running { .. }) => process.next_event(),
            (Ok(mut process), _) => process.exit().map(host::Event::Exited),
        };
        match event {
            None => return Ok(false),
            Some(host::Event::Breakpoint { tid, address }) => {
                self.on_arrival(tid, address, false)?
            }
            Some(host::Event::Stepped { tid }) => {
                let pc = self.target.process()?.registers(tid)?.pc();
                self.on_arrival(tid, pc, true)?;
            }
            Some(host::Event::Signal { tid, signal: number }) => {
                // These two are addressed to the debugger.
                if [signals::SIGINT, signals::SIGTRAP].contains(&number) && !self.runs_freely {
                    self.target.process_mut()?.discard_signal(tid);
                }
                self.stop(
                    Some(Selection::of(Thread::Host(tid))),
                    StopReason::Signal(signal(number)),
                )?;
            }
            Some(host::Event::Exec) => {
                self.state = State::Running { step: None, previous: None };
                let program = self.load_executable()?;
                self.notice(format!(
                    "process {} is executing new program: {}",
                    self.target.process()?.pid(),
                    program.name()
                ));
                self.act_on_host(Action::Run)?;
            }
            Some(host::Event::Exited(exit)) => {
                self.report_unbound_breakpoints();
                self.report_unarmed_watchpoints();
                self.end_run(match exit {
                    host::Exit::Code(code) => Exit::Code(code),
                    host::Exit::Signal(number) => Exit::Signal(signal(number)),
                })?;
            }
        }
        Ok(true)
    }

    fn on_arrival(&mut self, tid: Tid, pc: u64, was_stepped: bool) -> Result<()> {
        if self.target.hooks.loader.is_some_and(|(hook, _)| hook == pc) {
            self.update_libraries()?;
        }
        if self.on_virtual_gpus_trap(tid, pc)? {
            return Ok(());
        }
        if self.target.hooks.driver.contains(&pc) {
            self.start_driver(pc)?;
        }
        if self.target.hooks.exit.contains(&pc) {
            self.target.gpu_mut()?.halt()?;
            if !self.resume_gpu()? {
                return Ok(());
            }
        }
        if self.check_breakpoints(&Thread::Host(tid), pc)? {
            return Ok(());
        }
        let step = self.state.host_step().filter(|step| step.tid == tid);
        let action = step.map(|step| step.advance(&self.target, was_stepped)).transpose()?;
        self.act_on_host(action.unwrap_or(Action::Run))
    }

    pub(super) fn act_on_host(&mut self, action: Action) -> Result<()> {
        self.plant_on_host()?;
        if !matches!(action, Action::Arrive(_)) {
            self.take_runtime_calls()?;
        }
        match (action, self.state.host_step().map(|step| step.tid)) {
            (Action::Arrive(arrival), Some(tid)) => {
                self.stop_on_arrival(Thread::Host(tid), arrival)?
            }
            (Action::StepInstruction, Some(tid)) => self.target.process_mut()?.step(tid),
            _ => self.target.process_mut()?.resume(),
        }
        Ok(())
    }

    pub(crate) fn end_run(&mut self, exit: Exit) -> Result<()> {
        let pid = self.target.process()?.pid();
        self.report_findings(matches!(exit, Exit::Code(_)));
        if exit == Exit::Killed {
            self.target.process_mut()?.kill();
        }
        self.close_target();
        self.emit(Event::Exited { pid, exit });
        Ok(())
    }
}
