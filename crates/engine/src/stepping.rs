//! Source-level stepping. A line is not stepped through instruction by instruction: breakpoints
//! are planted where control leaves it, and the thread runs to one of them.

pub(crate) mod line;
pub(crate) mod on_gpu;
pub(crate) mod on_host;
pub(crate) mod ptx_flow;

use anyhow::{Context, Result, ensure};
use debuginfo::types::Type;
use line::LineStep;
use protocol::Motion;

use crate::stack::{Frame, Selection};
use crate::target::Target;

/// When a step is done.
pub(crate) enum Goal {
    Instruction,
    Line(LineStep),
    /// The frame has been returned to, with a result of this type.
    Return(Option<Type>),
}

/// A goal, and the frames from the innermost out to the one that it is about.
pub(crate) struct Course {
    pub goal: Goal,
    pub frames: Vec<Frame>,
}

/// How a step ends.
pub(crate) enum Arrival {
    Stepped { hidden: usize, changed_frame: bool },
    Returned(Option<Type>),
}

impl Target {
    /// `None` if the motion has no goal, and the program is simply to go on.
    pub fn course(&self, selection: &Selection, motion: Motion) -> Result<Option<Course>> {
        let (goal, frames) = match motion {
            Motion::Continue => return Ok(None),
            Motion::StepInstruction => (Goal::Instruction, self.stack(selection, 1)?.frames),
            Motion::Finish => {
                let stack = self.stack(selection, selection.level + 2)?;
                let mut frames = stack.frames;
                let why = stack.cut_short.map_or(
                    "\"finish\" not meaningful in the outermost frame.".to_owned(),
                    |why| format!("The caller can't be found: {why}."),
                );
                ensure!(frames.len() == selection.level + 2, why);
                let own = &frames[selection.level];
                if own.inline_depth == 0 {
                    (
                        Goal::Return(own.source.as_ref().and_then(|source| source.result_type())),
                        frames,
                    )
                } else {
                    let goal = Goal::Line(
                        LineStep::out_of(own)
                            .context("The inlined call has no line information.")?,
                    );
                    frames.pop();
                    (goal, frames)
                }
            }
            Motion::Next | Motion::Step => {
                let Some(frames) = self.frames_to_a_line(selection)? else { return Ok(None) };
                let step =
                    frames.last().and_then(|frame| LineStep::of(frame, motion == Motion::Step));
                (Goal::Line(step.context("The frame has no line information.")?), frames)
            }
        };
        Ok(Some(Course { goal, frames }))
    }

    /// The frames out to the first that has a line; `None` if no caller has one.
    pub fn frames_to_a_line(&self, selection: &Selection) -> Result<Option<Vec<Frame>>> {
        let mut stack = self.stack(selection, 1)?;
        if !stack.frames[0].activation.has_lines() {
            stack = self.stack(selection, usize::MAX)?;
        }
        let Some(level) = stack.frames.iter().position(|frame| frame.activation.has_lines()) else {
            let why = stack.cut_short.unwrap_or_default();
            ensure!(
                why.is_empty(),
                "There is no line information here, and {why}. Use `stepi`, or a breakpoint and `continue`."
            );
            return Ok(None);
        };
        stack.frames.truncate(level + 1);
        Ok(Some(stack.frames))
    }
}
