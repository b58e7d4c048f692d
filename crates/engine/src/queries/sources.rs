//! Source files, for a front end on another machine.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use protocol::MAX_TEXT_BYTES;

use crate::Engine;

impl Engine {
    pub(crate) fn read_source(&self, path: &Path) -> Result<Vec<u8>> {
        let beside = self.target.program.as_ref().zip(path.file_name());
        let beside = beside.map(|(program, name)| program.with_file_name(name));
        let found = [Some(path), beside.as_deref()].into_iter().flatten().find(|it| it.is_file());
        let found = found.context("No such file; name its folder with `directory`")?;
        ensure!(found.metadata()?.len() <= MAX_TEXT_BYTES, "it is larger than 64 MiB");
        Ok(std::fs::read(found)?)
    }
}
