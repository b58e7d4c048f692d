//! A process's memory, and the traps that are planted in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::cpu::{AtomicSequence, Cpu, Native};
use crate::{Error, Result, Tid, sys};

pub(crate) struct Memory {
    /// Writes through it ignore page protection, and need no thread to be stopped.
    file: File,
    /// The bytes that each trap replaces.
    traps: BTreeMap<u64, Vec<u8>>,
}

/// A process's memory as the process itself may use it, for any of our threads.
pub struct RemoteMemory {
    pid: Tid,
    file: File,
}

impl RemoteMemory {
    pub(crate) fn of(pid: Tid) -> Result<Self> {
        Ok(Self { pid, file: open(pid)? })
    }

    /// Says whether it could read all.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        let file = &self.file;
        sys::copy_memory(self.pid, address, sys::Transfer::Read(bytes))
            .unwrap_or_else(|| file.read_exact_at(bytes, address).is_ok())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        sys::copy_memory(self.pid, address, sys::Transfer::Write(bytes))
            .unwrap_or_else(|| self.file.write_all_at(bytes, address).is_ok())
    }
}

fn open(pid: Tid) -> Result<File> {
    Ok(File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?)
}

impl Memory {
    pub fn of(pid: Tid) -> Result<Self> {
        Ok(Self { file: open(pid)?, traps: BTreeMap::new() })
    }

    /// Reads as the program would, but without our traps. Returns how many bytes there were.
    ///
    /// The driver reserves GPU addresses as inaccessible pages, which `/proc/PID/mem` would
    /// read as zeros.
    pub fn read(&self, any_thread: Tid, address: u64, bytes: &mut [u8]) -> usize {
        let count = sys::read_memory(any_thread, address, bytes);
        let first = address.saturating_sub(Native::TRAP.len() as u64 - 1);
        for (trap, original) in self.traps.range(first..address + count as u64) {
            for (at, &byte) in (*trap..).zip(original) {
                if let Some(slot) = bytes.get_mut(at.wrapping_sub(address) as usize) {
                    *slot = byte;
                }
            }
        }
        count
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, address).map_err(|_| Error::Memory(address))?;
        let first = address.saturating_sub(Native::TRAP.len() as u64 - 1);
        for (&trap, original) in self.traps.range_mut(first..address + bytes.len() as u64) {
            self.file.read_exact_at(original, trap)?;
            self.file.write_all_at(Native::TRAP, trap)?;
        }
        Ok(())
    }

    pub fn has_trap(&self, address: u64) -> bool {
        self.traps.contains_key(&address)
    }

    /// Whether a trap instruction is there now, ours or the program's own.
    pub fn holds_trap(&self, address: u64) -> bool {
        let mut bytes = vec![0; Native::TRAP.len()];
        self.file.read_exact_at(&mut bytes, address).is_ok() && bytes == Native::TRAP
    }

    /// Makes these the only traps. Returns those that could not be planted.
    pub fn set_traps(&mut self, wanted: &BTreeSet<u64>) -> Vec<u64> {
        let unwanted: Vec<_> =
            self.traps.keys().filter(|at| !wanted.contains(at)).copied().collect();
        for address in unwanted {
            // Its library may be gone, and other code in its place.
            if self.holds_trap(address) {
                self.lift(address);
            }
            self.traps.remove(&address);
        }
        wanted.iter().copied().filter(|&address| self.plant(address).is_err()).collect()
    }

    /// Leaves traps at its exits and none within. Returns the traps as they were.
    pub fn clear_way_through(&mut self, sequence: &AtomicSequence) -> BTreeSet<u64> {
        let before = BTreeSet::from_iter(self.traps.keys().copied());
        let outside = before.iter().filter(|trap| !sequence.inside.contains(trap));
        self.set_traps(&outside.chain(&sequence.exits).copied().collect());
        before
    }

    fn plant(&mut self, address: u64) -> std::io::Result<()> {
        if !self.has_trap(address) {
            let mut original = vec![0; Native::TRAP.len()];
            self.file.read_exact_at(&mut original, address)?;
            self.file.write_all_at(Native::TRAP, address)?;
            self.traps.insert(address, original);
        }
        Ok(())
    }

    /// Takes a trap out for a moment. It fails only if the process is dying.
    pub fn lift(&self, address: u64) {
        if let Some(original) = self.traps.get(&address) {
            let _ = self.file.write_all_at(original, address);
        }
    }

    pub fn restore(&self, address: u64) {
        if self.has_trap(address) {
            let _ = self.file.write_all_at(Native::TRAP, address);
        }
    }

    pub fn restore_all(&self) {
        self.traps.keys().for_each(|&address| self.restore(address));
    }

    /// Takes the traps out of a child that was forked with them.
    pub fn clean(&self, child: Tid) -> Result<()> {
        let file = open(child)?;
        for (&address, original) in &self.traps {
            // A mapping may be marked not to be inherited.
            let _ = file.write_all_at(original, address);
        }
        Ok(())
    }
}
