//! Describes a decoded module to the debugger as a cubin would: an ELF file with symbols, lines,
//! variables and call frames, at the addresses that the virtual GPU uses.

mod assignments;
mod elf;
mod lines;

use std::collections::HashMap;

pub use assignments::{Assignments, KeptCopy, kept_name};
use gimli::constants as dw;
use ptx::syntax::{self, Module, Reference, Section};

use crate::addresses::OP_BYTES;
use crate::decode::{Layout, Named};
use crate::program::{Function, Program, Symbol, Symbols};

/// How call frames name R1, which holds the end of the frame.
const STACK_POINTER: u64 = 5 << 24 | 1;
/// The class of slots that lie some bytes below R1.
const IN_FRAME: u32 = 12 << 24;

type Decoded<'a> = (&'a Function, &'a syntax::Function<'a>, &'a Layout);

#[derive(Clone, Copy)]
enum Value {
    Fixed(u64),
    InFrame(u32),
}

pub fn write(
    program: &Program,
    module: &Module<'_>,
    symbols: &Symbols<'_>,
    assignments: &Assignments,
    functions: &[Decoded<'_>],
) -> Result<Vec<u8>, String> {
    let mut values = values_of_names(program, module, symbols, functions);
    let (mut sections, mut moved_lists) = (Vec::new(), HashMap::new());
    let of_name =
        |name: &'static str| module.sections.iter().filter(move |section| section.name == name);
    if let Some(section) = of_name(".debug_loc").next() {
        let lists = assignments.write(
            &assemble(section, &values, &moved_lists),
            program,
            functions,
            &mut moved_lists,
        );
        values.extend(
            section
                .labels
                .iter()
                .filter_map(|(name, at)| Some((*name, Value::Fixed(*moved_lists.get(at)? as u64)))),
        );
        sections.push((".debug_loc", lists));
    }
    for name in [".debug_info", ".debug_abbrev", ".debug_str", ".debug_ranges"] {
        let bytes: Vec<_> =
            of_name(name).flat_map(|section| assemble(section, &values, &moved_lists)).collect();
        sections.extend((!bytes.is_empty()).then_some((name, bytes)));
    }
    let string_at =
        |name: &str| if let Some(Value::Fixed(offset)) = values.get(name) { *offset } else { 0 };
    sections.extend(
        lines::write(program, module, functions, &string_at).map(|bytes| (".debug_line", bytes)),
    );
    sections.push((".debug_frame", call_frames(program, functions)));
    if sections.iter().any(|(name, _)| *name == ".debug_info") {
        sections.push((".nv_debug_info_reg_sass", register_maps(functions)));
    }
    elf::write(&symbol_table(program, module, symbols, functions), sections)
        .map_err(|error| error.to_string())
}

fn values_of_names<'a>(
    program: &Program,
    module: &Module<'a>,
    symbols: &Symbols<'a>,
    functions: &[Decoded<'a>],
) -> HashMap<&'a str, Value> {
    let mut values = HashMap::new();
    for (&name, symbol) in
        symbols.named.iter().chain(symbols.within.iter().map(|((_, name), symbol)| (name, symbol)))
    {
        let address = match *symbol {
            Symbol::Global(address) => address,
            Symbol::Shared(index) => program.shared[index].range.start.into(),
            Symbol::DynamicShared => program.dynamic_shared.into(),
            Symbol::Function(index) => program.address(program.function(index).code.start),
        };
        values.insert(name, Value::Fixed(address));
    }
    for (name, named) in functions
        .iter()
        .flat_map(|(_, _, layout)| layout.names.iter().map(move |(name, it)| (name, (layout, it))))
    {
        let value = match named {
            (_, Named::InFrame(bytes)) => Value::InFrame(bytes.start),
            (_, &Named::KernelParameter(start)) => Value::Fixed(start.into()),
            _ => continue,
        };
        values.insert(name, value);
    }
    // Scopes may start and end inside the braces of a call, so these come from all blocks.
    for (_, source, layout) in functions {
        let labels = assignments::labels(source);
        values.extend(
            labels.map(|(name, at)| (name, Value::Fixed(program.address(layout.starts[at])))),
        );
    }
    let mut sizes = HashMap::new();
    for section in &module.sections {
        let before = sizes.entry(section.name).or_insert(0);
        values.extend(
            section.labels.iter().map(|&(name, at)| (name, Value::Fixed((*before + at) as u64))),
        );
        *before += section.bytes.len();
    }
    values
}

