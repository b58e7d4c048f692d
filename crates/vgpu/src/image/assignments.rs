//! Where each variable's value is, by the flow of control.
//!
//! The compiler's location lists follow the order of the text: in an `else` they still name the
//! register that the `if` assigned. So each entry is taken as an assignment, and the lists are
//! made anew. Where paths meet that have the value in different registers, the program no longer
//! needs it, and a copy is kept for the debugger alone.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use gimli::constants as dw;
use ptx::syntax::{Function, Instruction, Module, Operand, Section, Statement};

use super::{Decoded, push_unsigned};
use crate::program::Program;

/// Before or after an instruction, a register is to be copied to one of the frame's own.
pub struct KeptCopy {
    pub instruction: usize,
    pub is_after: bool,
    pub register: String,
    pub number: u32,
}

pub fn kept_name(number: u32) -> String {
    format!("%k{number}")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// As the expression that starts and ends here in the compiler's section says.
    Described(usize, usize),
    Several,
}

/// One of the compiler's, with its instructions.
struct Entry {
    instructions: Range<usize>,
    place: Place,
    register: Option<String>,
}

struct List {
    offset: usize,
    ranges: Vec<(Range<usize>, Place)>,
    kept: Option<u32>,
}

/// By function.
#[derive(Default)]
pub struct Assignments(HashMap<String, (Vec<List>, Vec<KeptCopy>)>);

/// Each with the number of the instruction that follows it.
pub fn labels<'a>(function: &Function<'a>) -> impl Iterator<Item = (&'a str, usize)> {
    let mut count = 0;
    function.body.iter().flatten().filter_map(move |statement| {
        count += usize::from(matches!(statement, Statement::Instruction(_)));
        if let Statement::Label(name) = statement { Some((*name, count)) } else { None }
    })
}

/// The first instruction that names each register.
pub fn first_mentions<'a>(function: &Function<'a>) -> HashMap<&'a str, usize> {
    let instructions = function.body.iter().flatten().filter_map(|statement| {
        if let Statement::Instruction(instruction) = statement { Some(instruction) } else { None }
    });
    let mut first = HashMap::new();
    for (at, instruction) in instructions.enumerate() {
        let mut operands = Vec::from_iter(&instruction.operands);
        while let Some(operand) = operands.pop() {
            match operand {
                Operand::Name(name, _) => _ = first.entry(*name).or_insert(at),
                Operand::Pair(a, b) => {
                    [*a, *b].into_iter().for_each(|it| _ = first.entry(it).or_insert(at))
                }
                Operand::List(inner) => operands.extend(inner),
                _ => {}
            }
        }
    }
    first
}

impl Assignments {
    pub fn of(module: &Module<'_>) -> Self {
        let Some(section) = module.sections.iter().find(|it| it.name == ".debug_loc") else {
            return Self::default();
        };
        let all = module.functions.iter().enumerate();
        let labels = all
            .flat_map(|(index, it)| labels(it).map(move |(name, at)| (name, (index, at))))
            .collect();
        let mut functions = HashMap::new();
        for (index, compilers) in read_lists(section, &labels) {
            let (flow, mut lists, mut copies) =
                (Flow::of(&module.functions[index]), Vec::new(), Vec::new());
            let mut kept_count = 0;
            for (offset, entries) in compilers {
                let events = flow.events(&entries);
                let ranges = flow.follow(&events);
                let needs_copy = ranges.iter().any(|(_, place)| *place == Place::Several);
                let kept = (needs_copy && entries.iter().all(|it| it.register.is_some()))
                    .then_some(kept_count);
                kept_count += u32::from(kept.is_some());
                copies.extend(events.iter().filter_map(|(&(instruction, is_after), entry)| {
                    Some(KeptCopy {
                        instruction,
                        is_after,
                        number: kept?,
                        register: entry.register.clone()?,
                    })
                }));
                lists.push(List { offset, ranges, kept });
            }
            copies.sort_by_key(|copy| (copy.instruction, copy.is_after));
            functions.insert(module.functions[index].name.to_owned(), (lists, copies));
        }
        Self(functions)
    }

    pub fn copies(&self, function: &str) -> &[KeptCopy] {
        self.0.get(function).map_or(&[], |(_, copies)| copies)
    }

