//! The project's chores: `cargo xtask --help`.

mod agents;
mod board;
mod demo;
mod dist;
mod programs;
mod toolkit;
mod trim_core;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build an example, and stop inside its kernel; it needs no GPU and no CUDA toolkit
    Demo,
    /// Get the CUDA compiler, build the test programs, and run all tests
    Test {
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Build the hardware suite and the benchmark into target/hardware, to copy to a GPU machine
    Hardware {
        /// The GPU to build the test programs for
        #[arg(long, default_value = programs::ARCHITECTURE)]
        arch: String,
    },
    /// Build the archives of a release into target/dist, and the agents into target/agents
    Dist,
    /// Run clippy on the code that only aarch64 compiles
    LintArm,
    /// Cut a GPU core dump down to the program's own module and memory, for the tests
    TrimCore { from: PathBuf, to: PathBuf },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::show(),
        Task::Test { filter } => {
            programs::build(&root().join("target/programs"), programs::ARCHITECTURE)?;
            board::build()?;
            run(cargo().args(["test", "--workspace", "--locked"]).args(filter))
        }
        Task::Hardware { arch } => bundle(&arch),
        Task::Dist => dist::pack(),
        Task::LintArm => agents::lint_arm(),
        Task::TrimCore { from, to } => trim_core::trim(&from, &to),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root());
    command
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_owned();
    let status = command
        .status()
        .with_context(|| format!("cannot run {}; is it installed?", name.display()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

fn bundle(architecture: &str) -> Result<()> {
    let folder = root().join("target/hardware");
    programs::build(&folder.join("programs"), architecture)?;
    let targets = ["--bin", "warpstep", "--test", "suite", "--bench", "benchmark"];
    let mut build = cargo();
    build.args(["build", "--release", "--locked", "--package", "warpstep"]).args(targets);
    build.arg("--message-format=json-render-diagnostics").stderr(std::process::Stdio::inherit());
    let output = build.output()?;
    ensure!(output.status.success(), "the build failed");
    for message in
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>()
    {
        let message = message?;
        if let (Some(built), Some(name)) =
            (message["executable"].as_str(), message["target"]["name"].as_str())
        {
            run(Command::new("strip").arg(built).arg("-o").arg(folder.join(name)))?;
        }
    }
    println!("Copy {} to a GPU machine, and run ./suite and ./benchmark in it.", folder.display());
    Ok(())
}
