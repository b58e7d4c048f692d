//! Call stacks, on the host and on the GPU.

mod unwind;

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use debuginfo::cfi::{Rule, Rules};
use debuginfo::location::RegisterNumber;
use debuginfo::{FileAddr, SourceFrame, device};
use expr::Unavailable;

use crate::evaluation::View;
use crate::images::Image;
use crate::stepping::ptx_flow::PtxFlow;
use crate::target::{Target, Thread};

/// No stack is followed further.
pub(crate) const MAX_FRAMES: usize = 1_000_000;
/// How far out to look for a frame of the user's. Thrust nests its calls deeply.
pub(crate) const MAX_LIBRARY_FRAMES: usize = 48;
/// The GPU's stack pointer is R1.
pub(crate) const GPU_STACK_POINTER: u32 = 1;

/// Where a caller's register is kept.
#[derive(Clone, Copy)]
pub(crate) enum Saved {
    Register(RegisterNumber),
    /// On the GPU, in local memory.
    Memory(u64),
    Value(u64),
}

/// One call of a real function.
pub(crate) struct Activation {
    pub pc: u64,
    /// Whether `pc` is a return address, which may lie past the call's line or scope.
    pub is_suspended: bool,
    pub image: Option<Rc<Image>>,
    /// Where a faulted thread really is, when `pc` is the instruction that faulted.
    pub ran_to: Option<u64>,
    /// `None` for the innermost call. In the others, a register that is not here is lost.
    saved: Option<BTreeMap<RegisterNumber, Saved>>,
}

#[derive(Clone)]
pub(crate) struct Frame {
    pub thread: Thread,
    pub level: usize,
    pub activation: Rc<Activation>,
    /// `None` outside all known code.
    pub source: Option<SourceFrame>,
    /// How many inlined calls lie between the real function and this frame.
    pub inline_depth: usize,
    /// Whether the frame is at a call that was inlined.
    pub has_inlined_callee: bool,
}

pub(crate) struct Stack {
    pub frames: Vec<Frame>,
    /// Why there may be more callers.
    pub cut_short: Option<String>,
}

/// The thread and frame that commands apply to.
#[derive(Clone)]
pub(crate) struct Selection {
    pub thread: Thread,
    pub level: usize,
    /// Inlined calls that start at the thread's address, and that it is shown not to have entered.
    pub hidden: usize,
}

impl Selection {
    pub fn of(thread: Thread) -> Self {
        Self { thread, level: 0, hidden: 0 }
    }
}

impl Activation {
    /// The image, and the address in it that tells the line and scope.
    pub fn code(&self) -> Option<(&Rc<Image>, FileAddr)> {
        let image = self.image.as_ref()?;
        Some((image, image.in_file(self.pc.wrapping_sub(self.is_suspended.into()))))
    }

    pub fn has_lines(&self) -> bool {
        self.code().is_some_and(|(image, address)| image.module.line_at(address).is_some())
    }

    pub fn rules(&self) -> Option<Rc<Rules>> {
        let (image, address) = self.code()?;
        image.module.frame_rules(self.ran_to.map_or(address, |pc| image.in_file(pc)))
    }

    pub fn saved(&self, register: RegisterNumber) -> Result<Saved, Unavailable> {
        match &self.saved {
            None => Ok(Saved::Register(register)),
            Some(saved) => saved.get(&register).copied().ok_or(Unavailable::OptimizedOut),
        }
    }

    pub fn is_main(&self) -> bool {
        let symbol = self.code().and_then(|(image, address)| image.module.symbol_at(address));
        symbol.is_some_and(|symbol| &*symbol.name == "main")
    }

    pub fn is_kernel(&self) -> bool {
        self.code().is_some_and(|(image, address)| {
            image.module.symbol_at(address).is_some_and(|s| s.is_kernel)
        })
    }
}

impl Target {
    pub fn activation_at(&self, thread: &Thread, pc: u64) -> Activation {
        let image = self.images.at(thread.side(), pc).cloned();
        Activation { pc, is_suspended: false, image, ran_to: None, saved: None }
    }

    pub fn innermost(&self, thread: &Thread) -> Result<Activation> {
        let (warp, lane) = match thread {
            Thread::Host(tid) => {
                return Ok(self.activation_at(thread, self.process()?.registers(*tid)?.pc()));
            }
            Thread::Gpu(warp, lane) => (warp, *lane),
        };
        let actual = self.activation_at(thread, warp.pc(lane));
        Ok(match warp.fault.and_then(|fault| fault.pc).filter(|_| warp.is_active(lane)) {
            Some(pc) if can_be_shown_at(&actual, pc) => {
                Activation { pc, ran_to: Some(actual.pc), ..actual }
            }
            _ => actual,
        })
    }

