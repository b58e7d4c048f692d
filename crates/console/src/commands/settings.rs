use anyhow::{Result, bail, ensure};
use protocol::{Arguments, BreakOnLaunch, Checks, Request, Setting};

use crate::session::Console;
use crate::syntax;

/// What `unlimited` means.
const MAX_ELEMENTS: usize = 1 << 20;

pub(super) fn ignore(_: &mut Console, _: &str) -> Result<()> {
    Ok(())
}

pub(super) fn arguments(console: &mut Console, text: &str) -> Result<()> {
    console.launch.arguments =
        if text.is_empty() { Arguments::default() } else { Arguments::Shell(text.to_owned()) };
    Ok(())
}

pub(super) fn set_environment(console: &mut Console, text: &str) -> Result<()> {
    let (name, rest) = text.split_at(text.find(['=', ' ']).unwrap_or(text.len()));
    ensure!(!name.is_empty(), "A variable's name is needed.");
    let value = rest.trim_start().strip_prefix('=').unwrap_or(rest).trim_start();
    console.launch.environment.push((name.into(), Some(value.into())));
    Ok(())
}

pub(super) fn unset_environment(console: &mut Console, name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "A variable's name is needed.");
    console.launch.environment.push((name.into(), None));
    Ok(())
}

pub(super) fn elements(console: &mut Console, text: &str) -> Result<()> {
    let count =
        if matches!(text, "unlimited" | "0") { MAX_ELEMENTS } else { syntax::number(text)? };
    ensure!(count <= MAX_ELEMENTS, "The most that can be shown is {MAX_ELEMENTS}.");
    console.ask(Request::Configure(Setting::PrintElements(count))).map(drop)
}

pub(super) fn pretty(console: &mut Console, text: &str) -> Result<()> {
    console.pretty = match text {
        "" | "on" => true,
        "off" => false,
        _ => bail!("\"on\" or \"off\" expected."),
    };
    Ok(())
}

pub(super) fn break_on_launch(console: &mut Console, text: &str) -> Result<()> {
    let which = match text {
        "none" => BreakOnLaunch::None,
        "application" => BreakOnLaunch::Application,
        "system" => BreakOnLaunch::System,
        "all" => BreakOnLaunch::All,
        _ => bail!("\"none\", \"application\", \"system\" or \"all\" expected."),
    };
    console.ask(Request::Configure(Setting::BreakOnLaunch(which))).map(drop)
}

pub(super) fn checks(console: &mut Console, text: &str) -> Result<()> {
    let checks = match text {
        "bounds" => Checks::Bounds,
        "auto" => Checks::Auto,
        "all" => Checks::All,
        _ => bail!("\"bounds\", \"auto\" or \"all\" expected."),
    };
    console.ask(Request::Configure(Setting::Checks(checks))).map(drop)
}
