use std::ffi::OsString;
use std::path::PathBuf;

use crate::{
    Breakpoint, BreakpointPlace, Checks, Coordinates, Focus, Format, Frame, GpuTable, GpuView,
    Instruction, Library, MemoryRow, Register, SourceLine, Thread, Value, Variable,
};

/// Requests about "the frame" mean the selected frame of the focused thread, host or GPU.
#[derive(Debug, Clone)]
pub enum Request {
    LoadProgram(PathBuf),
    /// Opens a GPU core dump. An [`Event::Stopped`](crate::Event) precedes the reply.
    LoadCore(PathBuf),
    Configure(Setting),
    /// Like `Resume`, it is answered at once, and a stop or an exit follows as an event.
    Launch(Launch),
    Resume(Motion),
    Kill,
    /// Kills the program and ends the engine.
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
    /// Function and file names that start with the text.
    CompletePlace(String),
    Gpu {
        view: GpuView,
        filter: Coordinates,
    },
}

#[derive(Debug, Clone)]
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
    Names(Vec<String>),
    Gpu(GpuTable),
}

#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub arguments: Arguments,
    /// Changes to the engine's environment, in order. `None` removes the variable.
    pub environment: Vec<(OsString, Option<OsString>)>,
    /// Sends the program's standard output to standard error.
    pub diverts_output: bool,
}

#[derive(Debug, Clone)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Motion {
    Continue,
    Next,
    Step,
    Finish,
    StepInstruction,
}

#[derive(Debug, Clone)]
pub enum BreakpointChange {
    Delete,
    Enable(bool),
    Condition(Option<String>),
}

#[derive(Debug, Clone, Copy)]
pub enum FrameChoice {
    Level(usize),
    /// Towards the callers if positive. It stops at either end, and fails if it is there already.
    Relative(isize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VariableKind {
    Arguments,
    Locals,
}

#[derive(Debug, Clone, Copy)]
pub enum Setting {
    Gpu(GpuMode),
    BreakOnLaunch(BreakOnLaunch),
    Checks(Checks),
    /// Whether a kernel on the virtual GPU goes on after an access that would end it.
    OutliveFaults(bool),
    /// How many elements of an array, or characters of a string, a value shows.
    PrintElements(usize),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GpuMode {
    #[default]
    Auto,
    Hardware,
    Virtual,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BreakOnLaunch {
    #[default]
    None,
    Application,
    System,
    All,
}
