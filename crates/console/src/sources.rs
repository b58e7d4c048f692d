//! Finds and reads source files.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use protocol::SourceLine;

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Sources {
    /// Searched in order when a file is not where it was compiled.
    folders: Vec<PathBuf>,
    files: HashMap<PathBuf, Rc<[String]>>,
    /// Where a bare `list` goes on.
    pub next_listed: Option<SourceLine>,
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 64 MiB");
    ensure!(!bytes.contains(&0), "it is binary or UTF-16; save it as UTF-8");
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

impl Sources {
    pub fn look_beside(&mut self, file: &Path) {
        self.folders.extend(file.parent().map(Path::to_owned));
        self.forget();
    }

    pub fn look_first_in(&mut self, folder: PathBuf) {
        self.folders.insert(0, folder);
        self.forget();
    }

    /// The files may have been edited.
    pub fn forget(&mut self) {
        self.files.clear();
    }

    pub fn lines(&mut self, path: &Path) -> Result<Rc<[String]>> {
        if let Some(lines) = self.files.get(path) {
            return Ok(lines.clone());
        }
        // The longest end of the path that exists is the likeliest to be the same file.
        let parts: Vec<_> = path.components().collect();
        let ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        let folders = || self.folders.iter().map(PathBuf::as_path).chain([Path::new("")]);
        let found = ends
            .flat_map(|end| folders().map(move |folder| folder.join(&end)))
            .find(|it| it.is_file());
        let Some(found) = found else {
            anyhow::bail!("No such file; name its folder with `directory`")
        };
        let printable =
            |line: &str| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        let lines: Rc<[String]> = read_text(&found)?.lines().map(printable).collect();
        self.files.insert(path.to_owned(), lines.clone());
        Ok(lines)
    }
}
