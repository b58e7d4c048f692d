//! Runs kernels: a launch is blocks, a block is warps, and a warp is paths of lanes that go together.

mod access;
mod block;
mod calls;
mod collectives;
mod inspection;
mod interpreter;
mod launch;
mod plan;
mod printf;
mod races;
mod registers;
mod services;
mod shadow;
mod warp;

use std::collections::HashMap;
use std::sync::Mutex;

pub use block::Block;
use block::BlockState;
pub use calls::call_at;
pub use launch::{Launch, RACE_BYTES_ALL, Stride, Tick};
pub use plan::{Config, Plan};
use protocol::{Checks, FindingKind, Party};
pub use services::MAX_OUTPUT_BYTES;
use shadow::GlobalShadow;
pub use warp::{Path, Warp};

use crate::error::Error;
use crate::memory::Memory;
use crate::program::Program;
use crate::texture::Texture;
use crate::watch::{Change, Watch};
use crate::{Finding, Origin};

/// Findings are the same if they are of one kind, and at the same one or two lines.
pub type Key = (FindingKind, u64, u64);

/// The rest of the GPU, as a launch sees it.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub program: &'a Program,
    pub memory: &'a Memory,
    pub textures: &'a HashMap<u64, Texture>,
    pub policy: Policy,
    /// Those that have been reported, and now are only counted.
    pub known: &'a HashMap<Key, usize>,
    pub output: &'a Mutex<Output>,
    pub watches: &'a Mutex<Vec<Watch>>,
    pub is_watching: bool,
    pub has_breakpoints: bool,
    pub max_depth: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Policy {
    pub checks: Checks,
    /// Whether a kernel goes on after an access that would end it on a real GPU.
    pub outlives_faults: bool,
}

/// What kernels have printed, and the program has yet to.
#[derive(Default)]
pub struct Output {
    pub standard: Vec<u8>,
    pub errors: Vec<u8>,
    pub has_overflowed: bool,
}

/// Something for the user to see, in one lane.
pub struct Alarm {
    pub warp: u32,
    pub lane: u32,
    pub cause: Cause,
}

pub enum Cause {
    Finding(Key, Finding),
    Watch(Change),
}

/// Why a block has left off. Unless it is for a watchpoint, the operation will be tried again.
enum Halt {
    Alarm(Box<Alarm>),
    Abort(Error),
    /// It can't be done while other blocks run.
    NeedsOrder,
}

type Result<T = ()> = std::result::Result<T, Halt>;

#[derive(Clone, Copy)]
struct Environment<'a> {
    world: World<'a>,
    plan: &'a Plan,
    /// `None` once global races are no longer looked for.
    shadow: Option<&'a Mutex<GlobalShadow>>,
    is_parallel: bool,
    heeds_breakpoints: bool,
}

/// One warp at work, on its current path.
struct Runner<'a> {
    env: &'a Environment<'a>,
    block: &'a mut BlockState,
    warp: &'a mut Warp,
}

impl Runner<'_> {
    /// Where the user's code is.
    fn site(&self) -> u32 {
        self.warp.path().site()
    }

    fn party(&self, action: &str, block: u64, thread: u32, site: u32) -> Party<Origin> {
        let thread = Some((self.env.plan.block_index(block), self.env.plan.thread_index(thread)));
        Party {
            action: action.to_owned(),
            thread,
            site: Origin::Gpu(self.env.world.program.address(site)),
        }
    }

    fn own_party(&self, action: &str, lane: usize) -> Party<Origin> {
        self.party(action, self.block.number, self.warp.thread(lane), self.site())
    }

    /// Halts the first time, and counts the lanes after that. `other` is the site of a second party.
    #[cold]
    fn report(
        &mut self,
        (kind, other): (FindingKind, Option<u32>),
        lanes: u32,
        action: &str,
        describe: impl FnOnce(&Self) -> Finding,
    ) -> Result {
        let program = self.env.world.program;
        let [own, other] =
            [self.site(), other.unwrap_or(self.site())].map(|pc| program.address(program.line(pc)));
        let key = (kind, own.min(other), own.max(other));
        if let Some(&index) = self.env.world.known.get(&key) {
            *self.block.repeats.entry(index).or_default() += u64::from(lanes.count_ones());
            return Ok(());
        }
        let (lane, mut finding) = (lanes.trailing_zeros(), describe(self));
        finding.parties.insert(0, self.own_party(action, lane as usize));
        Err(Halt::Alarm(Box::new(Alarm {
            warp: self.warp.number,
            lane,
            cause: Cause::Finding(key, finding),
        })))
    }

    /// Reports what ends the launch.
    #[cold]
    fn fail<T>(
        &mut self,
        kind: FindingKind,
        lanes: u32,
        message: String,
        error: Error,
    ) -> Result<T> {
        self.report((kind, None), lanes & lanes.wrapping_neg(), "stopped", |_| {
            Finding::new(kind, message)
        })?;
        Err(Halt::Abort(error))
    }

    fn keep_order(&self) -> Result {
        if self.env.is_parallel { Err(Halt::NeedsOrder) } else { Ok(()) }
    }
}
