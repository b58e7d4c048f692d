//! Stands for the virtual GPU in a build that leaves it out.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use protocol::GpuMode;

use crate::Engine;

const ABSENT: &str =
    "This build of warpstep has no virtual GPU; it is the cargo feature `virtual-gpu`.";

#[derive(Default)]
pub(crate) struct VirtualGpu;

impl VirtualGpu {
    pub fn traps(&self) -> impl Iterator<Item = u64> {
        std::iter::empty()
    }

    pub fn patience(&self) -> Option<Duration> {
        None
    }

    pub fn watch(&self, _: u32, _: gpu::Space, _: u64, _: u64) -> Result<()> {
        bail!(ABSENT)
    }

    pub fn unwatch(&self, _: u32) {}

    pub fn load_all(&self) {}
}

impl Engine {
    pub(crate) fn wants_virtual_gpu(&self) -> bool {
        false
    }

    pub(crate) fn find_runtimes(&mut self) -> Result<()> {
        ensure!(self.gpu_mode != GpuMode::Virtual, ABSENT);
        Ok(())
    }

    pub(crate) fn on_virtual_gpus_trap(&mut self, _: host::Tid, _: u64) -> Result<bool> {
        Ok(false)
    }

    pub(crate) fn take_runtime_calls(&mut self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn poll_virtual_gpu(&mut self) -> Result<bool> {
        Ok(false)
    }

    pub(crate) fn report_findings(&mut self, _: bool) {}
}
