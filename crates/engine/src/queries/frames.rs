//! Threads and frames: listing them, and choosing the one that commands apply to.

use anyhow::{Context, Result, bail};
use protocol::{Coordinates, Focus, FrameChoice, HostThread, Reply, VariableKind};

use super::source_line;
use crate::Engine;
use crate::images::Origin;
use crate::stack::{Frame, Selection};
use crate::target::Thread;

impl Engine {
    fn selection(&self) -> Result<&Selection> {
        self.selection.as_ref().context("No stack.")
    }

    /// `None` if nothing is stopped.
    pub(crate) fn selected_frame(&self) -> Result<Option<Frame>> {
        let Some(selection) = &self.selection else { return Ok(None) };
        Ok(self.target.stack(selection, selection.level + 1)?.frames.pop())
    }

    pub(crate) fn describe_selection(
        &self,
        with_arguments: bool,
    ) -> Result<(Focus, protocol::Frame)> {
        let frame = self.selected_frame()?.context("No thread is in focus.")?;
        let focus = match &frame.thread {
            Thread::Host(tid) => Focus::Host(self.host_thread(*tid)?),
            Thread::Gpu(warp, lane) => Focus::Gpu(self.target.gpu()?.coordinates(warp, *lane)),
        };
        Ok((focus, self.describe_frame(&frame, with_arguments)))
    }

    fn host_thread(&self, tid: host::Tid) -> Result<HostThread> {
        let process = self.target.process()?;
        Ok(HostThread {
            number: process.thread_number(tid).unwrap_or(0),
            tid,
            name: process.thread_name(tid),
        })
    }

    pub(super) fn describe_frame(&self, frame: &Frame, with_arguments: bool) -> protocol::Frame {
        let (activation, source) = (&frame.activation, frame.source.as_ref());
        let row = activation
            .code()
            .and_then(|(image, pc)| image.module.line_at(pc).filter(|row| row.range.start == pc));
        let arguments =
            with_arguments.then(|| self.frame_variables(frame, VariableKind::Arguments, true).ok());
        protocol::Frame {
            level: frame.level,
            pc: activation.pc,
            at_line_start: frame.has_inlined_callee || row.is_some() && !activation.is_suspended,
            function: source.and_then(|source| source.function.clone()),
            is_signal_frame: self.target.is_signal_frame(activation),
            launch: match &frame.thread {
                Thread::Gpu(warp, _) if frame.inline_depth == 0 && activation.is_kernel() => {
                    Some((warp.grid.grid_dim, warp.grid.block_dim))
                }
                _ => None,
            },
            arguments: arguments.flatten().unwrap_or_default(),
            source: source.and_then(|source| source.position.as_ref()).map(source_line),
            library: activation.image.as_ref().and_then(|image| match &image.origin {
                Origin::Library(path) => Some(path.clone()),
                _ => None,
            }),
        }
    }

    pub(crate) fn backtrace(&self, limit: usize) -> Result<Reply> {
        let stack = self.target.stack(self.selection()?, limit)?;
        let frames = stack.frames.iter().map(|frame| self.describe_frame(frame, true)).collect();
        Ok(Reply::Backtrace { frames, cut_short: stack.cut_short })
    }

    pub(crate) fn select_frame(&mut self, choice: FrameChoice) -> Result<protocol::Frame> {
        let selection = self.selection()?.clone();
        let level = match choice {
            FrameChoice::Level(level) => level,
            FrameChoice::Relative(count) => selection.level.saturating_add_signed(count),
        };
        let frame = self
            .target
            .stack(&selection, level.saturating_add(1))?
            .frames
            .pop()
            .context("No stack.")?;
        match choice {
            FrameChoice::Level(_) if frame.level != level => bail!("No frame at level {level}."),
            FrameChoice::Relative(1..) if frame.level == selection.level => {
                bail!("Initial frame selected; you can't go up.")
            }
            FrameChoice::Relative(..=-1) if frame.level == selection.level => {
                bail!("Bottom (innermost) frame selected; you can't go down.")
            }
            _ => self.selection = Some(Selection { level: frame.level, ..selection }),
        }
        Ok(self.describe_frame(&frame, true))
    }

