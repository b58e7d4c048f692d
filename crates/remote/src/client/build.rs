//! Builds on the target, and shows what the compiler says with this machine's paths.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::jobs::Jobs;
use crate::messages::{Answer, Job};

pub(super) fn run(jobs: &Jobs, command: &str, workspace: &Path, root: &Path) -> Result<()> {
    jobs.finish(Job::Build(command.to_owned()), |answer| {
        if let Answer::BuildOutput(line) = answer {
            let _ = std::io::stderr().write_all(&localised(&line, workspace, root));
        }
        Ok(())
    })
}

fn localised(mut line: &[u8], workspace: &Path, root: &Path) -> Vec<u8> {
    let (remote, local) = (workspace.as_os_str().as_bytes(), root.as_os_str().as_bytes());
    let mut mapped = Vec::new();
    // gcc writes `a.cpp:3:`, and nvcc `a.cu(3):`.
    let start = line.split(|byte| b":(".contains(byte)).next().filter(|it| it.len() < line.len());
    let file = Path::new(OsStr::from_bytes(start.unwrap_or_default()));
    if file.is_relative() && root.join(file).is_file() {
        mapped = [local, b"/"].concat();
    }
    while let [first, rest @ ..] = line {
        let continues_name = |next: &u8| next.is_ascii_alphanumeric() || b"-_.".contains(next);
        match line.strip_prefix(remote).filter(|after| !after.first().is_some_and(continues_name)) {
            Some(after) => (mapped.extend(local), line = after),
            None => (mapped.push(*first), line = rest),
        };
    }
    mapped
}
