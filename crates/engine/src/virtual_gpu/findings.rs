//! Turns the virtual GPU's alarms into stops, and the addresses in them into source lines.

use anyhow::Result;
use debuginfo::names;
use gpu::Fault;
use protocol::{Event, Finding, FindingKind, Party, Site, StopReason};
use vgpu::{Alarm, Cause, Culprit, Origin};

use super::calls::origin_of;
use crate::Engine;
use crate::queries::source_line;
use crate::run::State;
use crate::target::Thread;

impl Engine {
    pub(super) fn on_alarm(&mut self, Alarm { culprit, cause }: Alarm) -> Result<()> {
        self.halt_all();
        let thread = self.thread_of(culprit).or_else(|| self.some_host_thread());
        let selection = thread.map(|thread| self.target.users_frame(thread));
        let reason = match cause {
            Cause::Finding(finding) => {
                let fault = match (finding.kind, culprit) {
                    (_, Culprit::Host(_)) => None,
                    (FindingKind::OutOfBounds | FindingKind::UseAfterFree, _) => {
                        Some(Fault::ILLEGAL_ADDRESS)
                    }
                    (FindingKind::Misaligned, _) => Some(Fault::MISALIGNED),
                    (FindingKind::Assertion, _) => Some(Fault::ASSERTION),
                    _ => None,
                };
                let (finding, all) =
                    (self.in_source(*finding), &mut self.target.virtual_gpu.findings);
                all.push((
                    finding.clone(),
                    Some(all.iter().filter(|(_, it)| it.is_some()).count()),
                ));
                let exception = fault.map(|fault| (fault.code, fault.name().to_owned()));
                Some(StopReason::Finding { finding: finding.into(), exception })
            }
            Cause::Watch(change) => {
                self.selection = selection.clone();
                let writer = change.writer.map(|origin| self.site(&origin));
                let reason = self.watchpoint_hit(change.number, [change.old, change.new], writer);
                self.selection = None;
                // The alarm has ended a GPU step, so that one stops whatever the condition says.
                let is_stepping = matches!(self.state, State::MovingWarp(_));
                reason.or(is_stepping.then_some(StopReason::Stepped { changed_frame: true }))
            }
        };
        match reason {
            Some(reason) => self.stop(selection, reason),
            None => self.go_on(),
        }
    }

    fn thread_of(&self, culprit: Culprit) -> Option<Thread> {
        match culprit {
            Culprit::Host(tid) => {
                self.target.process().ok()?.thread_number(tid).map(|_| Thread::Host(tid))
            }
            Culprit::Gpu(lane) => {
                let census = self.target.gpu().ok()?.census().ok()?;
                let warp = census
                    .warps
                    .iter()
                    .find(|warp| warp.id == lane.warp && warp.has_lane(lane.lane))?;
                Some(Thread::Gpu(warp.clone(), lane.lane))
            }
        }
    }

    pub(super) fn stop_at_foreign_call(&mut self, tid: host::Tid, why: String) -> Result<()> {
        let site = self.site(&origin_of(&self.target, tid));
        let parties = vec![Party { action: "called".to_owned(), thread: None, site }];
        let finding = Finding { parties, ..Finding::new(FindingKind::Unsupported, why) };
        self.target.virtual_gpu.findings.push((finding.clone(), None));
        let reason = StopReason::Finding { finding: finding.into(), exception: None };
        self.stop_in_users_frame(Thread::Host(tid), reason)
    }

    /// For what no thread can be stopped at.
    pub(super) fn note_unsupported(&mut self, why: String) {
        self.notice(format!("warning: {why}"));
        self.target.virtual_gpu.findings.push((Finding::new(FindingKind::Unsupported, why), None));
    }

    /// Nothing counts as leaked in a program that was cut short.
    pub(crate) fn report_findings(&mut self, with_leaks: bool) {
        let (mut counts, mut leaks) = (Vec::new(), Vec::new());
        if let Some(runtime) = &self.target.virtual_gpu.runtime {
            let device = &mut runtime.borrow_mut().device;
            counts = device.counts().to_vec();
            leaks.extend(with_leaks.then(|| device.take_leaks()).into_iter().flatten());
        }
        let counted = std::mem::take(&mut self.target.virtual_gpu.findings).into_iter().map(
            |(finding, index)| Finding {
                count: index.map_or(1, |index| counts[index].max(1)),
                ..finding
            },
        );
        let all = Vec::from_iter(counted.chain(leaks.into_iter().map(|leak| self.in_source(leak))));
        if !all.is_empty() || self.target.virtual_gpu.runtime.is_some() {
            self.emit(Event::Findings(all));
        }
    }

    fn in_source(&self, finding: vgpu::Finding) -> Finding {
        let mut finding = finding.map(|origin| self.site(&origin));
        let kernel = finding.launch.as_mut().map(|(kernel, _)| kernel);
        let variable = finding.allocation.as_mut().and_then(|allocation| allocation.name.as_mut());
        kernel.into_iter().chain(variable).for_each(|name| *name = names::demangle(name));
        // Each name is between backquotes.
        let parts = finding.message.split('`').map(|part| {
            if part.starts_with("_Z") { names::demangle(part) } else { part.to_owned() }
        });
        finding.message = Vec::from_iter(parts).join("`");
        finding
    }

    /// The innermost place in the user's code, or else the best that is known.
    fn site(&self, origin: &Origin) -> Site {
        let addresses = match origin {
            Origin::Gpu(address) => vec![*address],
            Origin::Host(returns) => returns.iter().map(|address| address - 1).collect(),
        };
        let (images, mut best) = (&self.target.images, (0, Site::default()));
        for address in addresses {
            let mut all = images.loaded.iter().chain(&images.retired);
            let Some(image) = all.find(|image| image.holds(address)) else { continue };
            let pc = image.in_file(address);
            for frame in image.module.frames_at(pc).into_iter().rev() {
                let (is_users, source) =
                    (image.is_users(pc, &frame), frame.position.as_ref().map(source_line));
                let is_library = frame
                    .function
                    .as_ref()
                    .is_none_or(|it| it.trim_start_matches('_').starts_with("cuda"));
                let rank = if is_library || image.is_stand_in(pc) { 1 } else { 2 };
                let site = Site { function: frame.function, source };
                if is_users {
                    return site;
                } else if rank > best.0 {
                    best = (rank, site);
                }
            }
        }
        best.1
    }
}
