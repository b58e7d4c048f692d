//! A real GPU, through the CUDA Debugger API in NVIDIA's driver.

mod access;
mod api;
mod codes;
mod device_info;
mod state;
mod warps;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use api::{Api, Version, get, get_struct};
use protocol::Device;
use state::State;
use worker::Worker;

use crate::{
    Advance, Error, Event, Gpu, LANES, LaneId, Register, Result, Snapshot, Space, Warp, WarpId,
};

/// The program must be stopped at one of these for [`Driver::start`].
pub const START_FUNCTIONS: [&str; 2] = ["cudbgPreInit", "cuInit"];
/// Set it to `MAJOR.MINOR.REVISION` to treat the driver as that older one.
const VERSION_VARIABLE: &str = "WARPSTEP_DEBUGGER_API";
const LISTENING_PATIENCE: Duration = Duration::from_millis(200);
const FINALIZE_DEADLINE: Duration = Duration::from_secs(2);

/// Functions load lazily; stops come as events; faults count even if their warps exit; no context pushes and pops;
/// device `printf` is flushed at each stop.
const CAPABILITIES: u32 = 1 | 1 << 1 | 1 << 2 | 1 << 3 | 1 << 6;
const CURRENT_ADDRESS: u32 = 1;

/// How the driver reaches its owner.
pub struct Hooks {
    /// Called, on any thread, when [`Gpu::events`] has news.
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// While it is set, calls that take long are abandoned.
    pub interrupted: Arc<AtomicBool>,
}

pub struct Driver {
    api: Arc<Api>,
    worker: Worker,
    wake: Arc<dyn Fn() + Send + Sync>,
    has_news: Arc<AtomicBool>,
    /// Where each breakpoint really is: older GPUs can't break on their scheduling words.
    breakpoints: BTreeMap<(u32, u64), u64>,
    /// Only the worker locks it, since a stuck call would keep it locked.
    state: Arc<Mutex<State>>,
    advance: Option<Advancing>,
}

struct Advancing {
    result: Receiver<Result<()>>,
    is_over: Arc<AtomicBool>,
    /// Returns the breakpoints that `cut_short` has set.
    cutter: Option<std::thread::JoinHandle<Vec<(u32, u64)>>>,
}

impl Driver {
    /// `set_in_program` sets a 32-bit variable in the program's copy of `library`, and says
    /// whether there is one of that name.
    pub fn start(
        library: &Path,
        hooks: Hooks,
        set_in_program: &mut dyn FnMut(&str, u32) -> bool,
    ) -> Result<Self> {
        let (worker, path, highest) =
            (Worker::spawn(hooks.interrupted)?, library.to_owned(), version_limit()?);
        let api = Arc::new(worker.call("loading", move || Api::load(&path, highest))?);
        // Drivers before CUDA 12 have no capabilities.
        set_in_program(
            "cudbgDebuggerCapabilities",
            if api.version.0 >= 12 { CAPABILITIES } else { 0 },
        );
        let mut variables =
            api::client_variables(api.version).into_iter().chain([("cudbgIpcFlag", 1)]);
        if let Some((name, _)) = variables.find(|&(name, value)| !set_in_program(name, value)) {
            return Err(Error::Other(format!("the program's driver library has no {name}")));
        }
        let (breakpoints, state, has_news) = Default::default();
        let driver =
            Self { api, worker, wake: hooks.wake, has_news, breakpoints, state, advance: None };
        // Else the program would wait for a debugger that never answers.
        driver.connect().inspect_err(|_| _ = set_in_program("cudbgIpcFlag", 0))?;
        Ok(driver)
    }

    fn connect(&self) -> Result<()> {
        let (has_news, wake) = (self.has_news.clone(), self.wake.clone());
        let announce = move || {
            has_news.store(true, Ordering::SeqCst);
            wake();
        };
        let listener = Box::new(announce.clone());
        let initialize =
            |api: &Api| codes::allow(api.initialize(), &[codes::SOME_DEVICES_WATCHDOGGED]);
        if self.api.version.0 < 12 {
            return self
                .call("starting", move |api| initialize(api).and_then(|()| api.listen(listener)));
        }
        // Whether it can start must be known while the program still waits. But the program is
        // not listening yet, and the driver would look again only after half a second. So it is
        // started twice, the second time, which is quick, once the program has been let go.
        self.call("starting", move |api| initialize(api).and_then(|()| api.finalize()))?;
        let (api, state) = (self.api.clone(), self.state.clone());
        self.worker.post(move || {
            wait_for_program();
            lock(&state).failure = initialize(&api).and_then(|()| api.listen(listener)).err();
            announce();
        });
        Ok(())
    }

