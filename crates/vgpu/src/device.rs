//! The GPU as a whole: its memory and code, and the work that it has been given.

mod copies;
mod inspect;
mod queue;
mod reports;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use copies::{Copy, Fill, Side};
use gpu::{LaneId, WarpId};
use protocol::{Checks, FindingKind};
use queue::{Queue, State};
pub use queue::{Stream, Ticket, Work};
use reports::Reports;
pub use reports::{Alarm, Cause, Culprit};

use crate::error::{Error, Result};
use crate::machine::{self, Launch, Output, Plan, Policy, RACE_BYTES_ALL, Stride, Tick, World};
use crate::memory::{Kind, Memory};
use crate::program::{self, Program};
use crate::texture::Texture;
use crate::watch::Watch;
use crate::{Finding, HostMemory, Origin, lock, model};

/// How long the owner's thread is kept, unless one tick takes longer.
const SLICE: Duration = Duration::from_millis(2);
/// A callback that takes longer may be waiting for other streams, so they are let past it.
const CALLBACK_PATIENCE: Duration = Duration::from_secs(1);
/// Made-up times, in nanoseconds, which are the same in each run.
const ITEM_TIME: u64 = 2000;
const WARP_INSTRUCTIONS_PER_NANOSECOND: u64 = 32;
const DEFAULT_CALL_DEPTH: usize = 1024;

/// What running kernels use.
pub(crate) struct Resources {
    pub memory: Memory,
    pub programs: Vec<Program>,
    pub textures: HashMap<u64, Texture>,
    pub output: Mutex<Output>,
    pub policy: Policy,
    pub max_depth: usize,
    watches: Mutex<Vec<Watch>>,
    breakpoints: Vec<(usize, u32)>,
    known: HashMap<machine::Key, usize>,
}

impl Resources {
    fn world(&self, program: usize) -> World<'_> {
        World {
            program: &self.programs[program],
            memory: &self.memory,
            textures: &self.textures,
            policy: self.policy,
            known: &self.known,
            output: &self.output,
            watches: &self.watches,
            is_watching: !lock(&self.watches).is_empty(),
            has_breakpoints: !self.breakpoints.is_empty(),
            max_depth: self.max_depth,
        }
    }
}

pub struct Device {
    pub(crate) resources: Resources,
    pub(crate) queue: Queue,
    pub(crate) reports: Reports,
    pub(crate) events: Vec<gpu::Event>,
    /// That of a kernel, which ends all later work.
    pub(crate) failure: Option<Error>,
    /// When each event was reached.
    pub(crate) times: HashMap<u64, u64>,
    /// Whether every thread of the program waits for the GPU.
    pub(crate) is_program_waiting: bool,
    pub(crate) is_halted: bool,
    pub(crate) advance: Option<(WarpId, Stride)>,
    have_others_run: bool,
    /// How many modules each program has.
    modules: Vec<usize>,
    launches: u64,
    now: u64,
}

/// What became of one piece of work.
#[derive(PartialEq, Eq)]
enum Step {
    Progress,
    /// It waits for something that other work, or the program, may bring about.
    Stalled,
    /// Likewise, and running it again would change nothing.
    Asleep,
}

fn handle(program: usize, module: usize) -> u64 {
    (program as u64) << 32 | module as u64
}

impl Device {
    pub(crate) fn new(host: Arc<dyn HostMemory>, policy: Policy) -> std::io::Result<Self> {
        Ok(Self {
            resources: Resources {
                memory: Memory::new(host)?,
                programs: Vec::new(),
                textures: HashMap::new(),
                output: Mutex::default(),
                policy,
                max_depth: DEFAULT_CALL_DEPTH,
                watches: Mutex::default(),
                breakpoints: Vec::new(),
                known: HashMap::new(),
            },
            queue: Queue::default(),
            reports: Reports::default(),
            events: Vec::new(),
            failure: None,
            times: HashMap::new(),
            is_program_waiting: false,
            is_halted: false,
            advance: None,
            have_others_run: false,
            modules: Vec::new(),
            launches: 0,
            now: 0,
        })
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.resources.policy = policy;
    }

