//! What the user is to be told: findings, each once, and changes to watched memory.

use std::collections::{BTreeMap, HashMap, VecDeque};

use gpu::LaneId;
use protocol::{FindingKind, Party};

use super::Device;
use crate::memory::{Kind, count_of_bytes};
use crate::watch::Change;
use crate::{Finding, Origin, Thread, lock};

#[derive(Debug, Clone, Copy)]
pub enum Culprit {
    Host(Thread),
    Gpu(LaneId),
}

/// The GPU does nothing until it has been taken.
pub struct Alarm {
    pub culprit: Culprit,
    pub cause: Cause,
}

pub enum Cause {
    /// They come in the order of [`Device::counts`].
    Finding(Box<Finding>),
    Watch(Change),
}

#[derive(Default)]
pub struct Reports {
    pub alarms: VecDeque<Alarm>,
    counts: Vec<u64>,
    of_calls: HashMap<(FindingKind, Origin), usize>,
    leaks: Vec<Finding>,
    notices: Vec<String>,
    told: usize,
}

impl Reports {
    /// Returns its index.
    pub fn add(&mut self, culprit: Culprit, finding: Finding, count: u64) -> usize {
        self.alarms.push_back(Alarm { culprit, cause: Cause::Finding(Box::new(finding)) });
        self.counts.push(count);
        self.counts.len() - 1
    }

    pub fn count(&mut self, repeats: BTreeMap<usize, u64>) {
        repeats.into_iter().for_each(|(index, count)| self.counts[index] += count);
    }

    /// Each is given once.
    pub fn notice(&mut self, text: String) {
        if !self.notices.contains(&text) {
            self.notices.push(text);
        }
    }
}

fn host_party(action: &str, origin: &Origin) -> Party<Origin> {
    Party { action: action.to_owned(), thread: None, site: origin.clone() }
}

impl Device {
    pub fn take_alarm(&mut self) -> Option<Alarm> {
        self.reports.alarms.pop_front().inspect(|_| self.advance = None)
    }

    /// Whether an alarm or an event is waiting to be taken.
    pub fn has_news(&self) -> bool {
        !self.events.is_empty() || !self.reports.alarms.is_empty()
    }

    pub fn take_notices(&mut self) -> &[String] {
        let told = std::mem::replace(&mut self.reports.told, self.reports.notices.len());
        &self.reports.notices[told..]
    }

    /// How often each finding has happened.
    pub fn counts(&self) -> &[u64] {
        &self.reports.counts
    }

    /// A finding about a call of the program's.
    pub(crate) fn report_call(&mut self, thread: Thread, origin: &Origin, finding: Finding) {
        let key = (finding.kind, origin.clone());
        if let Some(&index) = self.reports.of_calls.get(&key) {
            return self.reports.counts[index] += 1;
        }
        let finding = Finding { parties: vec![host_party("called", origin)], ..finding };
        let index = self.reports.add(Culprit::Host(thread), finding, 1);
        self.reports.of_calls.insert(key, index);
    }

    /// The program writes to pinned and managed memory unseen, and the GPU must not be blamed.
    pub(super) fn refresh_watches(&mut self) {
        for watch in lock(&self.resources.watches).iter_mut() {
            if let Some(now) = self.resources.memory.bytes(watch.address, watch.value.len() as u64)
            {
                watch.value.copy_from_slice(now);
            }
        }
    }

    /// After a copy or a fill.
    pub(super) fn check_watches(&mut self, thread: Thread, origin: &Origin) {
        for watch in lock(&self.resources.watches).iter_mut() {
            let now = self.resources.memory.bytes(watch.address, watch.value.len() as u64);
            let change =
                now.and_then(|now| watch.update(now.to_vec(), || host_party("written", origin)));
            self.reports.alarms.extend(
                change.map(|it| Alarm { culprit: Culprit::Host(thread), cause: Cause::Watch(it) }),
            );
        }
    }

    pub(super) fn note_leaks(&mut self) {
        let (memory, heap) = (&self.resources.memory, lock(&self.resources.memory.heap));
        let all = memory.device.live().chain(memory.host_visible.live()).chain(heap.live());
        let (mut places, mut leaks) = (HashMap::new(), Vec::new());
        for leak in
            all.filter(|it| !matches!(it.kind, Kind::Variable(_) | Kind::Internal | Kind::Graph))
        {
            let index = *places.entry(&leak.made_at).or_insert(leaks.len());
            leaks.extend((index == leaks.len()).then_some((leak, 0, 0)));
            leaks[index] = (leaks[index].0, leaks[index].1 + 1, leaks[index].2 + leak.size);
        }
        self.reports.leaks.extend(leaks.into_iter().map(|(first, count, bytes)| {
            let allocations = if count == 1 {
                "An allocation".to_owned()
            } else {
                format!("{count} allocations")
            };
            let message = format!(
                "{allocations} of {}{} never freed.",
                count_of_bytes(bytes),
                if count == 1 { " was" } else { " in all were" }
            );
            Finding {
                address: Some(first.start),
                allocation: Some(first.describe()),
                count,
                ..Finding::new(FindingKind::Leak, message)
            }
        }));
    }

    /// For when the program has ended. Those from one place are folded.
    pub fn take_leaks(&mut self) -> Vec<Finding> {
        self.note_leaks();
        std::mem::take(&mut self.reports.leaks)
    }
}
