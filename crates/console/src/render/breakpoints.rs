use protocol::{Breakpoint, BreakpointLocation};

use super::{file_and_line, file_name};

pub(crate) fn announcement(breakpoint: &Breakpoint) -> String {
    let Breakpoint { number, place, locations, .. } = breakpoint;
    let kind = if breakpoint.temporary { "Temporary breakpoint" } else { "Breakpoint" };
    match &locations[..] {
        _ if breakpoint.is_watchpoint => {
            let pending = breakpoint.pending_reason.as_ref().map(|why| format!("\n{why}"));
            format!("Watchpoint {number}: {place}{}", pending.unwrap_or_default())
        }
        [] => format!(
            "{}\n{kind} {number} ({place}) pending.",
            breakpoint.pending_reason.as_deref().unwrap_or("")
        ),
        [BreakpointLocation { address, source: Some(source), .. }] => {
            format!(
                "{kind} {number} at {address:#x}: file {}, line {}.",
                file_name(source),
                source.line
            )
        }
        [only] => format!("{kind} {number} at {:#x}", only.address),
        [first, ..] => format!(
            "{kind} {number} at {:#x}: {place}. ({} locations)",
            first.address,
            locations.len()
        ),
    }
}

pub(crate) fn table(breakpoints: &[Breakpoint]) -> String {
    if breakpoints.is_empty() {
        return "No breakpoints or watchpoints.".to_owned();
    }
    let mut lines = vec!["Num     Type           Disp Enb Address            What".to_owned()];
    for breakpoint in breakpoints {
        let (number, enabled) = (breakpoint.number, if breakpoint.enabled { 'y' } else { 'n' });
        let what = match &breakpoint.locations[..] {
            [] if breakpoint.pending_reason.is_none() => format!("{:<18} {}", "", breakpoint.place),
            [only] => location(only),
            [] => format!("{:<18} {}", "<PENDING>", breakpoint.place),
            _ => "<MULTIPLE>".to_owned(),
        };
        lines.push(format!(
            "{number:<7} {:<14} {:<4} {enabled}   {what}",
            if breakpoint.is_watchpoint { "watchpoint" } else { "breakpoint" },
            if breakpoint.temporary { "del" } else { "keep" }
        ));
        lines.extend(
            breakpoint.condition.as_ref().map(|condition| format!("\tstop only if {condition}")),
        );
        match breakpoint.hits {
            0 => {}
            1 => lines.push("\tbreakpoint already hit 1 time".to_owned()),
            hits => lines.push(format!("\tbreakpoint already hit {hits} times")),
        }
        for (index, own) in
            (1..).zip(&breakpoint.locations).filter(|_| breakpoint.locations.len() > 1)
        {
            lines.push(format!(
                "{:<27} {enabled}   {}",
                format!("{number}.{index}"),
                location(own)
            ));
        }
    }
    lines.join("\n")
}

fn location(location: &BreakpointLocation) -> String {
    let function = location.function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let line = location
        .source
        .as_ref()
        .map(|source| format!(" at {}", file_and_line(source)))
        .unwrap_or_default();
    format!(
        "{:#018x}{function}{line}{}",
        location.address,
        if location.on_gpu { " (GPU)" } else { "" }
    )
}
