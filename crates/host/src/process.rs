//! A traced process: its threads, its memory, and the events that it has yet to report.

mod attach;
mod calls;
mod control;
mod statuses;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub use calls::{Argument, Arguments};

use crate::cpu::{Cpu, Instruction, Native, RegisterNumber, Registers};
use crate::launch::{self, Command};
use crate::memory::{Memory, RemoteMemory};
use crate::sys::{self, Resume, Status};
use crate::{Error, Result, Tid, Wakeup, terminal};

/// How long a thread may take to stop, to step or to die before we go on without it.
const PATIENCE: Duration = Duration::from_secs(2);
const LAUNCH_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The thread is at one of the breakpoints, and has not yet run the instruction there.
    Breakpoint {
        tid: Tid,
        address: u64,
    },
    Stepped {
        tid: Tid,
    },
    /// It is delivered when the thread resumes, unless it is discarded.
    Signal {
        tid: Tid,
        signal: i32,
    },
    /// The process has become another program, with one thread and no breakpoints.
    Exec,
    Exited(Exit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

#[derive(Default)]
struct Thread {
    number: u32,
    is_running: bool,
    /// Set until a step is complete, however often other stops come in between.
    step: Option<Step>,
    signal: Option<i32>,
    /// A breakpoint at this address must not stop the thread: it was reported to be there.
    reported_at: Option<u64>,
    registers: OnceCell<Registers>,
    is_held: bool,
    /// Where it was held before each call that it has been sent to make.
    errands: Vec<Registers>,
    /// It was held when it was to step, with so many errands, and the step ends as it returns.
    step_depth: Option<usize>,
}

#[derive(Clone, Copy)]
struct Step {
    how: Resume,
    is_reported: bool,
    /// The thread's own signal mask, while ours keeps handlers from running in the step.
    saved_mask: Option<u64>,
}

/// Dropping it kills a process that it launched, and lets go of one that it attached to.
pub struct Process {
    pid: Tid,
    memory: Memory,
    wakeup: Rc<Wakeup>,
    threads: BTreeMap<Tid, Thread>,
    threads_seen: u32,
    /// Stopped children whose parents have not yet reported their birth.
    unclaimed: BTreeSet<Tid>,
    /// A `vfork` child borrows the memory, so the traps are out until this thread is back.
    vfork_parent: Option<Tid>,
    events: VecDeque<Event>,
    /// Whether threads that stop for no reportable reason go on at once.
    is_running: bool,
    has_exited: bool,
    is_attached: bool,
    terminal: Option<terminal::Loan>,
}

impl Process {
    /// The process is stopped before the dynamic loader's first instruction.
    pub fn launch(command: &Command, wakeup: Rc<Wakeup>) -> Result<Self> {
        let child = launch::spawn(command)?;
        let (pid, mut execs_left, deadline) =
            (child.pid, child.execs, Instant::now() + LAUNCH_PATIENCE);
        loop {
            let (tid, signal) = match sys::try_wait(-1) {
                None if Instant::now() < deadline => {
                    wakeup.sleep(Some(PATIENCE));
                    continue;
                }
                None => {
                    sys::kill(-pid, libc::SIGKILL);
                    return Err(Error::Launch("The program did not start within 30 s.".to_owned()));
                }
                Some((tid, Status::Exited(_) | Status::Killed(_))) if tid == pid => {
                    return Err(child.failure(command));
                }
                Some((tid, Status::Signal(signal))) => (tid, signal),
                // A command substitution of the shell's.
                Some((tid, _)) if tid != pid => {
                    let _ = sys::detach(tid, 0);
                    continue;
                }
                Some((_, Status::Event(libc::PTRACE_EVENT_EXEC))) if execs_left == 1 => break,
                Some((tid, status)) => {
                    execs_left -= usize::from(status == Status::Event(libc::PTRACE_EVENT_EXEC));
                    (tid, 0)
                }
            };
            let _ = sys::resume(tid, Resume::Continue, signal);
        }
        Self::new(pid, wakeup).inspect_err(|_| sys::kill(pid, libc::SIGKILL))
    }

    fn new(pid: Tid, wakeup: Rc<Wakeup>) -> Result<Self> {
        Ok(Self {
            pid,
            memory: Memory::of(pid)?,
            wakeup,
            threads: BTreeMap::from([(pid, Thread { number: 1, ..Thread::default() })]),
            threads_seen: 1,
            unclaimed: BTreeSet::new(),
            vfork_parent: None,
            events: VecDeque::new(),
            is_running: false,
            has_exited: false,
            is_attached: false,
            terminal: None,
        })
    }

    pub fn pid(&self) -> Tid {
        self.pid
    }

    /// Each live thread with its number, which counts from 1 in order of birth.
    pub fn threads(&self) -> Vec<(u32, Tid)> {
        let mut threads: Vec<_> =
            self.threads.iter().map(|(&tid, thread)| (thread.number, tid)).collect();
        threads.sort_unstable();
        threads
    }

    pub fn has_had_threads(&self) -> bool {
        self.threads_seen > 1
    }

    pub fn thread_number(&self, tid: Tid) -> Option<u32> {
        self.threads.get(&tid).map(|thread| thread.number)
    }

    pub fn thread_name(&self, tid: Tid) -> String {
        let name = std::fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&name).replace(char::is_control, "")
    }

    pub fn registers(&self, tid: Tid) -> Result<Registers> {
        let thread = self.threads.get(&tid).ok_or(Error::NoThread(tid))?;
        if thread.is_running {
            return Err(Error::NotStopped(tid));
        }
        if let Some(registers) = thread.registers.get() {
            return Ok(registers.clone());
        }
        let size = Native::register_place(Native::PC).map_or(0, |place| place.set_size);
        let registers = Registers(sys::register_set(tid, libc::NT_PRSTATUS, size)?);
        Ok(thread.registers.get_or_init(|| registers).clone())
    }

    /// `None` if the CPU has no such register.
    pub fn register(&self, tid: Tid, register: RegisterNumber) -> Result<Option<Vec<u8>>> {
        let Some(place) = Native::register_place(register) else { return Ok(None) };
        let set = match place.set {
            libc::NT_PRSTATUS => self.registers(tid)?.0,
            _ => sys::register_set(tid, place.set, place.set_size)?,
        };
        Ok(Some(set[place.bytes].to_vec()))
    }

    pub(crate) fn register_word(&self, tid: Tid, register: RegisterNumber) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.register(tid, register).ok()??.first_chunk()?))
    }

    /// A return address without its signature.
    pub fn unsigned_address(&self, tid: Tid, address: u64) -> u64 {
        let mask = Native::SIGNATURE_MASK.and_then(|mask| self.register_word(tid, mask));
        address & !mask.unwrap_or(0)
    }

    /// Sets the low bytes of a register.
    pub fn set_register(&mut self, tid: Tid, register: RegisterNumber, bytes: &[u8]) -> Result<()> {
        let place =
            Native::register_place(register).filter(|place| bytes.len() <= place.bytes.len());
        let place =
            place.ok_or_else(|| std::io::Error::other("the value does not fit the register"))?;
        let mut set = sys::register_set(tid, place.set, place.set_size)?;
        set[place.bytes][..bytes.len()].copy_from_slice(bytes);
        self.threads.get_mut(&tid).ok_or(Error::NoThread(tid))?.registers.take();
        Ok(sys::set_register_set(tid, place.set, &set)?)
    }

    /// Returns how many bytes could be read.
    pub fn read_some(&self, address: u64, bytes: &mut [u8]) -> usize {
        // The first thread may have exited before the others.
        self.memory.read(self.threads.keys().next().copied().unwrap_or(self.pid), address, bytes)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match self.read_some(address, bytes) {
            count if count == bytes.len() => Ok(()),
            count => Err(Error::Memory(address + count as u64)),
        }
    }

    pub fn remote_memory(&self) -> Result<RemoteMemory> {
        RemoteMemory::of(self.pid)
    }

    /// Writes wherever the program can read, even to its code.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.read(address, &mut vec![0; bytes.len()])?;
        self.memory.write(address, bytes)
    }

    pub fn instruction_at(&self, address: u64) -> Option<Instruction> {
        let mut bytes = [0; Native::MAX_INSTRUCTION];
        let count = self.read_some(address, &mut bytes);
        Native::decode(&bytes[..count], address)
    }

    /// Makes these the only breakpoints. Returns those that could not be planted.
    pub fn set_breakpoints(&mut self, addresses: &BTreeSet<u64>) -> Vec<u64> {
        self.memory.set_traps(addresses)
    }

    /// Whether the program itself has a trap instruction there.
    fn has_own_trap(&self, address: u64) -> bool {
        let mut original = vec![0; Native::TRAP.len()];
        self.read(address, &mut original).is_ok() && Native::is_trap(&original)
    }

    pub fn discard_signal(&mut self, tid: Tid) {
        let would_trap_again = Native::TRAP_ADVANCE == 0
            && self.registers(tid).is_ok_and(|registers| self.has_own_trap(registers.pc()));
        if let Some(thread) = self.threads.get_mut(&tid).filter(|_| !would_trap_again) {
            thread.signal = None;
        }
    }

    /// Never blocks. Only the thread that an event names is stopped; the others may run.
    pub fn next_event(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            self.collect();
        }
        while let Some(event) = self.events.pop_front() {
            let (Event::Breakpoint { tid, .. } | Event::Stepped { tid }) = event else {
                return Some(event);
            };
            // While the event waited, its breakpoint may have gone or its thread been moved.
            let Ok(pc) = self.registers(tid).map(|registers| registers.pc()) else { continue };
            if matches!(event, Event::Breakpoint { address, .. } if address != pc || !self.memory.has_trap(pc))
            {
                self.continue_if_running(tid);
                continue;
            }
            self.threads.get_mut(&tid)?.reported_at = Some(pc);
            return Some(event);
        }
        None
    }

    /// For a stopped process, which can still be killed from outside. Other events stay queued.
    pub fn exit(&mut self) -> Option<Exit> {
        self.collect();
        if let Some(&Event::Exited(exit)) = self.events.front() { Some(exit) } else { None }
    }

    /// The group of a launched process goes with it.
    pub fn kill(&mut self) {
        if !self.has_exited {
            sys::kill(self.pid, libc::SIGKILL);
            if !self.is_attached {
                sys::kill(-self.pid, libc::SIGKILL);
            }
            self.wait_until(|process| process.has_exited);
            self.has_exited = true;
        }
    }

    /// Collects statuses until `is_done`. Returns false if patience ran out first.
    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.collect();
            if is_done(self) || self.has_exited {
                return true;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
            self.wakeup.sleep(Some(left));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_attached { self.let_go() } else { self.kill() }
    }
}
