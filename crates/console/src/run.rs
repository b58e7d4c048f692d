//! `warpstep run`: runs a program as a shell would, wherever the engine is.

use std::path::PathBuf;

use anyhow::Result;
use protocol::{Checks, Connection, FindingKind, GpuMode, Launch, Setting};

use crate::unattended::{follow, tell};

/// Returns the program's exit status, or 1 in place of 0 if a kernel faulted on the virtual GPU.
pub fn run(connection: Connection, program: PathBuf, launch: Launch, gpu: GpuMode) -> Result<u8> {
    let settings = [Setting::Gpu(gpu), Setting::Checks(Checks::Bounds), Setting::RunsFreely(true)];
    let outcome = follow(&connection, &settings, program, launch)?;
    outcome.failure.iter().for_each(|why| tell(why));
    Ok(outcome.status(outcome.findings.iter().flatten().any(|it| it.kind != FindingKind::Leak)))
}