/// `moved_lists` has the new offset of each location list.
fn assemble(
    section: &Section<'_>,
    values: &HashMap<&str, Value>,
    moved_lists: &HashMap<usize, usize>,
) -> Vec<u8> {
    let mut bytes = section.bytes.clone();
    let fixed =
        |name: &str| if let Some(Value::Fixed(value)) = values.get(name) { *value } else { 0 };
    for &Reference { offset, size, name, addend, minus } in &section.references {
        let value = match values.get(name) {
            Some(&Value::InFrame(start))
                if size == 8 && offset > 0 && bytes[offset - 1] == dw::DW_OP_addr.0 =>
            {
                // An expression of the same length, so that nothing else moves.
                let [a, b, c, d] = start.wrapping_add(addend as u32).to_le_bytes();
                bytes[offset - 1] = dw::DW_OP_call_frame_cfa.0;
                u64::from_le_bytes([
                    dw::DW_OP_const4s.0,
                    a,
                    b,
                    c,
                    d,
                    dw::DW_OP_plus.0,
                    dw::DW_OP_nop.0,
                    dw::DW_OP_nop.0,
                ])
            }
            _ if name == ".debug_loc" => {
                moved_lists.get(&(addend as usize)).map_or(u64::MAX, |&at| at as u64)
            }
            _ => fixed(name).wrapping_add_signed(addend).wrapping_sub(minus.map_or(0, fixed)),
        };
        bytes[offset..offset + size].copy_from_slice(&u128::from(value).to_le_bytes()[..size]);
    }
    bytes
}

fn push_unsigned(bytes: &mut Vec<u8>, value: u64) {
    bytes.extend(gimli::leb128::write::Leb128::unsigned(value).bytes());
}

fn push_signed(bytes: &mut Vec<u8>, value: i64) {
    bytes.extend(gimli::leb128::write::Leb128::signed(value).bytes());
}

fn with_length(record: Vec<u8>) -> impl Iterator<Item = u8> {
    (record.len() as u32).to_le_bytes().into_iter().chain(record)
}

fn call_frames(program: &Program, functions: &[Decoded<'_>]) -> Vec<u8> {
    // The common entry: version 3, no augmentation, and factors of 1.
    let mut bytes = Vec::from_iter(with_length(vec![0xff, 0xff, 0xff, 0xff, 3, 0, 1, 1, 0]));
    for (function, ..) in functions {
        let (start, end) =
            (program.address(function.code.start), program.address(function.code.end));
        let mut entry = [
            &[0; 4][..],
            &start.to_le_bytes(),
            &(end - start).to_le_bytes(),
            &[dw::DW_CFA_def_cfa_sf.0],
        ]
        .concat();
        push_unsigned(&mut entry, STACK_POINTER);
        push_signed(&mut entry, -4 * i64::from(function.frame_rows));
        bytes.extend(with_length(entry));
    }
    bytes
}

/// Each register has its one place, from its first assignment to the end of its function.
fn register_maps(functions: &[Decoded<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (function, source, layout) in functions {
        let assigned = assignments::first_mentions(source);
        bytes.extend(function.name.bytes().chain([0]));
        bytes.extend(layout.registers.iter().map(|(_, _, rows)| rows).sum::<u32>().to_le_bytes());
        for (name, first, rows) in &layout.registers {
            let pc =
                assigned.get(name.as_str()).map_or(function.code.start, |&at| layout.starts[at]);
            let from = (pc - function.code.start).saturating_mul(OP_BYTES as u32);
            for word in 0..*rows {
                bytes.extend(word.to_le_bytes().into_iter().chain(name.bytes()).chain([0]));
                let slot = IN_FRAME | (4 * (function.frame_rows - first - word));
                bytes.extend([slot, from, u32::MAX].map(u32::to_le_bytes).as_flattened());
            }
        }
    }
    bytes
}

fn symbol_table<'a>(
    program: &Program,
    module: &Module<'a>,
    symbols: &Symbols<'_>,
    functions: &[Decoded<'a>],
) -> Vec<elf::Symbol<'a>> {
    let code = functions.iter().map(|(function, source, _)| elf::Symbol {
        name: source.name,
        range: program.address(function.code.start)..program.address(function.code.end),
        kind: if function.is_kernel { elf::Kind::Kernel } else { elf::Kind::Function },
    });
    let data = module.variables.iter().filter_map(|variable| {
        let Symbol::Global(address) = *symbols.named.get(variable.name)? else { return None };
        let kind = if variable.is_managed { elf::Kind::Managed } else { elf::Kind::Variable };
        Some(elf::Symbol { name: variable.name, range: address..address + variable.size, kind })
    });
    code.chain(data).collect()
}
