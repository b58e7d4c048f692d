use protocol::{Frame, SourceLine, Thread, Variable};

use super::{Palette, columns, file_name, values};
use crate::session::Console;

pub(super) fn arguments(arguments: &[Variable], palette: Palette) -> String {
    let argument =
        |it: &Variable| format!("{}={}", palette.variable(&it.name), values::plain(&it.value));
    arguments.iter().map(argument).collect::<Vec<_>>().join(", ")
}

impl Console {
    pub fn variable(&self, variable: &Variable) -> String {
        format!(
            "{} = {}",
            self.palette.variable(&variable.name),
            values::part(&variable.value, self.pretty.then_some(0))
        )
    }

    pub fn numbered_frame(&self, frame: &Frame) -> String {
        format!("#{:<2} {}", frame.level, self.frame(frame))
    }

    pub(super) fn frame(&self, frame: &Frame) -> String {
        if frame.is_signal_frame {
            return "<signal handler called>".to_owned();
        }
        let address =
            if frame.at_line_start { String::new() } else { format!("{:#018x} in ", frame.pc) };
        let function = self.palette.function(frame.function.as_deref().unwrap_or("??"));
        let launch =
            frame.launch.map(|(grid, block)| format!("<<<{grid},{block}>>>")).unwrap_or_default();
        let place = match (&frame.source, &frame.library) {
            (Some(source), _) => {
                format!(" at {}:{}", self.palette.file(&file_name(source)), source.line)
            }
            (None, Some(library)) => format!(" from {}", library.display()),
            (None, None) => String::new(),
        };
        format!(
            "{address}{function}{launch} ({}){place}",
            arguments(&frame.arguments, self.palette)
        )
    }

    /// With `with_address`, a place in the middle of the line shows its address.
    pub fn show_line(&mut self, frame: &Frame, with_address: bool) {
        let Some(source) = &frame.source else { return };
        let address = if with_address && !frame.at_line_start {
            format!("{:#018x}\t", frame.pc)
        } else {
            String::new()
        };
        let text = match self.source_lines(&source.path) {
            Ok(lines) => match lines.get(source.line as usize - 1) {
                Some(line) => line.clone(),
                None => {
                    format!("{} has only {} lines; has it changed?", file_name(source), lines.len())
                }
            },
            Err(error) => format!("{}: {error}.", source.path.display()),
        };
        say!("{address}{}\t{text}", source.line);
        self.sources.next_listed = Some(SourceLine {
            path: source.path.clone(),
            line: source.line.saturating_sub(5).max(1),
        });
    }

    pub fn thread_table(&self, threads: &[Thread]) -> String {
        let row = |Thread { thread, focused, frame }: &Thread| {
            let frame =
                frame.as_ref().map_or_else(|why| format!("({why})"), |frame| self.frame(frame));
            (
                *focused,
                vec![
                    thread.number.to_string(),
                    format!("LWP {} \"{}\"", thread.tid, thread.name),
                    frame,
                ],
            )
        };
        columns(&["Id", "Target Id", "Frame"], threads.iter().map(row), "No threads.")
    }
}
