//! GPU threads, and the tables that list them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{SourceLine, Variable};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

impl Dim3 {
    pub const fn new(x: u32, y: u32, z: u32) -> Self {
        Self { x, y, z }
    }

    pub fn volume(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(self.z.into())
    }
}

/// The order in which CUDA numbers threads and blocks: x varies fastest.
impl Ord for Dim3 {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (self.z, self.y, self.x).cmp(&(other.z, other.y, other.x))
    }
}

impl PartialOrd for Dim3 {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{},{})", self.x, self.y, self.z)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuThread {
    pub kernel: u64,
    pub grid: u64,
    pub block: Dim3,
    pub thread: Dim3,
    pub device: u32,
    pub sm: u32,
    pub warp: u32,
    pub lane: u32,
}

/// Some of a GPU thread's coordinates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coordinates {
    pub kernel: Option<u64>,
    pub grid: Option<u64>,
    pub block: Option<Dim3>,
    pub thread: Option<Dim3>,
    pub device: Option<u32>,
    pub sm: Option<u32>,
    pub warp: Option<u32>,
    pub lane: Option<u32>,
}

impl Coordinates {
    pub fn matches(&self, thread: &GpuThread) -> bool {
        self.kernel.is_none_or(|kernel| kernel == thread.kernel)
            && self.grid.is_none_or(|grid| grid == thread.grid)
            && self.block.is_none_or(|block| block == thread.block)
            && self.thread.is_none_or(|index| index == thread.thread)
            && self.device.is_none_or(|device| device == thread.device)
            && self.sm.is_none_or(|sm| sm == thread.sm)
            && self.warp.is_none_or(|warp| warp == thread.warp)
            && self.lane.is_none_or(|lane| lane == thread.lane)
    }
}

impl From<GpuThread> for Coordinates {
    fn from(thread: GpuThread) -> Self {
        Self {
            kernel: Some(thread.kernel),
            grid: Some(thread.grid),
            block: Some(thread.block),
            thread: Some(thread.thread),
            device: Some(thread.device),
            sm: Some(thread.sm),
            warp: Some(thread.warp),
            lane: Some(thread.lane),
        }
    }
}

impl fmt::Display for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn part(name: &str, value: Option<impl fmt::Display>) -> Option<String> {
            value.map(|value| format!("{name} {value}"))
        }
        let parts = [
            part("kernel", self.kernel),
            part("grid", self.grid),
            part("block", self.block),
            part("thread", self.thread),
            part("device", self.device),
            part("sm", self.sm),
            part("warp", self.warp),
            part("lane", self.lane),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub index: u32,
    pub name: String,
    pub chip: String,
    pub architecture: String,
    pub pci_bus: u32,
    pub pci_device: u32,
    pub sms: u32,
    pub warps_per_sm: u32,
    pub registers_per_lane: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuView {
    Devices,
    Kernels,
    Blocks,
    Threads,
    Sms,
    Warps,
    Lanes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum GpuTable {
    Devices(Vec<Row<DeviceUse>>),
    Kernels(Vec<Row<Kernel>>),
    Blocks(Vec<Row<BlockRange>>),
    Threads(Vec<Row<ThreadGroup>>),
    Sms(Vec<Row<SmUse>>),
    Warps(Vec<Row<WarpUse>>),
    Lanes(Vec<Row<LaneUse>>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row<T> {
    pub has_focus: bool,
    pub item: T,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceUse {
    pub device: Device,
    pub active_sms: Vec<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub number: u64,
    pub device: u32,
    pub grid: u64,
    pub active_sms: Vec<u32>,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
    pub function: Option<String>,
    pub arguments: Vec<Variable>,
}

/// Resident blocks whose numbers follow one another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BlockRange {
    pub kernel: u64,
    pub first: Dim3,
    pub last: Dim3,
    pub count: u64,
}

/// All threads of a kernel that are on one source line or, where there is none, at one address.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ThreadGroup {
    pub first: GpuThread,
    pub last: GpuThread,
    pub count: u64,
    /// `None` if the threads are at different addresses within the line.
    pub pc: Option<u64>,
    pub function: Option<String>,
    pub source: Option<SourceLine>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SmUse {
    pub device: u32,
    pub sm: u32,
    pub warps: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WarpUse {
    pub first_active: GpuThread,
    pub active_lanes: u32,
    pub divergent_lanes: u32,
    pub pc: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaneUse {
    pub thread: GpuThread,
    pub is_active: bool,
    pub pc: u64,
    pub fault: Option<String>,
}
