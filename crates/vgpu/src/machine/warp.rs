//! A warp's lanes, grouped by where they are, and the choice of which go next.

use std::cmp::Ordering;

use crate::code::{LANES, Row};
use crate::program::Function;

/// One call of a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u32,
    /// In a caller, that of the call.
    pub pc: u32,
    /// Its first row.
    pub base: u32,
    /// In a library's function, the call that left the user's code.
    pub blame: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    No,
    ForLanes,
    AtBarrier,
}

/// Lanes that are at one place, through the same calls. Those that wait are still at what they
/// wait on.
#[derive(Debug, Clone)]
pub struct Path {
    pub lanes: u32,
    pub frame: Frame,
    pub callers: Vec<Frame>,
    pub wait: Wait,
    /// It may be waiting in a loop for the others, so they go first.
    pub has_given_way: bool,
    pub is_past_breakpoint: bool,
}

impl Path {
    pub fn site(&self) -> u32 {
        self.frame.blame.unwrap_or(self.frame.pc)
    }

    /// Running the earliest first lets lanes that have parted meet again.
    fn order(&self, other: &Self) -> Ordering {
        let own = self.callers.iter().chain([&self.frame]).map(|frame| frame.pc);
        own.cmp(other.callers.iter().chain([&other.frame]).map(|frame| frame.pc))
    }

    fn is_in_same_call(&self, other: &Self) -> bool {
        self.frame.function == other.frame.function && self.callers == other.callers
    }

    fn is_ready(&self) -> bool {
        self.wait == Wait::No && !self.has_given_way
    }
}

#[derive(Default)]
pub struct Warp {
    /// Within its block.
    pub number: u32,
    pub alive: u32,
    /// Each lane's stack of frames. Row `n` holds local addresses `4n` to `4n + 3`.
    pub rows: Vec<Row>,
    pub paths: Vec<Path>,
    pub current: usize,
    pub is_broken: bool,
    /// Reads that were made only to see whether something has changed.
    pub polls: u32,
    /// Turns in a row that one path has used up.
    pub long_turns: u32,
    /// When each lane last met others of the warp.
    pub met_at: [u32; LANES],
    /// The site of each lane's last store since the last barrier, or 0.
    pub last_store: Row,
}

impl Warp {
    pub fn start(&mut self, lanes: u32, index: u32, kernel: &Function) {
        let frame = Frame { function: index, pc: kernel.code.start, base: 0, blame: None };
        self.paths.clear();
        self.paths.push(Path {
            lanes,
            frame,
            callers: Vec::new(),
            wait: Wait::No,
            has_given_way: false,
            is_past_breakpoint: false,
        });
        (self.alive, self.current, self.is_broken, self.polls, self.long_turns) =
            (lanes, 0, false, 0, 0);
        self.last_store = Row::default();
        self.reserve(kernel.frame_rows);
    }

    pub fn reserve(&mut self, rows: u32) {
        if self.rows.len() < rows as usize {
            self.rows.resize(rows as usize, Row::default());
        }
    }

    /// Its number within the block.
    pub fn thread(&self, lane: usize) -> u32 {
        self.number * LANES as u32 + lane as u32
    }

    #[inline(always)]
    pub fn path(&self) -> &Path {
        &self.paths[self.current]
    }

    #[inline(always)]
    pub fn path_mut(&mut self) -> &mut Path {
        &mut self.paths[self.current]
    }

    pub fn path_of(&self, lane: u32) -> Option<&Path> {
        self.paths.iter().find(|path| path.lanes >> lane & 1 != 0)
    }

    pub fn can_run(&self) -> bool {
        !self.is_broken && self.paths.iter().any(|path| path.wait == Wait::No)
    }

    /// Takes some of a path's lanes into a new one, unless they are all. Returns where they are.
    pub fn split(&mut self, index: usize, lanes: u32) -> usize {
        if self.paths[index].lanes == lanes {
            return index;
        }
        self.paths[index].lanes &= !lanes;
        self.paths.push(Path { lanes, ..self.paths[index].clone() });
        self.paths.len() - 1
    }

    /// Makes the path that is to run the current one. Returns where it would catch up with
    /// another, or `None` if none is ready.
    #[inline]
    pub fn choose(&mut self) -> Option<u32> {
        if let [only] = &self.paths[..] {
            self.current = 0;
            return only.is_ready().then_some(u32::MAX);
        }
        self.choose_among_several()
    }

    fn choose_among_several(&mut self) -> Option<u32> {
        self.paths.sort_by(|a, b| {
            (a.wait != Wait::No).cmp(&(b.wait != Wait::No)).then_with(|| a.order(b))
        });
        self.paths.dedup_by(|later, kept| {
            let have_met =
                later.wait == Wait::No && kept.wait == Wait::No && later.order(kept).is_eq();
            if have_met {
                kept.lanes |= later.lanes;
                kept.has_given_way &= later.has_given_way;
                kept.is_past_breakpoint &= later.is_past_breakpoint;
            }
            have_met
        });
        let ready = self.paths.iter().position(Path::is_ready);
        self.current = ready.unwrap_or(0);
        let (own, later) = self.paths[ready?..].split_first()?;
        // Lanes that are inside a call are caught up with just after it.
        let place_of = |other: &Path| match other.callers.get(own.callers.len()) {
            Some(call) => (call.function == own.frame.function
                && other.callers.starts_with(&own.callers))
            .then_some(call.pc + 1),
            None => other.is_in_same_call(own).then_some(other.frame.pc),
        };
        Some(
            later
                .iter()
                .find(|other| other.wait == Wait::No)
                .and_then(place_of)
                .unwrap_or(u32::MAX),
        )
    }
}
