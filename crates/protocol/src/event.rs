use serde::{Deserialize, Serialize};

use crate::{Finding, Focus, Frame, GpuThread, Party, SourceLine, Value};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    Stopped(Box<Stop>),
    Exited {
        pid: i32,
        exit: Exit,
    },
    /// Precedes the end of a run on the virtual GPU: all that it found, with counts, and the leaks.
    Findings(Vec<Finding>),
    /// Something that the user should know, and that no request asked for.
    Notice(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(Signal),
    /// By the debugger.
    Killed,
    /// It runs on without the debugger.
    Detached,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub number: i32,
    pub name: String,
    pub description: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    /// `None` if no thread is left to show, as in a core whose faulting warps had exited.
    pub at: Option<(Focus, Frame)>,
    /// Whether the program has had more than one host thread.
    pub threaded: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StopReason {
    /// `condition_error` says why the condition could not be tested.
    Breakpoint {
        number: u32,
        temporary: bool,
        condition_error: Option<String>,
    },
    KernelLaunch,
    Stepped {
        changed_frame: bool,
    },
    /// The returned value, with its number in the history.
    Finished {
        value: Option<(usize, Value)>,
    },
    Signal(Signal),
    Interrupted,
    Attached,
    GpuFault(GpuFault),
    /// `exception` is the code and name of a real GPU's fault of that kind.
    Finding {
        finding: Box<Finding>,
        exception: Option<(u32, String)>,
    },
    Watchpoint(Box<WatchHit>),
    /// A `trap` or `brkpt` instruction in a kernel.
    GpuTrap,
    /// The GPU thread that was being stepped has ended; the focus has moved on.
    GpuThreadExited(GpuThread),
    /// A core dump of a GPU that had not faulted.
    Snapshot,
    /// The debugger could not go on running the program, and has stopped it.
    Failed(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchHit {
    pub number: u32,
    pub expression: String,
    pub old: Value,
    pub new: Value,
    pub writer: Party,
    pub condition_error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GpuFault {
    pub code: u32,
    pub name: String,
    /// The instruction that faulted, which the warp may have run past.
    pub origin: Option<FaultOrigin>,
    /// The address that the focused thread used.
    pub address: Option<u64>,
    /// The condition that was false.
    pub assertion: Option<String>,
    /// False if the focus is merely a thread of the warp that faulted, or of the kernel.
    pub thread_is_known: bool,
    /// The warp that faulted is gone.
    pub is_late: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FaultOrigin {
    pub pc: u64,
    pub function: Option<String>,
    pub source: Option<SourceLine>,
}
