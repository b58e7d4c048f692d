//! The tables of `info cuda`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use gpu::Warp;
use protocol::{
    BlockRange, Coordinates, DeviceUse, Dim3, GpuMode, GpuTable, GpuThread, GpuView, Kernel,
    LaneUse, Row, SmUse, ThreadGroup, WarpUse,
};

use super::source_line;
use crate::Engine;
use crate::images::Side;
use crate::stack::Selection;
use crate::target::Thread;

/// A thread that passed the filter.
struct Lane<'a> {
    warp: &'a Rc<Warp>,
    at: GpuThread,
    has_focus: bool,
}

impl Lane<'_> {
    fn pc(&self) -> u64 {
        self.warp.pc(self.at.lane)
    }
}

/// One row for each distinct key, in the keys' order. A group is never empty.
fn rows<'a, K: Ord, T>(
    lanes: &'a [Lane<'a>],
    mut key: impl FnMut(&Lane<'a>) -> K,
    item: impl Fn(&[&'a Lane<'a>]) -> T,
) -> Vec<Row<T>> {
    let mut groups: BTreeMap<K, Vec<_>> = BTreeMap::new();
    lanes.iter().for_each(|lane| groups.entry(key(lane)).or_default().push(lane));
    groups
        .values()
        .map(|group| Row { has_focus: group.iter().any(|lane| lane.has_focus), item: item(group) })
        .collect()
}

fn sms<'a>(lanes: impl IntoIterator<Item = &'a Lane<'a>>) -> Vec<u32> {
    Vec::from_iter(BTreeSet::from_iter(lanes.into_iter().map(|lane| lane.at.sm)))
}

impl Engine {
    pub(crate) fn gpu_table(&self, view: GpuView, mut filter: Coordinates) -> Result<GpuTable> {
        let gpu = match &self.target.gpu {
            Some(gpu) => gpu,
            None if self.gpu_mode == GpuMode::Off => {
                bail!("The GPU is not being debugged, since --gpu off was given.")
            }
            None => bail!(
                "No CUDA kernels: the program has not started CUDA, or the GPU debugger could not start."
            ),
        };
        let (census, focus) = (gpu.census()?, self.gpu_focus());
        if filter == Coordinates::default() && matches!(view, GpuView::Warps | GpuView::Lanes) {
            let Some(focus) = focus else {
                bail!("No GPU thread is in focus; name one, as in `info cuda warps sm 0`.")
            };
            (filter.device, filter.sm) = (Some(focus.device), Some(focus.sm));
            filter.warp = (view == GpuView::Lanes).then_some(focus.warp);
        }
        let all = census.warps.iter().flat_map(|warp| {
            gpu::bits(warp.valid).map(move |lane| (warp, gpu.coordinates(warp, lane)))
        });
        let lanes: Vec<_> = all
            .filter(|(_, at)| filter.matches(at))
            .map(|(warp, at)| Lane { warp, at, has_focus: Some(at) == focus })
            .collect();
        if lanes.is_empty() && view != GpuView::Devices {
            ensure!(census.warps.is_empty(), "No GPU thread is at {filter}.");
        }
        Ok(match view {
            GpuView::Devices => {
                let devices = gpu
                    .backend
                    .devices()?
                    .into_iter()
                    .filter(|device| filter.device.is_none_or(|own| own == device.index));
                GpuTable::Devices(
                    devices
                        .map(|device| Row {
                            has_focus: focus.is_some_and(|focus| focus.device == device.index),
                            item: DeviceUse {
                                active_sms: sms(lanes
                                    .iter()
                                    .filter(|lane| lane.at.device == device.index)),
                                device,
                            },
                        })
                        .collect(),
                )
            }
            GpuView::Kernels => {
                GpuTable::Kernels(rows(&lanes, |lane| lane.at.kernel, |group| self.kernel(group)))
            }
            GpuView::Blocks => GpuTable::Blocks(block_ranges(&lanes)),
            GpuView::Threads => GpuTable::Threads(self.thread_groups(&lanes)),
            GpuView::Sms => GpuTable::Sms(rows(
                &lanes,
                |lane| (lane.at.device, lane.at.sm),
                |group| SmUse {
                    device: group[0].at.device,
                    sm: group[0].at.sm,
                    warps: group.iter().fold(0, |mask, lane| mask | 1 << lane.at.warp),
                },
            )),
            GpuView::Warps => GpuTable::Warps(rows(
                &lanes,
                |lane| lane.warp.id,
                |group| {
                    let warp = group[0].warp;
                    WarpUse {
                        first_active: gpu.coordinates(warp, warp.first_active()),
                        active_lanes: warp.active,
                        divergent_lanes: warp.valid & !warp.active,
                        pc: warp.active_pc(),
                    }
                },
            )),
            GpuView::Lanes => GpuTable::Lanes(rows(
                &lanes,
                |lane| (lane.warp.id, lane.at.lane),
                |group| {
                    let (lane, is_active) = (group[0], group[0].warp.is_active(group[0].at.lane));
                    let fault =
                        lane.warp.fault.filter(|_| is_active).map(|fault| fault.name().to_owned());
                    LaneUse { thread: lane.at, is_active, pc: lane.pc(), fault }
                },
            )),
        })
    }

