//! Steps a GPU thread. Its warp runs; the rest of the GPU and the host stay stopped.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use debuginfo::FileAddr;
use gpu::Warp;
use ptx::listing::Control;

use super::line::{Landing, LineStep};
use super::ptx_flow::PtxFlow;
use super::{Arrival, Course, Goal};
use crate::images::{Image, Side};
use crate::stack::Activation;
use crate::target::{Target, Thread};

pub(crate) enum Action {
    Move(Move),
    Arrive(Arrival),
}

pub(crate) enum Move {
    Instruction,
    /// The warp runs to any of these. `may_revisit` if it can pass its own address again.
    To {
        exits: BTreeSet<u64>,
        may_revisit: bool,
    },
    /// The whole block runs to this address, just past a barrier.
    ThroughBarrier(u64),
}

pub(crate) struct GpuStep {
    /// As it was before the move that is under way.
    pub warp: Rc<Warp>,
    pub lane: u32,
    goal: Goal,
    /// How many callers the frame that is stepped has.
    depth: usize,
    function: Option<FileAddr>,
    changed_frame: bool,
    /// The bodies of the callees that `step` would stop in.
    callees: BTreeSet<u64>,
}

fn function_of(activation: &Activation) -> Option<FileAddr> {
    Some(activation.image.as_ref()?.symbol_at(activation.pc)?.range.start)
}

impl GpuStep {
    pub fn start(
        target: &Target,
        warp: Rc<Warp>,
        lane: u32,
        course: Course,
    ) -> Result<(Self, Move)> {
        let thread = Thread::Gpu(warp.clone(), lane);
        let activation = target.activation_at(&thread, warp.pc(lane));
        let returns = target.return_addresses(&thread, &activation)?;
        let left = course
            .frames
            .windows(2)
            .filter(|pair| !Rc::ptr_eq(&pair[0].activation, &pair[1].activation))
            .count();
        let (depth, function) = (returns.len().saturating_sub(left), function_of(&activation));
        let mut step = Self {
            warp,
            lane,
            goal: course.goal,
            depth,
            function,
            changed_frame: left > 0,
            callees: BTreeSet::new(),
        };
        let first = step.next_move(&activation, &returns)?;
        Ok((step, first))
    }

    /// Decides what follows a move. `has_moved` is false if only other lanes have run.
    pub fn advance(&mut self, target: &Target, warp: Rc<Warp>, has_moved: bool) -> Result<Action> {
        let thread = Thread::Gpu(warp.clone(), self.lane);
        let activation = target.activation_at(&thread, warp.pc(self.lane));
        let returns = target.return_addresses(&thread, &activation)?;
        self.warp = warp;
        match self.arrival(&activation, returns.len()).filter(|_| has_moved) {
            Some(arrival) => Ok(Action::Arrive(arrival)),
            None => self.next_move(&activation, &returns).map(Action::Move),
        }
    }

    fn arrival(&mut self, activation: &Activation, depth: usize) -> Option<Arrival> {
        let code = activation.code();
        let landing = match &mut self.goal {
            Goal::Instruction => {
                Landing { hidden: 0, changed_frame: function_of(activation) != self.function }
            }
            Goal::Return(ty) => {
                return (depth <= self.depth).then(|| Arrival::Returned(ty.clone()));
            }
            Goal::Line(_) if depth > self.depth => {
                let (image, pc) = code.filter(|_| self.callees.contains(&activation.pc))?;
                Landing { hidden: image.module.frames_at(pc).len() - 1, changed_frame: true }
            }
            Goal::Line(line) if depth == self.depth => line.landing(&code?.0.module, code?.1)?,
            Goal::Line(line) => {
                (self.depth, self.changed_frame) = (depth, true);
                line.resume_in(&code?.0.module, code?.1)?
            }
        };
        Some(Arrival::Stepped {
            hidden: landing.hidden,
            changed_frame: landing.changed_frame || self.changed_frame,
        })
    }

