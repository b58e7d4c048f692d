//! Reads commands: from a terminal with editing, history and completion, or from a pipe.

use std::cell::RefCell;
use std::io::{BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::commands;
use crate::session::Console;

const PROMPT: &str = "(warpstep) ";
/// In bytes. What follows on a longer line is dropped.
const MAX_LINE: u64 = 1 << 20;
const HISTORY_LINES: usize = 1000;

pub(crate) fn interact(mut console: Console) -> Result<Console> {
    if std::io::stdin().is_terminal() {
        return edit(console);
    }
    while console.exit_status.is_none() {
        let _ = write!(std::io::stdout(), "{PROMPT}").and_then(|()| std::io::stdout().flush());
        let (mut input, mut line) = (std::io::stdin().lock(), Vec::new());
        match input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64 {
            0 => console.exit_status = Some(0),
            MAX_LINE if !line.ends_with(b"\n") => {
                input.skip_until(b'\n')?;
                console.attempt(|_| anyhow::bail!("The line is longer than {MAX_LINE} bytes."));
            }
            _ => console.execute(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}')),
        }
    }
    Ok(console)
}

struct Helper(Rc<RefCell<Console>>);

impl Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..cursor].rfind(' ').map_or(0, |space| space + 1);
        Ok((
            start,
            commands::complete(&mut self.0.borrow_mut(), &line[..start], &line[start..cursor]),
        ))
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper {}
impl rustyline::validate::Validator for Helper {}
impl rustyline::Helper for Helper {}

fn edit(console: Console) -> Result<Console> {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_LINES)?;
    let mut editor =
        Editor::<Helper, DefaultHistory>::with_config(config.auto_add_history(true).build())?;
    let (console, history) = (Rc::new(RefCell::new(console)), history_file());
    editor.set_helper(Some(Helper(console.clone())));
    // History is a convenience, and a home that can't be written is no reason to complain.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    let mut repetition = String::new();
    while console.borrow().exit_status.is_none() {
        match editor.readline(PROMPT) {
            Ok(line) if line.trim().is_empty() => console.borrow_mut().execute(&repetition),
            Ok(line) => {
                repetition = commands::repetition(&line);
                console.borrow_mut().execute(&line);
            }
            Err(ReadlineError::Interrupted) => say!("Quit"),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                say!("That was not UTF-8.")
            }
            Err(_) => break,
        }
    }
    let _ = history.as_ref().map(|path| editor.append_history(path));
    drop(editor);
    Ok(Rc::into_inner(console).context("internal error: the console is still shared")?.into_inner())
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let folder =
        state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("warpstep");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}
