//! Watchpoints on GPU memory, which the virtual GPU checks at each store.
#![cfg_attr(not(feature = "virtual-gpu"), expect(dead_code))]

use anyhow::{Context, Result, bail, ensure};
use debuginfo::types::{Space, Type};
use expr::{Place, Value};
use protocol::{BreakpointChange, Format, Party, StopReason, WatchHit};

use crate::Engine;
use crate::evaluation::{Names, View};
use crate::target::Thread;

pub(crate) struct Watchpoint {
    expression: String,
    condition: Option<String>,
    enabled: bool,
    hits: u64,
    /// `None` until its variable's module is loaded.
    place: Option<Watched>,
    /// Whether the expression needs no frame, and so means the same in the next run.
    is_global: bool,
}

#[derive(Clone)]
struct Watched {
    ty: Type,
    space: gpu::Space,
    address: u64,
}

impl Watchpoint {
    pub fn describe(&self, number: u32) -> protocol::Breakpoint {
        let why = "It takes effect once its GPU variable is loaded.";
        protocol::Breakpoint {
            number,
            is_watchpoint: true,
            place: self.expression.clone(),
            condition: self.condition.clone(),
            temporary: false,
            enabled: self.enabled,
            hits: self.hits,
            locations: Vec::new(),
            pending_reason: self.place.is_none().then(|| why.to_owned()),
        }
    }
}

impl Engine {
    pub(crate) fn add_watchpoint(
        &mut self,
        expression: String,
        condition: Option<String>,
    ) -> Result<protocol::Breakpoint> {
        ensure!(
            self.wants_virtual_gpu(),
            "Only the virtual GPU has watchpoints; start warpstep with --gpu virtual."
        );
        condition.as_deref().map(expr::check_syntax).transpose()?;
        self.target.virtual_gpu.load_all();
        self.poll_gpu()?;
        let name = expression
            .split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
            .find(|it| !it.is_empty());
        let is_variable = name.is_some_and(|name| {
            self.target.images.loaded.iter().any(|it| it.has_gpu_variable(name))
        });
        let place = match self.target.process.is_some() {
            true => Some(self.watched(&expression)?),
            false if is_variable => expr::check_syntax(&expression).map(|()| None)?,
            false => bail!("Before the program runs, only a __device__ variable can be watched."),
        };
        let selection = self.selection.take();
        let without_frame = self.watched(&expression).ok().map(|it| it.address);
        self.selection = selection;
        let is_global = is_variable && without_frame == place.as_ref().map(|it| it.address);
        let watchpoint =
            Watchpoint { expression, condition, enabled: true, hits: 0, place, is_global };
        let number = self.breakpoints.last_number + 1;
        self.arm(number, &watchpoint)?;
        let description = watchpoint.describe(self.breakpoints.next_number());
        self.breakpoints.watchpoints.insert(number, watchpoint);
        Ok(description)
    }

    fn watched(&self, expression: &str) -> Result<Watched> {
        let Value { ty, place } = self.with_value(expression, |value, _| Ok(value?))?;
        let Place::Memory(address) = place else {
            bail!(
                "`{expression}` is in no memory, so it can't be watched; use a breakpoint with a condition."
            )
        };
        let space = match (self.selection.as_ref().map(|it| &it.thread), address.space) {
            (Some(Thread::Gpu(warp, lane)), space) => crate::target::space_of(warp, *lane, space),
            (_, Space::Generic) => gpu::Space::Global,
            (_, space) => bail!("{} memory needs a GPU thread in focus.", space.qualifier()),
        };
        Ok(Watched { ty, space, address: address.offset })
    }

    fn arm(&self, number: u32, watchpoint: &Watchpoint) -> Result<()> {
        let Some(Watched { ty, space, address }) = &watchpoint.place else { return Ok(()) };
        let outcome = self.target.virtual_gpu.watch(number, *space, *address, ty.size());
        outcome.with_context(|| format!("Cannot watch `{}`", watchpoint.expression))
    }

