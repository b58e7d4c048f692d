//! Reads the state of a halted GPU's warps.

use std::collections::HashMap;

use super::api::{Api, get, get_struct};
use crate::record::Record;
use crate::{Error, Fault, Grid, Result, Snapshot, Warp, WarpId, bits};

const SM_ACTIVE_MASK: usize = 1;
const SM_EXCEPTION_MASK: usize = 2;
const WARP_HAS_LANE_ATTRIBUTES: usize = 1;
const WARP_EXCEPTION: usize = 2;
const WARP_ERROR_PC: usize = 3;
const WARP_IN_SYSCALL_LANES: usize = 7;

pub(super) struct Reader<'a> {
    api: &'a Api,
    device: u32,
    grids: HashMap<u64, Grid>,
}

impl<'a> Reader<'a> {
    pub fn new(api: &'a Api, device: u32) -> Self {
        Self { api, device, grids: HashMap::new() }
    }

    pub fn device(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let (api, device) = (self.api, self.device);
        if api.version < (12, 4, 0) {
            for sm in 0..get(|count| api.get_num_sms(device, count))? {
                snapshot.warps.extend(self.sm(sm)?);
            }
            return Ok(());
        }
        let (capacity, layout) = get_struct(|sizes| api.get_device_info_sizes(device, sizes), |sizes| (sizes.u32(0), Layout::new(sizes)))?;
        let mut buffer = vec![0; capacity as usize];
        let length: u32 = get(|length| api.get_device_info(device, 0, &mut buffer, length))?;
        buffer.truncate(length as usize);
        let first = snapshot.warps.len();
        for sm in layout.parse(&buffer, device, &mut |id| self.grid(id), &mut snapshot.warps)? {
            let has_culprit = snapshot.warps[first..].iter().any(|warp| warp.id.sm == sm && warp.fault.is_some());
            let (mut code, mut pc, mut is_valid) = (0, 0, 0);
            if !has_culprit && api.read_sm_exception(device, sm, &mut code, &mut pc, &mut is_valid).is_ok() {
                let fault = Fault::new(code, (is_valid != 0).then_some(pc));
                snapshot.orphaned_faults.extend(fault.map(|fault| (device, fault)));
            }
        }
        Ok(())
    }

    pub fn sm(&mut self, sm: u32) -> Result<Vec<Warp>> {
        let (api, device) = (self.api, self.device);
        let valid: u64 = get(|mask| api.read_valid_warps(device, sm, mask))?;
        let broken: u64 = if valid == 0 { 0 } else { get(|mask| api.read_broken_warps(device, sm, mask))? };
        // The newer struct only adds fields at the end.
        let read_state = if api.version >= (12, 9, 0) { Api::read_warp_state } else { Api::read_warp_state_60 };
        let read = |warp| {
            get_struct(|state| read_state(api, device, sm, warp, state), |state| {
                let lane_at = |lane: u32| 40 + 24 * lane as usize;
                let (grid, valid) = (self.grid(state.u64(0))?, state.u32(28));
                let first = bits(valid).next().unwrap_or(0);
                let fault = |lane| Fault::new(state.u32(lane_at(lane) + 20), state.optional_u64(8, 36));
                Ok(Warp {
                    id: WarpId { device, sm, warp },
                    grid,
                    block: state.dim3(16),
                    first_thread: grid.thread_number(state.dim3(lane_at(first) + 8)).wrapping_sub(first),
                    valid,
                    active: state.u32(32),
in_driver: state.u32(848),
                    is_broken: broken >> warp & 1 != 0,
                    fault: bits(valid).find_map(fault),
                    pcs: std::array::from_fn(|lane| state.u64(lane_at(lane as u32))),
                })
            })?
        };
        bits(valid).map(read).collect()
    }

    fn grid(&mut self, id: u64) -> Result<Grid> {
        if let Some(&grid) = self.grids.get(&id) {
            return Ok(grid);
        }
        let read = |info: Record<'_>| Grid { id, entry: info.u64(40), grid_dim: info.dim3(48), block_dim: info.dim3(60) };
        let grid = get_struct(|info| self.api.get_grid_info(self.device, id, info), read)?;
        self.grids.insert(id, grid);
        Ok(grid)
    }
}

/// The sizes of a record of `getDeviceInfo`, and of each optional attribute that may follow it.
#[derive(Clone, Copy)]
struct Sizes {
    fixed: usize,
    attributes: [usize; 32],
}

type Attributes<'a> = [Option<Record<'a>>; 32];

struct Layout {
    device: Sizes,
    sm: Sizes,
    warp: Sizes,
    lane: Sizes,
}

fn take<'a>(bytes: &mut &'a [u8], size: usize) -> Result<Record<'a>> {
    let taken = bytes.split_off(..size).map(Record);
    taken.ok_or_else(|| Error::Other("the driver's list of warps is cut short".to_owned()))
}

