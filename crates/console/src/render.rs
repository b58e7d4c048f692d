//! The engine's data as text, in the shapes that gdb's users and scripts know.

pub(crate) mod breakpoints;
pub(crate) mod findings;
mod frames;
pub(crate) mod gpu;
mod stops;
pub(crate) mod values;

use protocol::{Coordinates, Focus, SourceLine};

#[derive(Clone, Copy)]
pub(crate) struct Palette {
    pub is_on: bool,
}

impl Palette {
    fn paint(self, colour: u8, text: &str) -> String {
        if self.is_on { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn function(self, text: &str) -> String {
        self.paint(33, text)
    }

    pub fn file(self, text: &str) -> String {
        self.paint(32, text)
    }

    pub fn variable(self, text: &str) -> String {
        self.paint(36, text)
    }
}

pub(crate) fn file_name(source: &SourceLine) -> String {
    source.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn file_and_line(source: &SourceLine) -> String {
    format!("{}:{}", file_name(source), source.line)
}

pub(crate) fn address(address: u64, symbol: Option<&str>) -> String {
    symbol.map_or(format!("{address:#x}"), |symbol| format!("{address:#x} <{symbol}>"))
}

pub(crate) fn focus(focus: &Focus) -> String {
    match focus {
        Focus::Host(thread) => format!("{} (LWP {})", thread.number, thread.tid),
        Focus::Gpu(thread) => format!("CUDA {}", Coordinates::from(*thread)),
    }
}

pub(crate) fn switch(to: &Focus) -> String {
    match to {
        Focus::Host(_) => format!("[Switching to thread {}]", focus(to)),
        Focus::Gpu(_) => format!("[Switching focus to {}]", focus(to)),
    }
}

/// A table whose rows are starred if their flag is set, or `if_empty`.
pub(crate) fn columns(
    titles: &[&str],
    rows: impl Iterator<Item = (bool, Vec<String>)>,
    if_empty: &str,
) -> String {
    let header = (false, titles.iter().map(|title| title.to_string()).collect());
    let rows: Vec<(bool, Vec<String>)> = [header].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return if_empty.to_owned();
    }
    let width = |column: usize| {
        rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..titles.len()).map(width).collect();
    let line = |(is_starred, cells): &(bool, Vec<String>)| {
        let padded = cells
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        format!(
            "{} {}",
            if *is_starred { '*' } else { ' ' },
            padded.collect::<Vec<_>>().join("  ").trim_end()
        )
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
