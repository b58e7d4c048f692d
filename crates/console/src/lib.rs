//! The command line, with gdb's and cuda-gdb's commands.

/// Prints a line. A reader that has gone away is no reason to panic.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($format)*);
    }};
}

/// Sends a request, and takes its reply apart.
macro_rules! ask {
    ($console:expr, $request:expr, $reply:pat => $result:expr) => {
        match $console.ask($request)? {
            $reply => $result,
            other => anyhow::bail!("internal error: unexpected reply {other:?}"),
        }
    };
}

pub mod check;
mod commands;
mod input;
mod interrupts;
mod render;
pub mod run;
mod session;
mod sources;
mod syntax;
mod unattended;

use std::path::PathBuf;

use anyhow::Result;
pub use commands::reference as command_reference;
use protocol::{Connection, GpuMode, Launch, Request, Setting};
use session::Console;

const ENGINE_ENDED: &str = "The debugger's engine is gone.";

pub enum Script {
    Command(String),
    File(PathBuf),
}

pub struct Options {
    pub program: Option<PathBuf>,
    pub launch: Launch,
    pub attach: Option<i32>,
    /// Where to look for sources first.
    pub project: Option<PathBuf>,
    pub core: Option<PathBuf>,
    pub gpu: GpuMode,
    pub scripts: Vec<Script>,
    pub batch: bool,
    pub quiet: bool,
}

/// Returns the exit status: that of `quit`, or in a batch 1 if the last command failed.
pub fn run(connection: Connection, options: Options) -> Result<u8> {
    let mut console = Console::new(connection, !options.batch)?;
    if !options.quiet && !options.batch {
        say!("warpstep {}. Type `help` for the commands.", env!("CARGO_PKG_VERSION"));
    }
    console.launch = options.launch;
    options.project.into_iter().for_each(|folder| console.sources.look_first_in(folder));
    console.ask(Request::Configure(Setting::Gpu(options.gpu)))?;
    if let Some(program) = options.program {
        console.attempt(|console| console.load_program(program));
    }
    if let Some(core) = options.core {
        console.attempt(|console| console.load_core(core));
    }
    if let Some(pid) = options.attach {
        console.attempt(|console| console.attach(pid));
    }
    for script in options.scripts {
        match script {
            Script::Command(line) => console.execute(&line),
            Script::File(path) => console.attempt(|console| console.execute_file(&path)),
        }
    }
    if !options.batch {
        console = input::interact(console)?;
    }
    let status = console.exit_status.unwrap_or((options.batch && console.last_failed).into());
    console.close();
    Ok(status)
}
