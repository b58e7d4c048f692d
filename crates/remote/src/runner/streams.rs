//! The program's input and output, on the target.
//!
//! Where the user has a terminal the program gets one too, so that it buffers as it would there.
//! The engine lends the input terminal to a program that tries to read it, which is how we know to
//! ask the client for input.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, LocalFlags, SetArg, SpecialCharacterIndices};
use nix::unistd;

use crate::lock;
use crate::messages::{Down, STREAM_WINDOW, Sink, Start, Stream};
use crate::wire::Outbox;

const END_OF_FILE: u8 = 4;
const LITERAL_NEXT: u8 = 22;
/// A terminal drops what a line has past 4095.
const LINE_BYTES: usize = 4000;
const PIECE_BYTES: usize = 1 << 16;
/// How often we look whether the program has been lent the terminal.
const TICK_MILLISECONDS: u16 = 50;

struct Outputs {
    pipes: Vec<(Stream, Arc<File>)>,
    in_flight: usize,
    wants_input: bool,
}

pub(super) struct Streams {
    outbox: Outbox,
    input: Sender<Vec<u8>>,
    input_terminal: Option<File>,
    outputs: Mutex<Outputs>,
    has_room: Condvar,
}

/// Our end and the program's. It changes no byte; with `has_lines` it can tell an end of file.
fn terminal(size: Option<&Winsize>, has_lines: bool) -> Result<(File, OwnedFd)> {
    let pair = openpty(size, None).context("cannot open a terminal")?;
    let mut modes = termios::tcgetattr(&pair.slave)?;
    termios::cfmakeraw(&mut modes);
    if has_lines {
        modes.local_flags |= LocalFlags::ICANON | LocalFlags::IEXTEN;
        modes.control_chars.fill(0);
        modes.control_chars[SpecialCharacterIndices::VEOF as usize] = END_OF_FILE;
        modes.control_chars[SpecialCharacterIndices::VLNEXT as usize] = LITERAL_NEXT;
    }
    termios::tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    // Unlike the original, the copy is closed on `exec`.
    Ok((pair.master.try_clone()?.into(), pair.slave))
}

/// The keys that make a terminal give these bytes. None stand for the end of the file.
fn as_typed(bytes: &[u8]) -> Vec<u8> {
    let mut keys = Vec::from_iter(bytes.is_empty().then_some(END_OF_FILE));
    for piece in bytes.chunks(LINE_BYTES) {
        for &byte in piece {
            keys.extend([END_OF_FILE, LITERAL_NEXT].contains(&byte).then_some(LITERAL_NEXT));
            keys.push(byte);
        }
        // After a part of a line, it only hands that over.
        keys.extend((!piece.ends_with(b"\n")).then_some(END_OF_FILE));
    }
    keys
}

fn output(sink: Sink) -> Result<(Arc<File>, OwnedFd)> {
    let (ours, theirs) = match sink {
        Sink::Pipe => std::io::pipe().map(|(from, to)| (OwnedFd::from(from).into(), to.into()))?,
        Sink::Terminal { rows, columns } => terminal(
            Some(&Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }),
            false,
        )?,
    };
    fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((Arc::new(ours), theirs))
}

impl Streams {
    pub fn replace_ours(start: &Start, outbox: Outbox) -> Result<Arc<Self>> {
        let (to_program, input) = match start.input_is_terminal {
            true => terminal(None, true)?,
            false => std::io::pipe().map(|(from, to)| (OwnedFd::from(to).into(), from.into()))?,
        };
        if start.input_is_terminal {
            unistd::setsid().context("cannot start a session for the program's terminal")?;
            rustix::process::ioctl_tiocsctty(&input)?;
        }
        unistd::dup2_stdin(input)?;
        let (ours, theirs) = output(start.outputs.0)?;
        unistd::dup2_stdout(&theirs)?;
        let errors = start.outputs.1.map(output).transpose()?;
        unistd::dup2_stderr(errors.as_ref().map_or(&theirs, |it| &it.1))?;
        let pipes =
            [(Stream::Output, ours)].into_iter().chain(errors.map(|it| (Stream::Errors, it.0)));
        let (input, queue) = channel();
        let own = Arc::new(Self {
            outbox,
            input,
            input_terminal: start.input_is_terminal.then(|| to_program.try_clone()).transpose()?,
            outputs: Mutex::new(Outputs {
                pipes: pipes.collect(),
                in_flight: 0,
                wants_input: false,
            }),
            has_room: Condvar::new(),
        });
        let (writer, reader) = (own.clone(), own.clone());
        std::thread::spawn(move || writer.write_input(to_program, &queue));
        std::thread::spawn(move || reader.follow_output());
        Ok(own)
    }

    pub fn give_input(&self, bytes: Vec<u8>) {
        let _ = self.input.send(bytes);
    }

    fn write_input(&self, mut to: File, queue: &Receiver<Vec<u8>>) {
        for mut bytes in queue {
            let count = bytes.len();
            match self.input_terminal {
                Some(_) => bytes = as_typed(&bytes),
                None if count == 0 => return,
                _ => {}
            }
            let _ = to.write_all(&bytes);
            self.outbox.send(&Down::InputTaken(count));
        }
    }

    pub fn output_taken(&self, count: usize) {
        let mut outputs = lock(&self.outputs);
        outputs.in_flight = outputs.in_flight.saturating_sub(count);
        self.has_room.notify_all();
    }

    /// The program's next write fails, as it would on the user's machine.
    pub fn close(&self, stream: Stream) {
        lock(&self.outputs).pipes.retain(|(own, _)| *own != stream);
    }

    fn follow_output(&self) {
        loop {
            let mut outputs = lock(&self.outputs);
            if outputs.in_flight >= STREAM_WINDOW {
                drop(self.has_room.wait_timeout(outputs, Duration::from_secs(1)));
                continue;
            }
            self.pass_output(&mut outputs);
            let pipes = outputs.pipes.clone();
            drop(outputs);
            let watched =
                pipes.iter().map(|(_, pipe)| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
            let _ = poll(&mut Vec::from_iter(watched), TICK_MILLISECONDS);
        }
    }

    /// So that what the program has written is shown before the stop that follows it.
    pub fn pass_all_output(&self) {
        let mut outputs = lock(&self.outputs);
        // A pipe holds at most 16 pieces, and the program's children may go on writing.
        let _ = (0..16).all(|_| self.pass_output(&mut outputs));
    }

    /// Says whether there was any.
    fn pass_output(&self, outputs: &mut Outputs) -> bool {
        let is_lent =
            |terminal| unistd::tcgetpgrp(terminal).is_ok_and(|it| it != unistd::getpgrp());
        let (wants_input, before) =
            (self.input_terminal.as_ref().is_some_and(is_lent), outputs.in_flight);
        for (stream, pipe) in &outputs.pipes {
            let mut bytes = Vec::new();
            // It ends with an error once the pipe is empty, and keeps what it has read.
            let _ = (&**pipe).take(PIECE_BYTES as u64).read_to_end(&mut bytes);
            if !bytes.is_empty() {
                outputs.in_flight += bytes.len();
                self.outbox.send(&Down::Output(*stream, bytes.into()));
            }
        }
        if std::mem::replace(&mut outputs.wants_input, wants_input) != wants_input {
            self.outbox.send(&Down::WantsInput(wants_input));
        }
        outputs.in_flight > before
    }
}
