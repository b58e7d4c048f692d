//! One view of a GPU, whether it is behind NVIDIA's driver, in a core dump, or virtual.

pub mod driver;
pub mod dump;
mod faults;
mod record;

use std::collections::BTreeSet;

pub use faults::Fault;
use protocol::{Device, Dim3};

pub const LANES: u32 = 32;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{cause} (from {call}, code {code:#x})")]
    Driver { call: &'static str, cause: &'static str, code: u32 },
    #[error("the CUDA driver did not answer while {0}; `kill` still works")]
    Stuck(&'static str),
    /// The address is host memory that the GPU has mapped.
    #[error("the address is in host memory")]
    InHostMemory,
    /// Only [`Advance::Instruction`] can move them.
    #[error("the warps are waiting for others")]
    WarpsAreWaiting,
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WarpId {
    pub device: u32,
    pub sm: u32,
    pub warp: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LaneId {
    pub warp: WarpId,
    pub lane: u32,
}

/// One launch of a kernel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Grid {
    pub id: u64,
    pub entry: u64,
    pub grid_dim: Dim3,
    pub block_dim: Dim3,
}

#[derive(Debug, Clone)]
pub struct Warp {
    pub id: WarpId,
    pub grid: Grid,
    pub block: Dim3,
    /// Lane 0's number within the block.
    pub first_thread: u32,
    /// The lanes that have not exited, and those of them that run next.
    pub valid: u32,
    pub active: u32,
    /// The lanes that are inside one of the driver's routines, such as `printf`. They are shown
    /// at its call, but their registers are the routine's.
    pub in_driver: u32,
    /// Stopped by a breakpoint or a trap instruction.
    pub is_broken: bool,
    pub fault: Option<Fault>,
    pub pcs: [u64; LANES as usize],
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub warps: Vec<Warp>,
    /// By device: faults whose warps exited before the GPU stopped.
    pub orphaned_faults: Vec<(u32, Fault)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Register {
    General(u32),
    Predicate(u32),
    Uniform(u32),
    UniformPredicate(u32),
}

/// An address space, with the thread that it belongs to.
#[derive(Debug, Clone, Copy)]
pub enum Space {
    Global,
    Generic(LaneId),
    Local(LaneId),
    Shared(WarpId),
    Parameter(WarpId),
}

/// A loaded cubin, relocated to its run-time addresses.
pub struct Module {
    pub device: u32,
    pub handle: u64,
    pub image: Vec<u8>,
    pub maker: Maker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    Program,
    Driver,
    /// It describes the program's PTX, in which no value is ever lost.
    VirtualGpu,
}

pub enum Event {
    /// It comes again for the same handle when more of the module's functions have been loaded.
    ModuleLoaded(Module),
    ModuleUnloaded {
        device: u32,
        handle: u64,
    },
    /// The program waits for [`Gpu::acknowledge`], so that new modules get their breakpoints first.
    Waiting,
    /// A warp may have met a breakpoint or a fault: halt the GPU and look.
    Attention,
    /// The end of [`Gpu::advance`].
    Advanced(Result<()>),
    Failed(Error),
}

/// How to move some warps while the rest of the GPU stays halted.
#[derive(Debug, Clone, Copy)]
pub enum Advance {
    /// One instruction. At a barrier, the warps that it waits for run too.
    Instruction(WarpId),
    /// These warps of one SM, each until it reaches `pc` or a breakpoint, waits, or exits.
    Until { device: u32, sm: u32, warps: u64, pc: u64 },
}

/// Reading and writing need the GPU halted. No call blocks without a deadline.
pub trait Gpu {
    fn devices(&self) -> Result<Vec<Device>>;
    fn snapshot(&self) -> Result<Snapshot>;
    /// Those in the mask that exist. Far cheaper than a snapshot.
    fn warps_of_sm(&self, device: u32, sm: u32, mask: u64) -> Result<Vec<Warp>>;
    /// One register of the masked lanes of each warp.
    fn registers(
        &self,
        warps: &[(WarpId, u32)],
        register: Register,
    ) -> Result<Vec<[u32; LANES as usize]>>;
    fn read(&self, space: Space, address: u64, size: usize) -> Result<Vec<u8>>;
    /// Innermost first.
    fn return_addresses(&self, lane: LaneId) -> Result<Vec<u64>>;
    /// What has happened since the last call.
    fn events(&mut self) -> Vec<Event>;

    /// Whether an address that can't be read is one that the program could not use either.
    fn has_all_memory(&self) -> bool {
        true
    }

    /// `None` for machine code, which only NVIDIA's disassembler can show.
    fn instructions(&self, _address: u64, _count: usize) -> Option<Vec<(u64, String)>> {
        None
    }

    fn set_register(&self, _lane: LaneId, _register: Register, _value: u32) -> Result<()> {
        frozen()
    }

    fn write(&self, _space: Space, _address: u64, _bytes: &[u8]) -> Result<()> {
        frozen()
    }

    fn acknowledge(&self) -> Result<()> {
        Ok(())
    }

    /// Makes these, by device and address, the only breakpoints. Returns those that failed.
    fn set_breakpoints(&mut self, _wanted: &BTreeSet<(u32, u64)>) -> Result<Vec<(u64, Error)>> {
        Ok(Vec::new())
    }

    fn halt(&self) -> Result<()> {
        Ok(())
    }

    /// Warps that are at a breakpoint go past it.
    fn resume(&self) -> Result<()> {
        frozen()
    }

    /// Returns at once. Until [`Event::Advanced`], only `events` and `cut_short` may be called.
    fn advance(&mut self, _how: Advance) -> Result<()> {
        frozen()
    }

    /// Ends an advance early, by breaking at these addresses in turn until a warp meets one.
    /// They must be safe to run twice: the driver takes a running warp that it finds just past a
    /// new breakpoint to have hit it, and moves it back.
    fn cut_short(&mut self, _device: u32, _addresses: Vec<u64>) {}
}

fn frozen<T>() -> Result<T> {
    Err(Error::Other("a core dump can't be run or changed".to_owned()))
}

/// The positions of a mask's set bits.
pub fn bits(mask: impl Into<u64>) -> impl Iterator<Item = u32> + Clone {
    let mask = mask.into();
    (0..u64::BITS).filter(move |bit| mask >> bit & 1 != 0)
}

impl Grid {
    fn thread_number(&self, thread: Dim3) -> u32 {
        let Dim3 { x, y, .. } = self.block_dim;
        thread.z.wrapping_mul(y).wrapping_add(thread.y).wrapping_mul(x).wrapping_add(thread.x)
    }
}

impl Warp {
    pub fn thread(&self, lane: u32) -> Dim3 {
        let (x, y) = (self.grid.block_dim.x.max(1), self.grid.block_dim.y.max(1));
        let number = self.first_thread.wrapping_add(lane);
        Dim3::new(number % x, number / x % y, number / x / y)
    }

    pub fn lane(&self, lane: u32) -> LaneId {
        LaneId { warp: self.id, lane }
    }

    pub fn pc(&self, lane: u32) -> u64 {
        self.pcs[lane as usize]
    }

    pub fn has_lane(&self, lane: u32) -> bool {
        self.valid >> lane & 1 != 0
    }

    pub fn is_active(&self, lane: u32) -> bool {
        self.active >> lane & 1 != 0
    }

    pub fn is_in_driver(&self, lane: u32) -> bool {
        self.in_driver >> lane & 1 != 0
            || self.is_active(lane) && self.fault.is_some_and(Fault::is_assertion)
    }

    pub fn first_active(&self) -> u32 {
        bits(self.active & self.valid).chain(bits(self.valid)).next().unwrap_or(0)
    }

    pub fn active_pc(&self) -> u64 {
        self.pc(self.first_active())
    }

    /// Orders warps as the program numbers them, and tells whether a slot holds the same one.
    pub fn identity(&self) -> (u32, u64, Dim3, u32) {
        (self.id.device, self.grid.id, self.block, self.first_thread)
    }

    pub fn shares_block_with(&self, other: &Warp) -> bool {
        (self.id.device, self.grid.id, self.block) == (other.id.device, other.grid.id, other.block)
    }
}
