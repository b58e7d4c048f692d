//! Steps a host thread while the others run.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use debuginfo::FileAddr;
use host::Tid;
use host::cpu::{Cpu, Flow, Native};

use super::line::{LineStep, Onward};
use super::{Arrival, Course, Goal};
use crate::evaluation::View;
use crate::images::{Image, Side};
use crate::stack::{Activation, Selection};
use crate::target::{Target, Thread};

const CATCH: &str = "__cxa_begin_catch";
/// glibc's own jumps, as out of a failing `dlopen`, don't go through these and need no watching.
const LONG_JUMPS: [&str; 4] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"];
/// How many instructions a long jump may take to land.
const MAX_JUMP_STEPS: u32 = 10_000;

pub(crate) enum Action {
    /// With [`HostStep::traps`] planted.
    Run,
    StepInstruction,
    Arrive(Arrival),
}

/// An address to come back to, and the stack pointer that tells it from a deeper call's.
#[derive(Clone, Copy)]
struct Return {
    address: u64,
    stack_pointer: u64,
}

#[derive(Clone, Copy)]
enum Phase {
    /// In the frame that is being stepped.
    Within,
    /// A call was just made, and may be on its way through the PLT and the loader.
    Calling { back: Return, is_in_stub: bool },
    /// Running a callee's prologue.
    Entering { body: u64, back: Return },
    /// `is_same_frame` if it leads back to the frame that is being stepped.
    Returning { to: Return, is_same_frame: bool },
    /// A handler has caught an exception, at or above the frame.
    Catching(Return),
}

pub(crate) struct HostStep {
    pub tid: Tid,
    goal: Goal,
    phase: Phase,
    /// The frame's canonical address, where the unwind tables give one, and its function.
    frame: Option<u64>,
    function: Option<u64>,
    changed_frame: bool,
    /// The stack pointer at a long jump's entry, and the instructions that it has left.
    jump: Option<(u64, u32)>,
    exits: BTreeSet<u64>,
    catches: BTreeSet<u64>,
    long_jumps: BTreeSet<u64>,
}

/// The thread as it is now.
struct Now<'a> {
    target: &'a Target,
    thread: Thread,
    activation: Activation,
    stack_pointer: u64,
}

impl<'a> Now<'a> {
    fn read(target: &'a Target, tid: Tid) -> Result<Self> {
        let (thread, stack_pointer) =
            (Thread::Host(tid), target.process()?.registers(tid)?.stack_pointer());
        Ok(Self { activation: target.innermost(&thread)?, target, thread, stack_pointer })
    }

    fn frame_of(&self, activation: &Activation) -> Option<u64> {
        View::of(self.target, &self.thread, activation).canonical_frame_address().ok()
    }

    fn return_to(&self, caller: &Activation) -> Result<Return> {
        let view = View::of(self.target, &self.thread, caller);
        Ok(Return {
            address: caller.pc,
            stack_pointer: view.word(caller.saved(Native::STACK_POINTER.into())?)?,
        })
    }

    fn has_reached(&self, back: Return) -> bool {
        self.activation.pc == back.address && self.stack_pointer >= back.stack_pointer
    }

    fn instruction(&self) -> Result<host::cpu::Instruction> {
        let pc = self.activation.pc;
        self.target
            .process()?
            .instruction_at(pc)
            .with_context(|| format!("No valid instruction is at {pc:#x}."))
    }
}

fn function_of(activation: &Activation) -> Option<u64> {
    let (image, address) = activation.code()?;
    Some(image.loaded(image.module.function_ranges(address).first()?.start))
}

