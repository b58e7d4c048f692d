use anyhow::Result;
use protocol::{BreakpointChange, Reply, Request};

use crate::session::Console;
use crate::{render, syntax};

pub(super) fn add(console: &mut Console, text: &str, temporary: bool) -> Result<()> {
    let (place, condition) = syntax::breakpoint(text)?;
    let breakpoint = ask!(console, Request::AddBreakpoint { place, condition, temporary }, Reply::Breakpoint(it) => it);
    say!("{}", render::breakpoints::announcement(&breakpoint));
    Ok(())
}

pub(super) fn condition(console: &mut Console, text: &str) -> Result<()> {
    let (number, condition) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (number, condition) = (syntax::number(number)?, condition.trim());
    let change = BreakpointChange::Condition((!condition.is_empty()).then(|| condition.to_owned()));
    console.ask(Request::ChangeBreakpoint { number, change })?;
    if condition.is_empty() {
        say!("Breakpoint {number} now unconditional.");
    }
    Ok(())
}

pub(super) fn delete(console: &mut Console, numbers: &str) -> Result<()> {
    change(console, numbers, &BreakpointChange::Delete)
}

pub(super) fn enable(console: &mut Console, numbers: &str, enabled: bool) -> Result<()> {
    change(console, numbers, &BreakpointChange::Enable(enabled))
}

fn change(console: &mut Console, numbers: &str, change: &BreakpointChange) -> Result<()> {
    let ranges = syntax::ranges(numbers.trim_start_matches("breakpoints"))?;
    let existing: Vec<u32> = ask!(console, Request::Breakpoints, Reply::Breakpoints(all) => all.iter().map(|it| it.number).collect());
    for &number in existing
        .iter()
        .filter(|number| ranges.is_empty() || ranges.iter().any(|range| range.contains(number)))
    {
        console.ask(Request::ChangeBreakpoint { number, change: change.clone() })?;
    }
    match ranges.iter().find(|range| !existing.iter().any(|number| range.contains(number))) {
        Some(range) => anyhow::bail!("No breakpoint number {}.", range.start()),
        None => Ok(()),
    }
}

pub(super) fn list(console: &mut Console, _: &str) -> Result<()> {
    say!(
        "{}",
        ask!(console, Request::Breakpoints, Reply::Breakpoints(all) => render::breakpoints::table(&all))
    );
    Ok(())
}