    fn kernel(&self, group: &[&Lane<'_>]) -> Kernel {
        let Lane { warp, at, .. } = group.iter().find(|lane| lane.has_focus).unwrap_or(&group[0]);
        let stack =
            self.target.stack(&Selection::of(Thread::Gpu((*warp).clone(), at.lane)), usize::MAX);
        let outermost = stack
            .ok()
            .and_then(|mut stack| stack.frames.pop())
            .map(|frame| self.describe_frame(&frame, true));
        let (function, arguments) = match outermost.filter(|frame| frame.launch.is_some()) {
            Some(frame) => (frame.function, frame.arguments),
            None => (self.target.images.label(warp.grid.entry), Vec::new()),
        };
        Kernel {
            number: at.kernel,
            device: at.device,
            grid: at.grid,
            active_sms: sms(group.iter().copied()),
            grid_dim: warp.grid.grid_dim,
            block_dim: warp.grid.block_dim,
            function,
            arguments,
        }
    }

    fn thread_groups(&self, lanes: &[Lane<'_>]) -> Vec<Row<ThreadGroup>> {
        let mut places = HashMap::new();
        for lane in lanes {
            places.entry((lane.at.device, lane.pc())).or_insert_with(|| {
                let image = self.target.images.at(Side::Gpu(lane.at.device), lane.pc());
                let frame =
                    image.and_then(|image| image.module.frames_at(image.in_file(lane.pc())).pop());
                frame.map_or((None, None), |frame| (frame.function, frame.position))
            });
        }
        let place = |lane: &Lane<'_>| &places[&(lane.at.device, lane.pc())];
        let key = |lane: &Lane<'_>| {
            let (function, position) = place(lane);
            (
                lane.at.kernel,
                position.as_ref().map(|at| (&at.file, at.line)).ok_or(lane.pc()),
                function,
            )
        };
        let mut groups = rows(lanes, key, |group| {
            let (first, (function, position)) = (group[0], place(group[0]));
            ThreadGroup {
                first: first.at,
                last: group[group.len() - 1].at,
                count: group.len() as u64,
                pc: group.iter().all(|lane| lane.pc() == first.pc()).then(|| first.pc()),
                function: function.clone(),
                source: position.as_ref().map(source_line),
            }
        });
        groups.sort_by_key(|row| {
            (row.item.first.kernel, row.item.first.block, row.item.first.thread)
        });
        groups
    }
}

fn block_ranges(lanes: &[Lane<'_>]) -> Vec<Row<BlockRange>> {
    let number = |at: Dim3, size: Dim3| {
        (u128::from(at.z) * u128::from(size.y) + u128::from(at.y)) * u128::from(size.x)
            + u128::from(at.x)
    };
    let blocks = rows(
        lanes,
        |lane| (lane.at.kernel, lane.at.block),
        |group| (group[0].at, number(group[0].at.block, group[0].warp.grid.grid_dim)),
    );
    let ranges =
        blocks.chunk_by(|a, b| a.item.0.kernel == b.item.0.kernel && a.item.1 + 1 == b.item.1);
    ranges
        .map(|range| {
            let (first, last) = (range[0].item.0, range[range.len() - 1].item.0);
            let item = BlockRange {
                kernel: first.kernel,
                first: first.block,
                last: last.block,
                count: range.len() as u64,
            };
            Row { has_focus: range.iter().any(|row| row.has_focus), item }
        })
        .collect()
}