impl HostStep {
    pub fn start(target: &Target, tid: Tid, course: Course) -> Result<(Self, Action)> {
        let now = Now::read(target, tid)?;
        let own = &course.frames.last().context("No stack.")?.activation;
        let mut step = Self {
            tid,
            goal: course.goal,
            phase: Phase::Within,
            frame: now.frame_of(own),
            function: function_of(own),
            changed_frame: false,
            jump: None,
            exits: BTreeSet::new(),
            catches: BTreeSet::new(),
            long_jumps: BTreeSet::new(),
        };
        step.find_escapes(target);
        let action = if let Goal::Instruction = step.goal {
            Action::StepInstruction
        } else if std::rc::Rc::ptr_eq(own, &course.frames[0].activation) {
            step.leave_line(&now)?
        } else {
            step.changed_frame = true;
            step.run_in(Phase::Returning { to: now.return_to(own)?, is_same_frame: true })
        };
        Ok((step, action))
    }

    /// Finds the ways by which a frame can be left other than by returning. A library that is
    /// loaded during the step may bring more.
    pub fn find_escapes(&mut self, target: &Target) {
        if !matches!(self.goal, Goal::Instruction) {
            let all = |names: &[&str]| {
                target
                    .images
                    .on(Side::Host)
                    .flat_map(|image| names.iter().filter_map(|name| image.address_of(name)))
                    .collect()
            };
            (self.catches, self.long_jumps) = (all(&[CATCH]), all(&LONG_JUMPS));
        }
    }

    pub fn traps(&self) -> impl Iterator<Item = u64> {
        self.exits.iter().chain(&self.catches).chain(&self.long_jumps).copied()
    }

    /// The thread is at a trap, or has made the instruction step that was asked for.
    pub fn advance(&mut self, target: &Target, was_stepped: bool) -> Result<Action> {
        let now = Now::read(target, self.tid)?;
        let pc = now.activation.pc;
        if let Goal::Instruction = self.goal {
            let changed_frame = function_of(&now.activation) != self.function;
            return Ok(if was_stepped {
                Action::Arrive(Arrival::Stepped { hidden: 0, changed_frame })
            } else {
                Action::Run
            });
        }
        if self.jump.is_none() && self.long_jumps.contains(&pc) {
            self.jump = Some((now.stack_pointer, MAX_JUMP_STEPS));
        }
        if let Some((entry, left)) = self.jump.take() {
            return self.follow_jump(&now, entry, left);
        }
        if self.catches.contains(&pc)
            && !matches!(self.phase, Phase::Calling { .. })
            && let Ok(Some(handler)) = target.host_caller(&now.thread, &now.activation)
            && self.is_at_or_above(&now, &handler)?
        {
            self.changed_frame |= now.frame_of(&handler) != self.frame;
            return Ok(self.run_in(Phase::Catching(now.return_to(&handler)?)));
        }
        if !was_stepped && !self.exits.contains(&pc) {
            return Ok(Action::Run);
        }
        match self.phase {
            Phase::Within => self.compare_frames(&now),
            Phase::Calling { back, .. } | Phase::Entering { back, .. } if now.has_reached(back) => {
                self.compare_frames(&now)
            }
            Phase::Calling { back, is_in_stub } => self.enter(&now, back, is_in_stub),
            Phase::Entering { body, .. } if pc == body => Ok(entered(&now)),
            Phase::Returning { to, is_same_frame } if now.has_reached(to) => match &self.goal {
                Goal::Return(ty) => Ok(Action::Arrive(Arrival::Returned(ty.clone()))),
                _ if is_same_frame => self.judge(&now),
                _ => self.carry_on_in_caller(&now),
            },
            Phase::Catching(handler) if now.has_reached(handler) => Ok(self.arrive(0, false)),
            _ => Ok(Action::Run),
        }
    }

    fn run_in(&mut self, phase: Phase) -> Action {
        self.phase = phase;
        self.exits = match phase {
            Phase::Within => return Action::Run,
            Phase::Entering { body, back } => [body, back.address].into(),
            Phase::Calling { back: to, .. } | Phase::Returning { to, .. } | Phase::Catching(to) => {
                [to.address].into()
            }
        };
        Action::Run
    }

    fn arrive(&self, hidden: usize, changed_frame: bool) -> Action {
        Action::Arrive(Arrival::Stepped {
            hidden,
            changed_frame: changed_frame || self.changed_frame,
        })
    }