    pub(crate) fn set_stack_bytes(&mut self, bytes: u64) {
        // A real frame takes at least this much.
        self.resources.max_depth = DEFAULT_CALL_DEPTH.max(bytes as usize / 8);
    }

    /// Returns the program's number. An error is part of a sentence.
    pub(crate) fn load(&mut self, texts: Vec<String>) -> std::result::Result<usize, String> {
        let number = self.resources.programs.len();
        let (program, images) = program::link(number, texts, &mut self.resources.memory)?;
        self.resources.programs.push(program);
        self.modules.push(images.len());
        for (module, image) in images.into_iter().enumerate() {
            let module = gpu::Module {
                device: 0,
                handle: handle(number, module),
                image,
                maker: gpu::Maker::VirtualGpu,
            };
            self.events.push(gpu::Event::ModuleLoaded(module));
        }
        Ok(number)
    }

    fn unload(&mut self, number: usize, origin: &Origin) {
        self.resources.breakpoints.retain(|(program, _)| *program != number);
        for variable in std::mem::take(&mut self.resources.programs[number]).variables.into_values()
        {
            // The program may still read a managed one, as it exits.
            if crate::addresses::DEVICE.contains(&variable.start) {
                self.resources.memory.free(variable.start, origin.clone());
            }
        }
        let unloaded =
            |module| gpu::Event::ModuleUnloaded { device: 0, handle: handle(number, module) };
        self.events.extend((0..self.modules[number]).map(unloaded));
    }

    fn reset(&mut self, origin: &Origin) {
        self.note_leaks();
        let Resources { memory, programs, textures, .. } = &mut self.resources;
        let all = memory.device.live().chain(memory.host_visible.live());
        let freed = Vec::from_iter(
            all.filter(|it| !matches!(it.kind, Kind::Variable(_) | Kind::Internal))
                .map(|it| it.start),
        );
        for start in freed {
            memory.free(start, origin.clone());
        }
        let mut heap = lock(&memory.heap);
        Vec::from_iter(heap.live().map(|it| it.start))
            .into_iter()
            .for_each(|start| drop(heap.free(start, origin.clone())));
        drop(heap);
        for program in programs {
            program
                .variables
                .values()
                .for_each(|it| memory.arena.bytes(it.start, it.end - it.start).fill(0));
            program.initial.iter().for_each(|(at, bytes)| {
                memory.arena.bytes(*at, bytes.len() as u64).copy_from_slice(bytes)
            });
        }
        memory.registered.clear();
        textures.clear();
        self.failure = None;
    }

    /// Works for a moment. Returns whether it has done anything.
    pub fn work(&mut self) -> bool {
        let (end, mut has_worked) = (Instant::now() + SLICE, false);
        while self.events.is_empty()
            && self.reports.alarms.is_empty()
            && (!has_worked || Instant::now() < end)
        {
            if self.advance.is_some() {
                self.advance_warp();
            } else if self.is_halted || !self.work_once() {
                break;
            }
            has_worked = true;
        }
        has_worked
    }

    /// How soon [`Self::work`] may have more to do, though nothing else has happened.
    pub fn patience(&self) -> Option<Duration> {
        let is_calling =
            self.queue.items.iter().take(2).any(|item| matches!(item.state, State::Calling(_)));
        (is_calling && self.queue.items.len() > 1).then_some(CALLBACK_PATIENCE)
    }

