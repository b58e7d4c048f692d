//! `warpstep check`: runs a program to its end on the virtual GPU, and reports what that finds.

mod json;

use std::path::PathBuf;

use anyhow::Result;
use protocol::{Checks, Connection, FindingKind, GpuMode, Launch, Setting};

use crate::render::findings;
use crate::unattended::{Outcome, follow, tell};

pub struct Options {
    pub program: PathBuf,
    pub launch: Launch,
    pub leak_check: bool,
    pub json: bool,
}

/// Returns the exit status: the program's if that is not 0, and else 1 if anything was found.
pub fn run(connection: Connection, options: Options) -> Result<u8> {
    let settings = [
        Setting::Gpu(GpuMode::Virtual),
        Setting::Checks(Checks::All),
        Setting::OutliveFaults(true),
        Setting::RunsFreely(true),
    ];
    let launch = Launch { diverts_output: options.json, ..options.launch };
    let mut outcome = follow(&connection, &settings, options.program, launch)?;
    if let Some(all) = &mut outcome.findings {
        all.retain(|finding| options.leak_check || finding.kind != FindingKind::Leak);
        let leaks = all.iter().filter(|finding| finding.kind == FindingKind::Leak);
        leaks.for_each(|leak| tell(&findings::report(leak)));
    }
    tell(&conclusion(&outcome));
    if options.json {
        say!("{:#}", json::report(&outcome));
    }
    Ok(outcome.status(outcome.findings.as_ref().is_none_or(|all| !all.is_empty())))
}

fn conclusion(outcome: &Outcome) -> String {
    let verdict = match outcome.findings.as_deref() {
        None => "Nothing was checked: the program did not load the CUDA runtime. Its child processes are not followed.".to_owned(),
        Some([]) if outcome.failure.is_some() => "No problems were found until then.".to_owned(),
        Some([]) => "No problems found.".to_owned(),
        Some(all) => {
            let lines = String::from_iter(all.iter().map(|it| format!("\n    {}", findings::summary(it))));
            format!("{} problem{} found:{lines}", all.len(), if all.len() == 1 { "" } else { "s" })
        }
    };
    outcome.failure.iter().map(|why| format!("{why} ")).collect::<String>() + &verdict
}
