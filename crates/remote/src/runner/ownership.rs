//! Under sudo, gives the user the files that the program has made.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ignore::WalkBuilder;

use crate::messages::Start;

#[derive(Default)]
pub(super) struct Ownership {
    user: (Option<u32>, Option<u32>),
    /// The workspace and the downloads.
    places: Vec<PathBuf>,
    /// What root had there before stays root's.
    earlier: HashSet<PathBuf>,
}

impl Ownership {
    pub fn note(start: &Start) -> Self {
        if !start.sudo {
            return Self::default();
        }
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let places =
            start.downloads.iter().map(PathBuf::from).chain(start.workspace.clone()).collect();
        let own = Self {
            user: (number("SUDO_UID"), number("SUDO_GID")),
            places,
            earlier: HashSet::new(),
        };
        Self { earlier: own.roots_files().collect(), ..own }
    }

    fn roots_files(&self) -> impl Iterator<Item = PathBuf> {
        let walk =
            |place| WalkBuilder::new(place).standard_filters(false).same_file_system(true).build();
        let all = self.places.iter().filter(|place| !place.is_symlink()).flat_map(walk).flatten();
        // A second name may be that of a file elsewhere.
        let is_roots = |it: std::fs::Metadata| it.uid() == 0 && (it.is_dir() || it.nlink() == 1);
        all.filter(move |found| found.metadata().is_ok_and(is_roots)).map(|found| found.into_path())
    }

    pub fn pass_to_user(&self) {
        for path in self.roots_files().filter(|path| !self.earlier.contains(path)) {
            let _ = std::os::unix::fs::lchown(path, self.user.0, self.user.1);
        }
    }
}
