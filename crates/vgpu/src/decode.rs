//! Turns a PTX function into operations. An instruction that is not understood in every part
//! becomes one that stops and says so.

mod atomics;
mod bits;
mod compare;
mod control;
mod convert;
mod floats;
mod form;
mod frame;
mod integers;
mod operands;
mod textures;
mod transfers;
mod video;
mod warps;

use std::collections::{BTreeSet, HashMap};

use form::Form;
pub use form::Type;
use frame::Frame;
pub use frame::{Layout, Named};
pub use operands::{Constants, literal};
use ptx::syntax::{self, Instruction, Operand, Statement};

use crate::code::{Code, Op, Other, Slot};
use crate::image::KeptCopy;
use crate::program::{Function, Origin, Program, Symbols};

/// What the addresses of one program's code allow.
const MAX_OPS: usize = 1 << 28;

/// What is not supported, if there is more to say than the instruction's name.
struct Unsupported(Option<String>);
const UNKNOWN: Unsupported = Unsupported(None);
type Result<T = ()> = std::result::Result<T, Unsupported>;

pub struct Context<'a> {
    pub module: usize,
    pub symbols: &'a Symbols<'a>,
    pub library_files: &'a BTreeSet<u32>,
    pub frame_alignment: u32,
    /// In the order of their instructions.
    pub copies: &'a [KeptCopy],
}

struct Decoder<'a> {
    context: &'a Context<'a>,
    program: &'a mut Program,
    constants: &'a mut Constants,
    function: Function,
    frame: Frame<'a>,
    /// Of the instruction at hand.
    guard: Option<(Slot, u32)>,
}

/// Adds a function to the program. An error is part of a sentence.
pub fn function<'a>(
    source: &'a syntax::Function<'a>,
    context: &'a Context<'a>,
    program: &'a mut Program,
    constants: &'a mut Constants,
) -> std::result::Result<Layout, String> {
    let (body, start) = (source.body.as_deref().unwrap_or_default(), program.ops.len() as u32);
    let directive = |name| source.directives.iter().find(|it| it.0 == name).map(|it| it.1.clone());
    let file = body.iter().find_map(|it| {
        if let Statement::Location(at) = it { Some(at.position.file) } else { None }
    });
    let mut function = Function {
        name: source.name.to_owned(),
        module: context.module,
        is_kernel: source.is_kernel,
        is_library: file.is_none_or(|file| context.library_files.contains(&file)),
        max_threads: directive(".maxntid")
            .map(|sides| sides.into_iter().fold(1, u64::saturating_mul)),
        required_block: directive(".reqntid"),
        needs_cluster: directive(".reqnctapercluster")
            .is_some_and(|sides| sides.iter().any(|&side| side > 1)),
        ..Function::default()
    };
    let too_large = || format!("the frame of {} takes more than 8 MiB", source.name);
    let frame = Frame::new(source, context, &mut function).ok_or_else(too_large)?;
    let mut decoder = Decoder { context, program, constants, function, frame, guard: None };
    let starts = decoder.body(body).ok_or_else(too_large)?;
    let Decoder { mut function, frame, program, .. } = decoder;
    if program.ops.len() > MAX_OPS {
        return Err(format!("it has more than {MAX_OPS} instructions"));
    }
    // Until here, branches have named instructions.
    for op in &mut program.ops[start as usize..] {
        match &mut op.code {
            Code::Branch(target) => *target = starts[*target as usize],
            Code::Other(other) => {
                if let Other::Jump(targets) = &mut **other {
                    targets.iter_mut().for_each(|target| *target = starts[*target as usize]);
                }
            }
            _ => {}
        }
    }
    function.code = start..program.ops.len() as u32;
    function.frame_rows = frame.rows().next_multiple_of(context.frame_alignment / 4);
    program.functions.push(function);
    Ok(frame.into_layout(starts))
}

