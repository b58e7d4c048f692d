//! Builds on the target, and shows what the compiler says with this machine's paths.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::Result;

use super::jobs::Jobs;
use super::selection::Selection;
use crate::messages::{Answer, Job};

/// The synced files, by their names.
type Sources<'a> = HashMap<Option<&'a OsStr>, Vec<&'a Path>>;

pub(super) fn run(
    jobs: &Jobs,
    command: &str,
    workspace: &Path,
    root: &Path,
    sent: &Selection,
) -> Result<()> {
    let mut sources = Sources::new();
    sent.synced().for_each(|it| sources.entry(it.path.file_name()).or_default().push(&it.path));
    jobs.finish(Job::Build(command.to_owned()), |answer| {
        if let Answer::BuildOutput(line) = answer {
            let _ = std::io::stderr().write_all(&localised(&line, workspace, root, &sources));
        }
        Ok(())
    })
}

fn localised(mut line: &[u8], workspace: &Path, root: &Path, sources: &Sources<'_>) -> Vec<u8> {
    let (remote, local) = (workspace.as_os_str().as_bytes(), root.as_os_str().as_bytes());
    let mut mapped = Vec::new();
    // gcc writes `a.cpp:3:`, and nvcc `a.cu(3):`.
    let start = line.split(|byte| b":(".contains(byte)).next().filter(|it| it.len() < line.len());
    let file = Path::new(OsStr::from_bytes(start.unwrap_or_default()));
    // The compiler may have run in any folder, so only a path that one file alone ends in is known.
    let mut all =
        sources.get(&file.file_name()).into_iter().flatten().filter(|it| it.ends_with(file));
    if let (Some(only), None) = (all.next(), all.next()) {
        (mapped, line) =
            (root.join(only).into_os_string().into_vec(), &line[file.as_os_str().len()..]);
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