    /// Work is done in the order in which it was given, unless the oldest waits.
    fn work_once(&mut self) -> bool {
        let (mut index, mut has_worked) = (0, false);
        while index < self.queue.items.len() {
            if self.queue.is_ready(index) {
                match self.step(index) {
                    Step::Progress => {
                        self.queue
                            .launches_mut()
                            .filter(|it| it.is_stuck)
                            .for_each(Launch::unstick);
                        return true;
                    }
                    step => has_worked |= step == Step::Stalled,
                }
                if matches!(self.queue.items[index].state, State::Calling(since) if since.elapsed() < CALLBACK_PATIENCE)
                {
                    return has_worked;
                }
            }
            index += 1;
        }
        has_worked || self.report_stuck()
    }

    fn report_stuck(&mut self) -> bool {
        let stuck = self
            .queue
            .items
            .iter_mut()
            .enumerate()
            .find_map(|(index, item)| Some((index, item.launch_mut()?)));
        let Some((index, launch)) =
            stuck.filter(|(_, launch)| launch.is_stuck && self.is_program_waiting)
        else {
            return false;
        };
        let tick = match launch.report_stuck(self.resources.world(launch.plan.config.program)) {
            Some(alarm) => alarm,
            None if self.resources.policy.outlives_faults => {
                Tick::Ended(Some(Error::LAUNCH_FAILURE))
            }
            // The user may yet change what it waits for.
            None => return false,
        };
        self.after_tick(index, tick);
        true
    }

    fn step(&mut self, index: usize) -> Step {
        if self.queue.items[index].launch().is_none() {
            self.refresh_watches();
        }
        let item = &mut self.queue.items[index];
        match (&mut item.state, item.work.clone()) {
            (State::Running(launch), _) if launch.is_stuck => return Step::Asleep,
            (State::Running(launch), _) => {
                let tick = launch.tick(self.resources.world(launch.plan.config.program));
                return self.after_tick(index, tick);
            }
            (State::Calling(_), _) => return Step::Asleep,
            (_, Work::Callback { wants_status, .. }) if wants_status || self.failure.is_none() => {
                item.state = State::Calling(Instant::now());
                return Step::Progress;
            }
            (_, Work::Kernel(config))
                if self.failure.is_none()
                    && !self.resources.programs[config.program].ops.is_empty() =>
            {
                self.start(index, config);
                return Step::Progress;
            }
            (_, work) => {
                let outcome = self.perform(index, work);
                self.finish(index, outcome);
            }
        }
        Step::Progress
    }

    fn perform(&mut self, index: usize, work: Work) -> Result {
        let (thread, memory) = (self.queue.items[index].thread, &mut self.resources.memory);
        let (outcome, origin) = match &work {
            Work::Copy(copy, origin) if self.failure.is_none() => (copy.perform(memory), origin),
            Work::Fill(fill, origin) if self.failure.is_none() => (fill.perform(memory), origin),
            Work::Free(start, origin) if memory.free(*start, origin.clone()) => return Ok(()),
            Work::Free(start, origin) => {
                (Err(Box::new(memory.explain_free("The runtime", *start))), origin)
            }
            other => {
                match other {
                    Work::Record(event) => drop(self.times.insert(*event, self.now)),
                    Work::Unregister(start) => drop(memory.registered.remove(start)),
                    Work::Forget(texture) => drop(self.resources.textures.remove(texture)),
                    Work::Unload(program, origin) => self.unload(*program, origin),
                    Work::Reset(origin) => self.reset(origin),
                    _ => {}
                }
                return Ok(());
            }
        };
        self.check_watches(thread, origin);
        outcome.map_err(|finding| {
            self.report_call(thread, origin, *finding);
            Error::INVALID_VALUE
        })
    }

    pub(crate) fn finish(&mut self, index: usize, outcome: Result) {
        self.now += ITEM_TIME;
        self.queue.finish(index, outcome);
    }