impl<'a> Decoder<'a> {
    /// Returns where each instruction starts, and the return that is added after them. `None` if
    /// the frame grows too large.
    fn body(&mut self, body: &'a [Statement<'a>]) -> Option<Vec<u32>> {
        let (mut starts, mut lines, mut line) = (Vec::new(), HashMap::new(), None);
        let mut copies = self.context.copies.iter().peekable();
        for statement in body {
            let instruction = match statement {
                Statement::Instruction(instruction) => instruction,
                Statement::Location(at) => {
                    let call = at.inlined.map(|it| (it.call.file, it.call.line));
                    line = (at.position.line != 0).then_some((
                        at.position.file,
                        at.position.line,
                        call,
                    ));
                    continue;
                }
                other => {
                    self.frame.declare(other)?;
                    continue;
                }
            };
            let start = self.program.ops.len() as u32;
            for is_after in [false, true] {
                while let Some(copy) =
                    copies.next_if(|it| it.instruction == starts.len() && it.is_after == is_after)
                {
                    if let Some(Named::Register { slot, .. }) = self.frame.find(&copy.register) {
                        self.emit(Code::Move64, self.frame.kept(copy.number), &[slot]);
                    }
                }
                if !is_after {
                    self.instruction_or_stop(instruction);
                }
            }
            let span = instruction.span.start as u32..instruction.span.end as u32;
            self.close_instruction(
                start,
                Origin {
                    span,
                    line: line.map_or(start, |line| *lines.entry(line).or_insert(start)),
                },
            );
            starts.push(start);
        }
        let end = self.program.ops.len() as u32;
        self.emit_other(Other::Return, Slot(0), &[]);
        self.close_instruction(end, Origin { span: 0..0, line: end });
        starts.push(end);
        Some(starts)
    }

    fn close_instruction(&mut self, start: u32, origin: Origin) {
        if self.program.ops.len() == start as usize {
            self.emit(Code::Move, self.frame.sink(), &[self.frame.sink()]);
        }
        self.program.ops[start as usize].starts_instruction = true;
        self.program.origins.resize(self.program.ops.len(), origin);
    }

    fn instruction_or_stop(&mut self, instruction: &'a Instruction<'a>) {
        self.frame.forget_temporaries();
        let guarded = self.set_guard(instruction);
        let start = self.program.ops.len();
        let mut form = Form::of(instruction);
        let outcome =
            guarded.and_then(|()| self.instruction(&mut form)).and_then(|()| form.finish());
        if let Err(Unsupported(what)) = outcome {
            self.program.ops.truncate(start);
            let what = what.unwrap_or_else(|| format!("the instruction `{}`", instruction.opcode));
            self.emit_other(Other::Unsupported(what), Slot(0), &[]);
        }
        self.guard = None;
    }

    fn set_guard(&mut self, instruction: &Instruction<'_>) -> Result {
        let (name, inverted) = match instruction.guard {
            Some(Operand::Name(name, _)) => (name, 0),
            Some(Operand::Not(name)) => (name, u32::MAX),
            _ => return Ok(()),
        };
        let mut slot = self.source(&Operand::Name(name, 0), Type::PREDICATE)?;
        // The instruction may change its own guard, between two of its operations.
        if matches!(instruction.operands.first(), Some(Operand::Pair(..))) {
            slot = self.compute(Code::Move, &[slot])?;
        }
        self.guard = Some((slot, inverted));
        Ok(())
    }

    fn instruction(&mut self, form: &mut Form<'a>) -> Result {
        match form.name {
            "mov" | "cvta" | "isspacep" | "ld" | "ldu" | "st" | "cp" | "prefetch" | "prefetchu"
            | "createpolicy" => self.transfer(form),
            "atom" | "red" => self.atomic(form),
            "mbarrier" => self.memory_barrier(form),
            "cvt" => self.convert(form),
            "setp" | "set" | "selp" | "slct" | "testp" => self.compare(form),
            "tex" | "tld4" | "suld" | "sust" => self.texture(form),
            "bar" | "barrier" => self.barrier(form),
            "shfl" | "vote" | "match" | "redux" | "activemask" | "elect" => self.collective(form),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "membar" | "fence"
            | "nanosleep" | "griddepcontrol" | "pmevent" => self.control(form),
            "and" | "or" | "xor" | "not" | "cnot" | "shl" | "shr" | "shf" | "lop3" | "popc"
            | "clz" | "brev" | "bfind" | "bfe" | "bfi" | "bmsk" | "szext" | "fns" | "prmt" => {
                self.bitwise(form)
            }
            name if name.starts_with('v') => self.video(form),
            _ if form.ty(0)?.format().is_some() => self.float(form),
            _ => self.integer(form),
        }
    }

    fn emit(&mut self, code: Code, target: Slot, sources: &[Slot]) {
        let sources = std::array::from_fn(|index| sources.get(index).copied().unwrap_or_default());
        let (guard, has_breakpoint, starts_instruction) = (self.guard, false, false);
        self.program.ops.push(Op {
            code,
            target,
            sources,
            guard,
            has_breakpoint,
            starts_instruction,
        });
    }

    fn emit_other(&mut self, other: Other, target: Slot, sources: &[Slot]) {
        self.emit(Code::Other(Box::new(other)), target, sources);
    }

    /// Into a temporary.
    fn compute(&mut self, code: Code, sources: &[Slot]) -> Result<Slot> {
        let target = self.frame.temporary()?;
        self.emit(code, target, sources);
        Ok(target)
    }
}
