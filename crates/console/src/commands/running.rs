use anyhow::Result;
use protocol::{Arguments, Motion, Reply, Request};

use super::{breakpoints, settings};
use crate::session::Console;
use crate::syntax;

pub(super) fn run(console: &mut Console, arguments: &str) -> Result<()> {
    if !arguments.is_empty() {
        settings::arguments(console, arguments)?;
    }
    if let Some(program) = console.program.as_ref().filter(|_| console.is_interactive) {
        let arguments = match &console.launch.arguments {
            Arguments::Shell(text) => text.clone(),
            Arguments::Exact(words) => words.join(" ".as_ref()).to_string_lossy().into_owned(),
        };
        say!("Starting program: {} {arguments}", program.display());
    }
    console.sources.forget();
    console.focus = None;
    console.run(Request::Launch(console.launch.clone())).map(drop)
}

pub(super) fn start(console: &mut Console, arguments: &str) -> Result<()> {
    anyhow::ensure!(
        console.program.is_some(),
        "No program is loaded; name one with `file PROGRAM`."
    );
    breakpoints::add(console, "::main", true)?;
    run(console, arguments)
}

pub(super) fn proceed(console: &mut Console, _: &str) -> Result<()> {
    if console.is_interactive && console.focus.is_some() {
        say!("Continuing.");
    }
    console.run(Request::Resume(Motion::Continue)).map(drop)
}

pub(super) fn step(console: &mut Console, count: &str, motion: Motion) -> Result<()> {
    for _ in 0..syntax::count(count)? {
        if !console.run(Request::Resume(motion))? {
            break;
        }
    }
    Ok(())
}

pub(super) fn finish(console: &mut Console, _: &str) -> Result<()> {
    let selected = console.ask(Request::Focus);
    console.start(Request::Resume(Motion::Finish))?;
    if let Ok(Reply::Focus(_, frame)) = selected {
        say!("Run till exit from {}", console.numbered_frame(&frame));
    }
    console.wait().map(drop)
}

pub(super) fn kill(console: &mut Console, _: &str) -> Result<()> {
    console.ask(Request::Kill).map(drop)
}
