//! Where a step through one function's code ends, on any processor.

use std::collections::BTreeSet;

use debuginfo::{FileAddr, Module, Position};

use crate::stack::{Activation, Frame};

#[derive(Clone)]
pub(crate) struct LineStep {
    /// `step` rather than `next`.
    pub enters_calls: bool,
    /// `finish` out of an inlined call, rather than to another line.
    leaves_frame: bool,
    /// The real function, and the inlined calls down to the frame that is stepped.
    chain: Vec<u64>,
    position: Option<Position>,
}

#[derive(Clone, Copy)]
pub(crate) struct Landing {
    /// Inlined calls that start here, and that the thread is to be shown as about to make.
    pub hidden: usize,
    pub changed_frame: bool,
}

/// What the code at one address does, as far as a step cares.
pub(crate) struct Onward {
    pub successors: Vec<FileAddr>,
    /// The thread must be stopped before it runs this, since what follows is not known.
    pub needs_stop: bool,
}

/// The code that a thread can run before its step ends.
pub(crate) struct Region {
    pub inside: BTreeSet<FileAddr>,
    pub exits: BTreeSet<FileAddr>,
    pub loops_to_start: bool,
}

impl LineStep {
    pub fn of(frame: &Frame, enters_calls: bool) -> Option<Self> {
        Self::within(&frame.activation, frame.inline_depth + 1, enters_calls)
    }

    pub fn out_of(frame: &Frame) -> Option<Self> {
        Some(Self { leaves_frame: true, ..Self::of(frame, false)? })
    }

    fn within(activation: &Activation, depth: usize, enters_calls: bool) -> Option<Self> {
        let (image, address) = activation.code()?;
        let mut frames = image.module.frames_at(address);
        frames.truncate(depth);
        let position = frames.last()?.position.clone();
        Some(Self {
            enters_calls,
            leaves_frame: false,
            chain: frames.iter().map(|f| f.identity).collect(),
            position,
        })
    }

    /// Carries the step on in a caller that the thread has just come back to. It ends at once if
    /// that is at the start of a statement.
    pub fn resume_in(&mut self, module: &Module, pc: FileAddr) -> Option<Landing> {
        let call = module.frames_at(FileAddr(pc.0 - 1));
        (self.chain, self.position) = (call.iter().map(|frame| frame.identity).collect(), None);
        if self.leaves_frame {
            return Some(Landing { hidden: 0, changed_frame: true });
        }
        let landing = self.landing(module, pc);
        self.position = call.last()?.position.clone();
        landing
    }

    /// `Some` if the step ends at this address of the activation that it is in.
    pub fn landing(&self, module: &Module, pc: FileAddr) -> Option<Landing> {
        let row = module.line_at(pc).filter(|row| row.position.is_some())?;
        if !self.leaves_frame && (row.range.start != pc || !row.is_statement) {
            return None;
        }
        let frames = module.frames_at(pc);
        let shared = frames
            .iter()
            .zip(&self.chain)
            .take_while(|(frame, own)| frame.identity == **own)
            .count();
        let shown = if shared < self.chain.len() {
            shared.max(1)
        } else if self.leaves_frame {
            return None;
        } else if frames[shared - 1].position != self.position {
            shared
        } else if self.enters_calls && frames.len() > shared {
            shared + 1
        } else {
            return None;
        };
        Some(Landing {
            hidden: frames.len() - shown,
            changed_frame: shown != self.chain.len() || shared != shown,
        })
    }

    /// Follows the code from `start`. `onward` gives `None` where it can't.
    pub fn region(
        &self,
        module: &Module,
        start: FileAddr,
        onward: &dyn Fn(FileAddr) -> Option<Onward>,
    ) -> Option<Region> {
        let function = module.function_ranges(start);
        let mut region =
            Region { inside: [start].into(), exits: BTreeSet::new(), loops_to_start: false };
        let mut pending = onward(start)?.successors;
        while let Some(address) = pending.pop() {
            region.loops_to_start |= address == start;
            if region.inside.contains(&address) || region.exits.contains(&address) {
                continue;
            }
            let is_outside = !function.iter().any(|range| range.contains(&address));
            if is_outside || self.landing(module, address).is_some() {
                region.exits.insert(address);
                continue;
            }
            match onward(address)? {
                Onward { needs_stop: true, .. } => region.exits.insert(address),
                Onward { successors, .. } => {
                    pending.extend(successors);
                    region.inside.insert(address)
                }
            };
        }
        Some(region)
    }
}
