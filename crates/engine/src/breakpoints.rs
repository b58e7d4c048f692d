//! The user's breakpoints, and where each is bound.

mod resolve;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use debuginfo::{FileAddr, Position};
use expr::Program;
use protocol::{BreakpointChange, BreakpointLocation, GpuMode};
pub(crate) use resolve::Wanted;

use crate::Engine;
use crate::evaluation::{Binding, Names, View};
use crate::images::{Image, Side};
use crate::queries::source_line;
use crate::watchpoints::Watchpoint;

type Condition = expr::Result<Rc<Program<Binding>>>;

pub(crate) struct Location {
    pub image: Rc<Image>,
    pub address: FileAddr,
    pub position: Option<Position>,
    /// How many inlined calls start at the address, below the frame that the user meant.
    pub hidden: usize,
    condition: OnceCell<Condition>,
}

pub(crate) struct Breakpoint {
    resolver: resolve::Resolver,
    condition: Option<String>,
    temporary: bool,
    enabled: bool,
    hits: u64,
    locations: Vec<Location>,
    /// Whether it has been in loaded code during this run.
    was_bound: bool,
}

/// A breakpoint that a thread has come to.
#[derive(Clone)]
pub(crate) struct Encounter {
    pub number: u32,
    pub hidden: usize,
    pub condition: Option<Condition>,
}

#[derive(Default)]
pub(crate) struct Breakpoints {
    by_number: BTreeMap<u32, Breakpoint>,
    pub watchpoints: BTreeMap<u32, Watchpoint>,
    pub last_number: u32,
}

impl Encounter {
    /// Whether the thread is to stop. So it is if the condition can't be tested.
    pub fn verdict(&self, view: &View<'_>) -> expr::Result<bool> {
        self.condition
            .as_ref()
            .map_or(Ok(true), |program| program.as_ref().map_err(Clone::clone)?.holds(view))
    }
}

impl Location {
    fn place(&self) -> Option<(Side, u64)> {
        Some((self.image.side()?, self.image.loaded(self.address)))
    }
}

impl Breakpoints {
    /// The addresses of the enabled ones in loaded code.
    pub fn places(&self) -> impl Iterator<Item = (Side, u64)> {
        let enabled = self.by_number.values().filter(|breakpoint| breakpoint.enabled);
        enabled.flat_map(|breakpoint| &breakpoint.locations).filter_map(Location::place)
    }

    /// Counts a stop. Returns whether the breakpoint was temporary, and so is gone.
    pub fn record_hit(&mut self, number: u32) -> bool {
        let Some(breakpoint) = self.by_number.get_mut(&number) else { return false };
        breakpoint.hits += 1;
        breakpoint.temporary && self.by_number.remove(&number).is_some()
    }

    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn start_run(&mut self) {
        for breakpoint in self.by_number.values_mut() {
            (breakpoint.hits, breakpoint.was_bound) = (0, false);
        }
    }
}

impl Engine {
    pub(crate) fn add_breakpoint(
        &mut self,
        wanted: Wanted,
        condition: Option<String>,
        temporary: bool,
    ) -> Result<protocol::Breakpoint> {
        let mut resolver = resolve::Resolver::new(wanted);
        let locations = resolver.resolve(&self.target.images);
        resolver.check(&self.target.images)?;
        self.check_condition(condition.as_deref(), &locations)?;
        let was_bound =
            self.target.process.is_some() && locations.iter().any(|l| l.place().is_some());
        let number = self.breakpoints.next_number();
        let breakpoint = Breakpoint {
            resolver,
            condition,
            temporary,
            enabled: true,
            hits: 0,
            locations,
            was_bound,
        };
        let description = self.describe_breakpoint(number, &breakpoint);
        self.breakpoints.by_number.insert(number, breakpoint);
        Ok(description)
    }

    pub(crate) fn change_breakpoint(
        &mut self,
        number: u32,
        change: BreakpointChange,
    ) -> Result<()> {
        let missing = || format!("No breakpoint number {number}.");
        if let BreakpointChange::Condition(condition) = &change {
            let breakpoint = self.breakpoints.by_number.get(&number).with_context(missing)?;
            self.check_condition(condition.as_deref(), &breakpoint.locations)?;
        }
        let breakpoint = self.breakpoints.by_number.get_mut(&number).with_context(missing)?;
        match change {
            BreakpointChange::Delete => drop(self.breakpoints.by_number.remove(&number)),
            BreakpointChange::Enable(enabled) => breakpoint.enabled = enabled,
            BreakpointChange::Condition(condition) => {
                breakpoint.condition = condition;
                breakpoint
                    .locations
                    .iter_mut()
                    .for_each(|location| drop(location.condition.take()));
            }
        }
        Ok(())
    }

    /// To be called whenever an image comes or goes.
    pub(crate) fn rebind_breakpoints(&mut self) {
        for breakpoint in self.breakpoints.by_number.values_mut() {
            breakpoint.locations = breakpoint.resolver.resolve(&self.target.images);
            breakpoint.was_bound |= self.target.process.is_some()
                && breakpoint.locations.iter().any(|l| l.place().is_some());
        }
    }

