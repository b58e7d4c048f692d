//! Questions about a stopped program, answered as plain data.

mod frames;
mod gpu_tables;
mod instructions;
mod memory;
mod places;
mod results;
mod sources;
mod values;

use debuginfo::Position;
use protocol::SourceLine;

pub(crate) fn source_line(position: &Position) -> SourceLine {
    SourceLine { path: position.file.to_path_buf(), line: position.line }
}
