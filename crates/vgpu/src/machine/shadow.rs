//! What is remembered of each word's accesses, so that races can be found.

use std::collections::HashMap;

use crate::code::{LANES, Strength};
use crate::lanes as each_lane;

pub const PAGE_WORDS: u64 = 256;
/// Lanes that touch neighbouring words in order share one cell.
pub const GROUP: usize = 16;
pub const MAX_LOGGED_READS: usize = 8192;

/// A block's clock, and the times at which its threads last synchronised.
#[derive(Debug, Clone, Copy, Default)]
pub struct Order {
    pub now: u32,
    pub barrier: u32,
    pub released: u32,
    pub acquired: u32,
}

impl Order {
    /// All accesses so far are earlier than the time that it returns.
    pub fn advance(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    pub fn acquire(&mut self) {
        self.acquired = self.now;
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Touch {
    pub time: u32,
    pub site: u32,
    pub block: u32,
    pub thread: u16,
    /// A bit for each byte of the word; none if there has been no access.
    pub bytes: u8,
    pub strength: Strength,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Cell {
    pub write: Touch,
    /// The earliest that may still race, and the latest.
    pub reads: [Touch; 2],
}

/// Reads of shared variables that nothing has written since the last barrier. Most are followed by
/// another barrier before any write, and so never need to be entered in the cells.
#[derive(Default)]
pub struct ReadLog {
    pub barrier: u32,
    /// A bit for each variable; several may share one.
    pub read: u64,
    pub written: u64,
    pub reads: Vec<LoggedRead>,
}

pub struct LoggedRead {
    pub touch: Touch,
    pub lanes: u32,
    pub words: [u16; LANES],
    pub length: u32,
}

impl ReadLog {
    pub fn enter(&mut self, cells: &mut [Cell]) {
        for LoggedRead { touch, lanes, words, length } in self.reads.drain(..) {
            for lane in each_lane(lanes) {
                for cell in &mut cells[usize::from(words[lane])..][..length as usize] {
                    let is_first = cell.reads[0].bytes == 0 || cell.reads[0].time < self.barrier;
                    cell.reads[usize::from(!is_first)] =
                        Touch { thread: touch.thread + lane as u16, ..touch };
                }
            }
        }
        self.read = 0;
    }
}

#[derive(Default)]
pub struct Page {
    /// While only whole groups have touched it, and all alike: the words that each lane took.
    stride: Option<usize>,
    /// One for each group, or else for each word.
    cells: Vec<Cell>,
}

impl Page {
    /// That of the group which starts at a word; `None` if the page has been touched otherwise.
    pub fn group(&mut self, word: usize, stride: usize) -> Option<&mut Cell> {
        if self.cells.is_empty() {
            (self.stride, self.cells) =
                (Some(stride), vec![Cell::default(); PAGE_WORDS as usize / GROUP / stride]);
        }
        (self.stride == Some(stride)).then(|| &mut self.cells[word / GROUP / stride])
    }

    pub fn words(&mut self) -> &mut [Cell] {
        if let Some(stride) = self.stride.take() {
            let of_word = |word: usize| {
                let Cell { write, reads } = self.cells[word / GROUP / stride];
                let own =
                    |it: Touch| Touch { thread: it.thread + (word / stride % GROUP) as u16, ..it };
                Cell { write: own(write), reads: reads.map(own) }
            };
            self.cells = (0..PAGE_WORDS as usize).map(of_word).collect();
        }
        self.cells.resize(PAGE_WORDS as usize, Cell::default());
        &mut self.cells
    }
}

pub struct GlobalShadow {
    pub pages: HashMap<u64, Page>,
    pub max_pages: usize,
    pub is_full: bool,
    /// The clock that all blocks share, and when each last published its writes.
    pub now: u32,
    pub released: HashMap<u32, u32>,
}

impl GlobalShadow {
    pub fn covering(bytes: u64) -> Self {
        let max_pages = (bytes / 4 / PAGE_WORDS) as usize;
        Self { pages: HashMap::new(), max_pages, is_full: false, now: 0, released: HashMap::new() }
    }
}