    fn next_move(&mut self, activation: &Activation, returns: &[u64]) -> Result<Move> {
        let way_back =
            |callers: usize| returns.get(returns.len().checked_sub(callers + 1)?).copied();
        let only = |address: u64| Move::To { exits: [address].into(), may_revisit: true };
        let line = match &self.goal {
            Goal::Instruction => return Ok(Move::Instruction),
            Goal::Line(line) if returns.len() <= self.depth => line.clone(),
            _ => {
                let back = way_back(self.depth).context("The thread's caller can't be found.")?;
                return Ok(Move::To {
                    exits: self.callees.iter().copied().chain([back]).collect(),
                    may_revisit: true,
                });
            }
        };
        let Some((image, pc)) = activation.code().filter(|_| activation.has_lines()) else {
            return returns
                .first()
                .copied()
                .map(only)
                .context("The kernel has no line information; build it with -G or -lineinfo.");
        };
        let flow = PtxFlow::at(image, pc);
        if let Some(flow) = flow.as_ref().filter(|flow| flow.control(pc) == Control::Barrier) {
            return Ok(flow.extent(pc).map_or(Move::Instruction, |barrier| {
                Move::ThroughBarrier(image.loaded(barrier.end))
            }));
        }
        let (mut exits, may_revisit) =
            match flow.and_then(|flow| self.exits_by_ptx(&line, image, pc, &flow)) {
                Some(found) => found,
                None => (self.exits_by_lines(&line, image, pc), true),
            };
        exits.extend(self.callees.iter().chain(returns.first()));
        Ok(Move::To { exits, may_revisit })
    }

    fn exits_by_ptx(
        &mut self,
        line: &LineStep,
        image: &Rc<Image>,
        pc: FileAddr,
        flow: &PtxFlow,
    ) -> Option<(BTreeSet<u64>, bool)> {
        let region = line.region(&image.module, pc, &|address| flow.onward(address))?;
        let mut may_revisit = region.loops_to_start;
        self.callees.clear();
        for &address in &region.inside {
            let Control::Call { callee } = flow.control(address) else { continue };
            may_revisit = true;
            if line.enters_calls {
                self.callees.extend(bodies(image, callee));
            }
        }
        Some((region.exits.iter().map(|&exit| image.loaded(exit)).collect(), may_revisit))
    }

    /// Without knowing the branches, every line of the function is an exit.
    fn exits_by_lines(
        &mut self,
        line: &LineStep,
        image: &Rc<Image>,
        pc: FileAddr,
    ) -> BTreeSet<u64> {
        let module = &image.module;
        self.callees =
            if line.enters_calls { bodies(image, None).collect() } else { BTreeSet::new() };
        let function = module.symbol_at(pc);
        let starts = function
            .iter()
            .flat_map(|symbol| module.rows_in(&symbol.range))
            .map(|row| row.range.start);
        starts
            .filter(|&start| line.landing(module, start).is_some())
            .map(|start| image.loaded(start))
            .collect()
    }

    /// Where the warp can be caught if it loops, the likeliest first. Optimised code has none.
    pub fn loop_catches(&self, target: &Target) -> Vec<u64> {
        let (side, pc) = (Side::Gpu(self.warp.id.device), self.warp.pc(self.lane));
        let Some(image) = target.images.at(side, pc) else { return Vec::new() };
        let pc = image.in_file(pc);
        let callees =
            image.module.symbols().iter().filter(|symbol| symbol.is_function && !symbol.is_kernel);
        let others =
            callees.filter(|symbol| !symbol.range.contains(&pc)).map(|symbol| symbol.range.start);
        let own = [pc, image.in_file(self.warp.grid.entry)];
        let flows =
            own.into_iter().chain(others).filter_map(|function| PtxFlow::at(image, function));
        flows
            .flat_map(|flow| flow.repeatable_branches())
            .map(|branch| image.loaded(branch))
            .collect()
    }
}

/// From Volta on. Older GPUs have 8, so this still lands on instructions.
pub(crate) const INSTRUCTION_BYTES: u64 = 16;

/// Where the named function's body starts or, with no name, that of each function. Only those
/// with lines count.
fn bodies<'a>(image: &'a Image, name: Option<&'a str>) -> impl Iterator<Item = u64> + 'a {
    let module = &image.module;
    let functions = module
        .symbols()
        .iter()
        .filter(move |s| s.is_function && !s.is_kernel && name.is_none_or(|name| *s.name == *name));
    let entries =
        functions.map(|symbol| symbol.range.start).filter(|&entry| module.line_at(entry).is_some());
    entries.map(|entry| image.loaded(module.after_prologue(entry)))
}
