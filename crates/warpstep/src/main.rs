//! The `warpstep` binary: reads its arguments, and joins a front end to an engine.

mod arguments;

use std::process::ExitCode;

use anyhow::{Context, Result};
use arguments::Task;

/// Set it to `debug` or `trace` to log the engine's dealings with the kernel and the driver.
const LOG_VARIABLE: &str = "WARPSTEP_LOG";

fn main() -> ExitCode {
    run().map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("warpstep: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<u8> {
    let task = arguments::parse(std::env::args_os().collect());
    if let Ok(level) = std::env::var(LOG_VARIABLE) {
        let level: tracing::Level = level.parse().with_context(|| format!("bad {LOG_VARIABLE}"))?;
        let timer = tracing_subscriber::fmt::time::uptime();
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_timer(timer)
            .with_writer(std::io::stderr)
            .init();
    }
    let engine = engine::start().context("cannot start the engine")?;
    match task {
        Task::Debug(options) => console::run(engine, options),
        Task::Check(options) => console::check::run(engine, options),
    }
}
