//! The flow of control in a `-G` cubin's function, read from its PTX.

use std::collections::HashSet;
use std::rc::Rc;

use debuginfo::{FileAddr, LineRow};
use ptx::listing::{Access, Control, Listing};

use super::line::Onward;
use super::on_gpu::INSTRUCTION_BYTES;
use crate::images::Image;

pub(crate) struct PtxFlow {
    /// Sorted by address. A row's line is one of the listing's.
    rows: Vec<LineRow>,
    listing: Rc<Listing>,
}

fn line_of(row: &LineRow) -> u32 {
    row.position.as_ref().map_or(0, |position| position.line)
}

impl PtxFlow {
    /// `None` for optimised code, which does not follow its PTX.
    pub fn at(image: &Image, address: FileAddr) -> Option<Self> {
        let rows = image.module.ptx_rows(address);
        let listing = image.listing(&rows.iter().find_map(|row| row.position.as_ref())?.file);
        listing.is_debug().then_some(Self { rows, listing })
    }

    /// The last of the rows that start at or before the address, which is the one with code.
    fn row(&self, address: FileAddr) -> Option<&LineRow> {
        self.rows[..self.rows.partition_point(|row| row.range.start <= address)].last()
    }

    pub fn control(&self, address: FileAddr) -> Control<'_> {
        self.row(address).map_or(Control::Unknown, |row| self.listing.control(line_of(row)))
    }

    pub fn access(&self, address: FileAddr) -> Option<Access<'_>> {
        self.listing.access(line_of(self.row(address)?))
    }

    /// Where the machine code of the PTX instruction at an address starts and ends.
    pub fn extent(&self, address: FileAddr) -> Option<std::ops::Range<FileAddr>> {
        self.row(address).map(|row| row.range.clone())
    }

    pub fn onward(&self, address: FileAddr) -> Option<Onward> {
        let (next, control) = (self.row(address)?.range.end, self.control(address));
        let successors = match control {
            Control::Unknown => return None,
            Control::Continues | Control::Call { .. } | Control::Barrier => vec![next],
            Control::Return { conditional } => Vec::from_iter(conditional.then_some(next)),
            Control::Branch { to_line, conditional } => {
                [self.label(to_line)?].into_iter().chain(conditional.then_some(next)).collect()
            }
        };
        Some(Onward { successors, needs_stop: control == Control::Barrier })
    }

    fn label(&self, line: u32) -> Option<FileAddr> {
        let after = self.rows.iter().filter(|row| line_of(row) >= line);
        after.min_by_key(|row| line_of(row)).map(|row| row.range.start)
    }

    /// The branches that a thread which is just past them could run again, and be there again.
    pub fn repeatable_branches(&self) -> Vec<FileAddr> {
        let branch = |row: &LineRow| match self.listing.control(line_of(row)) {
            Control::Branch { to_line, .. } => Some((row.range.clone(), self.label(to_line)?)),
            _ => None,
        };
        let branches: Vec<_> = self.rows.iter().filter_map(branch).collect();
        let targets: HashSet<_> = branches.iter().map(|(_, target)| *target).collect();
        let repeatable = branches.iter().filter(|(code, target)| {
            code.end.0 - code.start.0 == INSTRUCTION_BYTES
                && (*target == code.end || !targets.contains(&code.end))
        });
        repeatable.map(|(code, _)| code.start).collect()
    }

    /// Whether a thread that went from one address to the other has run just what lies between.
    pub fn is_straight(&self, from: FileAddr, to: FileAddr) -> bool {
        let is_straight = |row: &LineRow| match self.listing.control(line_of(row)) {
            Control::Continues | Control::Barrier | Control::Return { .. } => true,
            Control::Branch { to_line, .. } => to_line > line_of(row),
            Control::Call { .. } | Control::Unknown => false,
        };
        from <= to
            && self
                .rows
                .iter()
                .filter(|row| row.range.end > from && row.range.start < to)
                .all(is_straight)
    }
}
