//! One call to the runtime: its arguments, the program's memory, and its answer.

use protocol::{Dim3, FindingKind};

use super::threads::Answer;
use super::{Abi, Runtime};
use crate::device::Ticket;
use crate::error::{Error, Result, require};
use crate::memory::{Kind, Memory};
use crate::{Finding, Origin, Thread};

/// Of a mangled name.
const MAX_STRING_BYTES: usize = 1 << 20;
/// Of a list that the program passes, such as a node's dependencies.
const MAX_LIST_LENGTH: u64 = 1 << 24;

/// Takes a call's arguments in order, as the CPU's convention passes them.
pub trait Caller {
    /// An integer or a pointer. Past its own width, its bits are unspecified.
    fn word(&mut self) -> u64;
    /// A struct of integers that is passed by value.
    fn record(&mut self, size: usize) -> Vec<u8>;
    /// Where to put a large struct that is returned. It must be asked for first.
    fn result_address(&mut self) -> u64;
    fn origin(&self) -> Origin;
}

/// A struct of the program's.
pub struct Record(pub Vec<u8>);

impl Record {
    pub fn long(&self, offset: usize) -> u64 {
        self.0[offset..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn int(&self, offset: usize) -> u32 {
        self.0[offset..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    pub fn longs<const N: usize>(&self, offset: usize) -> [u64; N] {
        std::array::from_fn(|at| self.long(offset + 8 * at))
    }

    pub fn dim3(&self, offset: usize) -> Dim3 {
        Dim3::new(self.int(offset), self.int(offset + 4), self.int(offset + 8))
    }

    pub fn set(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

pub struct Call<'a> {
    pub runtime: &'a mut Runtime,
    pub thread: Thread,
    pub symbol: &'a str,
    pub abi: Abi,
    pub caller: &'a mut dyn Caller,
    /// The call returns once this is done.
    pub awaited: Option<Ticket>,
    /// Likewise, but that is no synchronisation: it only keeps the queue short.
    pub room: Option<Ticket>,
    /// For a function whose result is not its own error.
    pub value: Option<u64>,
    origin: Option<Origin>,
}

impl<'a> Call<'a> {
    pub fn new(
        runtime: &'a mut Runtime,
        thread: Thread,
        symbol: &'a str,
        abi: Abi,
        caller: &'a mut dyn Caller,
    ) -> Self {
        Self {
            runtime,
            thread,
            symbol,
            abi,
            caller,
            awaited: None,
            room: None,
            value: None,
            origin: None,
        }
    }

    pub fn answer(self, outcome: Result) -> Answer {
        Answer { awaited: self.awaited, room: self.room, value: self.value, outcome }
    }

    pub fn words<const N: usize>(&mut self) -> [u64; N] {
        std::array::from_fn(|_| self.caller.word())
    }

    pub fn by_value(&mut self, size: usize) -> Record {
        Record(self.caller.record(size))
    }

    pub fn origin(&mut self) -> Origin {
        self.origin.get_or_insert_with(|| self.caller.origin()).clone()
    }

    pub fn memory(&mut self) -> &mut Memory {
        &mut self.runtime.device.resources.memory
    }

    pub fn read(&mut self, address: u64, size: usize) -> Result<Record> {
        let mut bytes = vec![0; size];
        require(self.memory().host.read(address, &mut bytes), Error::INVALID_VALUE)
            .map(|()| Record(bytes))
    }

    pub fn list(&mut self, address: u64, length: u64) -> Result<Vec<u64>> {
        require(length <= MAX_LIST_LENGTH, Error::INVALID_VALUE)?;
        let all = self.read(address, 8 * length as usize)?;
        Ok((0..length as usize).map(|at| all.long(8 * at)).collect())
    }

    pub fn string(&mut self, mut address: u64) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING_BYTES {
            // No piece crosses into a page that may not exist.
            let piece = self.read(address, 256 - address as usize % 256)?.0;
            bytes.extend(piece.iter().take_while(|&&byte| byte != 0));
            if piece.contains(&0) {
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
            address += piece.len() as u64;
        }
        Err(Error::INVALID_VALUE)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result {
        require(self.memory().host.write(address, bytes), Error::INVALID_VALUE)
    }

    pub fn put(&mut self, address: u64, value: u64) -> Result {
        self.write(address, &value.to_le_bytes())
    }

    pub fn put_int(&mut self, address: u64, value: u32) -> Result {
        self.write(address, &value.to_le_bytes())
    }

    /// For a result that the program may not want.
    pub fn offer(&mut self, address: u64, bytes: &[u8]) -> Result {
        if address == 0 { Ok(()) } else { self.write(address, bytes) }
    }

    /// Makes a handle, and stores it where the program asks.
    pub fn put_handle(&mut self, address: u64) -> Result<u64> {
        let handle = self.runtime.new_handle();
        self.put(address, handle).map(|()| handle)
    }

    pub fn allocate(&mut self, size: u64, kind: Kind) -> Result<u64> {
        let origin = self.origin();
        Ok(self.memory().allocate(size, kind, Some(origin))?.start)
    }

    pub fn report<T>(&mut self, finding: Finding, error: Error) -> Result<T> {
        let origin = self.origin();
        self.runtime.device.report_call(self.thread, &origin, finding);
        Err(error)
    }

    pub fn refuse<T>(&mut self, kind: FindingKind, message: String, error: Error) -> Result<T> {
        self.report(Finding::new(kind, message), error)
    }
}