    /// A frame that can't be unwound is judged by its stack pointer, and never taken to be gone.
    fn is_at_or_above(&self, now: &Now<'_>, other: &Activation) -> Result<bool> {
        let Some(own) = self.frame else { return Ok(function_of(other) == self.function) };
        Ok(now.frame_of(other).unwrap_or(now.return_to(other)?.stack_pointer) >= own)
    }

    /// The jump has landed once the stack pointer has risen, and the pc has left the C library.
    fn follow_jump(&mut self, now: &Now<'_>, entry: u64, left: u32) -> Result<Action> {
        let is_in_library = now
            .activation
            .image
            .as_ref()
            .is_some_and(|image| image.address_of(LONG_JUMPS[0]).is_some());
        // With a link register, a jump within one frame lands at the stack pointer that it began with.
        let has_risen = now.stack_pointer >= entry + Native::return_address_depth();
        if !has_risen
            || is_in_library && (now.stack_pointer == entry || !now.activation.has_lines())
        {
            self.jump = left.checked_sub(1).map(|left| (entry, left));
            return Ok(if self.jump.is_some() { Action::StepInstruction } else { Action::Run });
        }
        if !self.is_at_or_above(now, &now.activation)? {
            return Ok(Action::Run);
        }
        self.changed_frame |= now.frame_of(&now.activation) != self.frame;
        self.resume_here(now)
    }

    fn compare_frames(&mut self, now: &Now<'_>) -> Result<Action> {
        let (frame, is_same_function) =
            (now.frame_of(&now.activation), function_of(&now.activation) == self.function);
        if !self.is_at_or_above(now, &now.activation)? && self.frame.is_some() {
            // A recursive call, or a signal handler. The traps are still in place.
            return Ok(Action::Run);
        }
        if frame == self.frame && is_same_function {
            return self.judge(now);
        }
        let is_tail_call = frame == self.frame && frame.is_some();
        match now.target.host_caller(&now.thread, &now.activation) {
            Ok(Some(caller)) if is_tail_call && self.line()?.enters_calls => {
                self.enter(now, now.return_to(&caller)?, false)
            }
            Ok(Some(caller)) if is_tail_call => {
                Ok(self
                    .run_in(Phase::Returning { to: now.return_to(&caller)?, is_same_frame: false }))
            }
            _ => self.carry_on_in_caller(now),
        }
    }

    fn carry_on_in_caller(&mut self, now: &Now<'_>) -> Result<Action> {
        self.changed_frame = true;
        self.resume_here(now)
    }

    /// Makes the innermost frame that has lines the one that is stepped.
    fn resume_here(&mut self, now: &Now<'_>) -> Result<Action> {
        let frames = now.target.frames_to_a_line(&Selection::of(now.thread.clone())).ok().flatten();
        let (Goal::Line(line), Some([.., own])) = (&mut self.goal, frames.as_deref()) else {
            return Ok(self.arrive(0, false));
        };
        (self.frame, self.function) = (now.frame_of(&own.activation), function_of(&own.activation));
        let Some((image, pc)) = now.activation.code().filter(|_| now.activation.has_lines()) else {
            return Ok(self.run_in(Phase::Returning {
                to: now.return_to(&own.activation)?,
                is_same_frame: false,
            }));
        };
        match line.resume_in(&image.module, pc) {
            Some(landing) => Ok(self.arrive(landing.hidden, landing.changed_frame)),
            None => self.leave_line(now),
        }
    }

    fn line(&self) -> Result<&LineStep> {
        if let Goal::Line(line) = &self.goal {
            Ok(line)
        } else {
            anyhow::bail!("internal error: the step has no line")
        }
    }

    fn judge(&mut self, now: &Now<'_>) -> Result<Action> {
        let (image, pc) = now.activation.code().context("The thread has left all known code.")?;
        match self.line()?.landing(&image.module, pc) {
            Some(landing) => Ok(self.arrive(landing.hidden, landing.changed_frame)),
            None => self.leave_line(now),
        }
    }