    /// The enabled breakpoints at an address.
    pub(crate) fn encounters(&self, side: Side, address: u64) -> Vec<Encounter> {
        let encounter = |(&number, breakpoint): (&u32, &Breakpoint)| {
            let location =
                breakpoint.locations.iter().find(|l| l.place() == Some((side, address)))?;
            let compiled = |location: &Location| {
                let text = breakpoint.condition.as_deref()?;
                Some(
                    location
                        .condition
                        .get_or_init(|| self.compile_condition(text, location))
                        .clone(),
                )
            };
            let condition = compiled(location);
            // One about `threadIdx` in a `__host__ __device__` function is not meant for the host.
            let is_for_elsewhere = matches!(condition, Some(Err(_)))
                && breakpoint.locations.iter().any(|other| matches!(compiled(other), Some(Ok(_))));
            (!is_for_elsewhere).then_some(Encounter { number, hidden: location.hidden, condition })
        };
        self.breakpoints
            .by_number
            .iter()
            .filter(|(_, breakpoint)| breakpoint.enabled)
            .filter_map(encounter)
            .collect()
    }

    pub(crate) fn list_breakpoints(&self) -> Vec<protocol::Breakpoint> {
        let Breakpoints { by_number, watchpoints, .. } = &self.breakpoints;
        let mut all = Vec::from_iter(
            by_number.iter().map(|(&number, it)| self.describe_breakpoint(number, it)),
        );
        all.extend(watchpoints.iter().map(|(&number, it)| it.describe(number)));
        all.sort_by_key(|it| it.number);
        all
    }

    /// Where a place is, without making a breakpoint of it.
    pub(crate) fn position_of(&self, wanted: Wanted) -> Result<Position> {
        let mut resolver = resolve::Resolver::new(wanted);
        let found = resolver
            .resolve(&self.target.images)
            .into_iter()
            .find_map(|location| location.position);
        found.with_context(|| resolver.why_pending(&self.target.images))
    }

    pub(crate) fn report_unbound_breakpoints(&self) {
        for (number, breakpoint) in
            self.breakpoints.by_number.iter().filter(|(_, it)| it.enabled && !it.was_bound)
        {
            let why = match &breakpoint.locations[..] {
                [] => breakpoint.resolver.why_pending(&self.target.images),
                _ if self.gpu_mode == GpuMode::Off => {
                    "It is in GPU code, and --gpu off was given.".to_owned()
                }
                _ if self.target.gpu.is_none() => {
                    "It is in GPU code, and the GPU debugger did not start.".to_owned()
                }
                _ => {
                    "Its GPU code was never loaded: no kernel of that file was launched.".to_owned()
                }
            };
            self.notice(format!(
                "warning: Breakpoint {number} ({}) never took effect. {why}",
                breakpoint.resolver.wanted
            ));
        }
    }

    fn compile_condition(&self, text: &str, location: &Location) -> Condition {
        let names = Names::at(
            &self.target.images,
            &self.history,
            &location.image,
            location.address,
            location.hidden,
        );
        expr::compile_condition(text, &names).map(Rc::new)
    }

    /// It must make sense in at least one place.
    fn check_condition(&self, text: Option<&str>, locations: &[Location]) -> Result<()> {
        let Some(text) = text else { return Ok(()) };
        let results: Vec<_> =
            locations.iter().map(|location| self.compile_condition(text, location)).collect();
        match results.first() {
            None => Ok(expr::check_syntax(text)?),
            Some(Err(error)) if results.iter().all(Condition::is_err) => bail!("{error}"),
            Some(_) => Ok(()),
        }
    }

    fn describe_breakpoint(&self, number: u32, breakpoint: &Breakpoint) -> protocol::Breakpoint {
        // A loaded cubin supersedes its twin in the fatbin.
        let is_superseded = |location: &&Location| {
            let mut others = breakpoint
                .locations
                .iter()
                .filter(|other| matches!(other.place(), Some((Side::Gpu(_), _))));
            location.place().is_none() && others.any(|other| other.position == location.position)
        };
        let describe = |location: &Location| BreakpointLocation {
            address: location.image.loaded(location.address),
            on_gpu: location.image.is_gpu_code(),
            function: location
                .image
                .module
                .frames_at(location.address)
                .into_iter()
                .rev()
                .nth(location.hidden)
                .and_then(|f| f.function),
            source: location.position.as_ref().map(source_line),
        };
        protocol::Breakpoint {
            number,
            is_watchpoint: false,
            place: breakpoint.resolver.wanted.to_string(),
            condition: breakpoint.condition.clone(),
            temporary: breakpoint.temporary,
            enabled: breakpoint.enabled,
            hits: breakpoint.hits,
            locations: breakpoint
                .locations
                .iter()
                .filter(|l| !is_superseded(l))
                .map(describe)
                .collect(),
            pending_reason: breakpoint
                .locations
                .is_empty()
                .then(|| breakpoint.resolver.why_pending(&self.target.images)),
        }
    }
}