    /// The new section. `moved` gets each list's new offset, by its old one.
    pub fn write(
        &self,
        old: &[u8],
        program: &Program,
        functions: &[Decoded<'_>],
        moved: &mut HashMap<usize, usize>,
    ) -> Vec<u8> {
        // An empty list, for the compiler's own empty ones.
        let mut bytes = vec![0; 16];
        for (function, _, layout) in functions {
            for list in self.0.get(&function.name).into_iter().flat_map(|(lists, _)| lists) {
                moved.insert(list.offset, bytes.len());
                for (instructions, place) in &list.ranges {
                    let mut expression = Vec::new();
                    match (*place, list.kept) {
                        (Place::Described(start, end), _) => expression.extend(&old[start..end]),
                        (Place::Several, Some(number)) => {
                            expression.push(dw::DW_OP_regx.0);
                            push_unsigned(
                                &mut expression,
                                kept_name(number)
                                    .bytes()
                                    .fold(0, |all, it| all << 8 | u64::from(it)),
                            );
                        }
                        (Place::Several, None) => continue,
                    }
                    let address = |at: usize| {
                        program.address(layout.starts.get(at).copied().unwrap_or(function.code.end))
                    };
                    bytes.extend(
                        [instructions.start, instructions.end]
                            .map(|at| address(at).to_le_bytes())
                            .as_flattened(),
                    );
                    bytes.extend(
                        (expression.len() as u16).to_le_bytes().into_iter().chain(expression),
                    );
                }
                bytes.extend([0; 16]);
            }
        }
        bytes
    }
}

type Lists = Vec<(usize, Vec<Entry>)>;

/// By function, each with its offset. `labels` has each label's function and instruction.
fn read_lists(
    section: &Section<'_>,
    labels: &HashMap<&str, (usize, usize)>,
) -> BTreeMap<usize, Lists> {
    let names: HashMap<_, _> = section.references.iter().map(|it| (it.offset, it.name)).collect();
    let entry_at = |offset: usize| {
        let [start, end] = [offset, offset + 8].map(|at| labels.get(names.get(&at)?).copied());
        let length = u16::from_le_bytes(*section.bytes.get(offset + 16..)?.first_chunk()?);
        let expression = offset + 18..offset + 18 + usize::from(length);
        let (register, place) = (
            register_in(section.bytes.get(expression.clone())?),
            Place::Described(expression.start, expression.end),
        );
        Some((start?.0, Entry { instructions: start?.1..end?.1, place, register }, expression.end))
    };
    let (mut lists, mut offset) = (BTreeMap::<_, Lists>::new(), 0);
    while offset < section.bytes.len() {
        let (start, mut entries, mut owner) = (offset, Vec::<Entry>::new(), None);
        while let Some((function, mut entry, next)) = entry_at(offset) {
            let same =
                entries.iter().find(|it| it.register.is_some() && it.register == entry.register);
            entry.place = same.map_or(entry.place, |it| it.place);
            entries.extend((*owner.get_or_insert(function) == function).then_some(entry));
            offset = next;
        }
        offset += 16;
        owner
            .into_iter()
            .zip([entries])
            .for_each(|(owner, entries)| lists.entry(owner).or_default().push((start, entries)));
    }
    lists
}

/// The name in an expression that is `DW_OP_regx` alone.
fn register_in(expression: &[u8]) -> Option<String> {
    let mut rest =
        gimli::EndianSlice::new(expression.strip_prefix(&[dw::DW_OP_regx.0])?, gimli::LittleEndian);
    let number = gimli::leb128::read::unsigned(&mut rest).ok().filter(|_| rest.is_empty())?;
    Some(number.to_be_bytes().into_iter().skip_while(|&byte| byte == 0).map(char::from).collect())
}

/// A function's basic blocks.
struct Flow<'a> {
    /// Each one's instructions and successors.
    blocks: Vec<(Range<usize>, Vec<usize>)>,
    /// The instructions that write each register.
    writers: HashMap<&'a str, Vec<usize>>,
}

/// By instruction, and whether they come after it.
type Events<'a> = BTreeMap<(usize, bool), &'a Entry>;