    fn leave_line(&mut self, now: &Now<'_>) -> Result<Action> {
        let (image, start) =
            now.activation.code().context("The thread has left all known code.")?;
        let (line, instruction, pc) = (self.line()?, now.instruction()?, now.activation.pc);
        if line.enters_calls && instruction.flow == Flow::Call {
            let back =
                Return { address: pc + instruction.length, stack_pointer: now.stack_pointer };
            self.run_in(Phase::Calling { back, is_in_stub: false });
            return Ok(Action::StepInstruction);
        }
        let onward = |address| onward(now.target, image, address, line.enters_calls);
        let is_atomic = now.target.process()?.atomic_sequence(pc).is_some();
        let region = line
            .region(&image.module, start, &onward)
            .filter(|_| instruction.flow != Flow::Indirect && !is_atomic);
        self.phase = Phase::Within;
        // With a trap here, the step goes on even if a signal's handler runs first.
        self.exits = region.as_ref().map_or([pc].into(), |region| {
            region.exits.iter().map(|&exit| image.loaded(exit)).collect()
        });
        Ok(if region.is_some() { Action::Run } else { Action::StepInstruction })
    }

    /// Stops in a callee that has lines, and comes back out of any other.
    fn enter(&mut self, now: &Now<'_>, back: Return, was_in_stub: bool) -> Result<Action> {
        let Some((image, pc)) = now.activation.code() else { return Ok(self.skip_call(back)) };
        if now.activation.has_lines() && !image.is_stand_in(pc) {
            let is_entry = function_of(&now.activation) == Some(now.activation.pc);
            let body = if is_entry { image.module.after_prologue(pc) } else { pc };
            return Ok(if body == pc {
                entered(now)
            } else {
                self.run_in(Phase::Entering { body: image.loaded(body), back })
            });
        }
        let is_in_plt =
            image.module.code_section_at(pc).is_some_and(|(name, _)| name.starts_with(".plt"));
        let is_in_loader = now
            .target
            .hooks
            .interpreter
            .as_ref()
            .is_some_and(|loader| std::rc::Rc::ptr_eq(loader, image));
        if !(is_in_plt || is_in_loader && was_in_stub) {
            return Ok(self.skip_call(back));
        }
        // The loader's trampoline is short, and the look-up that it calls is long.
        let instruction = now.instruction()?;
        self.run_in(Phase::Calling { back, is_in_stub: true });
        if instruction.flow != Flow::Call {
            return Ok(Action::StepInstruction);
        }
        self.exits.insert(now.activation.pc + instruction.length);
        Ok(Action::Run)
    }

    fn skip_call(&mut self, back: Return) -> Action {
        let is_same_frame = self.frame.is_none_or(|frame| back.stack_pointer < frame);
        self.run_in(Phase::Returning { to: back, is_same_frame })
    }
}

fn entered(now: &Now<'_>) -> Action {
    let inlined =
        now.activation.code().map_or(0, |(image, pc)| image.module.frames_at(pc).len() - 1);
    Action::Arrive(Arrival::Stepped { hidden: inlined, changed_frame: true })
}

fn onward(target: &Target, image: &Image, address: FileAddr, enters_calls: bool) -> Option<Onward> {
    let Some(instruction) = target.process().ok()?.instruction_at(image.loaded(address)) else {
        return Some(Onward { successors: Vec::new(), needs_stop: false });
    };
    let next = FileAddr(address.0 + instruction.length);
    let successors = match instruction.flow {
        Flow::Indirect => Vec::new(),
        Flow::Branch { target, conditional } => {
            [image.in_file(target)].into_iter().chain(conditional.then_some(next)).collect()
        }
        Flow::Continues | Flow::SystemCall | Flow::Call => vec![next],
    };
    let needs_stop =
        instruction.flow == Flow::Indirect || instruction.flow == Flow::Call && enters_calls;
    Some(Onward { successors, needs_stop })
}
