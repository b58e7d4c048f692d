//! Reports a GPU fault, at the instruction and in the thread that made it.

use std::rc::Rc;

use anyhow::Result;
use debuginfo::device;
use expr::Address;
use gpu::{Fault, Warp};
use protocol::{Exit, FaultOrigin, GpuFault, Signal, StopReason};

use crate::Engine;
use crate::evaluation::View;
use crate::images::Side;
use crate::queries::source_line;
use crate::stepping::ptx_flow::PtxFlow;
use crate::target::Thread;

/// In a `-G` build, `assert` calls this with the condition's text.
const ASSERTION_HELPER: &str = "__assert_fail";
const FIRST_ARGUMENT: [u32; 2] = [4, 5];

impl Engine {
    /// Says whether there was a fault.
    pub(super) fn report_fault(&mut self) -> Result<bool> {
        let census = self.target.gpu()?.census()?;
        let in_warps =
            census.warps.iter().filter_map(|warp| Some((warp.id.device, warp.fault?, Some(warp))));
        let mut all = in_warps
            .chain(census.orphaned_faults.iter().map(|&(device, fault)| (device, fault, None)));
        let Some((device, fault, warp)) = all.next() else { return Ok(false) };
        self.target.gpu_mut()?.fault = Some(fault);
        let culprit = warp.and_then(|warp| self.culprit(warp, fault));
        let is_evident = warp.is_some_and(|warp| {
            fault.is_assertion() || (warp.active & warp.valid).count_ones() == 1
        });
        let report = GpuFault {
            code: fault.code,
            name: fault.name().to_owned(),
            origin: fault.pc.map(|pc| self.origin(device, pc)),
            address: culprit.map(|(_, address)| address),
            assertion: None,
            thread_is_known: is_evident || culprit.is_some(),
            is_late: warp.is_none(),
        };
        let thread = warp.map(|warp| {
            Thread::Gpu(warp.clone(), culprit.map_or(warp.first_active(), |(lane, _)| lane))
        });
        match thread.or_else(|| self.some_gpu_thread(None)).or_else(|| self.some_host_thread()) {
            Some(thread) => self.stop_in_users_frame(thread, StopReason::GpuFault(report))?,
            None => self.stop(None, StopReason::GpuFault(report))?,
        }
        Ok(true)
    }

    /// The driver reports a fault to the debugger instead of the program. If that ran on, its
    /// calls would succeed and its results be wrong, so it ends here. Says whether it did.
    pub(super) fn end_if_faulted(&mut self) -> Result<bool> {
        let Some(fault) = self.target.gpu.as_ref().and_then(|gpu| gpu.fault) else {
            return Ok(false);
        };
        let signal = Signal {
            number: 0,
            name: format!("CUDA_EXCEPTION_{}", fault.code as i32),
            description: fault.name().to_owned(),
        };
        self.end_run(Exit::Signal(signal)).map(|()| true)
    }

    /// Where failed assertions can be caught before the driver takes over their threads' registers.
    pub(super) fn assertion_breakpoints(&self) -> impl Iterator<Item = (Side, u64)> {
        let images = self
            .target
            .images
            .on_gpus()
            .filter(|image| !image.is_drivers_own() && !image.is_virtual());
        images.filter_map(|image| image.side().zip(image.address_of(ASSERTION_HELPER)))
    }

    /// Reports the assertion if the warp is at one of [`Self::assertion_breakpoints`].
    pub(super) fn report_assertion(&mut self, warp: &Rc<Warp>) -> Result<bool> {
        let (device, pc) = (warp.id.device, warp.active_pc());
        if !self.assertion_breakpoints().any(|place| place == (Side::Gpu(device), pc)) {
            return Ok(false);
        }
        self.target.gpu_mut()?.fault = Some(Fault::ASSERTION);
        let thread = Thread::Gpu(warp.clone(), warp.first_active());
        let activation = self.target.activation_at(&thread, pc);
        let view = View::of(&self.target, &thread, &activation);
        let text = || {
            let [low, high] = FIRST_ARGUMENT
                .map(|index| view.gpu_register(gpu::Register::General(index)).map(u64::from));
            let (quoted, _) = expr::read_string(
                Address::generic(high.ok()? << 32 | low.ok()?),
                &view,
                self.print_elements,
            )
            .ok()?;
            Some(quoted.trim_matches('"').to_owned())
        };
        let (code, name) = (Fault::ASSERTION.code, Fault::ASSERTION.name().to_owned());
        let report = GpuFault {
            code,
            name,
            origin: None,
            address: None,
            assertion: text(),
            thread_is_known: true,
            is_late: false,
        };
        self.stop_in_users_frame(thread, StopReason::GpuFault(report)).map(|()| true)
    }

    /// An assertion or a trap stops in a helper that has no source; its caller is what matters.
    pub(crate) fn stop_in_users_frame(&mut self, thread: Thread, reason: StopReason) -> Result<()> {
        self.halt_all();
        self.stop(Some(self.target.users_frame(thread)), reason)
    }

    fn origin(&self, device: u32, pc: u64) -> FaultOrigin {
        let image = self.target.images.at(Side::Gpu(device), pc);
        let frame = image.and_then(|image| image.module.frames_at(image.in_file(pc)).pop());
        let source = frame.as_ref().and_then(|frame| frame.position.as_ref()).map(source_line);
        FaultOrigin { pc, function: frame.and_then(|frame| frame.function), source }
    }

    /// The first lane whose address is bad, and that address. The PTX of the faulting instruction
    /// names the register that holds it.
    fn culprit(&self, warp: &Rc<Warp>, fault: Fault) -> Option<(u32, u64)> {
        let gpu = &self.target.gpu().ok()?.backend;
        let mut addresses = Vec::new();
        for lane in gpu::bits(warp.active & warp.valid) {
            let thread = Thread::Gpu(warp.clone(), lane);
            let activation =
                self.target.innermost(&thread).ok().filter(|it| Some(it.pc) == fault.pc)?;
            let (image, pc) = activation.code()?;
            let flow = PtxFlow::at(image, pc)?;
            let access = flow.access(pc)?;
            let base = View::of(&self.target, &thread, &activation)
                .ptx_register(device::ptx_register(access.register.as_bytes()));
            let space = match access.space {
                Some("shared") => gpu::Space::Shared(warp.id),
                Some("local") => gpu::Space::Local(warp.lane(lane)),
                _ => gpu::Space::Generic(warp.lane(lane)),
            };
            addresses.push((
                lane,
                base.ok()?.wrapping_add_signed(access.offset),
                access.size,
                space,
            ));
        }
        let is_unmapped = |&(_, address, size, space): &(u32, u64, u64, gpu::Space)| {
            !matches!(
                gpu.read(space, address, size as usize),
                Ok(_) | Err(gpu::Error::InHostMemory)
            )
        };
        let bad = if fault.is_misalignment() {
            addresses.iter().find(|(_, address, size, _)| address % size != 0)
        } else {
            addresses
                .iter()
                .find(|it| fault.is_bad_address() && gpu.has_all_memory() && is_unmapped(it))
        };
        bad.map(|&(lane, address, ..)| (lane, address))
    }
}
