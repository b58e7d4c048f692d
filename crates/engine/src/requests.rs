//! Hands each request to the part of the engine that answers it.

use anyhow::{Result, ensure};
use protocol::{Exit, Reply, Request, Setting};

use crate::Engine;
use crate::queries::source_line;
use crate::run::State;

impl Engine {
    pub(crate) fn answer(&mut self, request: Request) -> Result<Reply> {
        let works_while_running = matches!(
            request,
            Request::Kill | Request::Detach | Request::Breakpoints | Request::ReadSource(_)
        );
        ensure!(
            works_while_running || matches!(self.state, State::Still),
            "The program is running; interrupt it first."
        );
        let done = |()| Reply::Done;
        Ok(match request {
            Request::LoadProgram(path) => self.load_program(&path).map(done)?,
            Request::LoadCore(path) => self.load_core(&path).map(done)?,
            Request::Configure(setting) => self.configure(setting),
            Request::Launch(launch) => self.launch(launch).map(done)?,
            Request::Resume(motion) => self.resume(motion).map(done)?,
            Request::Attach(pid) => self.attach(pid).map(done)?,
            Request::Detach => self.detach().map(done)?,
            Request::Kill | Request::Quit => self.end_run(Exit::Killed).map(done)?,
            Request::AddBreakpoint { place, condition, temporary } => {
                Reply::Breakpoint(self.add_breakpoint(self.wanted(place)?, condition, temporary)?)
            }
            Request::AddWatchpoint { expression, condition } => {
                Reply::Breakpoint(self.add_watchpoint(expression, condition)?)
            }
            Request::ChangeBreakpoint { number, change }
                if self.breakpoints.watchpoints.contains_key(&number) =>
            {
                self.change_watchpoint(number, change).map(done)?
            }
            Request::ChangeBreakpoint { number, change } => {
                self.change_breakpoint(number, change).map(done)?
            }
            Request::Breakpoints => Reply::Breakpoints(self.list_breakpoints()),
            Request::Threads => Reply::Threads(self.threads()?),
            Request::FocusThread(number) => {
                self.focus_thread(number).and_then(|()| self.focus())?
            }
            Request::FocusGpu(coordinates) => {
                self.focus_gpu(coordinates).and_then(|()| self.focus())?
            }
            Request::Focus => self.focus()?,
            Request::Backtrace { limit } => self.backtrace(limit)?,
            Request::SelectFrame(choice) => Reply::Frame(self.select_frame(choice)?),
            Request::Evaluate { expression, format, record } => {
                self.evaluate(&expression, format, record)?
            }
            Request::Variables(kind) => Reply::Variables(self.variables(kind)?),
            Request::DescribeType { expression, expand } => {
                Reply::Type(self.describe_type(&expression, expand)?)
            }
            Request::ReadMemory { address, count, unit, format } => {
                Reply::Memory(self.read_memory(&address, count, unit, format)?)
            }
            Request::ReadStrings { address, count } => {
                Reply::Memory(self.read_strings(&address, count)?)
            }
            Request::Disassemble { address, count } => {
                Reply::Instructions(self.disassemble(&address, count)?)
            }
            Request::Registers(names) => Reply::Registers(self.registers(names)?),
            Request::Libraries => Reply::Libraries(self.libraries()),
            Request::Locate(place) => {
                Reply::Source(source_line(&self.position_of(self.wanted(place)?)?))
            }
            Request::ReadSource(path) => Reply::File(self.read_source(&path)?),
            Request::CompletePlace(start) => Reply::Names(self.complete_place(&start)),
            Request::Gpu { view, filter } => Reply::Gpu(self.gpu_table(view, filter)?),
        })
    }

    fn configure(&mut self, setting: Setting) -> Reply {
        match setting {
            Setting::Gpu(mode) => self.gpu_mode = mode,
            Setting::BreakOnLaunch(which) => self.break_on_launch = which,
            Setting::Checks(checks) => self.checks = checks,
            Setting::OutliveFaults(outlives) => self.outlives_faults = outlives,
            Setting::RunsFreely(runs_freely) => self.runs_freely = runs_freely,
            Setting::PrintElements(count) => self.print_elements = count,
        }
        Reply::Done
    }

    fn focus(&self) -> Result<Reply> {
        self.describe_selection(true).map(|(focus, frame)| Reply::Focus(focus, frame))
    }
}
