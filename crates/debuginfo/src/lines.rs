//! Line programs, with the extension by which optimised cubins record inlining.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use gimli::{DebugLine, DebugLineOffset, DebugStrOffset, LineInstruction, Reader};

use crate::dwarf::text;
use crate::{Bytes, FileAddr, Result, names};

/// Its operands are the row of the call site, counted from 1, and the callee's name.
const NVIDIA_INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: Rc<Path>,
    pub line: u32,
}

/// A run of instructions that belongs to one line.
#[derive(Debug, Clone)]
pub struct LineRow {
    pub range: Range<FileAddr>,
    /// `None` for code that belongs to no line.
    pub position: Option<Position>,
    /// Whether its start is a good place to stop.
    pub is_statement: bool,
}

pub(crate) struct Row {
    pub address: FileAddr,
    pub file: u32,
    pub line: u32,
    pub is_statement: bool,
    pub ends_prologue: bool,
    inlined: Option<Rc<InlinedCall>>,
}

struct InlinedCall {
    function: String,
    call_row: usize,
}

pub(crate) struct Sequence {
    pub range: Range<FileAddr>,
    pub rows: Vec<Row>,
}

/// A line program whose header has been read.
pub(crate) struct LineProgram {
    program: gimli::IncompleteLineProgram<Bytes>,
    /// By the numbers that rows use.
    pub files: Vec<Rc<Path>>,
}

impl LineProgram {
    pub fn new(
        program: gimli::IncompleteLineProgram<Bytes>,
        sections: &gimli::Dwarf<Bytes>,
        compile_dir: Option<&Bytes>,
    ) -> Result<Self> {
        let path = |bytes: &Bytes| PathBuf::from(OsStr::from_bytes(bytes.bytes()));
        let header = program.header();
        let mut files: Vec<Rc<Path>> = Vec::new();
        if header.version() < 5 {
            files.push(Path::new("").into());
        }
        for file in header.file_names() {
            let mut full = compile_dir.map(path).unwrap_or_default();
            if let Some(directory) = file.directory(header).filter(|_| file.directory_index() != 0)
            {
                full.push(path(&sections.attr_line_string(directory)?));
            }
            full.push(path(&sections.attr_line_string(file.path_name())?));
            files.push(normalized(&full).into());
        }
        Ok(Self { program, files })
    }

    /// Every program of a cubin's section. Without `-G` no unit refers to them.
    pub fn all_in(section: &Bytes, sections: &gimli::Dwarf<Bytes>) -> Result<Vec<Self>> {
        let (mut programs, mut offset) = (Vec::new(), 0);
        while offset < section.len() {
            let program =
                DebugLine::from(section.clone()).program(DebugLineOffset(offset), 8, None, None)?;
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            programs.push(Self::new(program, sections, None)?);
        }
        Ok(programs)
    }

    pub fn offset(&self) -> usize {
        self.program.header().offset().0
    }

    pub fn position(&self, file: u32, line: u32) -> Option<Position> {
        let file = self.files.get(file as usize).filter(|_| line != 0)?;
        Some(Position { file: file.clone(), line })
    }

    /// Sorted by address.
    pub fn sequences(&self, sections: &gimli::Dwarf<Bytes>) -> Result<Vec<Sequence>> {
        let mut program = self.program.clone();
        let mut instructions = program.header().instructions();
        let mut state = gimli::LineRow::new(program.header());
        let (mut sequences, mut rows, mut inlined) = (Vec::new(), Vec::<Row>::new(), None);
        while let Some(instruction) = instructions.next_instruction(program.header())? {
            if let LineInstruction::UnknownExtended(NVIDIA_INLINED_CALL, operands) = &instruction {
                inlined = inlined_call(operands.clone(), rows.len(), sections)?;
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }
            let address = FileAddr(state.address());
            if state.end_sequence() {
                let rows = std::mem::take(&mut rows);
                inlined = None;
                // Code that was dropped by the linker, or never loaded by the driver, is at 0.
                if let Some(start) = rows.first().map(|row| row.address).filter(|at| at.0 != 0) {
                    sequences.push(Sequence { range: start..address, rows });
                }
            } else {
                rows.push(Row {
                    address,
                    file: state.file_index() as u32,
                    line: state.line().map_or(0, |line| line.get() as u32),
                    is_statement: state.is_stmt(),
                    ends_prologue: state.prologue_end(),
                    inlined: inlined.clone(),
                });
            }
            state.reset(program.header());
        }
        sequences.sort_by_key(|sequence| sequence.range.start);
        Ok(sequences)
    }
}

fn inlined_call(
    mut operands: Bytes,
    rows_so_far: usize,
    sections: &gimli::Dwarf<Bytes>,
) -> Result<Option<Rc<InlinedCall>>> {
    let call_row = (operands.read_uleb128()? as usize).checked_sub(1);
    let Some(call_row) = call_row.filter(|&row| row < rows_so_far) else { return Ok(None) };
    let name = sections.string(DebugStrOffset(operands.read_uleb128()? as usize))?;
    Ok(Some(Rc::new(InlinedCall { function: names::demangle(&text(&name)), call_row })))
}

/// Without `.` and `..`, so that one file has one name in host and device code.
fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}

impl Sequence {
    pub fn containing(sequences: &[Self], address: FileAddr) -> Option<&Self> {
        let after = sequences.partition_point(|sequence| sequence.range.start <= address);
        sequences[..after].last().filter(|sequence| sequence.range.contains(&address))
    }

    /// The row that holds an address of this sequence, and where that row ends. `ends_call` says
    /// whether an inlined call ends at an address.
    pub fn row_at(
        &self,
        address: FileAddr,
        ends_call: impl FnOnce(FileAddr) -> bool,
    ) -> (&Row, FileAddr) {
        let after = self.rows.partition_point(|row| row.address <= address).max(1);
        let last = &self.rows[after - 1];
        // Of several rows at one address, all but one are empty. A statement tells the most,
        // unless it is the last of a call, and so belongs to another function than the code does.
        let mut tied = self.rows[..after].iter().rev().take_while(|r| r.address == last.address);
        let statement = tied.find(|row| row.is_statement);
        let row = statement
            .filter(|row| {
                (row.file, row.line) == (last.file, last.line) || !ends_call(last.address)
            })
            .unwrap_or(last);
        (row, self.rows.get(after).map_or(self.range.end, |next| next.address))
    }

    /// The inlined functions around a row, innermost first, each with the row that calls it.
    pub fn inlined_calls<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a str, &'a Row)> {
        let call = |row: &'a Row| {
            let call = row.inlined.as_ref()?;
            Some((call.function.as_str(), &self.rows[call.call_row]))
        };
        std::iter::successors(call(row), move |(_, caller)| call(caller))
    }
}