    pub(crate) fn change_watchpoint(
        &mut self,
        number: u32,
        change: BreakpointChange,
    ) -> Result<()> {
        let all = &self.breakpoints.watchpoints;
        match &change {
            BreakpointChange::Condition(text) => {
                text.as_deref().map_or(Ok(()), expr::check_syntax)?
            }
            BreakpointChange::Enable(true) if all[&number].enabled => {}
            BreakpointChange::Enable(true) => self.arm(number, &all[&number])?,
            _ => self.target.virtual_gpu.unwatch(number),
        }
        let all = &mut self.breakpoints.watchpoints;
        match change {
            BreakpointChange::Delete => drop(all.remove(&number)),
            BreakpointChange::Enable(enabled) => {
                _ = all.entry(number).and_modify(|it| it.enabled = enabled)
            }
            BreakpointChange::Condition(text) => {
                _ = all.entry(number).and_modify(|it| it.condition = text)
            }
        }
        Ok(())
    }

    /// To be called whenever GPU code is loaded.
    pub(crate) fn arm_watchpoints(&mut self) {
        let (mut all, selection) =
            (std::mem::take(&mut self.breakpoints.watchpoints), self.selection.take());
        for (&number, watchpoint) in all.iter_mut().filter(|(_, it)| it.place.is_none()) {
            (watchpoint.place, watchpoint.hits) = (self.watched(&watchpoint.expression).ok(), 0);
            if let Some(Err(error)) = watchpoint.enabled.then(|| self.arm(number, watchpoint)) {
                self.notice(format!("warning: {error:#}."));
            }
        }
        (self.breakpoints.watchpoints, self.selection) = (all, selection);
    }

    /// To be called when the GPU is gone.
    pub(crate) fn disarm_watchpoints(&mut self) {
        let all = &mut self.breakpoints.watchpoints;
        all.values_mut().for_each(|watchpoint| watchpoint.place = None);
        for (number, _) in Vec::from_iter(all.extract_if(.., |_, it| !it.is_global)) {
            self.notice(format!("Watchpoint {number} deleted, since its memory is gone."));
        }
    }

    pub(crate) fn report_unarmed_watchpoints(&self) {
        for (number, it) in self.breakpoints.watchpoints.iter().filter(|(_, it)| it.place.is_none())
        {
            let why = self
                .watched(&it.expression)
                .err()
                .map(|error| format!(": {error:#}"))
                .unwrap_or_default();
            self.notice(format!(
                "warning: Watchpoint {number} ({}) never took effect{why}",
                it.expression
            ));
        }
    }

    /// The writer is selected. `None` if the watchpoint is gone, or its condition is false.
    pub(crate) fn watchpoint_hit(
        &mut self,
        number: u32,
        values: [Vec<u8>; 2],
        writer: Party,
    ) -> Option<StopReason> {
        let watchpoint = self.breakpoints.watchpoints.get(&number).filter(|it| it.enabled)?;
        let (frame, ty) = (self.selected_frame().ok().flatten(), &watchpoint.place.as_ref()?.ty);
        let view = View::of_frame(&self.target, frame.as_ref());
        let verdict = watchpoint.condition.as_ref().map_or(Ok(true), |text| {
            let names = Names::in_frame(&self.target, &self.history, frame.as_ref());
            expr::compile_condition(text, &names)?.holds(&view)
        });
        if verdict == Ok(false) {
            return None;
        }
        let [old, new] = values.map(|bytes| {
            let value = Value { ty: ty.clone(), place: Place::of_bytes(&bytes) };
            expr::inspect(&value, &view, self.style(Format::Natural)).unwrap_or_else(Into::into)
        });
        let (expression, condition_error) =
            (watchpoint.expression.clone(), verdict.err().map(|it| it.to_string()));
        self.breakpoints.watchpoints.get_mut(&number)?.hits += 1;
        Some(StopReason::Watchpoint(
            WatchHit { number, expression, old, new, writer, condition_error }.into(),
        ))
    }
}
