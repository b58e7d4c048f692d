//! What PTX is decoded to. An instruction becomes one or more operations on rows of registers.
//!
//! A value of 64 bits takes two rows, the low words first. One of 8 or 16 bits takes a row whose
//! other bits are unspecified, and a predicate is 0 or 1.

use crate::texture::Geometry;

pub const LANES: usize = 32;

/// One word of each lane of a warp.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(64))]
pub struct Row(pub [u32; LANES]);

pub type Wide = [u64; LANES];

/// A row of the frame, or of the program's constants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Slot(pub u32);

impl Slot {
    pub const CONSTANT: u32 = 1 << 31;

    pub fn plus(self, rows: u32) -> Self {
        Self(self.0 + rows)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        (self.0 & !Self::CONSTANT) as usize
    }
}

pub struct Op {
    pub code: Code,
    pub target: Slot,
    pub sources: [Slot; 3],
    /// The predicate, and the lanes to invert it in.
    pub guard: Option<(Slot, u32)>,
    pub has_breakpoint: bool,
    pub starts_instruction: bool,
}

/// The outcomes that make a comparison true.
pub mod relation {
    pub const LESS: u8 = 1;
    pub const EQUAL: u8 = 2;
    pub const GREATER: u8 = 4;
    pub const UNORDERED: u8 = 8;
}

/// The common operations, which vector instructions do for a whole warp.
pub enum Code {
    Move,
    Move64,
    Select,
    /// From this many low bits.
    Extend {
        bits: u8,
        is_signed: bool,
    },
    Widen {
        is_signed: bool,
    },
    Add,
    Subtract,
    MultiplyAdd,
    MultiplyWide {
        is_signed: bool,
    },
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight {
        is_signed: bool,
    },
    Extreme {
        is_max: bool,
        is_signed: bool,
    },
    Compare {
        relations: u8,
        is_signed: bool,
    },
    Add64,
    Subtract64,
    MultiplyAdd64,
    ShiftLeft64,
    ShiftRight64 {
        is_signed: bool,
    },
    Compare64 {
        relations: u8,
        is_signed: bool,
    },
    AddSingle,
    SubtractSingle,
    MultiplySingle,
    DivideSingle,
    FuseSingle,
    CompareSingle(u8),
    AddDouble,
    SubtractDouble,
    MultiplyDouble,
    DivideDouble,
    FuseDouble,
    CompareDouble(u8),
    ThreadIndex(u8),
    /// This word of the kernel's parameters.
    Parameter(u32),
    /// The local address that is this far into the frame.
    FrameAddress(u32),
    /// A `Move` to the frame's local memory, which a watchpoint may be on.
    Spill,
    Branch(u32),
    Load(Box<Access>),
    Store(Box<Access>),
    Scalar(Box<Scalar>),
    Other(Box<Other>),
}

/// Changes the masked lanes of its first argument, given the other sources.
pub type Lanewise = Box<dyn Fn(&mut [Wide], u32) + Send + Sync>;

/// Any other arithmetic, done lane by lane.
pub struct Scalar {
    /// At most four. Each is read as 64 bits.
    pub sources: Vec<Slot>,
    pub is_wide: bool,
    pub compute: Lanewise,
}

#[derive(Debug, Clone, Copy)]
pub struct Address {
    pub base: Slot,
    pub offset: i64,
    /// If set, the base has 32 bits and is within this window.
    pub window: Option<u64>,
}

/// How an access takes part in races.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    #[default]
    Plain,
    /// An atomic that accumulates.
    Counting,
    /// An atomic that programs rightly try a plain read before.
    Settling,
    /// The program has said that it expects other threads to interfere.
    Volatile,
}

pub struct Access {
    pub address: Address,
    /// The rows that are loaded or stored, in the order of memory.
    pub pieces: Vec<Slot>,
    /// 1, 2 or 4.
    pub piece_bytes: u32,
    pub strength: Strength,
    /// It is known to be within the frame, where it may also touch the parameters of a call.
    pub is_in_frame: bool,
}

impl Access {
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.pieces.len() as u32 * self.piece_bytes
    }
}

pub struct Atomic {
    pub address: Address,
    pub size: u32,
    pub strength: Strength,
    /// From the old value and the first two sources, which are read as 64 bits.
    pub change: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>,
}

#[derive(Debug, Clone, Copy)]
pub enum Callee {
    Function(u32),
    /// Its address is the first source.
    Indirect,
    Printf,
    Malloc,
    Free,
    Assert,
}

pub struct Call {
    pub callee: Callee,
    /// Each with its number of rows.
    pub arguments: Vec<(Slot, u32)>,
    pub results: Vec<(Slot, u32)>,
}

/// A special register.
#[derive(Debug, Clone, Copy)]
pub enum Special {
    BlockIndex(usize),
    BlockDim(usize),
    GridDim(usize),
    /// The lanes that stand in these relations to this one.
    LaneMask(u8),
    Lane,
    Warp,
    Sm,
    Grid,
    ActiveMask,
    /// Shifted right by this much.
    Clock(u32),
    Workspace(u32),
    DynamicSharedBytes,
    TotalSharedBytes,
}

/// What lanes do together. The sources are a value, and a shuffle's lane and bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collective {
    Wait,
    Up,
    Down,
    Butterfly,
    Index,
    Ballot,
    All,
    Any,
    Uniform,
    MatchAny { is_wide: bool },
    MatchAll { is_wide: bool },
    Reduce(Reduction),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Add,
    And,
    Or,
    Xor,
    Extreme { is_max: bool, is_signed: bool },
}

pub struct Exchange {
    pub collective: Collective,
    pub members: Slot,
    pub predicate: Slot,
}

/// Its sources are its number, its count of threads (0 for all), and the predicate to reduce.
pub struct Barrier {
    pub waits: bool,
    /// Whether all threads must come to this very instruction.
    pub is_aligned: bool,
    pub reduction: Option<Reduction>,
}

/// Its sources are the size, and how much of that is read and not filled with zeros.
pub struct Transfer {
    pub to: Address,
    pub from: Address,
}

/// Its first source is the texture or surface object.
pub struct Texel {
    pub action: TexelAction,
    pub geometry: Geometry,
    /// The layer comes first, if there is one.
    pub coordinates: Vec<Slot>,
    pub values: Vec<Slot>,
}

#[derive(Debug, Clone, Copy)]
pub enum TexelAction {
    Fetch,
    Sample,
    Gather { channel: usize },
    Surface { writes: bool, piece_bytes: u32, outside: Outside },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outside {
    Trap,
    Clamp,
    Zero,
}

pub enum Other {
    Special(Special),
    Atomic(Atomic),
    Transfer(Transfer),
    Texel(Texel),
    Exchange(Exchange),
    Barrier(Barrier),
    Call(Call),
    /// To one of these, by the first source.
    Jump(Vec<u32>),
    Return,
    Exit,
    /// What the thread has written so far is published.
    Fence,
    Sleep,
    Trap,
    Breakpoint,
    /// Says what it is.
    Unsupported(String),
}
