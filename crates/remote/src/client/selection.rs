//! Which files go to the target, and where they lie there.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;

use crate::files::{Stamp, leads_down};
use crate::messages::Entry;

const MAX_FILES: usize = 200_000;

/// Each file here with its entry, by its place in the workspace.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Selection(pub BTreeMap<PathBuf, (PathBuf, Entry)>);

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
        let mut own = Self::default();
        if syncs {
            let mut walk = WalkBuilder::new(root);
            walk.hidden(false)
                .ignore(false)
                .require_git(false)
                .filter_entry(|it| it.file_name() != ".git");
            own.add(root, Path::new(""), &walk, true).context("Cannot sync")?;
        }
        for path in named {
            let mut walk = WalkBuilder::new(path);
            walk.standard_filters(false).follow_links(true);
            let mut add = || {
                let kind = path.metadata()?.file_type();
                ensure!(kind.is_file() || kind.is_dir(), "it is neither a file nor a folder");
                own.add(path, &place(root, path)?, &walk, false)
            };
            add().with_context(|| format!("Cannot send {}", path.display()))?;
        }
        Ok(own)
    }

    fn add(&mut self, top: &Path, place: &Path, walk: &WalkBuilder, is_synced: bool) -> Result<()> {
        for found in walk.build() {
            let file = found?.into_path();
            let about = if is_synced { file.symlink_metadata() } else { file.metadata() }?;
            if !about.is_file() && !about.is_symlink() {
                continue;
            }
            let path =
                PathBuf::from_iter(place.components().chain(file.strip_prefix(top)?.components()));
            // A named file may lie behind a synced link to a folder.
            path.ancestors().skip(1).for_each(|folder| drop(self.0.remove(folder)));
            let entry = Entry {
                path: path.clone(),
                stamp: Stamp::of(&about),
                mode: about.permissions().mode() & 0o777,
                link: about.is_symlink().then(|| file.read_link()).transpose()?,
                is_synced: is_synced || self.0.get(&path).is_some_and(|(_, entry)| entry.is_synced),
            };
            if let Some((other, _)) = self.0.insert(path.clone(), (file.clone(), entry)) {
                ensure!(
                    other.canonicalize()? == file.canonicalize()?,
                    "{} is sent as {} already",
                    other.display(),
                    path.display()
                );
            }
            ensure!(self.0.len() <= MAX_FILES, "there are more than {MAX_FILES} files");
        }
        Ok(())
    }

    /// The folders that hold shared libraries which the user has named.
    pub fn library_folders(&self) -> Vec<&Path> {
        let is_library = |entry: &&Entry| {
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            !entry.is_synced && (name.ends_with(".so") || name.contains(".so."))
        };
        let libraries = self.0.values().map(|(_, entry)| entry).filter(is_library);
        let folders =
            std::collections::BTreeSet::from_iter(libraries.filter_map(|it| it.path.parent()));
        folders.into_iter().collect()
    }

    pub fn synced(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().map(|(_, entry)| entry).filter(|entry| entry.is_synced)
    }
}
