//! The process that holds the engine. Its standard streams become the program's.

mod ownership;
mod streams;

use std::fs::File;
use std::io::{BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Result, bail};
use ownership::Ownership;
use protocol::{Connection, Event, Message, Request};
use signal_hook::consts::{SIGHUP, SIGTERM};
use streams::Streams;

use crate::messages::{Answer, Down, Start, Up};
use crate::wire::{self, Outbox};

/// The arguments that make the binary call [`serve`] and [`restore_environment`].
pub const RUNNER: &str = "--as-runner";
pub const RAISED: &str = "--as-raised-runner";
/// An engine that is still stuck then ends with the process, and so does a program that it launched.
const TIME_TO_QUIT: Duration = Duration::from_secs(3);

fn greet() -> Result<(Start, BufReader<File>, File)> {
    let mut from = BufReader::new(File::from(std::io::stdin().as_fd().try_clone_to_owned()?));
    let mut to = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    to.write_all(&wire::frame(&Down::Ready)?)?;
    let Up::Begin(start) = wire::receive(&mut from)? else { bail!("the agent has not begun") };
    Ok((start, from, to))
}

/// Undoes what sudo has done to the environment, and becomes the runner.
pub fn restore_environment() -> Result<()> {
    let (start, ..) = greet()?;
    // With the user's HOME, root would leave its caches there.
    let is_roots = |name: &std::ffi::OsStr| {
        ["HOME", "LOGNAME", "USER", "SUDO_UID", "SUDO_GID"].iter().any(|it| name == *it)
    };
    let users = start.environment.into_iter().filter(|(name, _)| !is_roots(name));
    let mut command = std::process::Command::new(std::env::current_exe()?);
    Err(command.arg(RUNNER).envs(users).current_dir(start.folder).exec().into())
}

/// Serves the agent on standard input and output, until that closes or the engine ends.
pub fn serve(start_engine: fn() -> std::io::Result<Connection>) -> Result<()> {
    let (start, mut from, to) = greet()?;
    let outbox = Outbox::new(to);
    let started =
        Streams::replace_ours(&start, outbox.clone()).and_then(|it| Ok((it, start_engine()?)));
    let outcome = started.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    outbox.send(&Down::Answer(Answer::Done(outcome)));
    outbox.flush();
    let (streams, Connection { requests, messages }) = started?;
    let (ownership, (endings, ending)) = (Arc::new(Ownership::note(&start)), channel());

    let (own_streams, own_ownership, engine_ended) =
        (streams.clone(), ownership.clone(), endings.clone());
    std::thread::spawn(move || {
        for message in messages {
            if let Message::Event(Event::Exited { .. }) = message {
                own_ownership.pass_to_user();
            }
            own_streams.pass_all_output();
            let is_reply = matches!(message, Message::Reply(_));
            if let Err(error) = outbox.try_send(&Down::Message(message)) {
                let why = format!("Cannot send the answer: {error}.");
                outbox.send(&Down::Message(if is_reply {
                    Message::Reply(Err(why))
                } else {
                    Message::Event(Event::Notice(why))
                }));
            }
        }
        outbox.flush();
        engine_ended.send(true)
    });
    let (engine, link_ended) = (requests.clone(), endings.clone());
    std::thread::spawn(move || {
        while let Ok(message) = wire::receive(&mut from) {
            match message {
                Up::Request(request) => engine.send(request),
                Up::Interrupt => engine.interrupt(),
                Up::Input(bytes) => streams.give_input(bytes.into_vec()),
                Up::OutputTaken(count) => streams.output_taken(count),
                Up::OutputClosed(stream) => streams.close(stream),
                _ => {}
            }
        }
        link_ended.send(false)
    });
    let mut signals = signal_hook::iterator::Signals::new([SIGHUP, SIGTERM])?;
    std::thread::spawn(move || signals.forever().next().map(|_| endings.send(false)));

    if ending.recv() == Ok(false) {
        requests.send(Request::Quit);
        requests.interrupt();
        while ending.recv_timeout(TIME_TO_QUIT) == Ok(false) {}
    }
    ownership.pass_to_user();
    Ok(())
}
