//! What the kernel and the dynamic loader have mapped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::{Error, Process, Result};

/// Ends the walk of a list that the program has corrupted.
const MAX_OBJECTS: usize = 10_000;

/// Where the kernel put things at `exec`.
pub struct StartInfo {
    pub executable: PathBuf,
    pub entry: u64,
    pub interpreter_base: u64,
    pub vdso: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadedObject {
    /// Empty for the executable.
    pub path: PathBuf,
    pub bias: u64,
    /// The address of its `struct link_map`.
    pub link_map: u64,
}

impl Process {
    pub fn start_info(&self) -> Result<StartInfo> {
        let vector = std::fs::read(format!("/proc/{}/auxv", self.pid()))?;
        let words: Vec<u64> =
            vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let value =
            |key| words.chunks_exact(2).find(|pair| pair[0] == key).map_or(0, |pair| pair[1]);
        Ok(StartInfo {
            executable: std::fs::read_link(format!("/proc/{}/exe", self.pid()))?,
            entry: value(libc::AT_ENTRY),
            interpreter_base: value(libc::AT_BASE),
            vdso: value(libc::AT_SYSINFO_EHDR),
        })
    }

    /// The list that hangs from the loader's `_r_debug`. `None` while the loader is changing it.
    pub fn loaded_objects(&self, r_debug: u64) -> Result<Option<Vec<LoadedObject>>> {
        const CONSISTENT: u32 = 0;
        if self.read_word(r_debug + 24)? as u32 != CONSISTENT {
            return Ok(None);
        }
        let (mut objects, mut link_map) = (Vec::new(), self.read_word(r_debug + 8)?);
        while link_map != 0 && objects.len() < MAX_OBJECTS {
            let mut name = [0; libc::PATH_MAX as usize];
            self.read_some(self.read_word(link_map.wrapping_add(8))?, &mut name);
            let path =
                Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or(&[])));
            let path = match path.is_relative() && path.components().count() > 1 {
                true => std::fs::read_link(format!("/proc/{}/cwd", self.pid()))
                    .unwrap_or_default()
                    .join(path),
                false => path.to_owned(),
            };
            objects.push(LoadedObject { path, bias: self.read_word(link_map)?, link_map });
            link_map = self.read_word(link_map.wrapping_add(24))?;
        }
        Ok(Some(objects))
    }

    /// Whether the file has been replaced since the process mapped it.
    pub fn has_older_version_of(&self, path: &Path) -> bool {
        let maps = std::fs::read(format!("/proc/{}/maps", self.pid())).unwrap_or_default();
        let real = path.canonicalize().unwrap_or_default();
        let end = [b" ", real.as_os_str().as_bytes(), b" (deleted)"].concat();
        maps.split(|&byte| byte == b'\n').any(|line| line.ends_with(&end))
    }

    pub fn read_word(&self, address: u64) -> Result<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).map(|()| u64::from_ne_bytes(word))
    }

    /// Where one module's thread-local variables start, if the thread has used them yet.
    pub fn thread_local_block(&self, tid: crate::Tid, module: u64) -> Result<Option<u64>> {
        use crate::cpu::{Cpu, Native};
        let thread = self.register_word(tid, Native::THREAD_POINTER).ok_or(Error::NoThread(tid))?;
        let vector = self.read_word(thread.wrapping_add(Native::THREAD_VECTOR_OFFSET))?;
        // glibc's entries take 16 bytes, and the one before the first holds their count.
        if module > self.read_word(vector.checked_sub(16).ok_or(Error::Memory(vector))?)? {
            return Ok(None);
        }
        let block = self.read_word(vector.wrapping_add(module.wrapping_mul(16)))?;
        Ok(Some(block).filter(|&block| block != 0 && block != u64::MAX))
    }
}
