//! The command line, which follows gdb's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
use console::Script;
use serde::Deserialize;

/// gdb takes these with one dash too.
const LONG_OPTIONS: [&str; 11] = [
    "-ex",
    "-eval-command",
    "-command",
    "-batch",
    "-nx",
    "-nh",
    "-quiet",
    "-args",
    "-pid",
    "-version",
    "-help",
];

const SUBCOMMANDS: &str = "Subcommands:
  warpstep run [OPTIONS] PROGRAM [ARG]...    Run it, here or on a target
  warpstep check [OPTIONS] PROGRAM [ARG]...  Find memory errors and races on the virtual GPU";

pub struct Task {
    pub kind: Kind,
    pub place: Place,
    pub gpu: Option<Gpu>,
    /// The program and its arguments. With `--launch`, it may be empty.
    pub command: Vec<OsString>,
}

pub enum Kind {
    Debug {
        core: Option<PathBuf>,
        attach: Option<i32>,
        scripts: Vec<Script>,
        batch: bool,
        quiet: bool,
    },
    Run,
    Check {
        leak_check: bool,
        json: bool,
    },
}

/// Where and how the program runs.
#[derive(Args)]
#[command(next_help_heading = "Where it runs", about = None, long_about = None)]
pub struct Place {
    /// An ssh destination, or a target in warpstep.toml
    #[arg(long, value_name = "[USER@]HOST")]
    pub on: Option<String>,
    /// The ssh command, such as 'ssh -p 2222'
    #[arg(long, value_name = "COMMAND")]
    pub ssh: Option<String>,
    /// A command that runs a shell on the target, such as 'docker exec -i NAME'
    #[arg(long, value_name = "COMMAND")]
    pub via: Option<String>,
    /// Run as root there
    #[arg(long)]
    pub sudo: bool,
    /// Take the program and these options from a launch in warpstep.toml
    #[arg(long, value_name = "NAME")]
    pub launch: Option<String>,
    /// Also send this library, data file or folder
    #[arg(long, value_name = "PATH")]
    pub upload: Vec<PathBuf>,
    /// Bring this file back when the program ends
    #[arg(long, value_name = "FILE")]
    pub download: Vec<PathBuf>,
    /// Send the working folder, but for what .gitignore names
    #[arg(long)]
    pub sync: bool,
    /// Build first: on the target with --sync, and else here
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    /// The program's working folder
    #[arg(long, value_name = "FOLDER")]
    pub cwd: Option<PathBuf>,
    /// Set a variable for the program
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    pub env: Vec<(OsString, OsString)>,
    /// How long the login may take
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub connect_timeout: Option<u32>,
}

fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let bytes = text.as_bytes();
    let at = bytes
        .iter()
        .position(|&byte| byte == b'=')
        .filter(|&at| at > 0)
        .ok_or("write NAME=VALUE")?;
    let [name, value] = [&bytes[..at], &bytes[at + 1..]].map(std::ffi::OsStr::from_bytes);
    Ok((name.into(), value.into()))
}

/// Runs a program, and exits with its status.
#[derive(Parser)]
#[command(name = "warpstep run", bin_name = "warpstep run", args_override_self = true)]
struct Run {
    /// Where kernels run [default: auto]
    #[arg(long, value_enum)]
    gpu: Option<Gpu>,
    /// The program, and its arguments byte for byte
    #[arg(required_unless_present = "launch", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    place: Place,
}

/// Runs a program on the virtual GPU, and reports its memory errors, races and deadlocks.
///
/// The exit status is the program's if that is not 0, and else 1 if anything was found.
#[derive(Parser)]
#[command(name = "warpstep check", bin_name = "warpstep check", args_override_self = true)]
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
    #[arg(required_unless_present = "launch", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    place: Place,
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
    /// Attach to a process, and debug its host code
    #[arg(short, long, conflicts_with_all = ["core", "args"])]
    pid: Option<i32>,
    /// Where kernels run [default: auto]
    #[arg(long, value_enum)]
    gpu: Option<Gpu>,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gpu {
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
    match words.get(1).and_then(|word| word.to_str()) {
        Some("run") => {
            let Run { gpu, command, place } = Run::parse_from(&words[1..]);
            Task { kind: Kind::Run, place, gpu, command }
        }
        Some("check") => {
            let Check { leak_check, json, command, place, .. } = Check::parse_from(&words[1..]);
            Task { kind: Kind::Check { leak_check, json }, place, gpu: None, command }
        }
        _ => parse_debug(words.into_iter()),
    }
}

fn parse_debug(words: impl Iterator<Item = OsString>) -> Task {
    let (own, passed) = split(words);
    let matches = Arguments::command().args_override_self(true).get_matches_from(own);
    let Arguments { program, core, args, commands, files, batch, quiet, pid, gpu, place, .. } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let order = |id| matches.indices_of(id).into_iter().flatten();
    let commands = order("commands").zip(commands.into_iter().map(Script::Command));
    let mut scripts: Vec<_> =
        commands.chain(order("files").zip(files.into_iter().map(Script::File))).collect();
    scripts.sort_by_key(|(position, _)| *position);
    let scripts = scripts.into_iter().map(|(_, script)| script).collect();
    let command = program.map(OsString::from).into_iter().chain(args).chain(passed).collect();
    Task { kind: Kind::Debug { core, attach: pid, scripts, batch, quiet }, place, gpu, command }
}

/// Our own words with two dashes on each long option, and those that belong to the program.
fn split(mut words: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<OsString>) {
    // The word after one of these is a value, whatever it looks like.
    let mut with_values = vec!["-x".to_owned(), "--eval-command".to_owned()];
    let command = Arguments::command();
    let options = command.get_arguments().filter(|option| option.get_action().takes_values());
    with_values.extend(options.filter_map(|option| Some(format!("--{}", option.get_long()?))));
    let mut own = Vec::new();
    while let Some(word) = words.next() {
        let long = LONG_OPTIONS.iter().find(|option| word == **option);
        let word = long.map_or(word, |option| format!("-{option}").into());
        let (is_last, takes_value) = (word == "--args", with_values.iter().any(|it| word == **it));
        own.push(word);
        if takes_value {
            own.extend(words.next());
        }
        if is_last {
            break;
        }
    }
    (own, words.collect())
}
