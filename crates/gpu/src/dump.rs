//! A GPU core dump, as `CUDA_ENABLE_COREDUMP_ON_EXCEPTION` writes it. Field offsets are those of
//! `cudacoredump.h`.

mod sections;

use std::collections::HashMap;
use std::path::Path;

use protocol::Device;
use sections::{Kind, RowId, Sections};

use crate::record::Record;
use crate::{
    Error, Event, Fault, Gpu, Grid, LANES, LaneId, Module, Register, Result, Snapshot, Space, Warp,
    WarpId, bits,
};

/// The size of the ranges of generic addresses that stand for local and for shared memory.
const WINDOW_BYTES: u64 = 1 << 24;

/// The flags for leaving out global, shared and local memory.
const SKIPPED_MEMORY: u32 = 0b1110;

pub struct Dump {
    sections: Sections,
    devices: Vec<Device>,
    snapshot: Snapshot,
    homes: HashMap<WarpId, Home>,
    modules: Vec<Module>,
    has_all_memory: bool,
}

/// Where a warp's sections hang.
struct Home {
    launch: Launch,
    block: RowId,
    warp: RowId,
    lanes: [Option<RowId>; LANES as usize],
}

#[derive(Clone, Copy)]
struct Launch {
    grid: Grid,
    row: RowId,
    parameters_at: u64,
    windows: Windows,
}

#[derive(Clone, Copy)]
struct Windows {
    shared: u64,
    local: u64,
}

fn absent(what: &str) -> Error {
    Error::Other(format!("the core dump does not hold {what}"))
}

impl Dump {
    pub fn open(path: &Path) -> Result<Self> {
        let sections = Sections::open(path)?;
        let metadata = sections.table(Kind::Metadata, RowId::default())?.into_bytes();
        let mut dump = Self {
            has_all_memory: Record(&metadata).u32(24) & SKIPPED_MEMORY == 0
                && !sections.memory.is_empty(),
            sections,
            devices: Vec::new(),
            snapshot: Snapshot::default(),
            homes: HashMap::new(),
            modules: Vec::new(),
        };
        for (row, record) in dump.sections.table(Kind::Devices, RowId::default())?.rows() {
            let string = |at| Record(&dump.sections.strings).string(record.u64(at) as usize);
            let index = record.u32(24);
            dump.devices.push(Device {
                index,
                name: string(0),
                chip: string(8),
                architecture: string(16),
                pci_bus: record.u32(28),
                pci_device: record.u32(32),
                sms: record.u32(36),
                warps_per_sm: record.u32(40),
                registers_per_lane: record.u32(48),
            });
            let launches = dump.read_launches(index, row)?;
            for (sm_row, sm) in dump.sections.table(Kind::Sms, row)?.rows() {
                dump.read_sm(index, sm_row, sm, &launches)?;
            }
        }
        Ok(dump)
    }

    /// Reads the device's modules on the way.
    fn read_launches(&mut self, device: u32, row: RowId) -> Result<HashMap<u64, Launch>> {
        let mut contexts = HashMap::new();
        for (context_row, context) in self.sections.table(Kind::Contexts, row)?.rows() {
            contexts
                .insert(context.u64(0), Windows { shared: context.u64(8), local: context.u64(16) });
            for (module_row, module) in self.sections.table(Kind::Modules, context_row)?.rows() {
                let image = self.sections.table(Kind::RelocatedImage, module_row)?.into_bytes();
                if !image.is_empty() {
                    self.modules.push(Module {
                        device,
                        handle: module.u64(0),
                        image,
                        maker: crate::Maker::Program,
                    });
                }
            }
        }
        let mut launches = HashMap::new();
        for (row, record) in self.sections.table(Kind::Grids, row)?.rows() {
            let grid = Grid {
                id: record.u64(0),
                entry: record.u64(24),
                grid_dim: record.dim3(72),
                block_dim: record.dim3(84),
            };
            let windows =
                *contexts.get(&record.u64(8)).ok_or_else(|| absent("a kernel's context"))?;
            launches.insert(grid.id, Launch { grid, row, parameters_at: record.u64(48), windows });
        }
        Ok(launches)
    }

    fn read_sm(
        &mut self,
        device: u32,
        row: RowId,
        sm: Record<'_>,
        launches: &HashMap<u64, Launch>,
    ) -> Result<()> {
        let first = self.snapshot.warps.len();
        for (block_row, block) in self.sections.table(Kind::Blocks, row)?.rows() {
            let launch = *launches.get(&block.u64(0)).ok_or_else(|| absent("a block's kernel"))?;
            for (warp_row, record) in self.sections.table(Kind::Warps, block_row)?.rows() {
                let mut home =
                    Home { launch, block: block_row, warp: warp_row, lanes: Default::default() };
                let mut warp = Warp {
                    id: WarpId { device, sm: sm.u32(0), warp: record.u32(8) % u64::BITS },
                    grid: launch.grid,
                    block: block.dim3(8),
                    first_thread: 0,
                    valid: 0,
                    active: record.u32(16),
                    in_driver: record.u32(48),
                    is_broken: record.u32(20) != 0,
                    fault: None,
                    pcs: Default::default(),
                };
                for (lane_row, thread) in self.sections.table(Kind::Lanes, warp_row)?.rows() {
                    let lane = thread.u32(16) % LANES;
                    home.lanes[lane as usize] = Some(lane_row);
                    warp.valid |= 1 << lane;
                    warp.in_driver |= u32::from(thread.u32(40) != 0) << lane;
                    warp.pcs[lane as usize] = thread.u64(0);
                    warp.first_thread =
                        launch.grid.thread_number(thread.dim3(20)).wrapping_sub(lane);
                    warp.fault =
                        warp.fault.or(Fault::new(thread.u32(32), record.optional_u64(0, 24)));
                }
                if warp.valid != 0 {
                    self.homes.insert(warp.id, home);
                    self.snapshot.warps.push(warp);
                }
            }
        }
        if self.snapshot.warps[first..].iter().all(|warp| warp.fault.is_none()) {
            let fault = Fault::new(sm.u32(8), sm.optional_u64(16, 12));
            self.snapshot.orphaned_faults.extend(fault.map(|fault| (device, fault)));
        }
        Ok(())
    }

