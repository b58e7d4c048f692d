//! Brings a workspace up to date with the files that the client offers.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::manifest::{Manifest, Record};
use super::{Agent, Workspace};
use crate::delta::Signature;
use crate::files::{PART_PREFIX, Stamp, key, leads_down};
use crate::messages::{Answer, Down, Entry, Job, Offer};

pub(super) struct Transfer {
    folder: PathBuf,
    is_shared: bool,
    manifest: Manifest,
    entries: Vec<Entry>,
    /// With the hashes of the files that they replace.
    lacking: HashMap<usize, Option<blake3::Hash>>,
    began: SystemTime,
    /// When the lacking files were changed at the client, in order.
    times: Vec<[i64; 2]>,
    current: Option<Arriving>,
}

struct Arriving {
    file: File,
    sources: [Option<File>; 2],
    hasher: blake3::Hasher,
}

/// A file, its next version while that arrives, and what a cut transfer has left of that.
struct Paths {
    whole: PathBuf,
    part: PathBuf,
    kept: PathBuf,
}

impl Paths {
    fn of(folder: &Path, entry: &Entry) -> Self {
        let whole = folder.join(&entry.path);
        let beside =
            |kind| whole.with_file_name(format!("{PART_PREFIX}{}.{kind}", key(&entry.path)));
        Self { part: beside("part"), kept: beside("kept"), whole }
    }

    fn sources(&self) -> [Option<File>; 2] {
        let open = |path: &PathBuf| {
            path.symlink_metadata()
                .ok()
                .filter(|it| it.is_file())
                .and_then(|_| File::open(path).ok())
        };
        [&self.whole, &self.kept].map(open)
    }

    fn keep_the_longer_part(&self) {
        let size = |path| Stamp::at(path).map(|stamp| stamp.size);
        if size(&self.part) > size(&self.kept) {
            let _ = fs::rename(&self.part, &self.kept);
        }
        let _ = fs::remove_file(&self.part);
    }

    fn discard_parts(&self) {
        let _ = [&self.part, &self.kept].map(fs::remove_file);
    }
}

