//! The record of what is in a workspace. It only grows during a transfer, so a cut loses nothing.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::Stamp;
use crate::messages::{Entry, INTERRUPTED};
use crate::wire;

/// A manifest of another version counts as empty: files are then compared, and none is deleted.
const HEADER: &[u8] = b"warpstep manifest 1\n";

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// As the client offered it.
    pub entry: Entry,
    /// Of the file here.
    pub stamp: Stamp,
    /// False if an equal file was there before us.
    pub is_ours: bool,
}

/// Only one agent at a time has a workspace's manifest open.
pub struct Manifest {
    file: File,
    _lock: File,
    pub records: BTreeMap<PathBuf, Record>,
}

impl Manifest {
    pub fn open(path: &Path, goes_on: &dyn Fn() -> bool) -> Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let lock = File::create(path.with_extension("lock"))?;
        // Some network file systems have no locks, which is no reason to refuse.
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            ensure!(goes_on(), INTERRUPTED);
            std::thread::sleep(Duration::from_millis(20));
        }
        let (mut records, mut header) = (BTreeMap::new(), [0; HEADER.len()]);
        if let Ok(mut old) = File::open(path).map(BufReader::new)
            && old.read_exact(&mut header).is_ok()
            && header == HEADER
        {
            while let Ok(record) = wire::receive::<Record>(&mut old) {
                records.insert(record.entry.path.clone(), record);
            }
        }
        let (fresh, mut bytes) = (path.with_extension("new"), HEADER.to_vec());
        for record in records.values() {
            bytes.extend(wire::frame(record)?);
        }
        std::fs::write(&fresh, bytes).and_then(|()| std::fs::rename(&fresh, path))?;
        Ok(Self { file: File::options().append(true).open(path)?, _lock: lock, records })
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        self.file.write_all(&wire::frame(&record)?)?;
        self.records.insert(record.entry.path.clone(), record);
        Ok(())
    }
}
