//! The command line, which follows gdb's.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum};
use console::{Options, Script, check};
use protocol::GpuMode;

/// gdb takes these with one dash too.
const LONG_OPTIONS: [&str; 10] = [
    "-ex",
    "-eval-command",
    "-command",
    "-batch",
    "-nx",
    "-nh",
    "-quiet",
    "-args",
    "-version",
    "-help",
];
/// The word after one of these is a value, whatever it looks like.
const TAKE_VALUES: [&str; 5] = ["--ex", "--eval-command", "--command", "-x", "--gpu"];

const SUBCOMMANDS: &str = "Subcommands:
  warpstep check [OPTIONS] PROGRAM [ARG]...  Find memory errors and races on the virtual GPU";

pub enum Task {
    Debug(Options),
    Check(check::Options),
}

/// Runs a program on the virtual GPU, and reports its memory errors, races and deadlocks.
///
/// The exit status is the program's if that is not 0, and else 1 if anything was found.
#[derive(Parser)]
#[command(name = "warpstep check", bin_name = "warpstep check")]
struct Check {
    /// Also report GPU memory that was never freed
    #[arg(long)]
    leak_check: bool,
    /// Print the report as JSON; the program's own output then goes to standard error
    #[arg(long)]
    json: bool,
    /// Only the virtual GPU can check
    #[arg(long, value_parser = ["auto", "virtual"])]
    gpu: Option<String>,
    /// The program, and its arguments byte for byte
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// A debugger for CUDA programs, host code and kernels alike.
#[derive(Parser)]
#[command(name = "warpstep", version, after_help = SUBCOMMANDS)]
struct Arguments {
    /// The program to debug
    program: Option<PathBuf>,
    /// A GPU core dump of it
    core: Option<PathBuf>,
    /// The program, and its arguments byte for byte; it must come last
    #[arg(long, value_name = "PROGRAM [ARG]", num_args = 1.., allow_hyphen_values = true, conflicts_with = "program")]
    args: Vec<OsString>,
    /// Run a command; also written -ex
    #[arg(long = "ex", alias = "eval-command", value_name = "COMMAND", allow_hyphen_values = true)]
    commands: Vec<String>,
    /// Run the commands in a file
    #[arg(short = 'x', long = "command", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit after the commands; with status 1 if the last one failed
    #[arg(long)]
    batch: bool,
    /// Print no greeting
    #[arg(short, long)]
    quiet: bool,
    /// Accepted for gdb's scripts: no start-up file is ever read
    #[arg(short = 'n', long, alias = "nh")]
    nx: bool,
    /// Where kernels run
    #[arg(long, value_enum, default_value = "auto")]
    gpu: Gpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Gpu {
    /// The real GPU where a driver is running, and else the virtual one
    Auto,
    /// The real GPU; stop if its debugger can't start
    Hardware,
    /// Run kernels from their PTX, on the CPU
    Virtual,
    /// Never start the GPU debugger, so that kernels run at full speed
    Off,
}

/// Exits with a message if the arguments are wrong.
pub fn parse(words: Vec<OsString>) -> Task {
    if words.get(1).is_none_or(|word| word != "check") {
        return Task::Debug(parse_debug(words.into_iter()));
    }
    let Check { leak_check, json, mut command, .. } = Check::parse_from(&words[1..]);
    Task::Check(check::Options {
        program: command.remove(0).into(),
        arguments: command,
        leak_check,
        json,
    })
}

fn parse_debug(words: impl Iterator<Item = OsString>) -> Options {
    let (own, passed) = split(words);
    let matches = Arguments::command().args_override_self(true).get_matches_from(own);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let order = |id| matches.indices_of(id).into_iter().flatten();
    let commands = order("commands").zip(arguments.commands.into_iter().map(Script::Command));
    let mut scripts: Vec<_> =
        commands.chain(order("files").zip(arguments.files.into_iter().map(Script::File))).collect();
    scripts.sort_by_key(|(position, _)| *position);
    Options {
        program: arguments.program.or(arguments.args.into_iter().next().map(PathBuf::from)),
        arguments: passed,
        core: arguments.core,
        gpu: match arguments.gpu {
            Gpu::Auto => GpuMode::Auto,
            Gpu::Hardware => GpuMode::Hardware,
            Gpu::Virtual => GpuMode::Virtual,
            Gpu::Off => GpuMode::Off,
        },
        scripts: scripts.into_iter().map(|(_, script)| script).collect(),
        batch: arguments.batch,
        quiet: arguments.quiet,
    }
}

/// Our own words with two dashes on each long option, and those that belong to the program.
fn split(mut words: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let mut own = Vec::new();
    while let Some(word) = words.next() {
        let long = LONG_OPTIONS.iter().find(|option| word == **option);
        let word = long.map_or(word, |option| format!("-{option}").into());
        let (is_last, takes_value) =
            (word == "--args", TAKE_VALUES.iter().any(|option| word == *option));
        own.push(word);
        if is_last || takes_value {
            own.extend(words.next());
        }
        if is_last {
            break;
        }
    }
    (own, words.collect())
}
