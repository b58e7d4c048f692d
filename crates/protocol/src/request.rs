use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    Breakpoint, BreakpointPlace, Checks, Coordinates, Focus, Format, Frame, GpuTable, GpuView,
    Instruction, Library, MemoryRow, Register, SourceLine, Thread, Value, Variable,
};

/// Of a source or command file.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Requests about "the frame" mean the selected frame of the focused thread, host or GPU.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    LoadProgram(#[serde(with = "crate::raw_path")] PathBuf),
    /// Opens a GPU core dump. An [`Event::Stopped`](crate::Event) precedes the reply.
    LoadCore(#[serde(with = "crate::raw_path")] PathBuf),
    Configure(Setting),
    /// Like `Resume`, it is answered at once, and a stop or an exit follows as an event.
    Launch(Launch),
    Resume(Motion),
    /// Stops a process that runs already. An [`Event::Stopped`](crate::Event) precedes the reply.
    Attach(i32),
    Detach,
    Kill,
    /// Kills a launched program, lets go of an attached one, and ends the engine.
    Quit,

    AddBreakpoint {
        place: BreakpointPlace,
        condition: Option<String>,
        temporary: bool,
    },
    /// Stops when the GPU memory that the expression names is changed.
    AddWatchpoint {
        expression: String,
        condition: Option<String>,
    },
    ChangeBreakpoint {
        number: u32,
        change: BreakpointChange,
    },
    Breakpoints,

    Threads,
    FocusThread(u32),
    /// Moves to the GPU thread that has these coordinates and is otherwise nearest the focus.
    FocusGpu(Coordinates),
    Focus,
    Backtrace {
        limit: usize,
    },
    SelectFrame(FrameChoice),

    /// With `record`, the value joins the history as `$N`.
    Evaluate {
        expression: String,
        format: Format,
        record: bool,
    },
    Variables(VariableKind),
    DescribeType {
        expression: String,
        expand: bool,
    },
    ReadMemory {
        address: String,
        count: usize,
        unit: usize,
        format: Format,
    },
    ReadStrings {
        address: String,
        count: usize,
    },
    Disassemble {
        address: String,
        count: usize,
    },
    /// The named registers, or the general ones if none is named.
    Registers(Vec<String>),
    Libraries,
    /// The source line that a place stands for.
    Locate(BreakpointPlace),
    /// A source file as the engine's machine has it.
    ReadSource(#[serde(with = "crate::raw_path")] PathBuf),
    /// Function and file names that start with the text.
    CompletePlace(String),
    Gpu {
        view: GpuView,
        filter: Coordinates,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Breakpoint(Breakpoint),
    Breakpoints(Vec<Breakpoint>),
    Threads(Vec<Thread>),
    Focus(Focus, Frame),
    /// `cut_short` says why there may be callers that are not listed.
    Backtrace {
        frames: Vec<Frame>,
        cut_short: Option<String>,
    },
    Frame(Frame),
    Value {
        value: Value,
        history: Option<usize>,
    },
    Variables(Vec<Variable>),
    Type(String),
    Memory(Vec<MemoryRow>),
    Instructions(Vec<Instruction>),
    Registers(Vec<Register>),
    Libraries(Vec<Library>),
    Source(SourceLine),
    File(Vec<u8>),
    Names(Vec<String>),
    Gpu(GpuTable),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Launch {
    pub arguments: Arguments,
    /// Changes to the engine's environment, in order. `None` removes the variable.
    pub environment: Vec<(OsString, Option<OsString>)>,
    /// The working folder, if it is not the engine's.
    #[serde(with = "crate::raw_path::optional")]
    pub folder: Option<PathBuf>,
    /// Sends the program's standard output to standard error.
    pub diverts_output: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Arguments {
    /// Passed byte for byte.
    Exact(Vec<OsString>),
    /// Expanded by `/bin/sh`, so quotes, wildcards and redirections work.
    Shell(String),
}

impl Default for Arguments {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Motion {
    Continue,
    Next,
    Step,
    Finish,
    StepInstruction,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BreakpointChange {
    Delete,
    Enable(bool),
    Condition(Option<String>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum FrameChoice {
    Level(usize),
    /// Towards the callers if positive. It stops at either end, and fails if it is there already.
    Relative(isize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum VariableKind {
    Arguments,
    Locals,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Setting {
    Gpu(GpuMode),
    BreakOnLaunch(BreakOnLaunch),
    Checks(Checks),
    /// Whether a kernel on the virtual GPU goes on after an access that would end it.
    OutliveFaults(bool),
    /// Whether the real GPU is left alone, and all signals reach the program.
    RunsFreely(bool),
    /// How many elements of an array, or characters of a string, a value shows.
    PrintElements(usize),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuMode {
    #[default]
    Auto,
    Hardware,
    Virtual,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BreakOnLaunch {
    #[default]
    None,
    Application,
    System,
    All,
}
