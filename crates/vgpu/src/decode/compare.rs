//! Comparisons and selections.

use ptx::syntax::Operand;

use super::floats::Finish;
use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::relation::{EQUAL, GREATER, LESS, UNORDERED};
use crate::code::{Code, Slot};
use crate::float::Format;

#[rustfmt::skip]
const RELATIONS: [(&str, u8); 18] = [
    ("eq", EQUAL), ("ne", LESS | GREATER), ("lt", LESS), ("le", LESS | EQUAL), ("gt", GREATER), ("ge", GREATER | EQUAL),
    ("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL),
    ("equ", EQUAL | UNORDERED), ("neu", !EQUAL), ("ltu", LESS | UNORDERED), ("leu", !GREATER),
    ("gtu", GREATER | UNORDERED), ("geu", !LESS), ("num", !UNORDERED), ("nan", UNORDERED),
];

impl Decoder<'_> {
    pub(super) fn compare(&mut self, form: &mut Form<'_>) -> Result {
        let ty = form.ty(0)?;
        match form.name {
            "selp" => {
                let [a, b, condition] =
                    self.sources(form, [ty, ty, Type::PREDICATE])?.map(|(slot, _)| slot);
                let target = self.target(form.operand(0)?, ty)?;
                for row in 0..ty.bits.min(64).div_ceil(32) {
                    self.emit(
                        Code::Select,
                        target.plus(row),
                        &[a.plus(row), b.plus(row), condition],
                    );
                }
                Ok(())
            }
            "slct" => {
                let (chooser, finish) = (form.ty(1)?, Finish::of(form));
                self.lanewise(form, ty, [ty, ty, chooser], move |[a, b, c]| {
                    let value = chooser
                        .format()
                        .map_or(c as i64 as f64, |it| it.value(finish.source(it, c)));
                    if value >= 0.0 { a } else { b }
                })
            }
            "testp" => {
                let test: fn(u64, u64) -> bool = match form.word(&[
                    "finite",
                    "infinite",
                    "number",
                    "notanumber",
                    "normal",
                    "subnormal",
                ]) {
                    Some("finite") => |size, infinity| size < infinity,
                    Some("infinite") => |size, infinity| size == infinity,
                    Some("number") => |size, infinity| size <= infinity,
                    Some("notanumber") => |size, infinity| size > infinity,
                    Some("normal") => {
                        |size, infinity| size < infinity && (size == 0 || size & infinity != 0)
                    }
                    Some(_) => |size, infinity| size != 0 && size & infinity == 0,
                    None => return Err(UNKNOWN),
                };
                let format = ty.format().ok_or(UNKNOWN)?;
                self.lanewise(form, Type::PREDICATE, [ty], move |[a]| {
                    test(format.magnitude(a), format.infinity()).into()
                })
            }
            "setp" => self.set_predicates(form, ty),
            _ => self.set(form, ty),
        }
    }

    fn set_predicates(&mut self, form: &mut Form<'_>, ty: Type) -> Result {
        let (first, second) = self.targets(form.operand(0)?, Type::PREDICATE)?;
        if form.operands.len() == 3 && !matches!(form.operands[0], Operand::Pair(..)) {
            let (relations, finish) = (form.choice(&RELATIONS).ok_or(UNKNOWN)?, Finish::of(form));
            return self.test(form, first, ty, (relations, finish), 0);
        }
        let outcomes = self.outcomes(form, ty)?;
        [first, second]
            .into_iter()
            .zip(outcomes)
            .for_each(|(target, value)| self.copy(target, value, Type::PREDICATE));
        Ok(())
    }

    fn set(&mut self, form: &mut Form<'_>, result: Type) -> Result {
        let ty = form.ty(1)?;
        let (truth, outcomes) =
            (result.format().map_or(u64::MAX, Format::one), self.outcomes(form, ty)?);
        let target = self.target(form.operand(0)?, result)?;
        self.scalar(target, false, outcomes.map(|it| (it, Type::PREDICATE)), move |[low, high]| {
            match ty.is_pair {
                true => (low * truth) & 0xffff | (high * truth) << 16,
                false => low * truth,
            }
        });
        Ok(())
    }

    /// The outcome and its opposite, or those of a pair's halves; each joined with the predicate.
    fn outcomes(&mut self, form: &mut Form<'_>, ty: Type) -> Result<[Slot; 2]> {
        let (relations, finish) = (form.choice(&RELATIONS).ok_or(UNKNOWN)?, Finish::of(form));
        let (join, outcomes) =
            (form.word(&["and", "or", "xor"]), [self.frame.temporary()?, self.frame.temporary()?]);
        let second = if ty.is_pair { (relations, 16) } else { (!relations, 0) };
        for (outcome, (relations, shift)) in outcomes.into_iter().zip([(relations, 0), second]) {
            self.test(form, outcome, ty, (relations, finish), shift)?;
            let code = match join {
                None => continue,
                Some("and") => Code::And,
                Some("or") => Code::Or,
                Some(_) => Code::Xor,
            };
            let other = self.source(form.operand(3)?, Type::PREDICATE)?;
            self.emit(code, outcome, &[outcome, other]);
        }
        Ok(outcomes)
    }

    fn test(
        &mut self,
        form: &Form<'_>,
        target: Slot,
        ty: Type,
        (relations, finish): (u8, Finish),
        shift: u32,
    ) -> Result {
        let (a, b) = (self.extended(form.operand(1)?, ty)?, self.extended(form.operand(2)?, ty)?);
        let code = match ty.format() {
            None if ty.is_wide() => Code::Compare64 { relations, is_signed: ty.is_signed() },
            None => Code::Compare { relations, is_signed: ty.is_signed() },
            Some(Format::Double) => Code::CompareDouble(relations),
            Some(Format::Single) if !finish.flushes => Code::CompareSingle(relations),
            Some(format) => {
                self.scalar(target, false, [(a, ty), (b, ty)], move |values| {
                    let [a, b] = values.map(|it| {
                        format.value(finish.source(format, it >> shift & (format.sign() * 2 - 1)))
                    });
                    let relation =
                        a.partial_cmp(&b).map_or(UNORDERED, |order| 1 << (order as i8 + 1));
                    (relations & relation != 0).into()
                });
                return Ok(());
            }
        };
        self.emit(code, target, &[a, b]);
        Ok(())
    }
}