    /// A GPU thread's return addresses, innermost first.
    pub fn return_addresses(&self, thread: &Thread, innermost: &Activation) -> Result<Vec<u64>> {
        match thread {
            // Asking makes the driver fetch all of the GPU's registers.
            Thread::Gpu(warp, lane) if !innermost.is_kernel() => {
                Ok(self.gpu()?.backend.return_addresses(warp.lane(*lane))?)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// At most `limit` frames.
    pub fn stack(&self, selection: &Selection, limit: usize) -> Result<Stack> {
        let thread = &selection.thread;
        let mut activation = Rc::new(self.innermost(thread)?);
        let (mut frames, mut returns, mut hidden) = (Vec::new(), None, selection.hidden);
        let cut_short = loop {
            let sources = activation.code().map(|(image, address)| image.module.frames_at(address));
            let sources: Vec<_> =
                sources.map_or(vec![None], |all| all.into_iter().map(Some).collect());
            let (count, is_main) = (sources.len(), activation.is_main());
            for (inline_depth, source) in
                sources.into_iter().enumerate().rev().skip(hidden.min(count - 1))
            {
                let (thread, activation, level) =
                    (thread.clone(), activation.clone(), frames.len());
                let has_inlined_callee = inline_depth + 1 < count;
                frames.push(Frame {
                    thread,
                    level,
                    activation,
                    source,
                    inline_depth,
                    has_inlined_callee,
                });
            }
            hidden = 0;
            if is_main || frames.len() >= limit {
                break None;
            } else if frames.len() >= MAX_FRAMES {
                break Some(format!("the stack is more than {MAX_FRAMES} frames deep"));
            }
            let caller = match thread {
                Thread::Host(_) => self.host_caller(thread, &activation),
                Thread::Gpu(..) => {
                    if returns.is_none() {
                        returns = Some(self.return_addresses(thread, &activation)?.into_iter());
                    }
                    Ok(returns
                        .as_mut()
                        .and_then(Iterator::next)
                        .map(|pc| self.gpu_caller(thread, &activation, pc)))
                }
            };
            match caller {
                Ok(Some(caller)) => activation = Rc::new(caller),
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            }
        };
        frames.truncate(limit);
        Ok(Stack { frames, cut_short })
    }

    /// The innermost frame in the user's own code, or else the innermost with lines.
    pub fn users_frame(&self, thread: Thread) -> Selection {
        let selection = Selection::of(thread);
        let frames = self.stack(&selection, MAX_LIBRARY_FRAMES).map_or(Vec::new(), |it| it.frames);
        let is_users = |frame: &Frame| {
            let code = frame.activation.code().zip(frame.source.as_ref());
            code.is_some_and(|((image, pc), source)| image.is_users(pc, source))
        };
        let with_lines = || frames.iter().position(|frame| frame.activation.has_lines());
        Selection {
            level: frames.iter().position(is_users).or_else(with_lines).unwrap_or(0),
            ..selection
        }
    }

    /// The GPU keeps the return addresses itself, so only the registers need the tables.
    fn gpu_caller(&self, thread: &Thread, callee: &Activation, pc: u64) -> Activation {
        let (view, mut saved) = (View::of(self, thread, callee), BTreeMap::new());
        if let (Some(rules), Ok(frame_address)) = (callee.rules(), view.canonical_frame_address()) {
            apply(&rules, &view, callee, frame_address, &mut saved);
            saved.insert(device::hardware_register(GPU_STACK_POINTER), Saved::Value(frame_address));
        }
        Activation { is_suspended: true, saved: Some(saved), ..self.activation_at(thread, pc) }
    }
}

fn apply(
    rules: &Rules,
    view: &View<'_>,
    callee: &Activation,
    frame_address: u64,
    saved: &mut BTreeMap<RegisterNumber, Saved>,
) {
    for (&register, rule) in &rules.registers {
        let place = match rule {
            Rule::Undefined => None,
            Rule::SameValue => callee.saved(register).ok(),
            Rule::InRegister(other) => callee.saved(*other).ok(),
            Rule::AtOffset(offset) => {
                Some(Saved::Memory(frame_address.wrapping_add_signed(*offset)))
            }
            Rule::IsOffset(offset) => {
                Some(Saved::Value(frame_address.wrapping_add_signed(*offset)))
            }
            Rule::AtExpression(code) => {
                view.unwinding_address(code, Some(frame_address)).ok().map(Saved::Memory)
            }
            Rule::IsExpression(code) => {
                view.unwinding_address(code, Some(frame_address)).ok().map(Saved::Value)
            }
        };
        match place {
            Some(place) => saved.insert(register, place),
            None => saved.remove(&register),
        };
    }
}

/// A thread is put back at its faulting instruction only if its variables can be trusted there:
/// the code that it has run since must be straight, so that we know what it overwrote.
fn can_be_shown_at(actual: &Activation, fault: u64) -> bool {
    let Some((image, pc)) = actual.code() else { return false };
    let (fault, function) =
        (image.in_file(fault), |at| image.module.symbol_at(at).map(|s| s.range.start));
    function(fault) == function(pc)
        && (image.module.register_map(pc).is_none()
            || PtxFlow::at(image, pc).is_some_and(|flow| flow.is_straight(fault, pc)))
}
