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

pub(super) fn watch(console: &mut Console, text: &str) -> Result<()> {
    // It is always the location that is watched.
    let text = ["-location ", "-l "].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    let (expression, condition) = text
        .split_once(" if ")
        .map_or((text, None), |(it, condition)| (it, Some(condition.trim().to_owned())));
    anyhow::ensure!(!expression.is_empty(), "An expression is needed, such as `watch data[7]`.");
    let request = Request::AddWatchpoint { expression: expression.trim().to_owned(), condition };
    say!(
        "{}",
        ask!(console, request, Reply::Breakpoint(it) => render::breakpoints::announcement(&it))
    );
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
