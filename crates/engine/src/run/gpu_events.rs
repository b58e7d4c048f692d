//! What the GPU's back end reports, and the breakpoints that it is given.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, bail};
use debuginfo::Module;
use protocol::BreakOnLaunch;

use super::State;
use crate::Engine;
use crate::images::{Image, Origin, Side};
use crate::target::Thread;

impl Engine {
    pub(crate) fn poll_gpu(&mut self) -> Result<bool> {
        let events = self.target.gpu.as_mut().map(|gpu| gpu.backend.events()).unwrap_or_default();
        if events.is_empty() {
            if matches!(&self.state, State::MovingWarp(moving) if moving.deadline.is_some_and(|at| at <= Instant::now()))
            {
                bail!(
                    "The warp could not be stopped in its step, and runs on; `kill` still works."
                );
            }
            return Ok(false);
        }
        let (mut has_new_code, mut is_waiting, mut needs_attention, mut advanced) =
            (false, false, false, None);
        for event in events {
            match event {
                gpu::Event::ModuleLoaded(module) => {
                    self.load_gpu_module(module);
                    has_new_code = true;
                }
                gpu::Event::ModuleUnloaded { device, handle } => {
                    self.unload_gpu_module(device, handle);
                    has_new_code = true;
                }
                gpu::Event::Waiting => is_waiting = true,
                gpu::Event::Attention => needs_attention = true,
                gpu::Event::Advanced(result) => advanced = Some(result),
                gpu::Event::Failed(error) => {
                    self.notice(format!("warning: The GPU debugger failed: {error}."))
                }
            }
        }
        if has_new_code {
            self.rebind_breakpoints();
            self.arm_watchpoints();
            self.plant_on_gpu(self.standing_gpu_breakpoints())?;
        }
        if is_waiting {
            self.target.gpu()?.backend.acknowledge()?;
        }
        if let Some(result) = advanced {
            self.on_warp_moved(result)?;
        }
        // In any other state the GPU has been halted, and its hits collected.
        if needs_attention && matches!(self.state, State::Running { .. }) {
            self.target.gpu_mut()?.halt()?;
            self.resume_gpu()?;
        }
        Ok(true)
    }

    fn load_gpu_module(&mut self, gpu::Module { device, handle, image, maker }: gpu::Module) {
        self.unload_gpu_module(device, handle);
        match Module::from_bytes(image) {
            Ok(module) => self.target.images.loaded.push(Image::new(
                module.into(),
                Origin::Gpu { device, handle, maker },
                0,
            )),
            Err(error) => {
                self.notice(format!("warning: A module on GPU {device} has no symbols: {error}."))
            }
        }
    }

    fn unload_gpu_module(&mut self, device: u32, handle: u64) {
        let is_it = |origin: &Origin| matches!(*origin, Origin::Gpu { device: d, handle: h, .. } if (d, h) == (device, handle));
        let images = &mut self.target.images;
        let gone = images.loaded.extract_if(.., |image| is_it(&image.origin));
        images.retired.extend(gone.filter(|image| image.is_virtual()));
    }

    /// Returns false if it stays halted, since there was a stop to report or an interrupt is due.
    pub(super) fn resume_gpu(&mut self) -> Result<bool> {
        if self.target.gpu.is_none() {
            return Ok(true);
        }
        if self.report_gpu_stop()? || !self.target.gpu()?.hits.is_empty() {
            return Ok(false);
        }
        self.plant_on_gpu(self.standing_gpu_breakpoints())?;
        self.target.gpu_mut()?.resume().map(|()| true)
    }

    /// All but those of a step.
    pub(super) fn standing_gpu_breakpoints(&self) -> BTreeSet<(u32, u64)> {
        let on_gpu = |(side, address)| {
            if let Side::Gpu(device) = side { Some((device, address)) } else { None }
        };
        self.breakpoints
            .places()
            .chain(self.launch_breakpoints())
            .chain(self.assertion_breakpoints())
            .filter_map(on_gpu)
            .collect()
    }

    pub(super) fn launch_breakpoints(&self) -> impl Iterator<Item = (Side, u64)> {
        let images = self.target.images.on_gpus().filter(|image| match self.break_on_launch {
            BreakOnLaunch::None => false,
            BreakOnLaunch::Application => !image.is_drivers_own(),
            BreakOnLaunch::System => image.is_drivers_own(),
            BreakOnLaunch::All => true,
        });
        images.flat_map(|image| {
            let kernels = image.module.symbols().iter().filter(|symbol| symbol.is_kernel);
            kernels.filter_map(|kernel| {
                Some((image.side()?, image.loaded(image.module.after_prologue(kernel.range.start))))
            })
        })
    }

    pub(super) fn plant_on_gpu(&mut self, wanted: BTreeSet<(u32, u64)>) -> Result<()> {
        let gpu = self.target.gpu_mut()?;
        let failures = gpu.backend.set_breakpoints(&wanted)?;
        gpu.planted = wanted;
        for (address, error) in failures {
            self.notice(format!(
                "warning: Cannot insert a GPU breakpoint at {address:#x}: {error}."
            ));
        }
        Ok(())
    }

    /// The preferred thread if it still lives, else one of its block, else the first.
    pub(crate) fn some_gpu_thread(&self, preferred: Option<&Thread>) -> Option<Thread> {
        let census = self.target.gpu.as_ref()?.census().ok()?;
        if let Some(Thread::Gpu(old, lane)) = preferred {
            let distance = |warp: &&std::rc::Rc<gpu::Warp>| {
                (warp.identity() != old.identity(), !warp.shares_block_with(old))
            };
            let warp = census.warps.iter().min_by_key(distance)?;
            let is_alive = warp.identity() == old.identity() && warp.has_lane(*lane);
            return Some(Thread::Gpu(
                warp.clone(),
                if is_alive { *lane } else { warp.first_active() },
            ));
        }
        census.warps.first().map(|warp| Thread::Gpu(warp.clone(), warp.first_active()))
    }
}
