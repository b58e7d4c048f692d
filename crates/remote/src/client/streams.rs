//! Joins the program's input and output to our own.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::Line;
use crate::lock;
use crate::messages::{STREAM_WINDOW, Sink, Stream, Up};
use crate::wire::{Outbox, is_readable};

const STALL_MILLISECONDS: u16 = 400;

#[derive(Default)]
struct Input {
    has_launched: bool,
    is_wanted: bool,
    in_flight: usize,
}

#[derive(Clone)]
pub(super) struct Streams {
    outbox: Outbox,
    shares_input: bool,
    input: Arc<(Mutex<Input>, Condvar)>,
    /// Output that the runner has not yet been told we took.
    shown: Arc<AtomicUsize>,
    has_stalled: Arc<AtomicBool>,
}

impl Streams {
    pub fn start(outbox: Outbox, shares_input: bool) -> Self {
        let own = Self {
            outbox,
            shares_input,
            input: Arc::default(),
            shown: Arc::default(),
            has_stalled: Arc::default(),
        };
        let reader = own.clone();
        std::thread::spawn(move || reader.pass_input());
        own
    }

    /// A terminal is also how the runner learns that the program wants to read.
    pub fn input_is_terminal(&self) -> bool {
        self.shares_input || stdin().is_terminal()
    }

    pub fn sinks() -> (Sink, Option<Sink>) {
        let sink = |file: BorrowedFd<'_>| match rustix::termios::tcgetwinsize(file) {
            Ok(size) => Sink::Terminal { rows: size.ws_row, columns: size.ws_col },
            Err(_) => Sink::Pipe,
        };
        let identity =
            |file: BorrowedFd<'_>| nix::sys::stat::fstat(file).map(|it| (it.st_dev, it.st_ino));
        let are_apart = identity(stdout().as_fd()) != identity(stderr().as_fd());
        (sink(stdout().as_fd()), are_apart.then(|| sink(stderr().as_fd())))
    }

    /// A reader that has stalled must not hold up the stop that follows an interrupt.
    fn write(&self, to: BorrowedFd<'_>, mut bytes: &[u8], line: &Line) -> nix::Result<()> {
        while !bytes.is_empty() {
            let is_interrupted = || line.interrupted.load(Ordering::SeqCst);
            let has_stalled = self.has_stalled.load(Ordering::SeqCst) && is_interrupted();
            let patience = if has_stalled { 0 } else { STALL_MILLISECONDS };
            let ready = poll(&mut [PollFd::new(to, PollFlags::POLLOUT)], patience);
            self.has_stalled.store(ready == Ok(0), Ordering::SeqCst);
            match ready {
                Ok(0) if is_interrupted() => break,
                Ok(0) | Err(Errno::EINTR) => {}
                _ => match nix::unistd::write(to, &bytes[..bytes.len().min(nix::libc::PIPE_BUF)]) {
                    Err(Errno::EAGAIN | Errno::EINTR) => {}
                    written => bytes = &bytes[written?..],
                },
            }
        }
        Ok(())
    }

    pub fn show(&self, stream: Stream, bytes: &[u8], line: &Line) {
        let written = match stream {
            Stream::Output => self.write(stdout().as_fd(), bytes, line),
            Stream::Errors => self.write(stderr().as_fd(), bytes, line),
        };
        if let Err(error) = written {
            self.outbox.send(&Up::OutputClosed(stream));
            if error != Errno::EPIPE {
                line.observer
                    .failure(&format!("Cannot write the program's output: {}.", error.desc()));
            }
        }
        if self.shown.fetch_add(bytes.len(), Ordering::SeqCst) + bytes.len() >= STREAM_WINDOW / 4 {
            self.outbox.send(&Up::OutputTaken(self.shown.swap(0, Ordering::SeqCst)));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Input)) {
        change(&mut lock(&self.input.0));
        self.input.1.notify_all();
    }

    pub fn note_launch(&self) {
        self.change(|input| input.has_launched = true);
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        self.change(|input| input.is_wanted = is_wanted);
    }

    pub fn input_taken(&self, count: usize) {
        self.change(|input| input.in_flight = input.in_flight.saturating_sub(count));
    }

    fn may_read(&self, input: &Input) -> bool {
        // Reading a terminal from the background would stop us.
        let is_ours =
            || !self.shares_input && tcgetpgrp(stdin()).ok().is_none_or(|it| it == getpgrp());
        input.in_flight < STREAM_WINDOW && (input.is_wanted || input.has_launched && is_ours())
    }

    fn pass_input(&self) {
        let mut bytes = vec![0; 1 << 16];
        loop {
            let waiting =
                self.input.1.wait_while(lock(&self.input.0), |input| !self.may_read(input));
            drop(waiting.unwrap_or_else(PoisonError::into_inner));
            let has_any = is_readable(stdin(), 50);
            // Held, so that what is typed after a stop is left for the front end.
            let mut input = lock(&self.input.0);
            if !has_any || !self.may_read(&input) || !is_readable(stdin(), 0) {
                continue;
            }
            let count = match nix::unistd::read(stdin(), &mut bytes) {
                Err(Errno::EINTR | Errno::EAGAIN) => continue,
                read => read.unwrap_or(0),
            };
            input.in_flight += count;
            self.outbox.send(&Up::Input(bytes[..count].to_vec().into()));
            // After Ctrl-D, a terminal may have more.
            if count == 0 && !stdin().is_terminal() {
                return;
            }
        }
    }
}
