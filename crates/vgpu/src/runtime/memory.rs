//! Allocating and freeing memory of each kind, and asking about pointers.

use super::Table;
use super::call::{Call, Record};
use super::devices::check_device;
use crate::addresses::HOST_VISIBLE;
use crate::device::{Stream, Work};
use crate::error::{Error, Result, require};
use crate::memory::{Home, Kind};
use crate::model;

const PITCH_BYTES: u64 = 512;
/// All pools are one, and it keeps nothing back.
const POOL: u64 = 0x3000_0000_0000;
const RELEASE_THRESHOLD: u32 = 4;

pub const CALLS: Table = &[
    ("Malloc", |call| call.allocate_asked(Kind::Device).map(drop)),
    ("MallocManaged", |call| call.allocate_asked(Kind::Managed).map(drop)),
    ("MallocHost", |call| call.allocate_asked(Kind::Pinned).map(drop)),
    ("HostAlloc", |call| {
        let (start, [flags]) = (call.allocate_asked(Kind::Pinned)?, call.words());
        call.memory()
            .host_visible
            .starting_at(start)
            .into_iter()
            .for_each(|it| it.flags = flags as u32);
        Ok(())
    }),
    ("MallocPitch", |call| {
        let [result, pitch_result, width, height] = call.words();
        let (start, pitch) = call.allocate_rows(width, height)?;
        call.put(result, start).and(call.put(pitch_result, pitch))
    }),
    ("Malloc3D", |call| {
        let ([result], [width, height, depth]) = (call.words(), call.by_value(24).longs(0));
        let (start, pitch) = call.allocate_rows(width, height.saturating_mul(depth))?;
        call.write(result, [start, pitch, width, height].map(u64::to_le_bytes).as_flattened())
    }),
    ("MallocAsync MallocFromPoolAsync", |call| {
        let [result, size, third, fourth] = call.words();
        let stream = call.stream(if call.symbol.contains("Pool") { fourth } else { third })?;
        let kind = if call.is_capturing(stream) { Kind::Graph } else { Kind::Device };
        let start = if size == 0 { 0 } else { call.allocate(size, kind)? };
        call.put(result, start).and_then(|()| call.submit(Work::Nothing, stream))
    }),
    ("Free", |call| call.free_now(&[Kind::Device, Kind::Managed])),
    ("FreeHost", |call| call.free_now(&[Kind::Pinned])),
    ("FreeAsync", |call| {
        let [start, stream] = call.words();
        let (stream, work) =
            (call.stream(stream)?, call.freeing(start, &[Kind::Device, Kind::Managed])?);
        call.submit(work, stream)
    }),
    ("MemGetInfo", |call| {
        let ([free, total], used) = (call.words(), call.memory().device.used);
        call.offer(free, &(model::MEMORY_BYTES - used).to_le_bytes())
            .and(call.offer(total, &model::MEMORY_BYTES.to_le_bytes()))
    }),
    ("HostRegister", |call| {
        let [start, size] = call.words();
        let end = start.checked_add(size).filter(|_| size > 0).ok_or(Error::INVALID_VALUE)?;
        let is_taken = call
            .memory()
            .registered
            .range(..end)
            .next_back()
            .is_some_and(|(_, &other_end)| other_end > start);
        require(!is_taken && !HOST_VISIBLE.contains(&start), Error::ALREADY_REGISTERED)?;
        call.read(start, 1).and(call.read(end - 1, 1))?;
        call.memory().registered.insert(start, end);
        Ok(())
    }),
    ("HostUnregister", |call| {
        let [start] = call.words();
        require(call.memory().registered.contains_key(&start), Error::NOT_REGISTERED)?;
        call.wait_for(Work::Unregister(start), Stream::All);
        Ok(())
    }),
    ("HostGetDevicePointer", |call| {
        let [result, address] = call.words();
        require(call.pointer_type(address).1, Error::INVALID_VALUE)
            .and_then(|()| call.put(result, address))
    }),
    ("HostGetFlags", |call| {
        let [result, address] = call.words();
        let flags = call.memory().holding(address).map_or(0, |it| it.flags);
        require(call.pointer_type(address).1, Error::INVALID_VALUE)
            .and_then(|()| call.put_int(result, flags))
    }),
    ("PointerGetAttributes", |call| {
        let ([result, address], mut record) = (call.words(), Record(vec![0; 24]));
        let (ty, is_on_host) = call.pointer_type(address);
        record.set(0, [ty, if ty == 0 { -2 } else { 0 }].map(i32::to_le_bytes).as_flattened());
        record.set(
            8,
            [ty != 0, ty == 0 || is_on_host]
                .map(|has| (address * u64::from(has)).to_le_bytes())
                .as_flattened(),
        );
        call.write(result, &record.0)
    }),
    ("DeviceGetDefaultMemPool DeviceGetMemPool", |call| {
        let [result, device] = call.words();
        check_device(device).and_then(|()| call.put(result, POOL))
    }),
    ("MemPoolCreate", |call| {
        let [result] = call.words();
        call.put(result, POOL)
    }),
    ("MemPoolGetAttribute", |call| {
        let ([_, attribute, result], used) = (call.words(), call.memory().device.used);
        match attribute as u32 {
            1..RELEASE_THRESHOLD => call.put_int(result, 1),
            RELEASE_THRESHOLD => call.put(result, 0),
            _ => call.put(result, used),
        }
    }),
    // Hints about where memory should be.
    (
        "MemPoolSetAttribute MemPoolTrimTo MemPoolDestroy MemPoolSetAccess DeviceSetMemPool DeviceGraphMemTrim MemAdvise \
         MemPrefetchAsync StreamAttachMemAsync",
        |_| Ok(()),
    ),
];

