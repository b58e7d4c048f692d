//! Threads that are held in a call, and the errands that they are sent on before they return:
//! whatever must be done inside the program's own process.

use std::collections::{BTreeMap, HashMap};

use protocol::Dim3;

use super::Runtime;
use crate::addresses::HOST_VISIBLE;
use crate::device::{Ticket, Work};
use crate::error::{Error, Result};
use crate::machine::MAX_OUTPUT_BYTES;
use crate::{Origin, Thread, lock};

pub enum Order {
    Return(u64),
    /// The thread is to call this, and then be held again; see [`Runtime::returned`].
    Call(Function, Vec<Argument>),
}

pub enum Function {
    /// Of the C library.
    Named(&'static str),
    At(u64),
}

pub enum Argument {
    Word(u64),
    /// A pointer to a copy of these.
    Bytes(Vec<u8>),
    /// A function at which a new thread is to be held; see [`Runtime::adopt_worker`].
    WorkerStart,
}

pub struct Answer {
    pub awaited: Option<Ticket>,
    pub room: Option<Ticket>,
    pub value: Option<u64>,
    pub outcome: Result,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Errand {
    Open,
    Map(u64),
    Close(u64),
    StartWorker,
    /// The text is in this allocation.
    Print(u64),
    Callback(Ticket),
}

struct Held {
    /// `None` for the thread that runs callbacks, which never returns.
    answer: Option<Answer>,
    errand: Option<Errand>,
}

pub struct Threads {
    /// A callback may make a call of its own, so each thread has a stack.
    held: BTreeMap<Thread, Vec<Held>>,
    /// The next step in mapping host-visible memory into the program, which its first call does.
    mapping: Option<Errand>,
    is_mapping: bool,
    has_worker: bool,
    pub last_errors: HashMap<Thread, Error>,
    /// Of `<<<>>>`: the grid, the block, the shared memory and the stream.
    pub configurations: HashMap<Thread, Vec<(Dim3, Dim3, [u64; 2])>>,
}

impl Default for Threads {
    fn default() -> Self {
        let (held, last_errors, configurations) = Default::default();
        Self {
            held,
            mapping: Some(Errand::Open),
            is_mapping: false,
            has_worker: false,
            last_errors,
            configurations,
        }
    }
}

impl Threads {
    pub fn hold(&mut self, thread: Thread, answer: Answer) {
        self.held.entry(thread).or_default().push(Held { answer: Some(answer), errand: None });
    }
}

fn c_string(text: &str) -> Argument {
    Argument::Bytes(text.bytes().chain([0]).collect())
}

impl Runtime {
    pub fn adopt_worker(&mut self, thread: Thread) {
        self.threads.held.insert(thread, vec![Held { answer: None, errand: None }]);
    }

    /// What held threads are to do now. `living` are all of the program's threads.
    pub fn orders(&mut self, living: &[Thread]) -> Vec<(Thread, Order)> {
        self.threads.held.retain(|thread, calls| living.contains(thread) && !calls.is_empty());
        let is_here = |calls: &Vec<Held>| calls.last().is_some_and(|held| held.errand.is_none());
        let here = Vec::from_iter(
            self.threads.held.iter().filter(|(_, calls)| is_here(calls)).map(|(thread, _)| *thread),
        );
        let orders =
            Vec::from_iter(here.iter().filter_map(|&thread| Some((thread, self.order(thread)?))));
        self.device.is_program_waiting = orders.is_empty() && here.len() == living.len();
        orders
    }

    fn order(&mut self, thread: Thread) -> Option<Order> {
        let answer = &self.threads.held.get(&thread)?.last()?.answer;
        let (is_worker, awaited) =
            (answer.is_none(), answer.as_ref().and_then(|answer| answer.awaited));
        let is_done = answer.as_ref().is_some_and(|it| {
            awaited.or(it.room).is_none_or(|ticket| self.device.queue.position(ticket).is_none())
        });
        let errand = if self.threads.is_mapping {
            return None;
        } else if is_worker {
            self.callback()
        } else {
            let chore = self.chore();
            chore.or_else(|| if is_done && awaited.is_some() { self.printing() } else { None })
        };
        let calls = self.threads.held.get_mut(&thread)?;
        if let Some((errand, function, arguments)) = errand {
            calls.last_mut()?.errand = Some(errand);
            return Some(Order::Call(function, arguments));
        }
        let Answer { value, mut outcome, .. } = calls.pop_if(|_| is_done)?.answer?;
        if let Some(ticket) = awaited {
            self.sticky = self.device.failure;
            outcome = self.sticky.map_or(self.device.queue.take_outcome(ticket), Err).and(outcome);
        }
        let error = outcome.err();
        self.threads.last_errors.extend(
            error.filter(|&it| it != Error::NOT_READY && value.is_none()).map(|it| (thread, it)),
        );
        Some(Order::Return(value.unwrap_or(error.map_or(0, |error| error.0.into()))))
    }

