//! Choosing and describing the device, its limits, and errors.

use std::collections::HashMap;

use super::call::Call;
use super::{Table, properties};
use crate::device::{Stream, Work};
use crate::error::{Error, Result, require};
use crate::model;

/// The calls that a kernel's failure does not fail.
pub const WORK_AFTER_FAILURE: [&str; 15] = [
    "GetErrorName",
    "GetErrorString",
    "GetLastError",
    "PeekAtLastError",
    "DeviceReset",
    "ThreadExit",
    "GetDevice",
    "SetDevice",
    "GetDeviceCount",
    "GetDeviceProperties",
    "DeviceGetAttribute",
    "DriverGetVersion",
    "RuntimeGetVersion",
    "CreateChannelDesc",
    "DeviceGetPCIBusId",
];
const STACK_LIMIT: u32 = 0;
const HEAP_LIMIT: u32 = 2;
/// By `cudaLimit`.
const DEFAULT_LIMITS: [u64; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];

#[derive(Default)]
pub struct Settings {
    flags: u32,
    limits: HashMap<u32, u64>,
    /// Where the program can read each text that it has been given.
    texts: HashMap<&'static str, u64>,
}

pub const CALLS: Table = &[
    ("GetDeviceCount", |call| call.answer_int(1)),
    (
        "GetDevice ChooseDevice DeviceGetByPCIBusId DeviceGetCacheConfig ThreadGetCacheConfig",
        |call| call.answer_int(0),
    ),
    ("DeviceGetSharedMemConfig", |call| call.answer_int(1)),
    ("SetDevice InitDevice", |call| check_device(call.caller.word())),
    ("GetDeviceFlags", |call| call.answer_int(call.runtime.settings.flags)),
    ("SetDeviceFlags", |call| {
        call.runtime.settings.flags = call.caller.word() as u32;
        Ok(())
    }),
    ("DriverGetVersion RuntimeGetVersion", |call| call.answer_int(call.abi as u32 * 1000)),
    ("GetDeviceProperties", |call| {
        let [result, device] = call.words();
        check_device(device)?;
        call.write(result, &properties::all(call.abi, call.symbol.ends_with("_v2")))
    }),
    ("DeviceGetAttribute", |call| {
        let [result, attribute, device] = call.words();
        check_device(device)?;
        call.put_int(result, properties::attribute(attribute as u32).ok_or(Error::INVALID_VALUE)?)
    }),
    ("DeviceGetPCIBusId", |call| {
        let [result, size, device] = call.words();
        check_device(device)?;
        call.write(
            result,
            Some(b"0000:00:00.0\0")
                .filter(|it| it.len() as i32 <= size as i32)
                .ok_or(Error::INVALID_VALUE)?,
        )
    }),
    ("DeviceCanAccessPeer", |call| {
        let [result, device, peer] = call.words();
        check_device(device).and(check_device(peer)).and_then(|()| call.put_int(result, 0))
    }),
    ("DeviceEnablePeerAccess DeviceDisablePeerAccess DeviceGetP2PAttribute", |_| {
        Err(Error::INVALID_DEVICE)
    }),
    ("DeviceGetStreamPriorityRange", |call| {
        let [least, greatest] = call.words();
        call.offer(least, &0i32.to_le_bytes()).and(call.offer(greatest, &(-5i32).to_le_bytes()))
    }),
    ("DeviceSetLimit ThreadSetLimit", |call| {
        let [limit, value] = call.words();
        require((limit as u32 as usize) < DEFAULT_LIMITS.len(), Error::UNSUPPORTED_LIMIT)?;
        match limit as u32 {
            STACK_LIMIT => call.runtime.device.set_stack_bytes(value),
            HEAP_LIMIT if value > model::MEMORY_BYTES => return Err(Error::OUT_OF_MEMORY),
            HEAP_LIMIT => call.memory().set_heap_bytes(value),
            _ => {}
        }
        call.runtime.settings.limits.insert(limit as u32, value);
        Ok(())
    }),
    ("DeviceGetLimit ThreadGetLimit", |call| {
        let [result, limit] = call.words();
        let value = call
            .runtime
            .settings
            .limits
            .get(&(limit as u32))
            .or(DEFAULT_LIMITS.get(limit as u32 as usize));
        call.put(result, *value.ok_or(Error::UNSUPPORTED_LIMIT)?)
    }),
    // Hints about speed.
    (
        "DeviceSetCacheConfig ThreadSetCacheConfig DeviceSetSharedMemConfig CtxResetPersistingL2Cache SetValidDevices \
         ProfilerStart ProfilerStop",
        |_| Ok(()),
    ),
    ("DeviceSynchronize ThreadSynchronize", |call| {
        call.forbid_capture(Stream::All)?;
        call.wait_for(Work::Nothing, Stream::All);
        Ok(())
    }),
    ("DeviceReset ThreadExit", |call| {
        let reset = Work::Reset(call.origin());
        call.wait_for(reset, Stream::All);
        let runtime = &mut *call.runtime;
        (runtime.streams, runtime.graphs, runtime.arrays) = Default::default();
        runtime.threads.last_errors.clear();
        Ok(())
    }),
    ("GetLastError PeekAtLastError", |call| {
        let errors = &mut call.runtime.threads.last_errors;
        let last = if call.symbol == "cudaGetLastError" {
            errors.remove(&call.thread)
        } else {
            errors.get(&call.thread).copied()
        };
        call.value = Some(call.runtime.sticky.or(last).map_or(0, |error| error.0.into()));
        Ok(())
    }),
    ("GetErrorName GetErrorString", |call| {
        let (name, description) = Error(call.caller.word() as u32).texts();
        let text = if call.symbol == "cudaGetErrorName" { name } else { description };
        let address = call
            .runtime
            .settings
            .texts
            .get(text)
            .copied()
            .map_or_else(|| call.runtime.lend(text.as_bytes()), Ok);
        call.runtime.settings.texts.extend(address.map(|address| (text, address)));
        call.value = Some(address.unwrap_or(0));
        Ok(())
    }),
];

pub fn check_device(device: u64) -> Result {
    require(device as u32 == 0, Error::INVALID_DEVICE)
}

impl Call<'_> {
    /// Through the next argument.
    pub fn answer_int(&mut self, value: u32) -> Result {
        let [result] = self.words();
        self.put_int(result, value)
    }
}