impl Transfer {
    /// Tells the client what is lacking. `None` if nothing is.
    pub fn begin(agent: &Agent, workspace: &Workspace, mut offer: Offer) -> Result<Option<Self>> {
        let mut paths = offer
            .entries
            .iter()
            .map(|it| &*it.path)
            .chain(offer.empty_folders.iter().map(Path::new));
        ensure!(paths.all(leads_down), "a path leads out of the workspace");
        let manifest = Manifest::open(&workspace.manifest, &|| agent.goes_on())
            .with_context(|| format!("cannot write {}", workspace.manifest.display()))?;
        let mut own = Self {
            folder: workspace.folder.clone(),
            is_shared: workspace.is_shared,
            manifest,
            entries: std::mem::take(&mut offer.entries),
            lacking: HashMap::new(),
            current: None,
            began: SystemTime::now(),
            times: Vec::new(),
        };
        own.prune(&offer);
        for folder in offer.empty_folders.iter().map(|it| own.folder.join(it)) {
            fs::create_dir_all(&folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        for index in 0..own.entries.len() {
            own.compare(agent, index).with_context(|| own.refusal(index))?;
        }
        own.times = own.lacking.keys().map(|&index| own.entries[index].stamp.modified()).collect();
        own.times.sort_unstable();
        Ok((!own.lacking.is_empty()).then_some(own))
    }

    /// For `make`, a file is newer than all that was here, and those that come keep their order.
    fn time_for(&self, entry: &Entry) -> SystemTime {
        let older = self.times.partition_point(|time| *time < entry.stamp.modified());
        self.began + Duration::from_nanos(older as u64)
    }

    fn refusal(&self, index: usize) -> String {
        format!("cannot write {}", self.folder.join(&self.entries[index].path).display())
    }

    /// The file's record, if nobody has touched it since.
    fn intact(&self, path: &Path) -> Option<&Record> {
        let record = self.manifest.records.get(path)?;
        (Stamp::at(&self.folder.join(path)) == Some(record.stamp)).then_some(record)
    }

    fn prune(&self, offer: &Offer) {
        let offered = BTreeSet::from_iter(self.entries.iter().map(|entry| &*entry.path));
        let folders = BTreeSet::from_iter(offered.iter().flat_map(|path| path.ancestors()));
        let named = BTreeSet::from_iter(offer.named.iter().map(Path::new));
        let is_due = |entry: &Entry| {
            offer.syncs && entry.is_synced
                || entry.path.ancestors().any(|it| named.contains(it))
                // A link there would lead the new files astray.
                || folders.contains(&*entry.path)
        };
        for path in self.manifest.records.keys().filter(|path| !offered.contains(path.as_path())) {
            if self.intact(path).is_some_and(|record| record.is_ours && is_due(&record.entry)) {
                let _ = fs::remove_file(self.folder.join(path));
                let mut folders = path.ancestors().skip(1).filter(|it| it.parent().is_some());
                let _ = folders.try_for_each(|folder| fs::remove_dir(self.folder.join(folder)));
            }
        }
    }

    fn compare(&mut self, agent: &Agent, index: usize) -> Result<()> {
        let entry = &self.entries[index];
        if self.intact(&entry.path).is_some_and(|record| record.entry == *entry) {
            return Ok(());
        }
        let paths = Paths::of(&self.folder, entry);
        // The build there may have made it afresh, and ours is then the stale one.
        let is_as_sent =
            self.manifest.records.get(&entry.path).is_some_and(|it| it.entry == *entry);
        if is_as_sent && !entry.is_named && paths.whole.is_file() {
            let text = format!(
                "{} has changed on the target and not here, and is left as it is.",
                entry.path.display()
            );
            agent.client.send(&Down::Notice(text));
            return Ok(());
        }
        fs::create_dir_all(paths.whole.parent().unwrap_or(&self.folder))?;
        paths.keep_the_longer_part();
        if let Some(target) = &entry.link {
            std::os::unix::fs::symlink(target, &paths.part)?;
            let is_same = paths.whole.read_link().is_ok_and(|old| old == *target);
            return self.install(agent, index, is_same);
        }
        let signature = Signature::of(&paths.sources(), entry.stamp.size, &|| agent.goes_on())?;
        self.lacking.insert(index, signature.old);
        agent.answer(Answer::Lacks(index, signature));
        Ok(())
    }

    pub fn take(&mut self, agent: &Agent, job: Job) -> Result<()> {
        let (Job::Batch(index, _) | Job::EndFile(index, _)) = job else { return Ok(()) };
        let paths =
            Paths::of(&self.folder, self.entries.get(index).context("no such file was offered")?);
        // They would only keep a full disk full.
        self.write(agent, &paths, job)
            .inspect_err(|_| paths.discard_parts())
            .with_context(|| self.refusal(index))
    }

    fn write(&mut self, agent: &Agent, paths: &Paths, job: Job) -> Result<()> {
        let mut arriving = match self.current.take() {
            Some(arriving) => arriving,
            None => Arriving {
                file: File::create_new(&paths.part)?,
                sources: paths.sources(),
                hasher: blake3::Hasher::new(),
            },
        };
        match job {
            Job::Batch(_, batch) => {
                let bytes = batch.unpack(&arriving.sources)?;
                arriving.file.write_all(&bytes)?;
                arriving.hasher.update(&bytes);
                self.current = Some(arriving);
                agent.answer(Answer::BatchTaken);
            }
            Job::EndFile(index, hash) => {
                ensure!(
                    arriving.hasher.finalize() == hash,
                    "it was changed there meanwhile; try again"
                );
                arriving.file.set_permissions(Permissions::from_mode(self.entries[index].mode))?;
                arriving.file.set_modified(self.time_for(&self.entries[index]))?;
                drop(arriving);
                self.install(agent, index, self.lacking.get(&index) == Some(&Some(hash)))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Puts the part in the file's place. An equal file keeps its time, so that nothing is rebuilt.
    fn install(&mut self, agent: &Agent, index: usize, is_same: bool) -> Result<()> {
        let entry = self.entries[index].clone();
        let paths = Paths::of(&self.folder, &entry);
        let intact = self.intact(&entry.path);
        let was_ours = intact.is_some_and(|record| record.is_ours);
        if is_same
            && entry.link.is_none()
            && paths.whole.metadata()?.permissions().mode() & 0o777 != entry.mode
        {
            fs::set_permissions(&paths.whole, Permissions::from_mode(entry.mode))?;
        } else if !is_same {
            if !was_ours && (self.is_shared || entry.is_synced) && Stamp::at(&paths.whole).is_some()
            {
                let mut names =
                    (1..).map(|number| paths.whole.with_added_extension(format!("~{number}~")));
                let backup = names.find(|name| Stamp::at(name).is_none()).unwrap_or_default();
                fs::rename(&paths.whole, &backup)?;
                let text = format!(
                    "The target had its own {}, which is now {}.",
                    entry.path.display(),
                    backup.display()
                );
                agent.client.send(&Down::Notice(text));
            }
            fs::rename(&paths.part, &paths.whole)?;
        }
        paths.discard_parts();
        let stamp = Stamp::at(&paths.whole).context("it has vanished")?;
        self.manifest.add(Record { entry, stamp, is_ours: was_ours || !is_same })
    }
}
