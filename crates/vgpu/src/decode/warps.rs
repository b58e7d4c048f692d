//! What the threads of a warp or a block do together.

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::{Barrier, Code, Collective, Exchange, Other, Reduction, Slot, Special, relation};

const U32: Type = Type::U32;

impl Decoder<'_> {
    pub(super) fn barrier(&mut self, form: &mut Form<'_>) -> Result {
        form.ignore(&["cta"]);
        let (zero, sink) = (self.constants.of(0), self.frame.sink());
        if form.flag("warp") && form.flag("sync") {
            let members = self.source(form.operand(0)?, U32)?;
            self.emit_other(
                Other::Exchange(Exchange {
                    collective: Collective::Wait,
                    members,
                    predicate: sink,
                }),
                sink,
                &[],
            );
            return Ok(());
        }
        let action = form.word(&["sync", "arrive", "red"]).ok_or(UNKNOWN)?;
        let is_aligned = form.flag("aligned") || form.name == "bar";
        let reduction = form.choice(&[
            ("popc", Reduction::Add),
            ("and", Reduction::And),
            ("or", Reduction::Or),
        ]);
        let (target, numbers, predicate) = match (reduction, form.operands) {
            (None, numbers) => (sink, numbers, zero),
            (_, [target, numbers @ .., predicate]) => {
                (self.target(target, U32)?, numbers, self.source(predicate, Type::PREDICATE)?)
            }
            _ => return Err(UNKNOWN),
        };
        let number = self.source(numbers.first().ok_or(UNKNOWN)?, U32)?;
        let count = numbers.get(1).map_or(Ok(zero), |count| self.source(count, U32))?;
        let barrier = Barrier { waits: action != "arrive", is_aligned, reduction };
        self.emit_other(Other::Barrier(barrier), target, &[number, count, predicate]);
        Ok(())
    }

    pub(super) fn collective(&mut self, form: &mut Form<'_>) -> Result {
        let ty = form.types.first().copied().unwrap_or(U32);
        let (is_wide, is_signed) = (ty.is_wide(), ty.is_signed());
        let (target, predicate) = self.targets(form.operand(0)?, U32)?;
        let mut operands = &form.operands[1..];
        // The forms from before Volta act on the lanes that happen to be active.
        let members = match form.flag("sync") {
            true => self.source(operands.split_off_last().ok_or(UNKNOWN)?, U32)?,
            false => self.special_value(Special::ActiveMask)?,
        };
        let collective = match form.name {
            "activemask" => {
                self.copy(target, members, U32);
                return Ok(());
            }
            "elect" => return self.elect(target, predicate, members),
            "shfl" => form.choice(&[
                ("up", Collective::Up),
                ("down", Collective::Down),
                ("bfly", Collective::Butterfly),
                ("idx", Collective::Index),
            ]),
            "vote" => form.choice(&[
                ("ballot", Collective::Ballot),
                ("all", Collective::All),
                ("any", Collective::Any),
                ("uni", Collective::Uniform),
            ]),
            "match" => form.choice(&[
                ("any", Collective::MatchAny { is_wide }),
                ("all", Collective::MatchAll { is_wide }),
            ]),
            _ => {
                let [min, max] =
                    [false, true].map(|is_max| Reduction::Extreme { is_max, is_signed });
                let all = [
                    ("add", Reduction::Add),
                    ("and", Reduction::And),
                    ("or", Reduction::Or),
                    ("xor", Reduction::Xor),
                    ("min", min),
                    ("max", max),
                ];
                form.choice(&all).filter(|_| ty.format().is_none()).map(Collective::Reduce)
            }
        };
        if operands.len() != if form.name == "shfl" { 3 } else { 1 } {
            return Err(UNKNOWN);
        }
        let ty = if form.name == "vote" { Type::PREDICATE } else { ty };
        let sources = operands.iter().map(|it| self.source(it, ty)).collect::<Result<Vec<_>>>()?;
        self.emit_other(
            Other::Exchange(Exchange {
                collective: collective.ok_or(UNKNOWN)?,
                members,
                predicate,
            }),
            target,
            &sources,
        );
        Ok(())
    }

    fn elect(&mut self, leader: Slot, is_leader: Slot, members: Slot) -> Result {
        let (lane, collective) = (
            self.special_value(Special::Lane)?,
            Collective::Reduce(Reduction::Extreme { is_max: false, is_signed: false }),
        );
        let lowest = self.compute(
            Code::Other(Box::new(Other::Exchange(Exchange {
                collective,
                members,
                predicate: self.frame.sink(),
            }))),
            &[lane],
        )?;
        self.copy(leader, lowest, U32);
        self.emit(
            Code::Compare { relations: relation::EQUAL, is_signed: false },
            is_leader,
            &[lowest, lane],
        );
        Ok(())
    }
}
