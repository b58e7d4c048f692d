//! Lays out a function's frame, and knows what its names mean in the block at hand.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use ptx::syntax::{self, Operand, Space, Statement, Variable};

use super::{Context, Result, UNKNOWN};
use crate::code::Slot;
use crate::program::Function;

/// Sixteen times the local memory that a real GPU gives a thread.
const MAX_ROWS: u64 = 2 << 20;
/// Each has two rows.
const TEMPORARIES: u32 = 12;

#[derive(Debug, Clone)]
pub enum Named {
    Register {
        slot: Slot,
        rows: u32,
    },
    /// Bytes of the frame.
    InFrame(Range<u32>),
    KernelParameter(u32),
    /// Instructions, by their number in the function.
    Labels(Vec<u32>),
}

/// What the debugger needs to know of a decoded function.
#[derive(Default)]
pub struct Layout {
    /// The first operation of each instruction.
    pub starts: Vec<u32>,
    /// Each with its first row and its number of rows.
    pub registers: Vec<(String, u32, u32)>,
    pub names: HashMap<String, Named>,
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Named>,
    /// By prefix: the first row, the rows of each register, and their count.
    numbered: HashMap<&'a str, (u32, u32, u32)>,
    first_row: u32,
}

pub struct Frame<'a> {
    scopes: Vec<Scope<'a>>,
    /// The blocks yet to open, with their labels.
    coming: VecDeque<Scope<'a>>,
    locals: VecDeque<Range<u32>>,
    /// The sink, the carry flag, the temporaries and the kept copies start here.
    scratch: u32,
    temporaries: u32,
    kept: u32,
    /// The names and prefixes of predicates.
    predicates: HashSet<&'a str>,
    next_row: u32,
    rows: u32,
    /// The bytes of the frame that `%SP` points to, if it always does.
    pub stack_pointer: Option<Range<u32>>,
}

fn place(end: &mut u32, variable: &Variable<'_>, least_alignment: u64) -> Option<Range<u32>> {
    let start = u64::from(*end).next_multiple_of(variable.alignment.max(least_alignment));
    *end = Some(start + variable.size).filter(|&end| end <= MAX_ROWS * 4)? as u32;
    Some(start as u32..*end)
}

impl<'a> Frame<'a> {
    /// `None`, here and below, if it would be too large.
    pub fn new(
        source: &'a syntax::Function<'a>,
        context: &Context<'_>,
        function: &mut Function,
    ) -> Option<Self> {
        let body = source.body.as_deref().unwrap_or_default();
        let mut coming = scopes_with_labels(body);
        let (mut outermost, mut end, mut launch_end) = (coming.pop_front()?, 0, 0);
        for (variables, ranges) in [
            (&source.results, &mut function.results),
            (&source.parameters, &mut function.parameters),
        ] {
            for variable in variables {
                let range = if source.is_kernel {
                    place(&mut launch_end, variable, 1)
                } else {
                    place(&mut end, variable, 4)
                }?;
                let named = match variable.space {
                    _ if source.is_kernel => Named::KernelParameter(range.start),
                    Space::Register => Named::Register {
                        slot: Slot(range.start / 4),
                        rows: range.len().div_ceil(4) as u32,
                    },
                    _ => Named::InFrame(range.clone()),
                };
                outermost.names.insert(variable.name, named);
                ranges.push(range);
            }
        }
        let (mut locals, mut depot) = (VecDeque::new(), None);
        for statement in body {
            if let Statement::Variable(variable) = statement
                && variable.space == Space::Local
            {
                locals.push_back(place(&mut end, variable, 4)?);
                depot = depot.or(locals
                    .back()
                    .cloned()
                    .filter(|_| variable.name.starts_with("__local_depot")));
            }
        }
        function.local_bytes = end;
        let (scratch, kept) =
            (end.div_ceil(4), context.copies.iter().map(|it| it.number + 1).max().unwrap_or(0));
        let next_row = scratch + 2 * (2 + TEMPORARIES + kept);
        let stack_pointer = depot.filter(|_| has_usual_prologue(body));
        Some(Self {
            scopes: vec![outermost],
            coming,
            locals,
            scratch,
            temporaries: 0,
            kept,
            predicates: HashSet::new(),
            next_row,
            rows: next_row,
            stack_pointer,
        })
    }

    pub fn declare(&mut self, statement: &'a Statement<'a>) -> Option<()> {
        match statement {
            Statement::Open => {
                self.scopes.push(Scope { first_row: self.next_row, ..self.coming.pop_front()? })
            }
            Statement::Close => self.next_row = self.scopes.pop()?.first_row,
            Statement::Variable(variable) => self.variable(variable)?,
            Statement::Targets(name, labels) => {
                let one = |label: &&str| {
                    if let Named::Labels(one) = self.find(label)? {
                        one.first().copied()
                    } else {
                        None
                    }
                };
                let all: Option<_> = labels.iter().map(one).collect();
                self.scopes.last_mut()?.names.extend(all.map(|all| (*name, Named::Labels(all))));
            }
            _ => {}
        }
        Some(())
    }

