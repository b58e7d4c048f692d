//! Debugs the host code of a process that runs already.

use anyhow::{Result, ensure};
use host::Process;
use protocol::{Exit, StopReason};

use super::loading::is_driver;
use crate::Engine;
use crate::images::Side;
use crate::stack::Selection;

impl Engine {
    pub(crate) fn attach(&mut self, pid: i32) -> Result<()> {
        ensure!(
            self.target.process.is_none(),
            "A program is running; `kill` or `detach` it first."
        );
        self.close_target();
        self.target.process = Some(Process::attach(pid, self.wakeup.clone())?.into());
        self.breakpoints.start_run();
        let loaded = self.load_executable().and_then(|it| self.update_libraries().map(|()| it));
        let executable = loaded.inspect_err(|_| self.close_target())?;
        self.target.program = executable.path().map(Into::into);
        if self.target.images.on(Side::Host).any(|image| is_driver(image)) {
            self.notice("warning: Only the host code of an attached process can be debugged.");
        }
        self.stop(self.some_host_thread().map(Selection::of), StopReason::Attached)
    }

    pub(crate) fn detach(&mut self) -> Result<()> {
        ensure!(
            self.target.process()?.is_attached(),
            "Only a process that was attached to can be detached from; `kill` ends this one."
        );
        self.end_run(Exit::Detached)
    }
}
