//! NVIDIA's compiler, from its own Python wheels, so that tests need no toolkit installed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{root, run};

/// The tests' expected values and the recorded cores come from this release.
const VERSION: &str = "13.0.88";

/// Returns the toolkit's folder.
pub fn install() -> Result<PathBuf> {
    let folder = root().join(format!("target/cuda-{VERSION}"));
    if !folder.exists() {
        println!("Getting NVIDIA's CUDA compiler {VERSION} from PyPI...");
        let partial = folder.with_added_extension("partial");
        let compiler = ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm"]
            .map(|name| format!("{name}=={VERSION}"));
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--upgrade",
            "--disable-pip-version-check",
            "--target",
        ]);
        pip.arg(&partial)
            .args(compiler)
            .args(["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-cccl==13.0.*"]);
        run(&mut pip).context("getting the CUDA compiler needs Python 3 with pip")?;
        std::fs::rename(&partial, &folder)?;
    }
    Ok(folder.join("nvidia/cu13"))
}
