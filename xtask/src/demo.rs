//! Builds an example, and leaves the user at a breakpoint in its kernel.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cargo, root, run, toolkit};

const COMMANDS: [&str; 5] =
    ["break reciprocal.cu:10", "run", "cuda block 3 thread 7", "info locals", "print data[775]"];

pub fn show() -> Result<()> {
    // The machine's own compiler is the one that suits its driver.
    let mut nvcc = Command::new("nvcc");
    if Command::new("nvcc").arg("--version").output().is_err() {
        let toolkit = toolkit::install()?;
        nvcc = Command::new(toolkit.join("bin/nvcc"));
        nvcc.arg("-L").arg(toolkit.join("lib"));
    }
    let folder = root().join("target/demo");
    std::fs::create_dir_all(&folder)?;
    println!("nvcc -g -G programs/reciprocal.cu -o target/demo/reciprocal");
    nvcc.args(["-g", "-G", "programs/reciprocal.cu", "-o", "target/demo/reciprocal"]);
    run(nvcc.current_dir(root())).context("building the example needs g++")?;
    let mut debugger = cargo();
    debugger.args(["run", "--release", "--locked", "--package", "warpstep", "--", "-q"]);
    for command in COMMANDS {
        debugger.args(["-ex", &format!("echo (warpstep) {command}\\n"), "-ex", command]);
    }
    debugger.args(["-ex", "echo \\nNow try `next`, `info cuda threads`, `help` or `quit`.\\n"]);
    // In our place, so that Ctrl-C reaches the debugger alone.
    Err(debugger.arg("target/demo/reciprocal").exec()).context("cannot run cargo")
}
