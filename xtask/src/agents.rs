//! Builds warpstep for either CPU, against a C library older than any Jetson's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::Object;

use crate::{root, run, toolkit};

pub const CPUS: [&str; 2] = ["x86_64", "aarch64"];
/// JetPack 4's.
const GLIBC_MINOR: u32 = 27;
const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

fn triple(cpu: &str) -> String {
    format!("{cpu}-unknown-linux-gnu")
}

/// A toolchain from conda-forge, unless the machine's own has both standard libraries.
fn other_rust() -> Result<Option<PathBuf>> {
    let is_installed = |cpu: &&str| {
        let folder = Command::new("rustc")
            .args(["--print", "target-libdir", "--target", &triple(cpu)])
            .output();
        folder.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
    };
    if CPUS.iter().all(is_installed) {
        return Ok(None);
    }
    let folder = root().join(format!("target/rust-{RUST}"));
    if !folder.join("bin/cargo").exists() {
        println!("Getting Rust {RUST} from conda-forge...");
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
            .arg(&folder);
        micromamba
            .arg(format!("rust={RUST}"))
            .args(CPUS.map(|cpu| format!("rust-std-{}={RUST}", triple(cpu))));
        run(&mut micromamba).with_context(|| {
            format!("run `rustup target add {}`, or install micromamba", CPUS.map(triple).join(" "))
        })?;
    }
    Ok(Some(folder.join("bin")))
}

/// `cargo-zigbuild`, for these arguments and a CPU.
fn cross(arguments: &[&str], cpu: &str) -> Result<Command> {
    let zig = toolkit::from_pypi("zig-0.17.1", &["cargo-zigbuild==0.24.1", "ziglang==0.17.1"])?;
    let usual: OsString = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        other_rust()?.into_iter().chain([zig.join("ziglang")]).chain(std::env::split_paths(&usual));
    let mut command = Command::new(zig.join("bin/cargo-zigbuild"));
    command.current_dir(root()).env("PATH", std::env::join_paths(folders)?).env("PYTHONPATH", &zig);
    command.env_remove("CARGO").env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    command.args([arguments[0], "--locked", "--target-dir", "target/cross", "--target"]);
    command.arg(format!("{}.2.{GLIBC_MINOR}", triple(cpu))).args(&arguments[1..]);
    Ok(command)
}

/// The code that only aarch64 compiles is all in one crate.
pub fn lint_arm() -> Result<()> {
    run(&mut cross(
        &["clippy", "--release", "--package", "warpstep-host", "--", "-D", "warnings"],
        "aarch64",
    )?)
}

/// Returns the file, in `target/agents`.
pub fn build(cpu: &str) -> Result<PathBuf> {
    run(&mut cross(&["zigbuild", "--release", "--package", "warpstep"], cpu)?)?;
    let built = root().join("target/cross").join(triple(cpu)).join("release/warpstep");
    let bytes = std::fs::read(&built)?;
    let file = object::File::parse(&*bytes)?;
    let names =
        object::ObjectSection::data(&file.section_by_name(".dynstr").context("no .dynstr")?)?;
    let minors = names.split(|&byte| byte == 0).filter_map(|name| {
        str::from_utf8(name).ok()?.strip_prefix("GLIBC_2.")?.split('.').next()?.parse::<u32>().ok()
    });
    let newest = minors.max().context("it names no version of glibc")?;
    ensure!(newest <= GLIBC_MINOR, "{} needs glibc 2.{newest}", built.display());
    let agent = root().join(format!("target/agents/warpstep-agent-{cpu}"));
    std::fs::create_dir_all(root().join("target/agents"))?;
    std::fs::copy(built, &agent)?;
    Ok(agent)
}
