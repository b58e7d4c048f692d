//! A GPU back end, with what the engine remembers of it between halts.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use anyhow::{Result, ensure};
use gpu::{Fault, Gpu, Warp};
use protocol::GpuThread;

/// A launch, by device and grid.
pub(crate) type LaunchId = (u32, u64);

/// All warps of the halted GPUs, in the order in which the program numbers them.
pub(crate) struct Census {
    pub warps: Vec<Rc<Warp>>,
    pub orphaned_faults: Vec<(u32, Fault)>,
}

/// A warp that stopped by itself, and that the user has not been told of.
pub(crate) struct Hit {
    pub warp: Rc<Warp>,
    /// Else it ran a trap instruction of the program's.
    pub is_at_breakpoint: bool,
}

pub(crate) struct GpuState {
    pub backend: Box<dyn Gpu>,
    pub is_halted: bool,
    pub planted: BTreeSet<(u32, u64)>,
    pub hits: VecDeque<Hit>,
    /// A fault that the debugger has taken from the program, which would never learn of it.
    pub fault: Option<Fault>,
    /// Launches that `break_on_launch` has stopped.
    pub greeted: HashSet<LaunchId>,
    census: RefCell<Option<Rc<Census>>>,
    kernel_numbers: RefCell<HashMap<LaunchId, u64>>,
}

impl GpuState {
    pub fn new(backend: Box<dyn Gpu>) -> Self {
        Self {
            backend,
            is_halted: false,
            planted: BTreeSet::new(),
            hits: VecDeque::new(),
            fault: None,
            greeted: HashSet::new(),
            census: RefCell::default(),
            kernel_numbers: RefCell::default(),
        }
    }

    /// Whatever the reason for the halt, it collects the warps that had stopped by themselves:
    /// resuming would carry them past their breakpoints.
    pub fn halt(&mut self) -> Result<()> {
        if self.is_halted {
            return Ok(());
        }
        self.backend.halt()?;
        self.is_halted = true;
        let census = self.census()?;
        let hit = |warp: &Rc<Warp>| Hit {
            is_at_breakpoint: self.planted.contains(&(warp.id.device, warp.active_pc())),
            warp: warp.clone(),
        };
        self.hits = census.warps.iter().filter(|warp| warp.is_broken).map(hit).collect();
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        if self.is_halted {
            self.forget_census();
            self.backend.resume()?;
            self.is_halted = false;
        }
        Ok(())
    }

    pub fn census(&self) -> Result<Rc<Census>> {
        ensure!(self.is_halted, "The GPU could not be halted, so its threads are not known.");
        if let Some(census) = &*self.census.borrow() {
            return Ok(census.clone());
        }
        let snapshot = self.backend.snapshot()?;
        let mut warps: Vec<_> =
            snapshot.warps.into_iter().filter(|warp| warp.valid != 0).map(Rc::new).collect();
        warps.sort_by_key(|warp| warp.identity());
        let census = Rc::new(Census { warps, orphaned_faults: snapshot.orphaned_faults });
        Ok(self.census.borrow_mut().insert(census).clone())
    }

    pub fn forget_census(&self) {
        self.census.take();
    }

    pub fn coordinates(&self, warp: &Warp, lane: u32) -> GpuThread {
        GpuThread {
            kernel: self.kernel_number((warp.id.device, warp.grid.id)),
            grid: warp.grid.id,
            block: warp.block,
            thread: warp.thread(lane),
            device: warp.id.device,
            sm: warp.id.sm,
            warp: warp.id.warp,
            lane,
        }
    }

    /// Counts launches from 0, as far as that can be told without being notified of each:
    /// every device numbers its own grids from 1.
    fn kernel_number(&self, launch: LaunchId) -> u64 {
        let mut numbers = self.kernel_numbers.borrow_mut();
        if let Some(&number) = numbers.get(&launch) {
            return number;
        }
        let taken: HashSet<u64> = numbers.values().copied().collect();
        let number = (launch.1.saturating_sub(1)..u64::MAX).find(|number| !taken.contains(number));
        *numbers.entry(launch).or_insert(number.unwrap_or(u64::MAX))
    }
}