impl Sizes {
    fn attributes<'a>(&self, bytes: &mut &'a [u8], flags: u32) -> Result<Attributes<'a>> {
        let mut attributes = [None; 32];
        for bit in bits(flags).map(|bit| bit as usize) {
            attributes[bit] = Some(take(bytes, self.attributes[bit])?);
        }
        Ok(attributes)
    }
}

impl Layout {
    fn new(sizes: Record<'_>) -> Self {
        let [device, sm, warp, lane] = [0, 1, 2, 3].map(|level| {
            let size = |index: usize| sizes.u32(4 + 4 * (33 * level + index)) as usize;
            Sizes { fixed: size(0), attributes: std::array::from_fn(|index| size(index + 1)) }
        });
        Self { device, sm, warp, lane }
    }

    /// Appends the warps of a full response, and returns the SMs that have a fault.
    fn parse(&self, mut bytes: &[u8], device: u32, grid: &mut dyn FnMut(u64) -> Result<Grid>, warps: &mut Vec<Warp>) -> Result<Vec<u32>> {
        let flags = take(&mut bytes, self.device.fixed)?.u32(4);
        let masks = self.device.attributes(&mut bytes, flags)?;
        let sms = |mask: usize| {
            let bytes = masks[mask].map_or(&[][..], |mask| mask.0);
            (0..).zip(bytes).flat_map(|(index, &byte): (u32, _)| bits(byte).map(move |bit| index * 8 + bit))
        };
        for sm in sms(SM_ACTIVE_MASK) {
            let sm_record = take(&mut bytes, self.sm.fixed)?;
            self.sm.attributes(&mut bytes, sm_record.u32(16))?;
            for warp in bits(sm_record.u64(0)) {
                let record = take(&mut bytes, self.warp.fixed)?;
                let attributes = self.warp.attributes(&mut bytes, record.u32(40))?;
                let mut pcs = [0; 32];
                for lane in bits(record.u32(32)) {
                    pcs[lane as usize] = take(&mut bytes, self.lane.fixed)?.u64(0);
                    if attributes[WARP_HAS_LANE_ATTRIBUTES].is_some() {
                        let flags = take(&mut bytes, 4)?.u32(0);
                        self.lane.attributes(&mut bytes, flags)?;
                    }
                }
                let (grid, error_pc) = (grid(record.u64(0))?, attributes[WARP_ERROR_PC].map(|pc| pc.u64(0)));
                warps.push(Warp {
                    id: WarpId { device, sm, warp },
                    grid,
                    block: record.dim3(8),
                    first_thread: grid.thread_number(record.dim3(20)) / 32 * 32,
                    valid: record.u32(32),
                    active: record.u32(36),
in_driver: attributes[WARP_IN_SYSCALL_LANES].map_or(0, |lanes| lanes.u32(0)),
                    is_broken: sm_record.u64(8) >> warp & 1 != 0,
                    fault: attributes[WARP_EXCEPTION].and_then(|code| Fault::new(code.u32(0), error_pc)),
                    pcs,
                });
            }
        }
        Ok(sms(SM_EXCEPTION_MASK).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use protocol::Dim3;

    use super::*;

    /// One SM, number 9, whose warp 2 has faulted with lanes 1 and 2 left.
    fn response() -> Vec<u8> {
        let device = [0, 0b110, 1 << 9, 0, 1 << 9, 0];
        let sm = [1 << 2, 0, 0, 0, 0];
        let warp = [7, 0, 3, 1, 0, 0, 2, 0, 0b110, 0b100, 0b1100, 14, 0x880, 0];
        let lanes = [0x890, 0, 0x8a0, 0];
        [&device[..], &sm, &warp, &lanes].concat().into_iter().flat_map(u32::to_le_bytes).collect()
    }

    fn parse(bytes: &[u8]) -> Result<(Vec<Warp>, Vec<u32>)> {
        let sizes = |fixed, first: &[usize]| Sizes { fixed, attributes: std::array::from_fn(|at| *first.get(at).unwrap_or(&0)) };
        let layout = Layout { device: sizes(8, &[8, 8, 8]), sm: sizes(20, &[8]), warp: sizes(44, &[4, 0, 4, 8]), lane: sizes(8, &[]) };
        let mut grid = |id| Ok(Grid { id, block_dim: Dim3::new(16, 4, 1), ..Grid::default() });
        let mut warps = Vec::new();
        layout.parse(bytes, 0, &mut grid, &mut warps).map(|faulted| (warps, faulted))
    }

    #[test]
    fn reads_a_faulted_warp() {
        let (warps, faulted) = parse(&response()).unwrap();
        assert_eq!((warps.len(), faulted), (1, vec![9]));
        let warp = &warps[0];
        assert_eq!((warp.id.sm, warp.id.warp, warp.grid.id, warp.block), (9, 2, 7, Dim3::new(3, 1, 0)));
        assert_eq!((warp.thread(2), warp.active_pc()), (Dim3::new(2, 2, 0), 0x8a0));
        assert_eq!(warp.fault, Fault::new(14, Some(0x880)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cut_response_is_refused(cut in 0..response().len()) {
            prop_assert!(parse(&response()[..cut]).is_err());
        }
    }
}
