//! The console's state, and its conversation with the engine.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use protocol::{
    Connection, Event, FindingKind, Focus, Launch, Message, Reply, Request, StopReason,
};
use signal_hook::consts::SIGINT;

use crate::commands;
use crate::interrupts::Interrupts;
use crate::render::{Palette, findings};
use crate::sources::{self, Sources};

/// How deeply command files may `source` one another.
const MAX_SOURCE_DEPTH: usize = 32;

pub(crate) struct Console {
    connection: Connection,
    pub is_interactive: bool,
    pub palette: Palette,
    pub pretty: bool,
    pub sources: Sources,
    pub program: Option<PathBuf>,
    pub launch: Launch,
    /// The last that the user was told of.
    pub focus: Option<Focus>,
    pub exit_status: Option<u8>,
    pub last_failed: bool,
    interrupts: Interrupts,
    source_depth: usize,
    /// Ends all the nested files, since each might otherwise go on to nest again.
    is_too_deep: bool,
    /// Set once the program has stopped or exited: to whether it was the plain end of a step.
    outcome: Option<bool>,
}

impl Console {
    pub fn new(connection: Connection, is_interactive: bool) -> Result<Self> {
        let wants_colour = std::env::var_os("NO_COLOR").is_none()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Ok(Self {
            interrupts: Interrupts::listen(connection.requests.clone(), &[SIGINT])?,
            connection,
            is_interactive,
            palette: Palette { is_on: wants_colour && std::io::stdout().is_terminal() },
            pretty: false,
            sources: Sources::default(),
            program: None,
            launch: Launch::default(),
            focus: None,
            exit_status: None,
            last_failed: false,
            source_depth: 0,
            is_too_deep: false,
            outcome: None,
        })
    }

    /// Shows the events that come before the reply.
    pub fn ask(&mut self, request: Request) -> Result<Reply> {
        self.connection.requests.send(request);
        loop {
            if let Some(reply) = self.receive()? {
                return reply.map_err(|message| anyhow!(message));
            }
        }
    }

    /// Waits until the program stops or exits. Returns whether that was the plain end of a step.
    pub fn run(&mut self, request: Request) -> Result<bool> {
        self.start(request)?;
        self.wait()
    }

    pub fn start(&mut self, request: Request) -> Result<()> {
        self.outcome = None;
        self.ask(request)?;
        self.interrupts.repeat();
        Ok(())
    }

    pub fn wait(&mut self) -> Result<bool> {
        loop {
            if let Some(was_step) = self.outcome {
                return Ok(was_step);
            }
            self.receive()?;
        }
    }

    fn receive(&mut self) -> Result<Option<Result<Reply, String>>> {
        let message = self.connection.messages.recv().inspect_err(|_| self.exit_status = Some(1));
        match message.ok().context(crate::ENGINE_ENDED)? {
            Message::Reply(reply) => return Ok(Some(reply)),
            Message::Event(Event::Notice(text)) => say!("{text}"),
            Message::Event(Event::Findings(all)) => {
                for finding in all.iter().filter(|it| it.kind != FindingKind::Leak && it.count > 1)
                {
                    say!("[{}]", findings::summary(finding));
                }
            }
            Message::Event(Event::Stopped(stop)) => {
                self.outcome = Some(matches!(stop.reason, StopReason::Stepped { .. }));
                self.show_stop(&stop);
            }
            Message::Event(Event::Exited { pid, exit }) => {
                (self.outcome, self.focus) = (Some(false), None);
                self.show_exit(pid, &exit);
            }
        }
        Ok(None)
    }

    /// Prints the action's error, if it has one.
    pub fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) {
        self.last_failed = false;
        self.interrupts.forget();
        if self.exit_status.is_none()
            && let Err(error) = action(self)
        {
            self.last_failed = true;
            let _ = std::io::stdout().flush();
            let _ = writeln!(std::io::stderr(), "{error:#}");
        }
    }

    pub fn execute(&mut self, line: &str) {
        let line = line.trim();
        if !line.is_empty() && !line.starts_with('#') {
            self.attempt(|console| commands::dispatch(console, line));
        }
    }

    pub fn execute_file(&mut self, path: &Path) -> Result<()> {
        self.is_too_deep = self.source_depth == MAX_SOURCE_DEPTH;
        ensure!(!self.is_too_deep, "Command files are nested more than {MAX_SOURCE_DEPTH} deep.");
        let text =
            sources::read_text(path).with_context(|| format!("Cannot read {}", path.display()))?;
        self.source_depth += 1;
        for line in text.lines() {
            self.execute(line);
            if self.is_too_deep {
                break;
            }
        }
        self.source_depth -= 1;
        Ok(())
    }

    pub fn load_program(&mut self, path: PathBuf) -> Result<()> {
        if self.is_interactive {
            say!("Reading symbols from {}...", path.display());
        }
        self.ask(Request::LoadProgram(path.clone()))?;
        self.sources.look_beside(&path);
        (self.program, self.focus) = (Some(path), None);
        Ok(())
    }

    pub fn load_core(&mut self, path: PathBuf) -> Result<()> {
        self.sources.look_beside(&path);
        self.focus = None;
        self.ask(Request::LoadCore(path)).map(drop)
    }

    pub fn attach(&mut self, pid: i32) -> Result<()> {
        self.interrupts.quit_before_dying()?;
        self.focus = None;
        self.ask(Request::Attach(pid)).map(drop)
    }

    /// Waits for the engine to have killed the program.
    pub fn close(mut self) {
        self.connection.requests.send(Request::Quit);
        while self.receive().is_ok() {}
    }
}
