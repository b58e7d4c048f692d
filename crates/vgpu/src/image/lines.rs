//! A line program, from the `.loc` directives.

use std::collections::HashMap;

use gimli::constants as dw;
use ptx::syntax::{Module, Position, Statement};

use super::{Decoded, push_signed, push_unsigned, with_length};
use crate::program::Program;

/// NVIDIA's: the rows that follow are of a call that was inlined at an earlier row.
const INLINED_CALL: u8 = 0x90;
const MAX_FILES: u32 = 1 << 16;

/// `None` if the module has no lines. `string_at` gives a label's offset in `.debug_str`.
pub fn write(
    program: &Program,
    module: &Module<'_>,
    functions: &[Decoded<'_>],
    string_at: &dyn Fn(&str) -> u64,
) -> Option<Vec<u8>> {
    let files: HashMap<_, _> =
        module.files.iter().map(|(number, path)| (*number, &path[..])).collect();
    // Instructions of a byte, statements by default, no special opcodes in use, and no folders.
    let mut header = vec![1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0];
    for number in 1..=MAX_FILES.min(*files.keys().max()?) {
        header.extend(files.get(&number).copied().filter(|path| !path.is_empty()).unwrap_or(b"?"));
        header.extend([0; 4]);
    }
    header.push(0);
    let mut bytes = Vec::from_iter([2, 0].into_iter().chain(with_length(header)));
    for &(function, source, layout) in functions {
        let mut sequence = Sequence { bytes: &mut bytes, line: 1, rows: HashMap::new(), count: 0 };
        let (mut instructions, mut previous) = (0, None);
        for statement in source.body.iter().flatten() {
            match statement {
                Statement::Instruction(_) => instructions += 1,
                Statement::Location(at) => {
                    let inlined = at
                        .inlined
                        .map(|it| (it.call, string_at(it.name.0).wrapping_add_signed(it.name.1)));
                    // The prologue belongs to the first line.
                    let pc = if previous.is_none() {
                        function.code.start
                    } else {
                        layout.starts[instructions]
                    };
                    if previous.replace((at.position, inlined)) != Some((at.position, inlined)) {
                        sequence.row(program.address(pc), at.position, inlined);
                    }
                }
                _ => {}
            }
        }
        if previous.is_some() {
            sequence.extended(
                dw::DW_LNE_set_address.0,
                &program.address(function.code.end).to_le_bytes(),
            );
            sequence.extended(dw::DW_LNE_end_sequence.0, &[]);
        }
    }
    Some(with_length(bytes).collect())
}

struct Sequence<'a> {
    bytes: &'a mut Vec<u8>,
    line: u32,
    /// The latest row of each position, counted from 1.
    rows: HashMap<Position, u64>,
    count: u64,
}

impl Sequence<'_> {
    fn extended(&mut self, opcode: u8, operands: &[u8]) {
        self.bytes.extend([0, 1 + operands.len() as u8, opcode].iter().chain(operands));
    }

    fn row(&mut self, address: u64, position: Position, inlined: Option<(Position, u64)>) {
        if let Some((call, _)) = inlined.filter(|(call, _)| !self.rows.contains_key(call)) {
            self.row(address, call, None);
        }
        let mut operands = Vec::new();
        push_unsigned(&mut operands, inlined.map_or(0, |(call, _)| self.rows[&call]));
        push_unsigned(&mut operands, inlined.map_or(0, |(_, name)| name));
        self.extended(INLINED_CALL, &operands);
        self.extended(dw::DW_LNE_set_address.0, &address.to_le_bytes());
        self.bytes.push(dw::DW_LNS_set_file.0);
        push_unsigned(self.bytes, position.file.into());
        self.bytes.push(dw::DW_LNS_advance_line.0);
        push_signed(self.bytes, i64::from(position.line) - i64::from(self.line));
        self.bytes.push(dw::DW_LNS_copy.0);
        (self.line, self.count) = (position.line, self.count + 1);
        self.rows.insert(position, self.count);
    }
}