    fn variable(&mut self, variable: &'a Variable<'a>) -> Option<()> {
        let (scope, mut end) = (self.scopes.last_mut()?, self.next_row * 4);
        let rows = variable.size.div_ceil(4).min(MAX_ROWS) as u32;
        match (variable.space, variable.numbered) {
            (Space::Local, _) => {
                drop(scope.names.insert(variable.name, Named::InFrame(self.locals.pop_front()?)))
            }
            (Space::Parameter, _) => drop(
                scope.names.insert(variable.name, Named::InFrame(place(&mut end, variable, 4)?)),
            ),
            (Space::Register, numbered) => {
                if variable.ty == "pred" {
                    self.predicates.insert(variable.name);
                } else {
                    self.predicates.remove(variable.name);
                }
                let all =
                    u64::from(self.next_row) + u64::from(rows) * u64::from(numbered.unwrap_or(1));
                end = Some(all).filter(|&all| all <= MAX_ROWS)? as u32 * 4;
                match numbered {
                    Some(count) => {
                        _ = scope.numbered.insert(variable.name, (self.next_row, rows, count))
                    }
                    None => drop(scope.names.insert(
                        variable.name,
                        Named::Register { slot: Slot(self.next_row), rows },
                    )),
                }
            }
            _ => {}
        }
        self.next_row = end.div_ceil(4);
        self.rows = self.rows.max(self.next_row);
        Some(())
    }

    pub fn find(&self, name: &str) -> Option<Named> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered = |scope: &Scope<'_>| {
            let (&(first, rows, count), number) =
                (scope.numbered.get(prefix)?, name[prefix.len()..].parse().ok()?);
            (count > number).then(|| Named::Register { slot: Slot(first + rows * number), rows })
        };
        self.scopes
            .iter()
            .rev()
            .find_map(|scope| scope.names.get(name).cloned().or_else(|| numbered(scope)))
    }

    pub fn is_predicate(&self, operand: &Operand<'_>) -> bool {
        let (Operand::Name(name, _) | Operand::Not(name)) = operand else { return false };
        [name, name.trim_end_matches(|c: char| c.is_ascii_digit())]
            .iter()
            .any(|it| self.predicates.contains(it))
    }

    /// For results that nobody wants.
    pub fn sink(&self) -> Slot {
        Slot(self.scratch)
    }

    pub fn carry(&self) -> Slot {
        Slot(self.scratch + 2)
    }

    pub fn temporary(&mut self) -> Result<Slot> {
        self.temporaries += 1;
        if self.temporaries > TEMPORARIES {
            Err(UNKNOWN)
        } else {
            Ok(Slot(self.scratch + 2 * (1 + self.temporaries)))
        }
    }

    pub fn forget_temporaries(&mut self) {
        self.temporaries = 0;
    }

    pub fn kept(&self, number: u32) -> Slot {
        Slot(self.scratch + 2 * (2 + TEMPORARIES + number))
    }

    /// With one to spare, so that any register can be read as if it had two.
    pub fn rows(&self) -> u32 {
        self.rows + 1
    }

    pub fn into_layout(mut self, starts: Vec<u32>) -> Layout {
        let mut registers = Vec::from_iter(
            (0..self.kept).map(|it| (crate::image::kept_name(it), self.kept(it).0, 2)),
        );
        let outermost = self.scopes.swap_remove(0);
        for (prefix, (first, rows, count)) in
            outermost.numbered.into_iter().filter(|(_, it)| it.1 > 0)
        {
            registers
                .extend((0..count).map(|it| (format!("{prefix}{it}"), first + it * rows, rows)));
        }
        for (name, named) in &outermost.names {
            if let Named::Register { slot, rows } = named {
                registers.push((name.to_string(), slot.0, *rows));
            }
        }
        let names =
            outermost.names.into_iter().map(|(name, named)| (name.to_owned(), named)).collect();
        Layout { starts, registers, names }
    }
}

/// The function's own scope and each block's, in the order in which they open.
fn scopes_with_labels<'a>(body: &[Statement<'a>]) -> VecDeque<Scope<'a>> {
    let (mut scopes, mut open, mut instructions) =
        (VecDeque::from([Scope::default()]), Vec::new(), 0);
    for statement in body {
        match statement {
            Statement::Open => {
                open.push(scopes.len());
                scopes.push_back(Scope::default());
            }
            Statement::Close => drop(open.pop()),
            Statement::Label(name) => {
                scopes[open.last().copied().unwrap_or(0)]
                    .names
                    .insert(*name, Named::Labels(vec![instructions]));
            }
            Statement::Instruction(_) => instructions += 1,
            _ => {}
        }
    }
    scopes
}

/// Whether the function starts by pointing `%SP` at its depot, and never moves it.
fn has_usual_prologue(body: &[Statement<'_>]) -> bool {
    let mut instructions = body
        .iter()
        .filter_map(|it| if let Statement::Instruction(it) = it { Some(it) } else { None });
    let [stack, local] = ["%SP", "%SPL"].map(|name| Operand::Name(name, 0));
    let is_depot = |operand: &Operand<'_>| matches!(operand, Operand::Name(name, 0) if name.starts_with("__local_depot"));
    instructions
        .next()
        .is_some_and(|it| matches!(&it.operands[..], [to, from] if *to == local && is_depot(from)))
        && instructions.next().is_some_and(|it| {
            it.opcode == "cvta.local.u64" && it.operands == [stack.clone(), local]
        })
        && instructions.all(|it| it.operands.first() != Some(&stack))
}
