//! Reads the state of a halted GPU's warps.

use std::collections::HashMap;

use super::api::{Api, get, get_struct};
use super::device_info::{Known, Layout};
use crate::record::Record;
use crate::{Fault, Grid, Result, Snapshot, Warp, WarpId, bits};

pub(super) struct Reader<'a> {
    api: &'a Api,
    device: u32,
    grids: HashMap<u64, Grid>,
}

impl<'a> Reader<'a> {
    pub fn new(api: &'a Api, device: u32) -> Self {
        Self { api, device, grids: HashMap::new() }
    }

    pub fn device(&mut self, known: &mut Known, snapshot: &mut Snapshot) -> Result<()> {
        let (api, device, first) = (self.api, self.device, snapshot.warps.len());
        let sms = || get(|count| api.get_num_sms(device, count)).map(|count| 0..count);
        if api.version >= (12, 4, 0) {
            self.update(known)?;
            snapshot.warps.extend(known.warps.values().cloned());
        } else {
            for sm in sms()? {
                snapshot.warps.extend(self.sm(sm, !0)?);
            }
        }
        if snapshot.warps[first..].iter().all(|warp| warp.fault.is_none()) {
            // A store just before a kernel's end faults once its warp is gone. The driver then
            // tells neither us nor the program, but the SM remembers.
            let fault = sms()?.find_map(|sm| self.fault_of_exited_warp(sm));
            let fault = fault.or(known.has_fault.then_some(Fault::UNKNOWN));
            snapshot.orphaned_faults.extend(fault.map(|fault| (device, fault)));
        }
        Ok(())
    }

    fn update(&mut self, known: &mut Known) -> Result<()> {
        let (api, device) = (self.api, self.device);
        let (capacity, layout) = get_struct(
            |sizes| api.get_device_info_sizes(device, sizes),
            |sizes| (sizes.u32(0), Layout::new(sizes)),
        )?;
        let mut buffer = vec![0; capacity as usize];
        let length: u32 = get(|length| api.get_device_info(device, 0, &mut buffer, length))?;
        buffer.truncate(length as usize);
        layout.apply(&buffer, device, &mut |id| self.grid(id), known)
    }

    fn fault_of_exited_warp(&self, sm: u32) -> Option<Fault> {
        let (mut code, mut pc, mut is_valid) = (0, 0, 0);
        self.api.read_sm_exception(self.device, sm, &mut code, &mut pc, &mut is_valid).ok()?;
        Fault::new(code, (is_valid != 0).then_some(pc))
    }

    pub fn sm(&mut self, sm: u32, wanted: u64) -> Result<Vec<Warp>> {
        let (api, device) = (self.api, self.device);
        let valid = wanted & get::<u64>(|mask| api.read_valid_warps(device, sm, mask))?;
        let broken: u64 =
            if valid == 0 { 0 } else { get(|mask| api.read_broken_warps(device, sm, mask))? };
        // The newer struct only adds fields at the end.
        let read_state =
            if api.version >= (12, 9, 0) { Api::read_warp_state } else { Api::read_warp_state_60 };
        let read = |warp| {
            get_struct(
                |state| read_state(api, device, sm, warp, state),
                |state| {
                    let lane_at = |lane: u32| 40 + 24 * lane as usize;
                    let (grid, valid) = (self.grid(state.u64(0))?, state.u32(28));
                    let first = bits(valid).next().unwrap_or(0);
                    let fault =
                        |lane| Fault::new(state.u32(lane_at(lane) + 20), state.optional_u64(8, 36));
                    Ok(Warp {
                        id: WarpId { device, sm, warp },
                        grid,
                        block: state.dim3(16),
                        first_thread: grid
                            .thread_number(state.dim3(lane_at(first) + 8))
                            .wrapping_sub(first),
                        valid,
                        active: state.u32(32),
                        in_driver: state.u32(848),
                        is_broken: broken >> warp & 1 != 0,
                        fault: bits(valid).find_map(fault),
                        pcs: std::array::from_fn(|lane| state.u64(lane_at(lane as u32))),
                    })
                },
            )?
        };
        bits(valid).map(read).collect()
    }

    fn grid(&mut self, id: u64) -> Result<Grid> {
        if let Some(&grid) = self.grids.get(&id) {
            return Ok(grid);
        }
        let read = |info: Record<'_>| Grid {
            id,
            entry: info.u64(40),
            grid_dim: info.dim3(48),
            block_dim: info.dim3(60),
        };
        let grid = get_struct(|info| self.api.get_grid_info(self.device, id, info), read)?;
        self.grids.insert(id, grid);
        Ok(grid)
    }
}
