//! Saves the files that come back when the program ends.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

use crate::files::{PART_PREFIX, key, leads_down};
use crate::messages::Download;
use crate::{Observer, Project};

pub(super) struct Downloads {
    /// Chosen here, so that the target has no say in what is written.
    destinations: Vec<PathBuf>,
    /// With the bytes that it has, and those that it should get.
    current: Option<(NamedTempFile, u64, u64)>,
}

impl Downloads {
    pub fn new(project: &Project) -> Result<Self> {
        let destination = |path: &PathBuf| {
            let there = project.working_folder.clone().unwrap_or_default().join(path);
            let inside = |path: &Path| {
                let path = path.strip_prefix(".").unwrap_or(path);
                (leads_down(path) && !path.starts_with("~")).then(|| path.to_owned())
            };
            let place = inside(path).map(|own| inside(&there).unwrap_or(own));
            project.root.join(place.unwrap_or(path.file_name().unwrap_or_default().into()))
        };
        let destinations = Vec::from_iter(project.downloads.iter().map(destination));
        for (index, path) in destinations.iter().enumerate() {
            ensure!(
                !destinations[..index].contains(path),
                "Two downloads would be saved as {}.",
                path.display()
            );
        }
        Ok(Self { destinations, current: None })
    }

    pub fn take(&mut self, index: usize, piece: Download, observer: &dyn Observer) {
        let Some(path) = self.destinations.get(index).cloned() else { return };
        if let Err(error) = self.save(&path, piece, observer) {
            self.current = None;
            observer.end_progress();
            observer.failure(&format!("Cannot download {}: {error:#}.", path.display()));
        }
    }

    /// An older file is replaced only by a whole one.
    fn save(&mut self, path: &Path, piece: Download, observer: &dyn Observer) -> Result<()> {
        match (piece, &mut self.current) {
            (Download::Begin { size }, current) => {
                let folder = path.parent().context("it has no folder")?;
                std::fs::create_dir_all(folder)?;
                // Always the same, so that what a killed client leaves does not pile up.
                let name = format!("{PART_PREFIX}{}", key(path));
                let _ = std::fs::remove_file(folder.join(&name));
                let file = tempfile::Builder::new()
                    .prefix(&name)
                    .rand_bytes(0)
                    .permissions(Permissions::from_mode(0o666))
                    .tempfile_in(folder)?;
                *current = Some((file, 0, size));
            }
            (Download::Bytes(packed), Some((file, saved, size))) => {
                let bytes = zstd::bulk::decompress(&packed, crate::messages::DOWNLOAD_PIECE_BYTES)?;
                file.write_all(&bytes)?;
                *saved += bytes.len() as u64;
                observer.progress(&format!("Downloading {}", path.display()), *saved, *size);
            }
            (Download::Bytes(_), None) => {}
            (Download::End(outcome), current) => {
                outcome.map_err(|why| anyhow!(why))?;
                current.take().map(|(file, ..)| file.persist(path)).transpose()?;
                observer.end_progress();
            }
        }
        Ok(())
    }
}
