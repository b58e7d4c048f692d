//! NVIDIA's compiler, from its own Python wheels, so that tests need no toolkit installed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{root, run};

/// The tests' expected values and the recorded cores come from this release.
const VERSION: &str = "13.0.88";
const RUNTIME: &str = "nvidia-cuda-runtime==13.0.*";

/// Installs into a folder under `target`, unless that is there already.
pub fn from_pypi(name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let folder = root().join("target").join(name);
    if !folder.exists() {
        println!("Getting {name} from PyPI...");
        let (partial, mut pip) = (folder.with_added_extension("partial"), Command::new("python3"));
        pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "--disable-pip-version-check"]);
        run(pip.arg("--target").arg(&partial).args(arguments))
            .context("that needs Python 3 with pip")?;
        std::fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}

/// Returns the toolkit's folder.
pub fn install() -> Result<PathBuf> {
    let [nvcc, crt, nvvm] = ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm"]
        .map(|name| format!("{name}=={VERSION}"));
    let packages = [&nvcc, &crt, &nvvm, RUNTIME, "nvidia-cuda-cccl==13.0.*"];
    Ok(from_pypi(&format!("cuda-{VERSION}"), &packages)?.join("nvidia/cu13"))
}

/// Returns the folder of the runtime's libraries for aarch64.
pub fn arm_libraries() -> Result<PathBuf> {
    let arguments = ["--platform", "manylinux2014_aarch64", "--only-binary=:all:", RUNTIME];
    Ok(from_pypi(&format!("cuda-{VERSION}-aarch64"), &arguments)?.join("nvidia/cu13/lib"))
}