    fn home(&self, warp: WarpId) -> Result<&Home> {
        self.homes.get(&warp).ok_or_else(|| absent("that warp"))
    }

    fn lane_row(&self, lane: LaneId) -> Result<RowId> {
        self.home(lane.warp)?.lanes[lane.lane as usize].ok_or_else(|| absent("that thread"))
    }

    fn read_child(
        &self,
        kind: Kind,
        parent: RowId,
        address: u64,
        size: usize,
    ) -> Result<Option<Vec<u8>>> {
        let Some(section) = self.sections.child(kind, parent) else { return Ok(None) };
        self.sections.read(section, address.wrapping_sub(section.address), size as u64)
    }

    /// An allocation may span several sections.
    fn read_global(&self, address: u64, size: usize) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let (all, at) = (&self.sections.memory, address.wrapping_add(bytes.len() as u64));
            let section = all[..all.partition_point(|section| section.address <= at)].last();
            let Some(&section) = section.filter(|section| at - section.address < section.size)
            else {
                return Ok(None);
            };
            let offset = at - section.address;
            let count = (section.size - offset).min((size - bytes.len()) as u64);
            bytes.extend(self.sections.read(section, offset, count)?.unwrap_or_default());
        }
        Ok(Some(bytes))
    }
}

impl Gpu for Dump {
    fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.devices.clone())
    }

    fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.snapshot.clone())
    }

    fn warps_of_sm(&self, device: u32, sm: u32, mask: u64) -> Result<Vec<Warp>> {
        let is_there = |warp: &&Warp| {
            (warp.id.device, warp.id.sm) == (device, sm) && mask >> warp.id.warp & 1 != 0
        };
        Ok(self.snapshot.warps.iter().filter(is_there).cloned().collect())
    }

    fn registers(
        &self,
        warps: &[(WarpId, u32)],
        register: Register,
    ) -> Result<Vec<[u32; LANES as usize]>> {
        let read = |lane: LaneId| {
            let (kind, parent, index) = match register {
                Register::General(index) => (Kind::Registers, self.lane_row(lane)?, index),
                Register::Predicate(index) => (Kind::Predicates, self.lane_row(lane)?, index),
                Register::Uniform(index) => {
                    (Kind::UniformRegisters, self.home(lane.warp)?.warp, index)
                }
                Register::UniformPredicate(index) => {
                    (Kind::UniformPredicates, self.home(lane.warp)?.warp, index)
                }
            };
            let bytes = self.read_child(kind, parent, u64::from(index) * 4, 4)?;
            Ok(Record(&bytes.ok_or_else(|| absent("that register"))?).u32(0))
        };
        let of_warp = |&(warp, lanes): &(WarpId, u32)| {
            let mut values = [0; LANES as usize];
            for lane in bits(lanes) {
                values[lane as usize] = read(LaneId { warp, lane })?;
            }
            Ok(values)
        };
        warps.iter().map(of_warp).collect()
    }

    fn read(&self, space: Space, address: u64, size: usize) -> Result<Vec<u8>> {
        let bytes = match space {
            Space::Global => self.read_global(address, size)?,
            Space::Local(lane) => {
                self.read_child(Kind::LocalMemory, self.lane_row(lane)?, address, size)?
            }
            Space::Shared(warp) => {
                self.read_child(Kind::SharedMemory, self.home(warp)?.block, address, size)?
            }
            Space::Parameter(warp) => {
                let launch = self.home(warp)?.launch;
                self.read_child(
                    Kind::Parameters,
                    launch.row,
                    address.wrapping_sub(launch.parameters_at),
                    size,
                )?
            }
            Space::Generic(lane) => {
                let windows = self.home(lane.warp)?.launch.windows;
                return match (
                    address.wrapping_sub(windows.local),
                    address.wrapping_sub(windows.shared),
                ) {
                    (local @ ..WINDOW_BYTES, _) => self.read(Space::Local(lane), local, size),
                    (_, shared @ ..WINDOW_BYTES) => {
                        self.read(Space::Shared(lane.warp), shared, size)
                    }
                    _ => self.read(Space::Global, address, size),
                };
            }
        };
        bytes.ok_or_else(|| absent("that memory"))
    }

    fn has_all_memory(&self) -> bool {
        self.has_all_memory
    }

    fn return_addresses(&self, lane: LaneId) -> Result<Vec<u64>> {
        let table = self.sections.table(Kind::Backtrace, self.lane_row(lane)?)?;
        Ok(table.rows().map(|(_, frame)| frame.u64(8)).collect())
    }

    fn events(&mut self) -> Vec<Event> {
        self.modules.drain(..).map(Event::ModuleLoaded).collect()
    }
}
