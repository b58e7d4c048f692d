//! Which files go to the target, and where they lie there.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;

use crate::files::{PART_PREFIX, Stamp, leads_down};
use crate::messages::{Entry, Offer};

const MAX_FILES: usize = 200_000;

#[derive(Default, PartialEq, Eq)]
pub(super) struct Selection {
    /// Each file here with its entry, by its place in the workspace.
    pub files: BTreeMap<PathBuf, (PathBuf, Entry)>,
    empty_folders: Vec<PathBuf>,
    named: Vec<PathBuf>,
    syncs: bool,
}

/// `None` if it lies outside the project.
pub(super) fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let inside =
        |path: &Path| Some(path.strip_prefix(root).ok()?.to_owned()).filter(|it| leads_down(it));
    let whole = std::path::absolute(path).ok()?;
    inside(&whole)
        .or_else(|| inside(&whole.parent()?.canonicalize().ok()?.join(whole.file_name()?)))
}

/// What lies outside the project goes to the top of the workspace.
pub(super) fn place(root: &Path, path: &Path) -> Result<PathBuf> {
    let place = within(root, path).or_else(|| path.file_name().map(PathBuf::from));
    place.with_context(|| format!("{} has no name by which it could be sent", path.display()))
}

impl Selection {
    pub fn of(root: &Path, syncs: bool, named: &[PathBuf]) -> Result<Self> {
        let mut own = Self { syncs, ..Self::default() };
        if syncs {
            let mut walk = WalkBuilder::new(root);
            // Outside a repository, only the project's own `.gitignore` files count.
            let is_in_git = root.ancestors().any(|folder| folder.join(".git").exists());
            walk.hidden(false).ignore(false).require_git(is_in_git).parents(is_in_git);
            walk.filter_entry(|it| {
                it.file_name() != ".git"
                    && !it.file_name().to_string_lossy().starts_with(PART_PREFIX)
            });
            own.add(root, Path::new(""), &walk, true).context("Cannot sync")?;
        }
        for path in named {
            let mut walk = WalkBuilder::new(path);
            walk.standard_filters(false).follow_links(true);
            let mut add = || {
                let kind = path.metadata()?.file_type();
                ensure!(kind.is_file() || kind.is_dir(), "it is neither a file nor a folder");
                let place = place(root, path)?;
                own.add(path, &place, &walk, false).map(|()| own.named.push(place))
            };
            add().with_context(|| format!("Cannot send {}", path.display()))?;
        }
        Ok(own)
    }

    fn add(&mut self, top: &Path, place: &Path, walk: &WalkBuilder, is_synced: bool) -> Result<()> {
        for found in walk.build() {
            let file = found?.into_path();
            let about = if is_synced { file.symlink_metadata() } else { file.metadata() }?;
            let path =
                PathBuf::from_iter(place.components().chain(file.strip_prefix(top)?.components()));
            if about.is_dir() && file.read_dir()?.next().is_none() {
                self.empty_folders.push(path.clone());
            }
            if !about.is_file() && !about.is_symlink() {
                continue;
            }
            // A named file may lie behind a synced link to a folder.
            path.ancestors().skip(1).for_each(|folder| drop(self.files.remove(folder)));
            let entry = Entry {
                path: path.clone(),
                stamp: Stamp::of(&about),
                mode: about.permissions().mode() & 0o777,
                is_named: !is_synced,
                link: about.is_symlink().then(|| file.read_link()).transpose()?,
                is_synced: is_synced
                    || self.files.get(&path).is_some_and(|(_, entry)| entry.is_synced),
            };
            if let Some((other, _)) = self.files.insert(path.clone(), (file.clone(), entry)) {
                ensure!(
                    other.canonicalize()? == file.canonicalize()?,
                    "{} is sent as {} already",
                    other.display(),
                    path.display()
                );
            }
            ensure!(self.files.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        !self.syncs && self.named.is_empty()
    }

    pub fn offer(&self) -> Offer {
        let names = |paths: &[PathBuf]| paths.iter().map(Into::into).collect();
        Offer {
            entries: self.files.values().map(|(_, entry)| entry.clone()).collect(),
            empty_folders: names(&self.empty_folders),
            syncs: self.syncs,
            named: names(&self.named),
        }
    }

    /// The folders that hold shared libraries which the user has named.
    pub fn library_folders(&self) -> Vec<&Path> {
        let is_library = |entry: &&Entry| {
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            entry.is_named && (name.ends_with(".so") || name.contains(".so."))
        };
        let libraries = self.files.values().map(|(_, entry)| entry).filter(is_library);
        let folders = BTreeSet::from_iter(libraries.filter_map(|it| it.path.parent()));
        folders.into_iter().collect()
    }

    pub fn synced(&self) -> impl Iterator<Item = &Entry> {
        self.files.values().map(|(_, entry)| entry).filter(|entry| entry.is_synced)
    }
}
