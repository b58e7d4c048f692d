//! Shuffles, votes and the like. Lanes wait until all that they name have come, perhaps to other
//! instructions of the same kind.

use protocol::FindingKind;

use super::registers::{blend, mask_of};
use super::warp::Wait;
use super::{Result, Runner};
use crate::code::{Code, Collective, Exchange, LANES, Op, Other, Reduction, Row, Slot};
use crate::{Finding, lanes as each_lane};

fn exchange_at(op: &Op) -> Option<&Exchange> {
    let Code::Other(other) = &op.code else { return None };
    if let Other::Exchange(exchange) = &**other { Some(exchange) } else { None }
}

impl Reduction {
    pub(super) fn of(self, values: impl Iterator<Item = u32>) -> u32 {
        let join = |a: u32, b: u32| match self {
            Self::Add => a.wrapping_add(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Extreme { is_max, is_signed } => {
                let is_greater = if is_signed { a as i32 > b as i32 } else { a > b };
                if is_greater == is_max { a } else { b }
            }
        };
        values.reduce(join).unwrap_or(0)
    }
}

/// What each waiting lane has brought.
#[derive(Default)]
struct Offers {
    members: Row,
    value: Row,
    /// The high half of the value, or a shuffle's lane.
    second: Row,
    bounds: Row,
}

impl Offers {
    /// The value and the predicate that a lane gets, when `present` have met.
    fn outcome(&self, collective: Collective, present: u32, lane: usize) -> (u32, bool) {
        let ballot = || present & mask_of(|other| self.value.0[other] != 0);
        let alike = |is_wide: bool| {
            present
                & mask_of(|other| {
                    self.value.0[other] == self.value.0[lane]
                        && (!is_wide || self.second.0[other] == self.second.0[lane])
                })
        };
        let (own, delta, bounds) =
            (lane as i32, self.second.0[lane] as i32 & 31, self.bounds.0[lane] as i32);
        let segment = bounds >> 8 & 31;
        let edge = own & segment | bounds & 31 & !segment;
        let source = match collective {
            Collective::Wait => return (0, false),
            Collective::Ballot => return (ballot(), false),
            Collective::All => return ((ballot() == present).into(), false),
            Collective::Any => return ((ballot() != 0).into(), false),
            Collective::Uniform => return ([0, present].contains(&ballot()).into(), false),
            Collective::MatchAny { is_wide } => return (alike(is_wide), false),
            Collective::MatchAll { is_wide } => {
                return if alike(is_wide) == present { (present, true) } else { (0, false) };
            }
            Collective::Reduce(how) => {
                return (how.of(each_lane(present).map(|other| self.value.0[other])), false);
            }
            Collective::Up => own - delta,
            Collective::Down => own + delta,
            Collective::Butterfly => own ^ delta,
            Collective::Index => own & segment | delta & !segment,
        };
        let is_within = if collective == Collective::Up { source >= edge } else { source <= edge };
        // What a lane that takes no part gives is not defined.
        (
            self.value.0
                [if is_within && present >> source & 1 != 0 { source as usize } else { lane }],
            is_within,
        )
    }
}

impl Runner<'_> {
    pub(super) fn arrive_for_exchange(&mut self, exchange: &Exchange, lanes: u32) -> Result {
        let members = *self.registers(0).get(exchange.members);
        let strangers = lanes & mask_of(|lane| members.0[lane] >> lane & 1 == 0);
        if strangers != 0 {
            let (kind, lane) = (FindingKind::BarrierMisuse, strangers.trailing_zeros() as usize);
            let message = || {
                format!(
                    "Lane {lane} takes part in a warp-wide operation whose mask, {:#010x}, leaves it out.",
                    members.0[lane]
                )
            };
            self.report((kind, None), strangers, "called", |_| Finding::new(kind, message()))?;
        }
        self.warp.path_mut().wait = Wait::ForLanes;
        self.exchange();
        Ok(())
    }

    /// Lets the lanes go on whose members have all come, or exited.
    pub(super) fn exchange(&mut self) {
        let program = self.env.world.program;
        let mut waiting = Vec::new();
        for (index, path) in
            self.warp.paths.iter().enumerate().filter(|(_, path)| path.wait == Wait::ForLanes)
        {
            let op = &program.ops[path.frame.pc as usize];
            waiting.extend(
                exchange_at(op).map(|exchange| (index, path.lanes, path.frame.base, op, exchange)),
            );
        }
        if waiting.is_empty() {
            return;
        }
        let mut offers = Offers::default();
        for &(_, lanes, base, op, exchange) in &waiting {
            let row = |slot: Slot| match slot.0 >= Slot::CONSTANT {
                true => &program.constants[slot.index()],
                false => &self.warp.rows[base as usize + slot.index()],
            };
            let is_match = matches!(
                exchange.collective,
                Collective::MatchAny { .. } | Collective::MatchAll { .. }
            );
            blend(&mut offers.members, row(exchange.members), lanes);
            blend(&mut offers.value, row(op.sources[0]), lanes);
            blend(
                &mut offers.second,
                row(if is_match { op.sources[0].plus(1) } else { op.sources[1] }),
                lanes,
            );
            blend(&mut offers.bounds, row(op.sources[2]), lanes);
        }
        let now = self.block.order.advance();
        for &(index, lanes, base, op, exchange) in &waiting {
            let alike = waiting
                .iter()
                .filter(|other| other.4.collective == exchange.collective)
                .fold(0, |all, other| all | other.1);
            let (mut rest, mut released, mut values, mut predicates) =
                (lanes, 0, Row::default(), Row::default());
            while rest != 0 {
                let members = offers.members.0[rest.trailing_zeros() as usize];
                let agreed = alike & mask_of(|lane| offers.members.0[lane] == members);
                // Where masks differ that overlap, real GPUs go on once all named lanes are there.
                if members & self.warp.alive & !(agreed | lanes) == 0 {
                    let present = members & self.warp.alive;
                    for lane in each_lane(agreed & lanes) {
                        let (value, predicate) = offers.outcome(exchange.collective, present, lane);
                        (values.0[lane], predicates.0[lane]) = (value, predicate.into());
                    }
                    released |= agreed & lanes;
                }
                rest &= !agreed;
            }
            if released != 0 {
                blend(
                    &mut self.warp.rows[(base + exchange.predicate.0) as usize],
                    &predicates,
                    released,
                );
                blend(&mut self.warp.rows[(base + op.target.0) as usize], &values, released);
                (0..LANES)
                    .filter(|lane| released >> lane & 1 != 0)
                    .for_each(|lane| self.warp.met_at[lane] = now);
                let index = self.warp.split(index, released);
                self.warp.paths[index].wait = Wait::No;
                self.warp.paths[index].frame.pc += 1;
            }
        }
    }
}
