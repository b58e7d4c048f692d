//! What the virtual GPU finds wrong with a program.

use serde::{Deserialize, Serialize};

use crate::{Dim3, SourceLine};

/// Which bugs the virtual GPU looks for. It always refuses an access that is out of bounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checks {
    Bounds,
    /// All, but global races only in the first memory that each launch touches, and none in which
    /// lanes that go together overwrite what they have just read.
    #[default]
    Auto,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FindingKind {
    OutOfBounds,
    Misaligned,
    UseAfterFree,
    InvalidFree,
    Uninitialised,
    SharedRace,
    GlobalRace,
    BarrierMisuse,
    Deadlock,
    Assertion,
    Trap,
    StackOverflow,
    FailedLaunch,
    Leak,
    /// No bug of the program's: the virtual GPU can't do what it asks.
    Unsupported,
}

impl FindingKind {
    /// As reports and their JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::Misaligned => "misaligned",
            Self::UseAfterFree => "use-after-free",
            Self::InvalidFree => "invalid-free",
            Self::Uninitialised => "uninitialised-read",
            Self::SharedRace => "shared-race",
            Self::GlobalRace => "global-race",
            Self::BarrierMisuse => "barrier-misuse",
            Self::Deadlock => "deadlock",
            Self::Assertion => "assertion",
            Self::Trap => "trap",
            Self::StackOverflow => "stack-overflow",
            Self::FailedLaunch => "failed-launch",
            Self::Leak => "leak",
            Self::Unsupported => "unsupported",
        }
    }
}

/// A place in the user's own code, as far as that is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub function: Option<String>,
    pub source: Option<SourceLine>,
}

/// `S` is how places in code are given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding<S = Site> {
    pub kind: FindingKind,
    /// One sentence.
    pub message: String,
    pub address: Option<u64>,
    /// The thread that it was found in, then those that it clashes with.
    pub parties: Vec<Party<S>>,
    pub allocation: Option<Allocation<S>>,
    /// The kernel, and where the host launched it.
    pub launch: Option<(String, S)>,
    /// How often it has happened at these lines. The details are those of the first time.
    pub count: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Party<S = Site> {
    /// What it did, such as "read" or "waits".
    pub action: String,
    /// The block and the thread; `None` for the host.
    pub thread: Option<(Dim3, Dim3)>,
    pub site: S,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Allocation<S = Site> {
    /// Such as "device memory" or "shared variable".
    pub kind: String,
    /// A variable's.
    pub name: Option<String>,
    pub address: u64,
    pub size: u64,
    pub allocated_at: Option<S>,
    pub freed_at: Option<S>,
}

impl<S> Finding<S> {
    pub fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        let (message, parties) = (message.into(), Vec::new());
        Self { kind, message, address: None, parties, allocation: None, launch: None, count: 1 }
    }

    pub fn map<T>(self, site: impl Fn(S) -> T) -> Finding<T> {
        let Self { kind, message, address, parties, allocation, launch, count } = self;
        let parties = parties.into_iter().map(|party| party.map(&site)).collect();
        let allocation = allocation.map(|it| Allocation {
            kind: it.kind,
            name: it.name,
            address: it.address,
            size: it.size,
            allocated_at: it.allocated_at.map(&site),
            freed_at: it.freed_at.map(&site),
        });
        let launch = launch.map(|(kernel, at)| (kernel, site(at)));
        Finding { kind, message, address, parties, allocation, launch, count }
    }
}

impl<S> Party<S> {
    pub fn map<T>(self, site: impl Fn(S) -> T) -> Party<T> {
        Party { action: self.action, thread: self.thread, site: site(self.site) }
    }
}

/// Whether a source file is one of the toolkit's or the system's, where no report should point.
pub fn is_library_header(path: &str) -> bool {
    let folders = [
        "/bin/../include/",
        "/bin/..//include/",
        "/targets/",
        "/cu13/include/",
        "/include/cccl/",
        "/include/c++/",
        "/include/crt/",
        "/include/cub/",
        "/include/cuda/std/",
        "/include/cuda_runtime.h",
        "/include/thrust/",
    ];
    let is_in_toolkit = path.starts_with("/usr/local/cuda") && path.contains("/include/");
    path.starts_with("/usr/include/")
        || is_in_toolkit
        || path.contains("/include/") && folders.iter().any(|folder| path.contains(folder))
}
