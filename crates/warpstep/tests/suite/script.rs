//! Tests written as transcripts.
//!
//! - `> COMMAND` is typed. The lines under it must be among its answer's, in that order.
//! - `[..]` matches any text, and `! TEXT` must be in no line of the answer.
//! - `@NAME` is the number of the source line that ends in the comment `// NAME`.
//! - A line that starts with `hardware:`, `virtual:`, `x86_64:` or `aarch64:` counts only there.
//! - `= @NAME` or `= 12` expects that source line to be shown.

use std::cell::Cell;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use regex::Regex;

use crate::session::{PROMPT, Session, programs, warpstep};

thread_local! {
    /// The `--gpu` of the test that is running.
    pub static GPU: Cell<&'static str> = const { Cell::new("auto") };
    pub static SITE: Cell<Site> = const { Cell::new(Site::Local) };
}

/// Where the engine is.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Local,
    /// In an agent on this machine.
    Agent,
    Board,
}

const LIBRARIES: [&str; 5] =
    ["libblind.so", "liblinked.so", "libplugin.so", "libcuda.so.1", "libcudart.so.13"];

fn cpu() -> &'static str {
    if SITE.get() == Site::Board { "aarch64" } else { std::env::consts::ARCH }
}

/// Starts warpstep with these arguments, and plays the script.
pub fn check(arguments: &str, script: &str) {
    start(arguments).play(script);
}

pub fn start(arguments: &str) -> Session {
    start_with(arguments, &[])
}

pub fn start_with(arguments: &str, environment: &[(&str, &str)]) -> Session {
    let mut command =
        if SITE.get() == Site::Board { crate::board::warpstep_as("user", "") } else { warpstep() };
    if SITE.get() != Site::Local {
        let variables = environment.iter().map(|(name, value)| format!(" {name}={value}"));
        command.args(["--via", &format!("env{}", String::from_iter(variables))]);
        // The mock of the driver must not hide a real one.
        let wanted = LIBRARIES
            .iter()
            .filter(|name| **name != "libcuda.so.1" || arguments.contains("driver_user"));
        command.args(wanted.map(|name| format!("--upload={name}")));
    }
    if SITE.get() == Site::Agent {
        command.env("XDG_CACHE_HOME", programs().join("cache"));
    }
    command
        .args(["--gpu", GPU.get()])
        .args(arguments.split_whitespace())
        .envs(environment.iter().copied());
    prompt_of(command)
}

pub fn prompt_of(command: std::process::Command) -> Session {
    let mut session = Session::over_pipes(command, PROMPT);
    session.answer();
    session
}

pub fn line_of(marker: &str) -> String {
    let is_source = |path: &std::path::PathBuf| {
        path.extension().is_some_and(|it| it == "c" || it == "cpp" || it == "cu")
    };
    let sources =
        programs().read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_source);
    let comment = format!("// {marker}");
    let found = sources.filter_map(|path| {
        std::fs::read_to_string(path).unwrap().lines().position(|line| line.ends_with(&comment))
    });
    let found: Vec<_> = found.collect();
    assert_eq!(found.len(), 1, "the marker {marker} must be in exactly one source");
    (found[0] + 1).to_string()
}

fn with_line_numbers(script: &str) -> String {
    let markers = Regex::new("@([A-Z][A-Z_]+)").unwrap();
    markers.replace_all(script, |found: &regex::Captures<'_>| line_of(&found[1])).into_owned()
}

/// `checked` counts the answer's lines that earlier expectations have used up.
fn expect_line(answer: &str, checked: &mut usize, line: &str, log: &str) {
    if let Some(absent) = line.strip_prefix("! ") {
        return assert!(!answer.contains(absent), "unexpected {absent:?}\n{log}");
    }
    let pattern = match line.strip_prefix("= ") {
        Some(number) => format!("(0x[0-9a-f]+ )?{number} .*"),
        None => line
            .split("[..]")
            .map(|part| regex::escape(&squeezed(part)))
            .collect::<Vec<_>>()
            .join(".*"),
    };
    let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
    let at = answer.lines().skip(*checked).position(|own| pattern.is_match(squeezed(own).trim()));
    *checked += 1 + at.unwrap_or_else(|| panic!("missing {line:?}\n{log}"));
}

/// Checks a text as if it were the answer to a command.
pub fn expect(text: &str, script: &str) {
    let mut checked = 0;
    for line in with_line_numbers(script).lines().map(str::trim).filter(|line| !line.is_empty()) {
        expect_line(text, &mut checked, line, text);
    }
}

impl Session {
    /// Lines before the first command are about the answer to one that has been typed already.
    pub fn play(&mut self, script: &str) {
        let (script, mut answer, mut checked) = (with_line_numbers(script), None, 0);
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let line = match line.split_once(": ") {
                Some((place, rest)) if place == GPU.get() || place == cpu() => rest,
                Some(("hardware" | "virtual" | "x86_64" | "aarch64", _)) => continue,
                _ => line,
            };
            if let Some(command) = line.strip_prefix("> ") {
                (answer, checked) = (Some(self.command(command)), 0);
                assert!(!answer.iter().any(|text| text.contains("internal error")), "{}", self.log);
                continue;
            }
            let answer = answer.get_or_insert_with(|| self.answer());
            expect_line(answer, &mut checked, line, &self.log);
        }
    }

    /// That of the thread in focus, which for the first is the program's.
    pub fn thread_id(&mut self) -> String {
        self.command("thread").split(['(', ')', ' ']).nth(6).unwrap().to_owned()
    }

    pub fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }
}

/// Columns may be any width.
fn squeezed(text: &str) -> String {
    let mut characters: Vec<_> = text.replace('\t', " ").chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == (' ', ' '));
    characters.into_iter().collect()
}