    fn start(&mut self, index: usize, config: Arc<machine::Config>) {
        let taken = Vec::from_iter(self.queue.launches().map(|launch| launch.plan.first_sm));
        let first_sm =
            (0..).step_by(model::SMS as usize).find(|sm| !taken.contains(sm)).unwrap_or(0);
        // NVIDIA's header takes it to hold its own size, and then the barrier's count.
        let workspace = config.is_cooperative.then(|| {
            self.resources.memory.allocate(8, Kind::Internal, None).ok().map(|it| it.start)
        });
        self.launches += 1;
        let world = self.resources.world(config.program);
        let plan = Plan::new(
            config,
            world.program,
            (self.launches, first_sm),
            self.now,
            workspace.flatten().unwrap_or(0),
        );
        self.queue.items[index].state = State::Running(Box::new(Launch::new(plan, &world)));
    }

    fn after_tick(&mut self, index: usize, tick: Tick) -> Step {
        let Some(launch) = self.queue.items[index].launch_mut() else { return Step::Progress };
        self.reports.count(std::mem::take(&mut launch.repeats));
        let (config, program) =
            (&launch.plan.config, &self.resources.programs[launch.plan.config.program]);
        let kernel = &program.function(config.kernel).name;
        if std::mem::take(&mut launch.has_outgrown_shadow)
            && self.resources.policy.checks == Checks::All
        {
            let limit = RACE_BYTES_ALL >> 20;
            self.reports.notice(format!("A launch has touched more than {limit} MiB; races in global memory were looked for only until then."));
        }
        match tick {
            Tick::Running => {}
            Tick::Stalled => return Step::Stalled,
            Tick::Broken => {
                self.is_halted = true;
                self.events.push(gpu::Event::Attention);
            }
            Tick::Alarm(warp, alarm) => {
                let culprit = Culprit::Gpu(LaneId { warp, lane: alarm.lane });
                match alarm.cause {
                    machine::Cause::Watch(change) => self
                        .reports
                        .alarms
                        .push_back(Alarm { culprit, cause: Cause::Watch(change) }),
                    machine::Cause::Finding(key, finding) => {
                        let finding = Finding {
                            launch: Some((kernel.clone(), config.origin.clone())),
                            ..finding
                        };
                        // It is counted when its operation is tried again, which a stuck one never is.
                        let count =
                            u64::from(launch.is_stuck && finding.kind == FindingKind::Deadlock);
                        self.resources.known.insert(key, self.reports.add(culprit, finding, count));
                    }
                }
            }
            Tick::Ended(failure) => {
                tracing::debug!(
                    kernel,
                    instructions = launch.thread_instructions,
                    seconds = launch.started.elapsed().as_secs_f64(),
                    "kernel ended"
                );
                self.resources.memory.free(launch.plan.workspace, config.origin.clone());
                self.now += launch.instructions / WARP_INSTRUCTIONS_PER_NANOSECOND;
                self.failure = self.failure.or(failure);
                self.finish(index, Ok(()));
            }
        }
        Step::Progress
    }

    fn advance_warp(&mut self) {
        let Some((id, mut stride)) = self.advance.take() else { return };
        let found = self.find(id).map(|place| (place.item, place.block, place.warp));
        if let Some((index, block, warp)) = found
            && let Some(launch) = self.queue.items[index].launch_mut()
        {
            match launch.advance(
                self.resources.world(launch.plan.config.program),
                (block, warp),
                &mut stride,
            ) {
                Tick::Broken => {}
                tick @ (Tick::Running | Tick::Stalled) => {
                    self.have_others_run |= matches!(tick, Tick::Stalled);
                    return self.advance = Some((id, stride));
                }
                tick => {
                    self.after_tick(index, tick);
                    // An alarm's stop ends the step.
                    if !self.reports.alarms.is_empty() {
                        return;
                    }
                }
            }
        }
        self.events.push(gpu::Event::Advanced(Ok(())));
    }

    /// Whether a step has had to run other warps, since the last call.
    pub fn have_others_run(&mut self) -> bool {
        std::mem::take(&mut self.have_others_run)
    }
}