impl<'a> Flow<'a> {
    fn of(function: &'a Function<'a>) -> Self {
        let (labels, body): (HashMap<_, _>, _) =
            (labels(function).collect(), function.body.iter().flatten());
        let mut tables: HashMap<_, Vec<usize>> = HashMap::new();
        let mut instructions: Vec<&Instruction<'_>> = Vec::new();
        for statement in body {
            match statement {
                Statement::Instruction(instruction) => instructions.push(instruction),
                Statement::Targets(name, all) => {
                    drop(tables.insert(
                        *name,
                        all.iter().filter_map(|it| labels.get(it).copied()).collect(),
                    ))
                }
                _ => {}
            }
        }
        let (mut jumps, mut writers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (at, instruction) in instructions.iter().enumerate() {
            let mut targets =
                match (instruction.opcode.split('.').next(), &instruction.operands[..]) {
                    (Some("bra"), [Operand::Name(label, _)]) => {
                        Vec::from_iter(labels.get(label).copied())
                    }
                    (Some("brx"), [_, Operand::Name(table, _)]) => {
                        tables.get(table).cloned().unwrap_or_default()
                    }
                    (Some("ret" | "exit"), _) => Vec::new(),
                    (Some("bar" | "barrier" | "nanosleep"), _) => continue,
                    (_, operands) => {
                        if let [Operand::Name(register, _), _, ..] = operands {
                            writers.entry(*register).or_default().push(at);
                        }
                        continue;
                    }
                };
            targets.extend(instruction.guard.is_some().then_some(at + 1));
            jumps.insert(at + 1, targets);
        }
        // The return that is added to each function is an instruction too.
        let mut starts = Vec::from_iter(
            jumps
                .values()
                .flatten()
                .chain(jumps.keys())
                .copied()
                .chain([0, instructions.len() + 1]),
        );
        starts.sort_unstable();
        starts.dedup();
        let block = |pair: &[usize]| {
            let next = jumps.get(&pair[1]).map_or(&pair[1..], Vec::as_slice);
            let blocks = next
                .iter()
                .filter_map(|start| starts[..starts.len() - 1].binary_search(start).ok());
            (pair[0]..pair[1], blocks.collect())
        };
        Self { blocks: starts.windows(2).map(block).collect(), writers }
    }

    /// The compiler joins neighbouring entries that name one register, so each write to that within
    /// an entry is an assignment too.
    fn events<'e>(&self, entries: &'e [Entry]) -> Events<'e> {
        let mut events = Events::new();
        for entry in entries {
            events.insert((entry.instructions.start, false), entry);
            let writers = entry
                .register
                .as_deref()
                .and_then(|name| self.writers.get(name))
                .into_iter()
                .flatten();
            events.extend(
                writers.filter(|at| entry.instructions.contains(at)).map(|&at| ((at, true), entry)),
            );
        }
        events
    }

    fn follow(&self, events: &Events<'_>) -> Vec<(Range<usize>, Place)> {
        let within = |block: &Range<usize>| events.range((block.start, false)..(block.end, false));
        let block_of =
            |&(at, _): &(usize, bool)| self.blocks.partition_point(|(range, _)| range.end <= at);
        let mut at_start = vec![None; self.blocks.len()];
        let mut pending = Vec::from_iter(events.keys().map(block_of));
        while let Some(index) = pending.pop() {
            let Some((instructions, successors)) = self.blocks.get(index) else { continue };
            let at_end =
                within(instructions).next_back().map(|(_, entry)| entry.place).or(at_start[index]);
            for &next in successors {
                let joined = if at_start[next].is_none() || at_start[next] == at_end {
                    at_end
                } else {
                    Some(Place::Several)
                };
                if std::mem::replace(&mut at_start[next], joined) != joined {
                    pending.push(next);
                }
            }
        }
        let mut ranges: Vec<(Range<usize>, Place)> = Vec::new();
        for ((instructions, _), mut place) in self.blocks.iter().zip(at_start) {
            let changes = within(instructions)
                .map(|(&(at, is_after), entry)| (at + usize::from(is_after), Some(entry.place)));
            let mut start = instructions.start;
            for (end, next) in changes.chain([(instructions.end, None)]) {
                match (ranges.last_mut(), place.filter(|_| start < end)) {
                    (Some((last, own)), Some(place)) if last.end == start && *own == place => {
                        last.end = end
                    }
                    (_, place) => ranges.extend(place.map(|place| (start..end, place))),
                }
                (start, place) = (end, next);
            }
        }
        ranges
    }
}
