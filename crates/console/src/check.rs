//! `warpstep check`: runs a program to its end on the virtual GPU, and reports what that finds.

mod json;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use protocol::{
    Arguments, Checks, Connection, Event, Exit, Finding, FindingKind, GpuMode, Launch, Message,
    Motion, Request, Setting, Stop, StopReason,
};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::interrupts::Interrupts;
use crate::render::{file_and_line, findings};

pub struct Options {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub leak_check: bool,
    pub json: bool,
}

/// How a run has ended.
struct Outcome {
    exit: Exit,
    /// `None` if the program had no CUDA runtime.
    findings: Option<Vec<Finding>>,
    /// Why it did not run to its end.
    failure: Option<String>,
}

/// Standard output is the program's, or the JSON's.
fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "warpstep: {text}");
}

/// Returns the exit status: the program's if that is not 0, and else 1 if anything was found.
pub fn run(connection: Connection, options: Options) -> Result<u8> {
    let settings = [
        Setting::Gpu(GpuMode::Virtual),
        Setting::Checks(Checks::All),
        Setting::OutliveFaults(true),
    ];
    let launch = Launch {
        arguments: Arguments::Exact(options.arguments),
        diverts_output: options.json,
        ..Launch::default()
    };
    let start = [Request::LoadProgram(options.program), Request::Launch(launch)];
    let mut outcome =
        follow(&connection, settings.map(Request::Configure).into_iter().chain(start))?;
    connection.requests.send(Request::Quit);
    if let Some(all) = &mut outcome.findings {
        all.retain(|finding| options.leak_check || finding.kind != FindingKind::Leak);
        let leaks = all.iter().filter(|finding| finding.kind == FindingKind::Leak);
        leaks.for_each(|leak| tell(&findings::report(leak)));
    }
    tell(&conclusion(&outcome));
    if options.json {
        say!("{:#}", json::report(&outcome));
    }
    Ok(match outcome.exit {
        Exit::Code(0) => outcome.findings.is_none_or(|all| !all.is_empty()).into(),
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 + signal.number as u8,
        Exit::Killed => 1,
    })
}

/// Sends each request once the last has been answered, and goes on past each stop.
fn follow(connection: &Connection, mut start: impl Iterator<Item = Request>) -> Result<Outcome> {
    let (mut found, mut failure, mut last_signal) = (None, None, None);
    let interrupts = Interrupts::listen(connection.requests.clone(), &[SIGINT, SIGTERM])?;
    let send = |request| connection.requests.send(request);
    start.next().into_iter().for_each(send);
    loop {
        match connection.messages.recv().context("the engine has ended")? {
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
                    StopReason::Signal(signal) if signal.number != SIGINT => {
                        last_signal = Some(place(&stop))
                    }
                    StopReason::Signal(_) | StopReason::Interrupted => {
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
                if let Exit::Signal(signal) = &exit {
                    let place = last_signal.unwrap_or_default();
                    failure = Some(format!(
                        "The program died of {} ({}){place}.",
                        signal.name, signal.description
                    ));
                }
                return Ok(Outcome { exit, findings: found, failure });
            }
        }
    }
}

fn place(stop: &Stop) -> String {
    let Some((_, frame)) = &stop.at else { return String::new() };
    let line = frame.source.as_ref().map(|source| format!(" at {}", file_and_line(source)));
    line.or(frame.function.as_ref().map(|name| format!(" in {name}"))).unwrap_or_default()
}

fn conclusion(outcome: &Outcome) -> String {
    let verdict = match outcome.findings.as_deref() {
        None => "Nothing was checked: the program did not load the CUDA runtime. Its child processes are not followed.".to_owned(),
        Some([]) if outcome.failure.is_some() => "No problems were found until then.".to_owned(),
        Some([]) => "No problems found.".to_owned(),
        Some(all) => {
            let lines = String::from_iter(all.iter().map(|it| format!("\n    {}", findings::summary(it))));
            format!("{} problem{} found:{lines}", all.len(), if all.len() == 1 { "" } else { "s" })
        }
    };
    outcome.failure.iter().map(|why| format!("{why} ")).collect::<String>() + &verdict
}
