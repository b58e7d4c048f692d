//! The `warpstep` binary: reads its arguments, and joins a front end to an engine.

mod arguments;
mod config;
mod plan;
mod progress;

use std::process::ExitCode;

use anyhow::{Context, Result};
use arguments::{Kind, Task};
use plan::Plan;
use remote::runner::{self, RAISED, RUNNER};

/// Set it to `debug` or `trace` to log the engine's dealings with the kernel and the driver.
const LOG_VARIABLE: &str = "WARPSTEP_LOG";

fn main() -> ExitCode {
    run().map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("warpstep: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<u8> {
    if let Ok(level) = std::env::var(LOG_VARIABLE) {
        let level: tracing::Level = level.parse().with_context(|| format!("bad {LOG_VARIABLE}"))?;
        let timer = tracing_subscriber::fmt::time::uptime();
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_timer(timer)
            .with_writer(std::io::stderr)
            .init();
    }
    let words = Vec::from_iter(std::env::args_os());
    match words.get(1..).unwrap_or_default() {
        [role, cache] if role == remote::agent::AGENT => {
            remote::agent::serve(cache.as_ref()).map(|()| 0)
        }
        [role] if role == RAISED => runner::restore_environment().map(|()| 0),
        [role] if role == RUNNER => runner::serve(engine::start).map(|()| 0),
        _ => carry_out(arguments::parse(words)),
    }
}

fn carry_out(Task { kind, place, gpu, command }: Task) -> Result<u8> {
    let mut plan = Plan::make(place, gpu, command)?;
    let (program, launch, gpu) = (plan.program.clone(), plan.launch.clone(), plan.gpu);
    let needed = program.clone().context("the launch names no `program`");
    let status = match kind {
        Kind::Debug { core, attach, scripts, batch, quiet } => {
            let project = plan.synced_folder();
            let options = console::Options {
                program,
                launch,
                attach,
                project,
                core,
                gpu,
                scripts,
                batch,
                quiet,
            };
            console::run(plan.start(!batch)?, options)
        }
        Kind::Run => {
            let program = needed?;
            console::run::run(plan.start(false)?, program, launch, gpu)
        }
        Kind::Check { leak_check, json } => {
            let options = console::check::Options { program: needed?, launch, leak_check, json };
            console::check::run(plan.start(false)?, options)
        }
    }?;
    Ok(if status == 0 { plan.has_failed().into() } else { status })
}
