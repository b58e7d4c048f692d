//! Looks at each access before it is made: its bounds, its alignment, and whether what it reads
//! has ever been written.

use protocol::{Checks, FindingKind};

use super::registers::{blend, mask_of};
use super::{Halt, Result, Runner};
use crate::addresses::{LOCAL, PARAMETER, SHARED, window};
use crate::code::{Access, Row, Strength, Wide};
use crate::error::Error;
use crate::memory::{Home, Region, count_of_bytes, distance, misuse};
use crate::{Finding, Origin, lanes as each_lane};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Read,
    Write,
    Update,
}

impl Verb {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Read => "Read",
            Self::Write => "Write",
            Self::Update => "Atomic update",
        }
    }

    pub fn past(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "written",
            Self::Update => "updated",
        }
    }
}

pub struct Request<'a> {
    pub verb: Verb,
    /// A power of two.
    pub size: u32,
    pub strength: Strength,
    /// The store, if its values are in registers.
    pub stored: Option<&'a Access>,
}

impl Runner<'_> {
    #[inline(always)]
    pub(super) fn locate(&self, address: u64) -> Option<Region> {
        let is_it = |region: &Region| address.wrapping_sub(region.start) < region.size;
        match window(address) {
            SHARED => self.env.plan.shared.iter().map(|(region, _)| *region).find(is_it),
            LOCAL => self.local_regions().find(is_it),
            PARAMETER => {
                let end = PARAMETER + 4 * self.env.plan.parameters.len() as u64;
                Some(Region::new(PARAMETER..end, Home::Parameter)).filter(is_it)
            }
            _ => self.env.world.memory.region(address),
        }
    }

    /// The innermost frame's first.
    #[inline(always)]
    fn local_regions(&self) -> impl Iterator<Item = Region> {
        let path = self.warp.path();
        std::iter::once(&path.frame).chain(path.callers.iter().rev()).map(|frame| {
            let size = self.env.world.program.function(frame.function).local_bytes.into();
            Region { start: LOCAL + 4 * u64::from(frame.base), size, home: Home::Local }
        })
    }

    /// The first lane's region and all lanes that are within it; `None` if the first is in none.
    #[inline(always)]
    pub(super) fn group(&self, addresses: &Wide, lanes: u32, size: u32) -> Option<(Region, u32)> {
        let first = addresses[lanes.trailing_zeros() as usize];
        let region = self.locate(first).filter(|region| region.holds(first, size.into()))?;
        let last = region.size - u64::from(size);
        Some((region, lanes & mask_of(|lane| addresses[lane].wrapping_sub(region.start) <= last)))
    }

    /// Returns the lanes that may go ahead, and their region if they all have the same.
    #[inline(always)]
    pub(super) fn inspect(
        &mut self,
        request: &Request<'_>,
        addresses: &Wide,
        lanes: u32,
    ) -> Result<(u32, Option<Region>)> {
        let misaligned = lanes & mask_of(|lane| addresses[lane] as u32 & (request.size - 1) != 0);
        if misaligned != 0 {
            self.report_misaligned(request, addresses, misaligned)?;
        }
        let (mut rest, mut admitted, mut only) = (lanes & !misaligned, 0, None);
        while rest != 0 {
            let found = self.group(addresses, rest, request.size);
            let Some((region, lanes)) =
                found.filter(|it| it.0.home != Home::Parameter || request.verb == Verb::Read)
            else {
                self.report_out_of_bounds(request, addresses, rest.trailing_zeros() as usize)?;
                rest &= rest - 1;
                continue;
            };
            let is_global = matches!(region.home, Home::Arena { .. } | Home::Registered);
            if is_global && request.strength != Strength::Plain {
                self.keep_order()?;
            }
            if self.env.world.policy.checks != Checks::Bounds
                && (is_global || region.home == Home::Shared)
            {
                if region.home == (Home::Arena { is_all_written: false }) {
                    self.check_written(request, addresses, lanes)?;
                }
                if request.verb != Verb::Read {
                    self.note_store(lanes)?;
                }
                self.check_races(request, region, addresses, lanes)?;
            }
            (only, admitted, rest) =
                ((admitted == 0).then_some(region), admitted | lanes, rest & !lanes);
        }
        Ok((admitted, only))
    }

    #[inline(always)]
    fn check_written(&mut self, request: &Request<'_>, addresses: &Wide, lanes: u32) -> Result {
        let (arena, size) = (&self.env.world.memory.arena, u64::from(request.size));
        let (first, last) =
            (addresses[lanes.trailing_zeros() as usize], addresses[lanes.ilog2() as usize]);
        let is_close = last.wrapping_sub(first) < 1024
            && lanes
                & mask_of(|lane| addresses[lane].wrapping_sub(first) > last.wrapping_sub(first))
                == 0;
        if is_close && arena.is_all_written(first..last + size) {
            return Ok(());
        }
        if request.verb != Verb::Write {
            let unwritten = each_lane(lanes)
                .filter(|&lane| !arena.is_any_written(addresses[lane]..addresses[lane] + size));
            let unwritten = unwritten.fold(0, |all, lane| all | 1 << lane);
            if unwritten != 0 {
                self.report_unwritten(request, addresses, unwritten)?;
            }
        }
        if request.verb == Verb::Read {
            return Ok(());
        }
        if mask_of(|lane| addresses[lane] == first.wrapping_add(size.wrapping_mul(lane as u64)))
            & lanes
            == u32::MAX
        {
            arena.mark_written(first..last + size, true);
        } else {
            each_lane(lanes)
                .for_each(|lane| arena.mark_written(addresses[lane]..addresses[lane] + size, true));
        }
        Ok(())
    }

    /// Threads that return early may leave a barrier to the others. But if they made a store that
    /// the others make after the barrier, they have gone around it.
    #[inline(always)]
    fn note_store(&mut self, lanes: u32) -> Result {
        let site = self.site();
        blend(&mut self.warp.last_store, &Row([site; 32]), lanes);
        match self.block.bypass {
            Some(bypass) if bypass.store == site => self.report_bypass(bypass, lanes),
            _ => Ok(()),
        }
    }

    /// The variable or allocation that an address is in, or nearest to.
    pub(super) fn nearest(&self, address: u64) -> Option<protocol::Allocation<Origin>> {
        let away = |region: &Region| distance(&(region.start..region.start + region.size), address);
        let (kind, name, region) = match window(address) {
            SHARED => {
                let own = self.env.plan.shared.iter().skip(1);
                match own.min_by_key(|(region, _)| away(region))? {
                    (region, Some(index)) => (
                        "shared variable",
                        Some(self.env.world.program.shared[*index].name.clone()),
                        *region,
                    ),
                    (region, None) => ("dynamic shared memory", None, *region),
                }
            }
            LOCAL => (
                "local variables of one call",
                None,
                self.local_regions().filter(|it| it.size > 0).min_by_key(away)?,
            ),
            _ => return self.env.world.memory.nearest(address).map(|it| it.describe()),
        };
        let (kind, address, size) = (kind.to_owned(), region.start, region.size);
        Some(protocol::Allocation { kind, name, address, size, allocated_at: None, freed_at: None })
    }

    fn end_unless_tolerant(&self, error: Error) -> Result {
        if self.env.world.policy.outlives_faults { Ok(()) } else { Err(Halt::Abort(error)) }
    }

    #[cold]
    fn report_out_of_bounds(
        &mut self,
        request: &Request<'_>,
        addresses: &Wide,
        lane: usize,
    ) -> Result {
        let finding = misuse(
            request.verb.noun(),
            addresses[lane],
            request.size.into(),
            self.nearest(addresses[lane]),
        );
        let is_wild = finding.allocation.is_none();
        self.report((finding.kind, None), 1 << lane, request.verb.past(), |_| finding)?;
        // Near an allocation, a real GPU would most often not notice.
        if is_wild { self.end_unless_tolerant(Error::ILLEGAL_ADDRESS) } else { Ok(()) }
    }

    #[cold]
    fn report_misaligned(&mut self, request: &Request<'_>, addresses: &Wide, lanes: u32) -> Result {
        let why = format!("which is not a multiple of {}", request.size);
        self.report_access(FindingKind::Misaligned, request, addresses, lanes, &why)?;
        self.end_unless_tolerant(Error::MISALIGNED)
    }

    #[cold]
    fn report_unwritten(&mut self, request: &Request<'_>, addresses: &Wide, lanes: u32) -> Result {
        self.report_access(
            FindingKind::Uninitialised,
            request,
            addresses,
            lanes,
            "which nothing has written",
        )
    }

    fn report_access(
        &mut self,
        kind: FindingKind,
        request: &Request<'_>,
        addresses: &Wide,
        lanes: u32,
        why: &str,
    ) -> Result {
        let address = addresses[lanes.trailing_zeros() as usize];
        self.report((kind, None), lanes, request.verb.past(), |runner| {
            runner.about_access(kind, request, address, why)
        })
    }

    pub(super) fn about_access(
        &self,
        kind: FindingKind,
        request: &Request<'_>,
        address: u64,
        why: &str,
    ) -> Finding {
        let message = format!(
            "{} of {} at {address:#x}, {why}.",
            request.verb.noun(),
            count_of_bytes(request.size.into())
        );
        Finding {
            address: Some(address),
            allocation: self.nearest(address),
            ..Finding::new(kind, message)
        }
    }
}