    pub(crate) fn threads(&self) -> Result<Vec<protocol::Thread>> {
        let threads = self.target.process().map(|process| process.threads()).unwrap_or_default();
        let describe = |(_, tid)| {
            let own = self
                .selection
                .as_ref()
                .filter(|selection| matches!(selection.thread, Thread::Host(own) if own == tid));
            let stack = self.target.stack(own.unwrap_or(&Selection::of(Thread::Host(tid))), 1);
            let frame = stack
                .map(|stack| self.describe_frame(&stack.frames[0], true))
                .map_err(|error| error.to_string());
            Ok(protocol::Thread { thread: self.host_thread(tid)?, focused: own.is_some(), frame })
        };
        threads.into_iter().map(describe).collect()
    }

    pub(crate) fn focus_thread(&mut self, number: u32) -> Result<()> {
        let threads = self.target.process().context("There are no host threads")?.threads();
        let &(_, tid) = threads
            .iter()
            .find(|(own, _)| *own == number)
            .with_context(|| format!("Unknown thread {number}."))?;
        self.selection = Some(Selection::of(Thread::Host(tid)));
        Ok(())
    }

    pub(crate) fn gpu_focus(&self) -> Option<protocol::GpuThread> {
        let Thread::Gpu(warp, lane) = &self.selection.as_ref()?.thread else { return None };
        Some(self.target.gpu.as_ref()?.coordinates(warp, *lane))
    }

    /// What is not named stays as it is, as far as such a thread exists.
    pub(crate) fn focus_gpu(&mut self, wanted: Coordinates) -> Result<()> {
        let (gpu, focus) = (self.target.gpu()?, self.gpu_focus());
        let census = gpu.census()?;
        let is_physical = wanted.sm.is_some() || wanted.warp.is_some() || wanted.lane.is_some();
        // Naming only a thread, a warp or a lane must not move to another block or SM unasked.
        let keep = |is_outer_named: bool, is_inner_named: bool| {
            focus.filter(|_| is_inner_named && !is_outer_named)
        };
        let names_launch =
            wanted.kernel.is_some() || wanted.grid.is_some() || wanted.device.is_some();
        let wanted = Coordinates {
            block: wanted
                .block
                .or(keep(names_launch || is_physical, wanted.thread.is_some()).map(|at| at.block)),
            sm: wanted
                .sm
                .or(keep(names_launch || wanted.block.is_some(), is_physical).map(|at| at.sm)),
            warp: wanted.warp.or(keep(
                names_launch || wanted.block.is_some() || wanted.sm.is_some(),
                wanted.lane.is_some(),
            )
            .map(|at| at.warp)),
            ..wanted
        };
        let distance = |thread: &protocol::GpuThread| {
            focus.map(|at| match is_physical {
                true => [
                    at.device != thread.device,
                    at.sm != thread.sm,
                    at.warp != thread.warp,
                    at.lane != thread.lane,
                ],
                false => [
                    at.device != thread.device,
                    at.kernel != thread.kernel,
                    at.block != thread.block,
                    at.thread != thread.thread,
                ],
            })
        };
        let lanes = census.warps.iter().flat_map(|warp| {
            gpu::bits(warp.valid).map(move |lane| (warp, gpu.coordinates(warp, lane)))
        });
        let best = lanes
            .filter(|(_, thread)| wanted.matches(thread))
            .min_by_key(|(_, thread)| distance(thread));
        let Some((warp, thread)) = best else {
            bail!("No GPU thread is at {wanted}: {}.", self.why_absent(wanted, &census.warps))
        };
        self.selection = Some(Selection::of(Thread::Gpu(warp.clone(), thread.lane)));
        Ok(())
    }

    fn why_absent(&self, wanted: Coordinates, warps: &[std::rc::Rc<gpu::Warp>]) -> String {
        let own = self.selection.as_ref().and_then(|selection| match &selection.thread {
            Thread::Gpu(warp, _) => Some(warp),
            Thread::Host(_) => None,
        });
        let Some(grid) = own.or(warps.first()).map(|warp| warp.grid) else {
            return "no CUDA kernel is active".to_owned();
        };
        let is_outside = |at: Option<protocol::Dim3>, size: protocol::Dim3| {
            at.is_some_and(|at| at.x >= size.x || at.y >= size.y || at.z >= size.z)
        };
        if is_outside(wanted.block, grid.grid_dim) {
            format!("the grid has only {} blocks", grid.grid_dim)
        } else if is_outside(wanted.thread, grid.block_dim) {
            format!("a block has only {} threads", grid.block_dim)
        } else if wanted.block.is_some() {
            "it has exited, or its block has not started; `info cuda blocks` lists those that are resident".to_owned()
        } else {
            "`info cuda kernels`, `sms`, `warps` and `lanes` list those in use".to_owned()
        }
    }
}