    fn chore(&mut self) -> Option<(Errand, Function, Vec<Argument>)> {
        let wants_worker = !self.threads.has_worker
            && self.device.queue.items.iter().any(|it| matches!(it.work, Work::Callback { .. }));
        let errand = self.threads.mapping.take().or(wants_worker.then_some(Errand::StartWorker))?;
        let words = |words: &[u64]| Vec::from_iter(words.iter().copied().map(Argument::Word));
        let (name, arguments) = match errand {
            Errand::Open => {
                let path = c_string(&self.device.resources.memory.arena.host_visible_path());
                ("open", vec![path, Argument::Word((libc::O_RDWR | libc::O_CLOEXEC) as u64)])
            }
            Errand::Map(file) => {
                let (access, how) =
                    (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_NORESERVE);
                (
                    "mmap",
                    words(&[
                        HOST_VISIBLE.start,
                        HOST_VISIBLE.end - HOST_VISIBLE.start,
                        access as u64,
                        how as u64,
                        file,
                        0,
                    ]),
                )
            }
            Errand::Close(file) => ("close", words(&[file])),
            _ => (
                "pthread_create",
                vec![
                    Argument::Bytes(vec![0; 8]),
                    Argument::Word(0),
                    Argument::WorkerStart,
                    Argument::Word(0),
                ],
            ),
        };
        self.threads.has_worker |= errand == Errand::StartWorker;
        self.threads.is_mapping = errand != Errand::StartWorker;
        Some((errand, Function::Named(name), arguments))
    }

    fn callback(&mut self) -> Option<(Errand, Function, Vec<Argument>)> {
        let item = self.device.queue.due_callback()?;
        let (ticket, Work::Callback { function, data, stream, wants_status }) =
            (item.ticket, item.work.clone())
        else {
            return None;
        };
        let status = self.device.failure.map_or(0, |error| error.0.into());
        let arguments = if wants_status { vec![stream, status, data] } else { vec![data] };
        let call = (
            Errand::Callback(ticket),
            Function::At(function),
            arguments.into_iter().map(Argument::Word).collect(),
        );
        self.printing().or(Some(call))
    }

    /// Kernels' output goes through the program's own buffers, so that it keeps its place.
    fn printing(&mut self) -> Option<(Errand, Function, Vec<Argument>)> {
        let mut output = lock(&self.device.resources.output);
        let is_error = output.standard.is_empty();
        let mut text =
            std::mem::take(if is_error { &mut output.errors } else { &mut output.standard });
        if std::mem::take(&mut output.has_overflowed) {
            let limit = MAX_OUTPUT_BYTES >> 20;
            self.device.reports.notice(format!("Kernels printed more than {limit} MiB before the program synchronised; the rest is lost."));
        }
        drop(output);
        text.retain(|&byte| byte != 0);
        let address = self.lend(Some(&text).filter(|text| !text.is_empty())?).ok()?;
        let mut arguments = vec![c_string("%s"), Argument::Word(address)];
        if is_error {
            arguments.insert(0, Argument::Word(libc::STDERR_FILENO as u64));
        }
        Some((
            Errand::Print(address),
            Function::Named(if is_error { "dprintf" } else { "printf" }),
            arguments,
        ))
    }

    /// Puts bytes, and a NUL, where the program can read them.
    pub(super) fn lend(&mut self, bytes: &[u8]) -> Result<u64> {
        let (memory, size) = (&mut self.device.resources.memory, bytes.len() as u64);
        let address = memory
            .host_visible
            .allocate(size + 1, crate::memory::Kind::Internal, None)
            .ok_or(Error::OUT_OF_MEMORY)?
            .start;
        memory.arena.bytes(address, size).copy_from_slice(bytes);
        Ok(address)
    }

    /// A thread is back from an [`Order::Call`]. An error is part of a sentence.
    pub fn returned(
        &mut self,
        thread: Thread,
        value: u64,
    ) -> std::result::Result<(), &'static str> {
        let errand =
            self.threads.held.get_mut(&thread).and_then(|calls| calls.last_mut()?.errand.take());
        self.threads.is_mapping = false;
        match errand {
            Some(Errand::Open) if (value as i32) < 0 => {
                return Err("it could not open the memory that it shares with warpstep, in /proc");
            }
            Some(Errand::Open) => self.threads.mapping = Some(Errand::Map(value as u32 as u64)),
            Some(Errand::Map(_)) if value != HOST_VISIBLE.start => {
                return Err(
                    "it could not reserve 32 GiB of addresses for pinned memory; check `ulimit -v`",
                );
            }
            Some(Errand::Map(file)) => self.threads.mapping = Some(Errand::Close(file)),
            Some(Errand::StartWorker) if value as u32 != 0 => {
                return Err("it could not start a thread for its callbacks");
            }
            Some(Errand::Print(address)) => {
                self.device.resources.memory.free(address, Origin::Host([].into()));
            }
            Some(Errand::Callback(ticket)) => {
                if let Some(index) = self.device.queue.position(ticket) {
                    self.device.finish(index, Ok(()));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
