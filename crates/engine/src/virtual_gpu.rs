//! Joins the virtual GPU to the program. Each function of the CUDA runtime has a trap at its start,
//! and a thread that comes there is held while the virtual GPU answers in its place.

mod calls;
mod findings;
mod runtimes;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use vgpu::{Policy, Runtime};

use crate::Engine;
use crate::run::State;

#[derive(Default)]
pub(crate) struct VirtualGpu {
    /// Set once the program is found to have the CUDA runtime.
    runtime: Option<Rc<RefCell<Runtime>>>,
    /// By the address of each host image that has been looked at.
    images: BTreeMap<u64, Rc<crate::images::Image>>,
    entries: BTreeMap<u64, runtimes::Entry>,
    /// Each with its place among the virtual GPU's counts, if it is one of those.
    findings: Vec<(protocol::Finding, Option<usize>)>,
    has_mentioned_others: bool,
}

impl VirtualGpu {
    pub fn traps(&self) -> impl Iterator<Item = u64> {
        self.entries.keys().copied()
    }

    /// How long the engine may sleep.
    pub fn patience(&self) -> Option<Duration> {
        self.runtime.as_ref()?.borrow().device.patience()
    }

    pub fn watch(&self, number: u32, space: gpu::Space, address: u64, size: u64) -> Result<()> {
        let runtime =
            self.runtime.as_ref().context("the program has not loaded the CUDA runtime")?;
        Ok(runtime.borrow_mut().device.watch(number, space, address, size)?)
    }

    pub fn unwatch(&self, number: u32) {
        self.runtime.iter().for_each(|runtime| runtime.borrow_mut().device.unwatch(number));
    }

    /// Modules are otherwise loaded at their first use.
    pub fn load_all(&self) {
        self.runtime.iter().for_each(|runtime| runtime.borrow_mut().load_all());
    }
}

impl Engine {
    fn policy(&self) -> Policy {
        Policy { checks: self.checks, outlives_faults: self.outlives_faults }
    }

    /// Lends the virtual GPU a moment. Returns whether anything came of it.
    pub(crate) fn poll_virtual_gpu(&mut self) -> Result<bool> {
        let Some(runtime) = self.target.virtual_gpu.runtime.clone() else { return Ok(false) };
        if let State::Still = self.state {
            self.target.virtual_gpu.has_mentioned_others = false;
            return Ok(false);
        }
        let alarm = runtime.borrow_mut().device.take_alarm();
        if let Some(alarm) = alarm {
            return self.on_alarm(alarm).map(|()| true);
        }
        let has_ordered =
            matches!(self.state, State::Running { .. }) && self.give_orders(&runtime)?;
        let device = &mut runtime.borrow_mut().device;
        device.set_policy(self.policy());
        let has_worked = device.work();
        device.take_notices().iter().for_each(|text| self.notice(format!("warning: {text}")));
        if device.have_others_run()
            && !std::mem::replace(&mut self.target.virtual_gpu.has_mentioned_others, true)
        {
            self.notice(
                "[The thread had to wait, so other warps ran, without stopping at breakpoints]",
            );
        }
        Ok(has_ordered || has_worked || device.has_news())
    }
}
