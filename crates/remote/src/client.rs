//! The user's end: a [`Connection`] whose engine is on the target.

mod build;
mod deploy;
mod downloads;
mod jobs;
mod selection;
mod streams;
mod upload;

use std::io::{BufReader, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use deploy::Deployment;
use downloads::Downloads;
use jobs::Jobs;
use protocol::{Connection, Event, Message, Request, Requests};
use signal_hook::consts::{SIGCONT, SIGTSTP};
use streams::Streams;

use crate::messages::{Answer, Down, Up};
use crate::wire::{self, Outbox, Patient};
use crate::{Observer, Project, Target, login};

/// What the client's threads share.
struct Line {
    outbox: Outbox,
    observer: Arc<dyn Observer>,
    /// Ends an upload or a build.
    interrupted: AtomicBool,
    unanswered: AtomicUsize,
}

struct Sending {
    line: Arc<Line>,
    requests: Sender<Request>,
}

impl Requests for Sending {
    fn send(&self, request: Request) {
        self.line.interrupted.store(false, Ordering::SeqCst);
        let _ = self.requests.send(request);
    }

    fn interrupt(&self) {
        self.line.interrupted.store(true, Ordering::SeqCst);
        self.line.outbox.send(&Up::Interrupt);
    }
}

/// Logs in, sends the project's files, builds if it should, and starts an engine.
pub fn connect(
    target: &Target,
    project: Project,
    observer: Arc<dyn Observer>,
) -> Result<Connection> {
    let (name, downloads) = (target.name(), Downloads::new(&project)?);
    let login::Link { mut transport, from, to, cpu } =
        login::log_in(target, &observer).with_context(|| format!("Cannot start on {name}"))?;
    let line = Arc::new(Line {
        outbox: Outbox::new(to),
        observer,
        interrupted: AtomicBool::new(false),
        unanswered: AtomicUsize::new(0),
    });
    announce_suspensions(line.outbox.clone())?;
    let ((answers, answered), (inbox, messages)) = (channel(), channel());
    let streams = Streams::start(line.outbox.clone(), project.shares_input);
    let mut receiving = Receiving {
        line: line.clone(),
        streams: streams.clone(),
        downloads,
        answers,
        inbox: inbox.clone(),
    };
    let own_name = name.clone();
    std::thread::spawn(move || {
        if let Some(why) = receiving.follow(from) {
            receiving.line.observer.end_progress();
            receiving.line.observer.notice(&format!("Lost {own_name}: {why}."));
        }
        // After the notice, since the front end may exit at once.
        receiving.line.outbox.close();
        transport.end();
    });
    let jobs = Jobs { line: line.clone(), answered, name };
    let deployment = Deployment::start(jobs, target, project, cpu, &streams)?;
    let (requests, queue) = channel();
    let forwarding = Forwarding { line: line.clone(), deployment, streams, inbox };
    std::thread::spawn(move || forwarding.serve(&queue));
    Ok(Connection { requests: Arc::new(Sending { line, requests }), messages })
}

/// Ctrl-Z stops our beats, and the agent must not take that for a dead link.
#[allow(unsafe_code)]
fn announce_suspensions(outbox: Outbox) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGTSTP, SIGCONT])?;
    std::thread::spawn(move || {
        signals.forever().for_each(|it| outbox.send(&Up::Suspended(it == SIGTSTP)))
    });
    // The line editor counts on being stopped before its `kill` returns, so it is done in the handler.
    let stop_soon = || {
        std::thread::sleep(Duration::from_millis(100));
        let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
    };
    // SAFETY: `nanosleep` and `raise` may be called in a signal's handler.
    unsafe { signal_hook::low_level::register(SIGTSTP, stop_soon) }?;
    Ok(())
}

struct Receiving {
    line: Arc<Line>,
    streams: Streams,
    downloads: Downloads,
    answers: Sender<Answer>,
    inbox: Sender<Message>,
}

impl Receiving {
    /// Returns why the link has ended, unless that was asked for.
    fn follow(&mut self, mut from: BufReader<Patient>) -> Option<String> {
        loop {
            match wire::receive(&mut from) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Some("the link was closed".to_owned());
                }
                Err(error) => return Some(error.to_string()),
                Ok(Down::Ended(why)) => return why,
                Ok(Down::Ready) => {}
                Ok(Down::Answer(answer)) => drop(self.answers.send(answer)),
                Ok(Down::Notice(text)) => self.line.observer.notice(&text),
                Ok(Down::Output(stream, bytes)) => self.streams.show(stream, &bytes, &self.line),
                Ok(Down::WantsInput(wants)) => self.streams.set_wanted(wants),
                Ok(Down::InputTaken(count)) => self.streams.input_taken(count),
                Ok(Down::Download(index, piece)) => {
                    self.downloads.take(index, piece, &*self.line.observer)
                }
                Ok(Down::Message(message)) => {
                    let is_reply = matches!(message, Message::Reply(_));
                    if let Message::Event(Event::Stopped(_) | Event::Exited { .. }) = message {
                        self.streams.set_wanted(false);
                    }
                    let _ = self.inbox.send(message);
                    self.line.unanswered.fetch_sub(is_reply.into(), Ordering::SeqCst);
                }
            }
        }
    }
}

struct Forwarding {
    line: Arc<Line>,
    deployment: Deployment,
    streams: Streams,
    inbox: Sender<Message>,
}

impl Forwarding {
    /// It returns once the link has ended, which closes the front end's messages.
    fn serve(mut self, queue: &Receiver<Request>) {
        const TICK: Duration = Duration::from_millis(10);
        while self.line.outbox.is_open() {
            let request = match queue.recv_timeout(TICK) {
                Ok(request) => request,
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => continue,
                Err(_) => return self.line.outbox.close(),
            };
            if let Err(error) = self.forward(request) {
                // Replies come in the order of their requests.
                while self.line.unanswered.load(Ordering::SeqCst) > 0 && self.line.outbox.is_open()
                {
                    std::thread::sleep(TICK);
                }
                let _ = self.inbox.send(Message::Reply(Err(format!("{error:#}"))));
            }
        }
    }

    fn forward(&mut self, request: Request) -> Result<()> {
        let request = self.deployment.prepare(request)?;
        let is_launch = matches!(request, Request::Launch(_));
        self.line.unanswered.fetch_add(1, Ordering::SeqCst);
        let sent = self.line.outbox.try_send(&Up::Request(request));
        self.line.unanswered.fetch_sub(sent.is_err().into(), Ordering::SeqCst);
        if is_launch {
            self.streams.note_launch();
        }
        sent.context("Cannot send the request")
    }
}
