//! What the driver's events have told us so far.

use std::collections::{BTreeMap, BTreeSet};

use super::api::{Api, get_struct};
use super::device_info::Known;
use super::{codes, warps};
use crate::record::Record;
use crate::{Error, Event, Maker, Module, Result, Snapshot};

const QUEUES: [u32; 2] = [0, 1];
const DEFER_LAUNCH_NOTICES: u32 = 1;
const RELOCATED_IMAGE: u32 = 1;

const NO_EVENT: u32 = 0x0;
const IMAGE_LOADED: u32 = 0x1;
const INTERNAL_ERROR: u32 = 0x4;
const CONTEXT_CREATED: u32 = 0x7;
const CONTEXT_DESTROYED: u32 = 0x8;
const IMAGE_UNLOADED: u32 = 0xc;
const FUNCTIONS_LOADED: u32 = 0xd;
const ALL_DEVICES_SUSPENDED: u32 = 0xe;

#[derive(Clone, Copy)]
struct Image {
    device: u32,
    handle: u64,
    size: u64,
    maker: Maker,
}

#[derive(Default)]
pub(super) struct State {
    /// The device of each context.
    contexts: BTreeMap<u64, u32>,
    /// By device and module.
    images: BTreeMap<(u32, u64), Image>,
    known: BTreeMap<u32, Known>,
    /// Of a job that nobody waited for.
    pub failure: Option<Error>,
}

impl Image {
    fn load(self, api: &Api) -> Result<Event> {
        let (Self { device, handle, maker, .. }, mut image) = (self, vec![0; self.size as usize]);
        api.get_elf_image_by_handle(device, handle, RELOCATED_IMAGE, &mut image)?;
        Ok(Event::ModuleLoaded(Module { device, handle, image, maker }))
    }
}

impl State {
    /// The others have nothing to halt.
    pub fn devices_in_use(&self) -> BTreeSet<u32> {
        self.contexts.values().copied().collect()
    }

    pub fn snapshot(&mut self, api: &Api) -> Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        for device in self.devices_in_use() {
            warps::Reader::new(api, device)
                .device(self.known.entry(device).or_default(), &mut snapshot)?;
        }
        Ok(snapshot)
    }

    pub fn drain(&mut self, api: &Api) -> Result<Vec<Event>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut events, mut was_empty) = (Vec::new(), true);
        for queue in QUEUES {
            loop {
                let next = |event: &mut _| {
                    codes::allow(api.get_next_event(queue, event), &[codes::NO_EVENT_AVAILABLE])
                };
                let (kind, event) =
                    get_struct(next, |event| (event.u32(0), self.absorb(api, event)))?;
                if kind == NO_EVENT {
                    break;
                }
                tracing::debug!(kind, queue, "driver event");
                was_empty = false;
                events.extend(event.unwrap_or_else(|error| Some(Event::Failed(error))));
            }
        }
        // Older drivers announce a stop by a call with no event, which may have merged with others.
        if api.version.0 < 12 || was_empty && api.version < (12, 4, 0) {
            events.push(Event::Attention);
        }
        Ok(events)
    }

    fn absorb(&mut self, api: &Api, event: Record<'_>) -> Result<Option<Event>> {
        let device = event.u32(4);
        match event.u32(0) {
            IMAGE_LOADED => {
                let image = Image {
                    device,
                    handle: event.u64(32),
                    size: event.u64(24),
                    maker: if event.u32(40) & 1 != 0 { Maker::Driver } else { Maker::Program },
                };
                self.images.insert((device, event.u64(16)), image);
                return image.load(api).map(Some);
            }
            // The image now has those functions' addresses too.
            FUNCTIONS_LOADED => {
                return self
                    .images
                    .get(&(device, event.u64(20)))
                    .map(|image| image.load(api))
                    .transpose();
            }
            IMAGE_UNLOADED => {
                self.images.remove(&(device, event.u64(16)));
                return Ok(Some(Event::ModuleUnloaded { device, handle: event.u64(32) }));
            }
            ALL_DEVICES_SUSPENDED => {
                for device in self.devices_in_use() {
                    self.known.entry(device).or_default().has_fault =
                        event.u64(12) >> device & 1 != 0;
                }
                return Ok(Some(Event::Attention));
            }
            CONTEXT_CREATED => {
                self.contexts.insert(event.u64(12), device);
                api.set_kernel_launch_notification_mode(DEFER_LAUNCH_NOTICES)?;
            }
            CONTEXT_DESTROYED => _ = self.contexts.remove(&event.u64(12)),
            INTERNAL_ERROR => codes::check("an event", event.u32(4))?,
            _ => {}
        }
        Ok(None)
    }
}