    fn call<T: Send + 'static>(
        &self,
        doing: &'static str,
        job: impl FnOnce(&Api) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let api = self.api.clone();
        self.worker.call(doing, move || job(&api))
    }

    fn call_with_state<T: Send + 'static>(
        &self,
        doing: &'static str,
        job: impl FnOnce(&Api, &mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.state.clone();
        self.call(doing, move |api| job(api, &mut lock(&state)))
    }

    /// Shows lanes at a moved breakpoint as being where it was asked for.
    fn unadjust(&self, warps: &mut [Warp]) {
        for (&(device, asked), &real) in
            self.breakpoints.iter().filter(|((_, asked), real)| asked != *real)
        {
            let pcs = warps
                .iter_mut()
                .filter(|warp| warp.id.device == device)
                .flat_map(|warp| &mut warp.pcs);
            pcs.filter(|pc| **pc == real).for_each(|pc| *pc = asked);
        }
    }

    fn finished_advance(&mut self) -> Option<Result<()>> {
        let result = self.advance.as_ref()?.result.try_recv().ok()?;
        let extra =
            self.advance.take()?.cutter.and_then(|cutter| cutter.join().ok()).unwrap_or_default();
        Some(result.and(if extra.is_empty() {
            Ok(())
        } else {
            self.call("removing breakpoints", move |api| {
                extra.iter().try_for_each(|&(device, at)| api.unset_breakpoint(device, at))
            })
        }))
    }
}

