//! Finds and reads source files.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow, ensure};
use protocol::{MAX_TEXT_BYTES, Reply, Request, SourceLine};

use crate::session::Console;

#[derive(Default)]
pub(crate) struct Sources {
    /// Searched in order when a file is not where it was compiled.
    folders: Vec<PathBuf>,
    files: HashMap<PathBuf, Result<Rc<[String]>, String>>,
    /// Where a bare `list` goes on.
    pub next_listed: Option<SourceLine>,
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is larger than 64 MiB");
    text_of(&bytes)
}

fn text_of(bytes: &[u8]) -> Result<String> {
    ensure!(!bytes.contains(&0), "it is binary or UTF-16; save it as UTF-8");
    Ok(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned())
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

    fn find(&self, path: &Path) -> Option<PathBuf> {
        // The longest end of the path that exists is the likeliest to be the same file.
        let parts: Vec<_> = path.components().collect();
        let ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        let folders = || self.folders.iter().map(PathBuf::as_path).chain([Path::new("")]);
        ends.flat_map(|end| folders().map(move |folder| folder.join(&end))).find(|it| it.is_file())
    }
}

impl Console {
    /// From this machine, and else from the engine's.
    pub fn source_lines(&mut self, path: &Path) -> Result<Rc<[String]>> {
        if !self.sources.files.contains_key(path) {
            let lines = self.read_source(path).map_err(|error| error.to_string());
            self.sources.files.insert(path.to_owned(), lines);
        }
        self.sources.files[path].clone().map_err(|why| anyhow!(why))
    }

    fn read_source(&mut self, path: &Path) -> Result<Rc<[String]>> {
        let text = match self.sources.find(path) {
            Some(found) => read_text(&found)?,
            None => {
                text_of(&ask!(self, Request::ReadSource(path.into()), Reply::File(all) => all))?
            }
        };
        let printable =
            |line: &str| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
        Ok(text.lines().map(printable).collect())
    }
}
