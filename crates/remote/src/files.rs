//! Small things about files that both ends need.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Starts the name of a file that is on its way.
pub const PART_PREFIX: &str = ".warpstep-";
const CACHE_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Changes whenever its file does, so that an unchanged one need not be read.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    inode: u64,
    times: [i64; 4],
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        Self { size: file.size(), inode: file.ino(), times }
    }

    pub fn modified(&self) -> [i64; 2] {
        [self.times[0], self.times[1]]
    }

    /// Of a link itself.
    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

/// A short name that stands for a path.
pub fn key(path: &Path) -> String {
    blake3::hash(path.as_os_str().as_bytes()).to_hex()[..16].to_owned()
}

/// Whether it stays within the folder that it is joined to.
pub fn leads_down(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Like `join`, but `~` is `home`.
pub fn resolve(base: &Path, home: &Path, path: &Path) -> PathBuf {
    let whole = path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest));
    whole.components().collect()
}

/// Empties a cache of files that were written long ago.
pub fn forget_old(folder: &Path, kept: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        if age.is_some_and(|age| age > CACHE_AGE) && entry.path() != kept {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
