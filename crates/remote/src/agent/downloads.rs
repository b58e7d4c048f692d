//! Sends back the files that the user has asked for.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};

use super::Agent;
use crate::files::Stamp;
use crate::lock;
use crate::messages::{DOWNLOAD_PIECE_BYTES, Down, Download};

/// Each file, and how it was before the run.
pub(super) type Wanted = Vec<(PathBuf, Option<Stamp>)>;

pub(super) fn note_launch(agent: &Agent) {
    for (path, before) in lock(&agent.downloads).iter_mut() {
        *before = path.metadata().ok().as_ref().map(Stamp::of);
    }
}

pub(super) fn send_all(agent: &Agent) {
    let wanted = lock(&agent.downloads).clone();
    for (index, (path, before)) in wanted.iter().enumerate() {
        // An interrupt that ended the program is not meant for its files.
        agent.interrupted.store(false, Ordering::SeqCst);
        let outcome = send(agent, index, path, *before)
            .with_context(|| format!("{} on the target", path.display()));
        agent
            .client
            .send(&Down::Download(index, Download::End(outcome.map_err(|it| format!("{it:#}")))));
    }
}

fn send(agent: &Agent, index: usize, path: &Path, before: Option<Stamp>) -> Result<()> {
    let about = path.metadata()?;
    ensure!(about.is_file(), "it is not a file");
    ensure!(before != Some(Stamp::of(&about)), "this run has not written it");
    let mut file = std::fs::File::open(path)?.take(about.len());
    agent.client.send(&Down::Download(index, Download::Begin { size: about.len() }));
    let mut bytes = vec![0; DOWNLOAD_PIECE_BYTES];
    while let count @ 1.. = file.read(&mut bytes)? {
        ensure!(agent.goes_on(), "interrupted");
        let packed = zstd::bulk::compress(&bytes[..count], 1)?;
        agent.client.flush();
        agent.client.send(&Down::Download(index, Download::Bytes(packed.into())));
    }
    Ok(())
}
