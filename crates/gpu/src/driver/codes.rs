//! The debugger API's error codes, in words.

use crate::{Error, Result};

pub(super) const SUSPENDED_DEVICE: u32 = 0xf;
pub(super) const RUNNING_DEVICE: u32 = 0x10;
pub(super) const NO_EVENT_AVAILABLE: u32 = 0x16;
pub(super) const SOME_DEVICES_WATCHDOGGED: u32 = 0x17;
const WARP_RESUME_NOT_POSSIBLE: u32 = 0x29;
const ADDRESS_NOT_IN_DEVICE_MEMORY: u32 = 0x1e;

pub(super) fn check(call: &'static str, code: u32) -> Result<()> {
    let cause = match code {
        0 => return Ok(()),
        ADDRESS_NOT_IN_DEVICE_MEMORY => return Err(Error::InHostMemory),
        WARP_RESUME_NOT_POSSIBLE => return Err(Error::WarpsAreWaiting),
        0x4 => "the driver refused the arguments",
        0x5 => "the GPU debugger is not initialised",
        0x6 | 0xb..=0xe | 0x2a => "there is no such GPU thread",
        0x7..=0x9 | 0x12 => "the GPU has no memory at that address",
        0xa => "the driver had an internal error",
        SUSPENDED_DEVICE => "the GPU is halted",
        RUNNING_DEVICE => "the GPU is running",
        0x13 | 0x20 => "the driver's parts are of different versions; reinstall it and reboot",
        0x14 => {
            "the driver could not start its debugger; check that libcudadebugger is installed, and on a Jetson that you are in the group `debug`"
        }
        0x15 => "the kernel has ended",
        SOME_DEVICES_WATCHDOGGED | 0x18 => {
            "the GPU drives a display and can't be halted; use another GPU, or stop the desktop"
        }
        0x1c => "the link to the program's driver broke",
        0x1d => "the CUDA context is gone",
        0x24 => "a CUDA_ environment variable has a bad value",
        0x25 => "the driver ran out of memory or files, or can't write to the temporary folder",
        0x26 => "the driver could not start its helper process",
        0x27 => "no GPU is available; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        0x2b => "several GPUs have memory at that address; focus on one of them",
        0x2e => "this GPU or driver does not support that",
        _ => "the driver reported an error",
    };
    Err(Error::Driver { call, cause, code })
}

/// Turns the listed codes into success.
pub(super) fn allow(result: Result<()>, codes: &[u32]) -> Result<()> {
    match result {
        Err(Error::Driver { code, .. }) if codes.contains(&code) => Ok(()),
        other => other,
    }
}
