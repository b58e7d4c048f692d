//! Sends what the target lacks of some files.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::jobs::Jobs;
use super::selection::Selection;
use crate::delta::{Batch, Signature};
use crate::files::{Stamp, forget_old, key};
use crate::messages::{Answer, Entry, Job};

/// How much may be on its way. An interrupt waits behind it.
const WINDOW_BYTES: usize = 1 << 20;
const WINDOW_BATCHES: usize = 1024;
/// Of a program or library of which we keep a copy, to compress its next version against.
const MAX_COPY_BYTES: u64 = 1 << 30;

struct Upload<'a> {
    jobs: &'a Jobs,
    workspace: &'a Path,
    /// Each batch's packed size, and how much of its file it stands for.
    in_flight: VecDeque<(usize, u64)>,
    doing: String,
    arrived: u64,
    total: u64,
}

pub(super) fn run(jobs: &Jobs, selection: &Selection, workspace: &Path) -> Result<()> {
    let (files, mut lacking) = (Vec::from_iter(selection.files.values()), Vec::new());
    let offered = jobs.finish(Job::Offer(selection.offer()), |answer| {
        if let Answer::Lacks(index, signature) = answer {
            lacking.extend(files.get(index).map(|&file| (index, file, signature)));
        }
        Ok(())
    });
    if offered.is_err() || lacking.is_empty() {
        return jobs.check_interrupt().and(offered);
    }
    let mut upload = Upload {
        jobs,
        workspace,
        in_flight: VecDeque::new(),
        doing: String::new(),
        arrived: 0,
        total: 0,
    };
    let sent = upload.send_all(lacking);
    let ended = jobs.finish(Job::EndTransfer, |_| Ok(()));
    jobs.line.observer.end_progress();
    jobs.check_interrupt().and(ended).and(sent)
}

/// Where we keep the last version that was sent of a program, given its path on a target.
pub(super) fn copy_path(target: &str, path: &Path) -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("warpstep/sent").join(key(&path.join(key(target.as_ref())))))
}

impl Upload<'_> {
    fn send_all(&mut self, lacking: Vec<(usize, &(PathBuf, Entry), Signature)>) -> Result<()> {
        self.total = lacking.iter().map(|(_, (_, entry), _)| entry.stamp.size).sum();
        self.doing = match &lacking[..] {
            [(_, (_, entry), _)] => format!("Sending {}", entry.path.display()),
            all => format!("Sending {} files", all.len()),
        };
        for (index, (path, entry), signature) in lacking {
            self.send(index, path, entry, &signature)
                .with_context(|| format!("Cannot send {}", path.display()))?;
        }
        while !self.in_flight.is_empty() {
            self.take_receipt()?;
        }
        Ok(())
    }

    fn send(
        &mut self,
        index: usize,
        path: &Path,
        entry: &Entry,
        signature: &Signature,
    ) -> Result<()> {
        let is_worth_a_copy =
            entry.mode & 0o100 != 0 && (4096..=MAX_COPY_BYTES).contains(&entry.stamp.size);
        let copy = copy_path(&self.jobs.name, &self.workspace.join(&entry.path))
            .filter(|_| is_worth_a_copy);
        let hash_of =
            |file: &File| Some(blake3::Hasher::new().update_reader(file).ok()?.finalize());
        let old = copy.as_ref().and_then(|copy| File::open(copy).ok());
        let old = old.filter(|file| signature.old.is_some() && hash_of(file) == signature.old);
        let file = File::open(path)?;
        let hash = signature.describe(&file, entry.stamp.size, old.as_ref(), &mut |batch| {
            self.send_batch(index, batch)
        })?;
        ensure!(Stamp::of(&file.metadata()?) == entry.stamp, "it changed while it was being sent");
        self.jobs.give(Job::EndFile(index, hash))?;
        if let Some((copy, folder)) = copy.as_ref().and_then(|copy| Some((copy, copy.parent()?))) {
            // Without a copy, the next upload is merely larger.
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            let _ = std::fs::remove_file(copy);
            let _ = std::fs::copy(path, copy);
            if old.is_none() {
                forget_old(folder, copy);
            }
        }
        Ok(())
    }

    fn send_batch(&mut self, index: usize, batch: Batch) -> Result<()> {
        self.jobs.check_interrupt()?;
        self.in_flight.push_back((batch.packed_size(), batch.size()));
        self.jobs.give(Job::Batch(index, batch))?;
        while self.in_flight.len() > WINDOW_BATCHES
            || self.in_flight.iter().map(|it| it.0).sum::<usize>() > WINDOW_BYTES
        {
            self.take_receipt()?;
        }
        Ok(())
    }

    fn take_receipt(&mut self) -> Result<()> {
        let Answer::BatchTaken = self.jobs.answer()? else { bail!("the target has refused it") };
        self.arrived += self.in_flight.pop_front().map_or(0, |(_, size)| size);
        self.jobs.line.observer.progress(&self.doing, self.arrived, self.total);
        Ok(())
    }
}
