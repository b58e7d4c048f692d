//! Builds what the suite needs to use an emulated arm64 machine as its target.

use std::process::Command;

use anyhow::Result;

use crate::{agents, programs, root, run};

const TOOLS: [&str; 4] = ["qemu-system-aarch64", "aarch64-linux-gnu-g++", "apt-get", "cpio"];

pub fn build() -> Result<()> {
    if let Some(tool) = TOOLS.iter().find(|it| Command::new(it).arg("--version").output().is_err())
    {
        println!("Skipping the arm64 machine: {tool} is not installed.");
        return Ok(());
    }
    let folder = root().join("target/board");
    std::fs::create_dir_all(&folder)?;
    run(Command::new(root().join("xtask/board/image.sh")).current_dir(&folder))?;
    programs::build_for_arm(&folder.join("programs"))?;
    agents::build("aarch64").map(drop)
}
