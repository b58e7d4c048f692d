//! Places in a program, and the threads that are at them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Dim3, GpuThread, Value, Variable};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// As the compiler saw it.
    #[serde(with = "crate::raw_path")]
    pub path: PathBuf,
    pub line: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum BreakpointPlace {
    /// Where the frame is.
    Here,
    /// `file` is the end of a path; without it, the frame's file or that of `main`.
    Line {
        file: Option<String>,
        line: u32,
    },
    Function {
        file: Option<String>,
        name: String,
    },
    /// An expression that gives a code address.
    Address(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Breakpoint {
    pub number: u32,
    pub is_watchpoint: bool,
    /// What the user asked for, in the form of the `break` or `watch` command.
    pub place: String,
    pub condition: Option<String>,
    pub temporary: bool,
    pub enabled: bool,
    pub hits: u64,
    /// Empty while the breakpoint is pending.
    pub locations: Vec<BreakpointLocation>,
    pub pending_reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BreakpointLocation {
    /// Within its file, until the code is loaded.
    pub address: u64,
    pub on_gpu: bool,
    pub function: Option<String>,
    pub source: Option<SourceLine>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Focus {
    Host(HostThread),
    Gpu(GpuThread),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostThread {
    pub number: u32,
    pub tid: i32,
    pub name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Thread {
    pub thread: HostThread,
    pub focused: bool,
    pub frame: Result<Frame, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frame {
    pub level: usize,
    pub pc: u64,
    /// Whether the line alone tells where the frame is: at its start, or at an inlined call.
    pub at_line_start: bool,
    pub function: Option<String>,
    /// The kernel made this frame to call a signal's handler.
    pub is_signal_frame: bool,
    /// The grid and block dimensions, for a kernel's frame.
    pub launch: Option<(Dim3, Dim3)>,
    /// Structs and arrays among them are [`Value::Elided`].
    pub arguments: Vec<Variable>,
    pub source: Option<SourceLine>,
    #[serde(with = "crate::raw_path::optional")]
    pub library: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Library {
    #[serde(with = "crate::raw_path")]
    pub path: PathBuf,
    pub start: u64,
    pub end: u64,
    pub has_debug_info: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Register {
    pub name: String,
    pub raw: Value,
    pub natural: Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemoryRow {
    pub address: u64,
    pub symbol: Option<String>,
    pub value: Value,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Instruction {
    pub address: u64,
    pub symbol: Option<String>,
    pub is_current: bool,
    pub text: String,
}
