//! The report of `warpstep check --json`. Fields may be added, but none may change or go.

use protocol::{Dim3, Exit, Finding, Party, Site};
use serde_json::{Value, json};

use crate::unattended::Outcome;

const VERSION: u32 = 1;

pub(super) fn report(outcome: &Outcome) -> Value {
    let (code, signal) = match &outcome.exit {
        Exit::Code(code) => (Some(code), None),
        Exit::Signal(signal) => (None, Some(&signal.name)),
        Exit::Killed | Exit::Detached => (None, None),
    };
    json!({
        "version": VERSION,
        "checked": outcome.findings.is_some(),
        "exit_code": code,
        "signal": signal,
        "failure": outcome.failure,
        "findings": Vec::from_iter(outcome.findings.iter().flatten().map(finding)),
    })
}

/// As text, since JSON's numbers lose the low bits.
fn address(address: u64) -> String {
    format!("{address:#x}")
}

fn site(site: &Site) -> Value {
    json!({
        "function": site.function,
        "file": site.source.as_ref().map(|source| source.path.to_string_lossy()),
        "line": site.source.as_ref().map(|source| source.line),
    })
}

fn party(party: &Party) -> Value {
    let triple = |Dim3 { x, y, z }| [x, y, z];
    json!({
        "action": party.action,
        "block": party.thread.map(|(block, _)| triple(block)),
        "thread": party.thread.map(|(_, thread)| triple(thread)),
        "site": site(&party.site),
    })
}

fn finding(finding: &Finding) -> Value {
    let allocation = finding.allocation.as_ref().map(|it| {
        json!({
            "kind": it.kind,
            "name": it.name,
            "address": address(it.address),
            "size": it.size,
            "allocated_at": it.allocated_at.as_ref().map(site),
            "freed_at": it.freed_at.as_ref().map(site),
        })
    });
    json!({
        "kind": finding.kind.name(),
        "message": finding.message,
        "count": finding.count,
        "address": finding.address.map(address),
        "threads": Vec::from_iter(finding.parties.iter().map(party)),
        "allocation": allocation,
        "kernel": finding.launch.as_ref().map(|(kernel, _)| kernel),
        "launched_at": finding.launch.as_ref().map(|(_, at)| site(at)),
    })
}