impl Call<'_> {
    /// By the next two arguments: where the result goes, and the size.
    fn allocate_asked(&mut self, kind: Kind) -> Result<u64> {
        let [result, size] = self.words();
        self.put(result, 0)?;
        let start = if size == 0 { 0 } else { self.allocate(size, kind)? };
        self.put(result, start).map(|()| start)
    }

    fn allocate_rows(&mut self, width: u64, rows: u64) -> Result<(u64, u64)> {
        let pitch = width.checked_next_multiple_of(PITCH_BYTES).ok_or(Error::OUT_OF_MEMORY)?;
        let size = pitch.saturating_mul(rows);
        Ok((if size == 0 { 0 } else { self.allocate(size, Kind::Device)? }, pitch))
    }

    /// The work that frees an allocation of one of these kinds.
    pub fn freeing(&mut self, start: u64, kinds: &[Kind]) -> Result<Work> {
        match self.memory().holding(start).filter(|it| it.start == start) {
            _ if start == 0 => Ok(Work::Nothing),
            Some(it) if it.kind == Kind::Graph => Ok(Work::Nothing),
            Some(it) if kinds.contains(&it.kind) => Ok(Work::Free(start, self.origin())),
            _ => {
                let finding = self.runtime.device.resources.memory.explain_free(self.symbol, start);
                self.report(finding, Error::INVALID_VALUE)
            }
        }
    }

    pub fn free_now(&mut self, kinds: &[Kind]) -> Result {
        let [start] = self.words();
        if let work @ Work::Free(..) = self.freeing(start, kinds)? {
            self.wait_for(work, Stream::All);
        }
        Ok(())
    }

    /// Its `cudaMemoryType`, and whether it is GPU memory that the host can use too.
    fn pointer_type(&mut self, address: u64) -> (i32, bool) {
        match self.memory().holding(address).map(|it| it.kind) {
            Some(Kind::Pinned) => (1, true),
            Some(_) if HOST_VISIBLE.contains(&address) => (3, true),
            Some(_) => (2, false),
            None if self.memory().region(address).is_some_and(|it| it.home == Home::Registered) => {
                (1, true)
            }
            None => (0, false),
        }
    }
}
