//! Integer arithmetic.

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::Code;

impl Decoder<'_> {
    pub(super) fn integer(&mut self, form: &mut Form<'_>) -> Result {
        let ty = form.ty(0)?;
        let is_signed = ty.is_signed();
        let sets_carry = form.flag("cc");
        match form.name {
            "addc" | "subc" | "madc" => self.with_carry(form, ty, sets_carry),
            _ if sets_carry => self.with_carry(form, ty, true),
            "add" | "sub" => {
                let (sign, saturates) = (if form.name == "add" { 1 } else { -1 }, form.flag("sat"));
                if saturates {
                    return self.lanewise(form, ty, [ty; 2], move |[a, b]| {
                        ty.saturate(ty.number(a) + sign * ty.number(b))
                    });
                } else if ty.is_pair {
                    let sum = move |[a, b]: [u64; 2]| a.wrapping_add(b.wrapping_mul(sign as u64));
                    return self.lanewise(form, ty, [ty; 2], move |values| ty.each(values, sum));
                }
                let code = match (sign, ty.is_wide()) {
                    (1, false) => Code::Add,
                    (1, true) => Code::Add64,
                    (_, false) => Code::Subtract,
                    (_, true) => Code::Subtract64,
                };
                self.vector(form, code, ty, [ty; 2])
            }
            "mul" | "mad" | "mul24" | "mad24" => self.multiply(form, ty),
            "neg" => {
                let ([(value, _)], zero) = (self.sources(form, [ty])?, self.constants.of(0));
                let code = if ty.is_wide() { Code::Subtract64 } else { Code::Subtract };
                self.emit(code, self.target(form.operand(0)?, ty)?, &[zero, value]);
                Ok(())
            }
            "abs" => self.lanewise(form, ty, [ty], |[a]| (a as i64).unsigned_abs()),
            "min" | "max" => {
                let (is_max, floor) =
                    (form.name == "max", if form.flag("relu") { 0 } else { i128::MIN });
                if ty.bits == 32 && !ty.is_pair && floor != 0 {
                    return self.vector(form, Code::Extreme { is_max, is_signed }, ty, [ty; 2]);
                }
                let extreme = move |values: [u64; 2]| {
                    let [a, b] = values.map(|it| ty.number(it));
                    (if is_max { a.max(b) } else { a.min(b) }).max(floor) as u64
                };
                self.lanewise(form, ty, [ty; 2], move |values| ty.each(values, extreme))
            }
            "div" | "rem" => {
                let is_quotient = form.name == "div";
                self.lanewise(form, ty, [ty; 2], move |[a, b]| match (is_quotient, is_signed) {
                    _ if b == 0 => u64::MAX,
                    (true, true) => (a as i64).wrapping_div(b as i64) as u64,
                    (false, true) => (a as i64).wrapping_rem(b as i64) as u64,
                    (true, false) => a / b,
                    (false, false) => a % b,
                })
            }
            "sad" => self.lanewise(form, ty, [ty; 3], move |[a, b, c]| {
                c.wrapping_add(ty.number(a).abs_diff(ty.number(b)) as u64)
            }),
            "dp4a" | "dp2a" => {
                let (count, skipped) = match form.name {
                    "dp4a" => (4, 0),
                    _ => (2, form.choice(&[("lo", 0), ("hi", 2)]).ok_or(UNKNOWN)?),
                };
                let (left, right) = (ty.with_bits(32 / count), form.ty(1)?.with_bits(8));
                self.lanewise(form, Type::U32, [Type::U32; 3], move |[a, b, c]| {
                    let product = |at| {
                        left.extend(a >> (at * left.bits))
                            .wrapping_mul(right.extend(b >> (8 * (at + skipped))))
                    };
                    (0..count).map(product).fold(c, u64::wrapping_add)
                })
            }
            _ => Err(UNKNOWN),
        }
    }

    fn multiply(&mut self, form: &mut Form<'_>, ty: Type) -> Result {
        let (part, saturates) =
            (form.word(&["lo", "hi", "wide"]).ok_or(UNKNOWN)?, form.flag("sat"));
        let (adds, is_short) = (form.name.starts_with("mad"), form.name.ends_with("24"));
        let result = if part == "wide" { ty.with_bits(ty.bits * 2) } else { ty };
        if form.operands.len() != 3 + usize::from(adds) || result.bits > 64 {
            return Err(UNKNOWN);
        }
        let addend =
            if adds { self.source(form.operand(3)?, result)? } else { self.constants.of(0) };
        let target = self.target(form.operand(0)?, result)?;
        let (a, b) = (self.extended(form.operand(1)?, ty)?, self.extended(form.operand(2)?, ty)?);
        if part == "hi" || is_short || saturates {
            let factor = if is_short { ty.with_bits(24) } else { ty };
            let shift = if part != "hi" {
                0
            } else if is_short {
                16
            } else {
                ty.bits
            };
            self.scalar(
                target,
                ty.is_wide(),
                [(a, factor), (b, factor), (addend, ty)],
                move |[a, b, c]| {
                    let product = factor.number(a).wrapping_mul(factor.number(b)) >> shift;
                    let sum = ty.number(product as u64) + ty.number(c);
                    if saturates { ty.saturate(sum) } else { sum as u64 }
                },
            );
            return Ok(());
        }
        let code = match (ty.is_wide(), result.is_wide()) {
            (true, _) => Code::MultiplyAdd64,
            (_, true) => Code::MultiplyWide { is_signed: ty.is_signed() },
            _ => Code::MultiplyAdd,
        };
        self.emit(code, target, &[a, b, addend]);
        Ok(())
    }

    fn with_carry(&mut self, form: &mut Form<'_>, ty: Type, sets_carry: bool) -> Result {
        let unsigned = Type::U64.with_bits(ty.bits);
        let (a, b) = if form.name.starts_with("mad") {
            let shift = form.choice(&[("lo", 0), ("hi", ty.bits)]).ok_or(UNKNOWN)?;
            let [a, b, (c, _)] = self.sources(form, [ty; 3])?;
            (
                self.derive([a, b], move |[a, b]| {
                    (ty.number(a).wrapping_mul(ty.number(b)) >> shift) as u64
                })?,
                c,
            )
        } else {
            self.sources(form, [ty; 2]).map(|[(a, _), (b, _)]| (a, b))?
        };
        let carry =
            if form.name.ends_with('c') { self.frame.carry() } else { self.constants.of(0) };
        let sign = if form.name.starts_with("sub") { -1 } else { 1 };
        let sum = move |[a, b, carry]: [u64; 3]| {
            i128::from(a) + sign * (i128::from(b) + i128::from(carry))
        };
        let sources = [(a, unsigned), (b, unsigned), (carry, Type::U32)];
        let result = self.derive(sources, move |values| sum(values) as u64)?;
        if sets_carry {
            self.scalar(self.frame.carry(), false, sources, move |values| {
                (sum(values) >> ty.bits.min(64) != 0).into()
            });
        }
        self.copy(self.target(form.operand(0)?, ty)?, result, ty);
        Ok(())
    }
}
