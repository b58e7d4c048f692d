//! The answer to `getDeviceInfo`, which describes all of a GPU's warps at once.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::Record;
use crate::{Error, Fault, Grid, Result, Warp, WarpId, bits};

/// At each level, the first attribute says which of the next level's records have changed.
const UPDATE_MASK: usize = 0;
const SM_ACTIVE_MASK: usize = 1;
const WARP_HAS_LANE_ATTRIBUTES: usize = 1;
const WARP_EXCEPTION: usize = 2;
const WARP_ERROR_PC: usize = 3;
const WARP_IN_SYSCALL_LANES: usize = 7;

/// What the answers so far add up to. Even when asked for everything, the driver may send only
/// what has changed.
#[derive(Default)]
pub(super) struct Known {
    pub warps: BTreeMap<WarpId, Warp>,
    /// What the driver said when it last halted the GPU by itself.
    pub has_fault: bool,
}

/// The sizes of a record of `getDeviceInfo`, and of each optional attribute that may follow it.
#[derive(Clone, Copy)]
struct Sizes {
    fixed: usize,
    attributes: [usize; 32],
}

type Attributes<'a> = [Option<Record<'a>>; 32];

pub(super) struct Layout {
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
    pub fn new(sizes: Record<'_>) -> Self {
        let [device, sm, warp, lane] = [0, 1, 2, 3].map(|level| {
            let size = |index: usize| sizes.u32(4 + 4 * (33 * level + index)) as usize;
            Sizes { fixed: size(0), attributes: std::array::from_fn(|index| size(index + 1)) }
        });
        Self { device, sm, warp, lane }
    }

    pub fn apply(
        &self,
        mut bytes: &[u8],
        device: u32,
        grid: &mut dyn FnMut(u64) -> Result<Grid>,
        known: &mut Known,
    ) -> Result<()> {
        let flags = take(&mut bytes, self.device.fixed)?.u32(4);
        let masks = self.device.attributes(&mut bytes, flags)?;
        let [updated, active] = [UPDATE_MASK, SM_ACTIVE_MASK].map(|mask| masks[mask].map(set_bits));
        let is_updated = |sm: &u32| updated.as_ref().is_none_or(|updated| updated.contains(sm));
        let mut before: BTreeMap<_, _> =
            known.warps.extract_if(.., |id, _| is_updated(&id.sm)).collect();
        for sm in active.into_iter().flatten().filter(is_updated) {
            let record = take(&mut bytes, self.sm.fixed)?;
            let changed = self.sm.attributes(&mut bytes, record.u32(16))?[UPDATE_MASK]
                .map_or(!0, |mask| mask.u64(0));
            for id in bits(record.u64(0)).map(|warp| WarpId { device, sm, warp }) {
                let mut warp = match before.remove(&id) {
                    old if changed >> id.warp & 1 != 0 => self.warp(&mut bytes, id, old, grid)?,
                    old => old.ok_or_else(|| {
                        Error::Other("the driver's list of warps has a gap".to_owned())
                    })?,
                };
                warp.is_broken = record.u64(8) >> id.warp & 1 != 0;
                known.warps.insert(id, warp);
            }
        }
        Ok(())
    }

    fn warp(
        &self,
        bytes: &mut &[u8],
        id: WarpId,
        old: Option<Warp>,
        grid: &mut dyn FnMut(u64) -> Result<Grid>,
    ) -> Result<Warp> {
        let record = take(bytes, self.warp.fixed)?;
        let attributes = self.warp.attributes(bytes, record.u32(40))?;
        let mut pcs = old.map_or([0; 32], |old| old.pcs);
        for lane in bits(record.u32(32) & attributes[UPDATE_MASK].map_or(!0, |mask| mask.u32(0))) {
            pcs[lane as usize] = take(bytes, self.lane.fixed)?.u64(0);
            if attributes[WARP_HAS_LANE_ATTRIBUTES].is_some() {
                let flags = take(bytes, 4)?.u32(0);
                self.lane.attributes(bytes, flags)?;
            }
        }
        let (grid, error_pc) =
            (grid(record.u64(0))?, attributes[WARP_ERROR_PC].map(|pc| pc.u64(0)));
        Ok(Warp {
            id,
            grid,
            block: record.dim3(8),
            first_thread: grid.thread_number(record.dim3(20)) / 32 * 32,
            valid: record.u32(32),
            active: record.u32(36),
            in_driver: attributes[WARP_IN_SYSCALL_LANES].map_or(0, |lanes| lanes.u32(0)),
            is_broken: false,
            fault: attributes[WARP_EXCEPTION].and_then(|code| Fault::new(code.u32(0), error_pc)),
            pcs,
        })
    }
}

fn set_bits(mask: Record<'_>) -> BTreeSet<u32> {
    (0..)
        .zip(mask.0)
        .flat_map(|(index, &byte): (u32, _)| bits(byte).map(move |bit| index * 8 + bit))
        .collect()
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
        bytes(&[&device[..], &sm, &warp, &lanes].concat())
    }

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn apply(known: &mut Known, bytes: &[u8]) -> Result<()> {
        let sizes = |fixed, first: &[usize]| Sizes {
            fixed,
            attributes: std::array::from_fn(|at| *first.get(at).unwrap_or(&0)),
        };
        let layout = Layout {
            device: sizes(8, &[8, 8, 8]),
            sm: sizes(20, &[8]),
            warp: sizes(44, &[4, 0, 4, 8]),
            lane: sizes(8, &[]),
        };
        layout.apply(
            bytes,
            0,
            &mut |id| Ok(Grid { id, block_dim: Dim3::new(16, 4, 1), ..Grid::default() }),
            known,
        )
    }

    #[test]
    fn reads_a_faulted_warp() {
        let mut known = Known::default();
        apply(&mut known, &response()).unwrap();
        assert_eq!(known.warps.len(), 1);
        let warp = &known.warps[&WarpId { device: 0, sm: 9, warp: 2 }];
        assert_eq!((warp.grid.id, warp.block), (7, Dim3::new(3, 1, 0)));
        assert_eq!((warp.thread(2), warp.active_pc()), (Dim3::new(2, 2, 0), 0x8a0));
        assert_eq!(warp.fault, Fault::new(14, Some(0x880)));
    }

    #[test]
    fn an_update_keeps_what_it_leaves_out() {
        let mut known = Known::default();
        apply(&mut known, &response()).unwrap();
        let no_sm = [1, 0b11, 0, 0, 0, 0];
        let only_broken = [1, 0b11, 1 << 9, 0, 1 << 9, 0, 1 << 2, 0, 1 << 2, 0, 1, 0, 0];
        let emptied = [1, 0b11, 1 << 9, 0, 0, 0];
        for (update, expected) in
            [(&no_sm[..], Some(false)), (&only_broken, Some(true)), (&emptied, None)]
        {
            apply(&mut known, &bytes(update)).unwrap();
            let warp = known.warps.values().next();
            assert_eq!(
                warp.map(|warp| (warp.is_broken, warp.active_pc())),
                expected.map(|is_broken| (is_broken, 0x8a0))
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cut_response_is_refused(cut in 0..response().len()) {
            prop_assert!(apply(&mut Known::default(), &response()[..cut]).is_err());
        }
    }
}
