//! Finds the agent for the target's CPU.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

const FOLDER_VARIABLE: &str = "WARPSTEP_AGENTS";

pub struct Binary {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// How to get one that suits.
    pub remedy: String,
}

/// The arguments are what `uname -s` and `uname -m` say.
pub fn find(system: &str, cpu: &str) -> Result<Binary> {
    ensure!(
        system == "Linux" && matches!(cpu, "x86_64" | "aarch64"),
        "it runs {system} on {cpu}, and warpstep needs Linux on x86_64 or aarch64"
    );
    let own = std::env::current_exe().context("cannot find warpstep's own file")?;
    let name = format!("warpstep-agent-{cpu}");
    let folder = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from);
    let wanted = folder.map_or(own.with_file_name(&name), |folder| folder.join(&name));
    let remedy = format!(
        "In the sources that this warpstep was built from, run:\n    cargo xtask dist\n    cp target/agents/{name} {}",
        shlex::try_quote(&wanted.to_string_lossy())?
    );
    let path = match wanted.exists() {
        true => wanted,
        false if cpu == std::env::consts::ARCH => own,
        false => {
            bail!("its CPU is {cpu}, and this copy of warpstep has no agent for that. {remedy}")
        }
    };
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Binary { path, bytes, remedy })
}
