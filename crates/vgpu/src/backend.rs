//! The virtual GPU as one of the debugger's back ends.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;

use gpu::{Advance, Error, Event, Gpu, LaneId, Register, Result, Snapshot, Space, Warp, WarpId};

use crate::machine::Stride;
use crate::{Device, Runtime, lanes, model};

pub struct Backend(pub Rc<RefCell<Runtime>>);

impl Backend {
    fn device(&self) -> Ref<'_, Device> {
        Ref::map(self.0.borrow(), |runtime| &runtime.device)
    }

    fn device_mut(&self) -> RefMut<'_, Device> {
        RefMut::map(self.0.borrow_mut(), |runtime| &mut runtime.device)
    }
}

impl Gpu for Backend {
    fn devices(&self) -> Result<Vec<protocol::Device>> {
        Ok(vec![protocol::Device {
            name: model::NAME.to_owned(),
            chip: "virtual".to_owned(),
            architecture: format!("sm_{}", model::ARCHITECTURE),
            sms: model::SMS,
            warps_per_sm: model::WARPS_PER_SM,
            ..Default::default()
        }])
    }

    fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot { warps: self.device().warps().collect(), orphaned_faults: Vec::new() })
    }

    fn warps_of_sm(&self, _: u32, sm: u32, mask: u64) -> Result<Vec<Warp>> {
        Ok(self
            .device()
            .warps()
            .filter(|warp| warp.id.sm == sm && mask >> warp.id.warp & 1 != 0)
            .collect())
    }

    fn registers(&self, warps: &[(WarpId, u32)], register: Register) -> Result<Vec<[u32; 32]>> {
        let of_warp = |&(warp, mask): &(WarpId, u32)| {
            let mut values = [0; 32];
            for lane in lanes(mask) {
                values[lane] =
                    self.device().register(LaneId { warp, lane: lane as u32 }, register)?;
            }
            Ok(values)
        };
        warps.iter().map(of_warp).collect()
    }

    fn read(&self, space: Space, address: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.device_mut()
            .visit(space, address, size, |byte| bytes.push(*byte), false)
            .map(|()| bytes)
    }

    fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        let (mut device, mut new) = (self.device_mut(), bytes.iter());
        device.visit(
            space,
            address,
            bytes.len(),
            |byte| *byte = *new.next().unwrap_or(byte),
            true,
        )?;
        device.after_write(space, address, bytes);
        Ok(())
    }

    fn set_register(&self, _: LaneId, _: Register, _: u32) -> Result<()> {
        Err(Error::Other("the virtual GPU runs PTX, and has no machine registers".to_owned()))
    }

    fn return_addresses(&self, lane: LaneId) -> Result<Vec<u64>> {
        self.device().return_addresses(lane)
    }

    fn instructions(&self, address: u64, count: usize) -> Option<Vec<(u64, String)>> {
        self.device().instructions(address, count)
    }

    fn events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.device_mut().events)
    }

    fn set_breakpoints(&mut self, wanted: &BTreeSet<(u32, u64)>) -> Result<Vec<(u64, Error)>> {
        let failed = self.device_mut().set_breakpoints(wanted).into_iter();
        Ok(failed
            .map(|address| (address, Error::Other("no instruction starts there".to_owned())))
            .collect())
    }

    fn halt(&self) -> Result<()> {
        self.device_mut().is_halted = true;
        Ok(())
    }

    fn resume(&self) -> Result<()> {
        let mut device = self.device_mut();
        tracing::debug!("resuming the GPU");
        device.release(None);
        (device.is_halted, device.advance) = (false, None);
        Ok(())
    }

    /// Only one warp is ever asked to move, and its goals are all breakpoints.
    fn advance(&mut self, how: Advance) -> Result<()> {
        tracing::debug!(?how, "advance");
        let (warp, stride) = match how {
            Advance::Instruction(warp) => (warp, Stride::Instruction),
            Advance::Until { device, sm, warps, .. } => {
                (WarpId { device, sm, warp: warps.trailing_zeros() }, Stride::ToBreakpoint)
            }
        };
        let mut device = self.device_mut();
        device.release(Some(warp));
        device.advance = Some((warp, stride));
        Ok(())
    }

    fn cut_short(&mut self, _: u32, _: Vec<u64>) {
        let mut device = self.device_mut();
        if device.advance.take().is_some() {
            device.events.push(Event::Advanced(Ok(())));
        }
    }
}