/// Only for speed, so a driver that listens elsewhere merely costs the wait.
fn wait_for_program() {
    let (socket, start) = (format!("@nv_target_process_{}_", std::process::id()), Instant::now());
    let is_listening = || {
        std::fs::read("/proc/net/unix")
            .is_ok_and(|all| String::from_utf8_lossy(&all).contains(&socket))
    };
    while !is_listening() && start.elapsed() < LISTENING_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn version_limit() -> Result<Option<Version>> {
    let Ok(text) = std::env::var(VERSION_VARIABLE) else { return Ok(None) };
    match text.split('.').map(str::parse).collect::<Vec<_>>()[..] {
        [Ok(major), Ok(minor), Ok(revision)] => Ok(Some((major, minor, revision))),
        _ => Err(Error::Other(format!("{VERSION_VARIABLE} is not MAJOR.MINOR.REVISION"))),
    }
}

fn describe(api: &Api, index: u32) -> Result<Device> {
    let text = |read: fn(&Api, u32, &mut [u8]) -> Result<()>| {
        get_struct(|bytes| read(api, index, bytes), |text| text.string(0))
    };
    let (mut pci_bus, mut pci_device) = (0, 0);
    api.get_device_pci_bus_info(index, &mut pci_bus, &mut pci_device)?;
    Ok(Device {
        index,
        name: text(Api::get_device_name)?,
        chip: text(Api::get_device_type)?,
        architecture: text(Api::get_sm_type)?,
        pci_bus,
        pci_device,
        sms: get(|count| api.get_num_sms(index, count))?,
        warps_per_sm: get(|count| api.get_num_warps(index, count))?,
        registers_per_lane: get(|count| api.get_num_registers(index, count))?,
    })
}

impl Gpu for Driver {
    fn devices(&self) -> Result<Vec<Device>> {
        self.call("listing GPUs", |api| {
            (0..get(|count| api.get_num_devices(count))?)
                .map(|index| describe(api, index))
                .collect()
        })
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot =
            self.call_with_state("listing warps", |api, state| state.snapshot(api))?;
        self.unadjust(&mut snapshot.warps);
        Ok(snapshot)
    }

    fn warps_of_sm(&self, device: u32, sm: u32, mask: u64) -> Result<Vec<Warp>> {
        let mut warps = self.call("listing an SM's warps", move |api| {
            warps::Reader::new(api, device).sm(sm, mask)
        })?;
        self.unadjust(&mut warps);
        Ok(warps)
    }

    fn registers(
        &self,
        warps: &[(WarpId, u32)],
        register: Register,
    ) -> Result<Vec<[u32; LANES as usize]>> {
        let warps = warps.to_vec();
        self.call("reading registers", move |api| api.registers(&warps, register))
    }

    fn set_register(&self, lane: LaneId, register: Register, value: u32) -> Result<()> {
        self.call("writing a register", move |api| api.set_register(lane, register, value))
    }

    fn read(&self, space: Space, address: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.call("reading memory", move |api| api.read(space, address, &mut bytes).map(|()| bytes))
    }

    fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        let bytes = bytes.to_vec();
        self.call("writing memory", move |api| api.write(space, address, &bytes))
    }

    fn return_addresses(&self, lane: LaneId) -> Result<Vec<u64>> {
        self.call("reading a call stack", move |api| api.return_addresses(lane))
    }

    fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::from_iter(self.finished_advance().map(Event::Advanced));
        if self.advance.is_some()
            || self.worker.is_busy()
            || !self.has_news.swap(false, Ordering::SeqCst)
        {
            return events;
        }
        let news = self.call_with_state("reading events", |api, state| state.drain(api));
        events.extend(news.unwrap_or_else(|error| vec![Event::Failed(error)]));
        events.push(Event::Waiting);
        events
    }

    fn acknowledge(&self) -> Result<()> {
        self.call("acknowledging events", Api::acknowledge_sync_events)
    }

    fn set_breakpoints(&mut self, wanted: &BTreeSet<(u32, u64)>) -> Result<Vec<(u64, Error)>> {
        if self.breakpoints.keys().eq(wanted) {
            return Ok(Vec::new());
        }
        let (wanted, mut set) = (wanted.clone(), self.breakpoints.clone());
        let failures;
        (self.breakpoints, failures) = self.call("setting breakpoints", move |api| {
            for ((device, _), real) in set.extract_if(.., |place, _| !wanted.contains(place)) {
                // It fails if the module is gone, and the breakpoint with it.
                let _ = api.unset_breakpoint(device, real);
            }
            let mut failures = Vec::new();
            for (device, address) in
                wanted.into_iter().filter(|place| !set.contains_key(place)).collect::<Vec<_>>()
            {
                let real = get(|real| {
                    api.get_adjusted_code_address(device, address, real, CURRENT_ADDRESS)
                });
                match real.and_then(|real| api.set_breakpoint(device, real).map(|()| real)) {
                    Ok(real) => drop(set.insert((device, address), real)),
                    Err(error) => failures.push((address, error)),
                }
            }
            Ok((set, failures))
        })?;
        Ok(failures)
    }

    fn halt(&self) -> Result<()> {
        self.call_with_state("halting the GPU", |api, state| {
            state.devices_in_use().into_iter().try_for_each(|device| {
                codes::allow(api.suspend_device(device), &[codes::SUSPENDED_DEVICE])
            })
        })
    }

    fn resume(&self) -> Result<()> {
        self.call_with_state("resuming the GPU", |api, state| {
            // At a breakpoint the driver halts even the devices that are not in use.
            for device in 0..get(|count| api.get_num_devices(count))? {
                let result = codes::allow(api.resume_device(device), &[codes::RUNNING_DEVICE]);
                if state.devices_in_use().contains(&device) {
                    result?;
                }
            }
            Ok(())
        })
    }

    fn advance(&mut self, how: Advance) -> Result<()> {
        let (api, wake, is_over) =
            (self.api.clone(), self.wake.clone(), Arc::new(AtomicBool::new(false)));
        let over = is_over.clone();
        let job = move || {
            let result = match how {
                Advance::Instruction(at) => {
                    api.single_step_warp(at.device, at.sm, at.warp, 1, &mut 0)
                }
                Advance::Until { device, sm, warps, pc } => {
                    api.resume_warps_until_pc(device, sm, warps, pc)
                }
            };
            over.store(true, Ordering::SeqCst);
            result
        };
        tracing::debug!(?how, "advance");
        let result = self.worker.start("stepping", job, move || wake())?;
        self.advance = Some(Advancing { result, is_over, cutter: None });
        Ok(())
    }

    // Suspending the device does not make the stepping call return. A breakpoint does, and the
    // API takes one from a second thread.
    fn cut_short(&mut self, device: u32, mut addresses: Vec<u64>) {
        let Some(advance) = self.advance.as_mut().filter(|advance| advance.cutter.is_none()) else {
            return;
        };
        let mut set: BTreeSet<_> = self.breakpoints.keys().copied().collect();
        addresses.retain(|&address| set.insert((device, address)));
        let (api, is_over) = (self.api.clone(), advance.is_over.clone());
        advance.cutter = Some(std::thread::spawn(move || {
            let wanted = addresses.into_iter().take_while(|_| !is_over.load(Ordering::SeqCst));
            wanted
                .filter(|&at| api.set_breakpoint(device, at).is_ok())
                .map(|at| (device, at))
                .collect()
        }));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let api = self.api.clone();
        let _ = self.worker.call_within(FINALIZE_DEADLINE, "finishing", move || api.finalize());
    }
}
