//! The virtual GPU's findings as text.

use protocol::{Allocation, Finding, Party, Site};

use super::file_and_line;

/// Such as ` at a.cu:9 in scale`; empty if nothing is known.
pub(crate) fn site(site: &Site) -> String {
    let line = site.source.as_ref().map(|source| format!(" at {}", file_and_line(source)));
    let function = site.function.as_ref().map(|name| format!(" in {name}"));
    line.unwrap_or_default() + &function.unwrap_or_default()
}

pub(crate) fn party(party: &Party) -> String {
    let who = party
        .thread
        .map_or("host".to_owned(), |(block, thread)| format!("block {block}, thread {thread}"));
    format!("{who}: {}{}", party.action, site(&party.site))
}

fn allocation(it: &Allocation) -> String {
    let name = it.name.as_ref().map(|name| format!(" `{name}`")).unwrap_or_default();
    let events = [("allocated", &it.allocated_at), ("freed", &it.freed_at)];
    let events =
        events.into_iter().filter_map(|(what, at)| Some(format!(", {what}{}", site(at.as_ref()?))));
    format!(
        "{}{name}: {} bytes at {:#x}{}",
        it.kind,
        it.size,
        it.address,
        String::from_iter(events)
    )
}

pub(crate) fn report(finding: &Finding) -> String {
    let mut lines = vec![format!("{}: {}", finding.kind.name(), finding.message)];
    lines.extend(finding.parties.iter().map(party));
    lines.extend(finding.allocation.as_ref().map(allocation));
    lines.extend(
        finding
            .launch
            .as_ref()
            .map(|(kernel, at)| format!("kernel {kernel}: launched{}", site(at))),
    );
    lines.join("\n    ")
}

/// One line, with the count.
pub(crate) fn summary(finding: &Finding) -> String {
    let allocated_at = finding.allocation.as_ref().and_then(|it| it.allocated_at.as_ref());
    let place = finding.parties.first().map(|party| &party.site).or(allocated_at);
    let count =
        if finding.count > 1 { format!(", {} times", finding.count) } else { String::new() };
    format!("{}{}{count}", finding.kind.name(), place.map(site).unwrap_or_default())
}
