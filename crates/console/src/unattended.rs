//! Runs a program to its end, with nobody at a prompt.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use protocol::{
    Connection, Event, Exit, Finding, Launch, Message, Motion, Request, Setting, Stop, StopReason,
};
use signal_hook::consts::{SIGINT, SIGPIPE, SIGTERM};

use crate::interrupts::Interrupts;
use crate::render::{file_and_line, findings};

/// How a run has ended.
pub(crate) struct Outcome {
    pub exit: Exit,
    /// `None` if the program had no CUDA runtime.
    pub findings: Option<Vec<Finding>>,
    /// Why it did not run to its end.
    pub failure: Option<String>,
    was_interrupted: bool,
}

impl Outcome {
    /// As a shell would give it, but 1 in place of 0 if something was wrong.
    pub fn status(&self, was_wrong: bool) -> u8 {
        match &self.exit {
            Exit::Code(0) => was_wrong.into(),
            Exit::Code(code) => *code as u8,
            Exit::Signal(signal) => 128 + signal.number as u8,
            _ if self.was_interrupted => 128 + SIGINT as u8,
            Exit::Killed | Exit::Detached => 1,
        }
    }
}

/// Standard output is the program's, or the JSON's.
pub(crate) fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "warpstep: {text}");
}

/// Sends each request once the last has been answered, and goes on past each stop.
pub(crate) fn follow(
    connection: &Connection,
    settings: &[Setting],
    program: PathBuf,
    launch: Launch,
) -> Result<Outcome> {
    let settings = settings.iter().copied().map(Request::Configure);
    let mut start = settings.chain([Request::LoadProgram(program), Request::Launch(launch)]);
    let mut was_interrupted = false;
    let (mut found, mut failure, mut last_signal) = (None, None, None);
    let interrupts = Interrupts::listen(connection.requests.clone(), &[SIGINT, SIGTERM])?;
    let send = |request| connection.requests.send(request);
    start.next().into_iter().for_each(send);
    loop {
        match connection.messages.recv().context(crate::ENGINE_ENDED)? {
            Message::Reply(reply) => {
                reply.map_err(|message| anyhow!(message))?;
                interrupts.repeat();
                start.next().into_iter().for_each(send);
            }
            Message::Event(Event::Notice(text)) => tell(&text),
            Message::Event(Event::Findings(all)) => found = Some(all),
            Message::Event(Event::Stopped(stop)) => {
                match &stop.reason {
                    StopReason::Finding { finding, .. } => tell(&findings::report(finding)),
                    StopReason::Failed(why) => failure = Some(why.clone()),
                    StopReason::Signal(_) => last_signal = Some(place(&stop)),
                    StopReason::Interrupted => {
                        was_interrupted = true;
                        failure = Some(format!("Interrupted{}.", place(&stop)))
                    }
                    _ => {}
                }
                send(if failure.is_some() {
                    Request::Kill
                } else {
                    Request::Resume(Motion::Continue)
                });
            }
            Message::Event(Event::Exited { exit, .. }) => {
                // Shells say nothing of a broken pipe either.
                if let Exit::Signal(signal) = &exit
                    && signal.number != SIGPIPE
                {
                    let place = last_signal.unwrap_or_default();
                    failure = Some(format!(
                        "The program died of {} ({}){place}.",
                        signal.name, signal.description
                    ));
                }
                send(Request::Quit);
                return Ok(Outcome { exit, findings: found, failure, was_interrupted });
            }
        }
    }
}

fn place(stop: &Stop) -> String {
    let Some((_, frame)) = &stop.at else { return String::new() };
    let line = frame.source.as_ref().map(|source| format!(" at {}", file_and_line(source)));
    line.or(frame.function.as_ref().map(|name| format!(" in {name}"))).unwrap_or_default()
}
