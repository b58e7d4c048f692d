//! Logic, shifts, and work on fields of bits.

use ptx::syntax::Operand;

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::Code;

const U32: Type = Type::U32;
const NOT_FOUND: u64 = u32::MAX as u64;

fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

impl Decoder<'_> {
    pub(super) fn bitwise(&mut self, form: &mut Form<'_>) -> Result {
        let ty = form.ty(0)?;
        let (bits, is_signed) = (u64::from(ty.bits), ty.is_signed());
        if bits > 64 {
            return Err(UNKNOWN);
        }
        match form.name {
            "and" | "or" | "xor" | "not" => self.logic(form, ty),
            "cnot" => self.lanewise(form, ty, [ty], |[a]| (a == 0).into()),
            "shl" => self.vector(
                form,
                if ty.is_wide() { Code::ShiftLeft64 } else { Code::ShiftLeft },
                ty,
                [ty, U32],
            ),
            "shr" => {
                let code = if ty.is_wide() {
                    Code::ShiftRight64 { is_signed }
                } else {
                    Code::ShiftRight { is_signed }
                };
                let sources =
                    [self.extended(form.operand(1)?, ty)?, self.source(form.operand(2)?, U32)?];
                self.emit(code, self.target(form.operand(0)?, ty)?, &sources);
                Ok(())
            }
            "shf" => {
                let (is_left, amount) =
                    (form.choice(&[("l", true), ("r", false)]).ok_or(UNKNOWN)?, amount_rule(form)?);
                self.lanewise(form, ty, [U32; 3], move |[low, high, by]| match high << 32 | low {
                    both if is_left => both << amount(by) >> 32,
                    both => both >> amount(by),
                })
            }
            "lop3" => self.lanewise(form, ty, [U32; 4], |[a, b, c, table]| {
                let pick = |value: u64, is_set: u64| if is_set != 0 { value } else { !value };
                let rows = (0..8).filter(|row| table >> row & 1 != 0);
                rows.fold(0, |all, row| {
                    all | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1)
                })
            }),
            "popc" => self.lanewise(form, U32, [ty], |[a]| a.count_ones().into()),
            "clz" => {
                self.lanewise(form, U32, [ty], move |[a]| u64::from(a.leading_zeros()) + bits - 64)
            }
            "brev" => self.lanewise(form, ty, [ty], move |[a]| a.reverse_bits() >> (64 - bits)),
            "bfind" => {
                let wants_shift = form.flag("shiftamt");
                self.lanewise(form, U32, [ty], move |[a]| {
                    match (if ty.number(a) < 0 { !a } else { a }).checked_ilog2() {
                        Some(at) if wants_shift => bits - 1 - u64::from(at),
                        found => found.map_or(NOT_FOUND, u64::from),
                    }
                })
            }
            "bfe" => self.lanewise(form, ty, [ty, U32, U32], move |[a, start, length]| {
                let (start, length) = (start & 0xff, length & 0xff);
                let kept = ones(length.min(bits.saturating_sub(start)));
                let is_negative =
                    is_signed && length > 0 && a >> (start + length - 1).min(bits - 1) & 1 != 0;
                a.unbounded_shr(start as u32) & kept | if is_negative { !kept } else { 0 }
            }),
            "bfi" => self.lanewise(form, ty, [ty, ty, U32, U32], |[field, into, start, length]| {
                let [mask, field] =
                    [ones(length & 0xff), field].map(|it| it.unbounded_shl(start as u32 & 0xff));
                into & !mask | field & mask
            }),
            "bmsk" => {
                let amount = amount_rule(form)?;
                self.lanewise(form, ty, [U32; 2], move |[start, length]| {
                    ones(amount(length)) << amount(start)
                })
            }
            "szext" => {
                let amount = amount_rule(form)?;
                self.lanewise(form, ty, [ty, U32], move |[a, length]| match amount(length) {
                    0 => 0,
                    length => ty.with_bits(length as u32).extend(a),
                })
            }
            "fns" => self.lanewise(form, U32, [U32, U32, Type::S32], |[mask, base, offset]| {
                let (is_set, base) = (|at: &u64| mask >> at & 1 != 0, base & 31);
                let found = match offset as i64 {
                    0 => Some(base).filter(is_set),
                    ahead @ 1.. => (base..32).filter(is_set).nth(ahead as usize - 1),
                    back => (0..=base).rev().filter(is_set).nth(!back as usize),
                };
                found.unwrap_or(NOT_FOUND)
            }),
            _ => self.permute(form),
        }
    }

    fn logic(&mut self, form: &Form<'_>, ty: Type) -> Result {
        let other = if form.name == "not" { &Operand::Integer(-1) } else { form.operand(2)? };
        let (a, b) = (self.source(form.operand(1)?, ty)?, self.source(other, ty)?);
        let target = self.target(form.operand(0)?, ty)?;
        for row in 0..ty.bits.div_ceil(32) {
            let code = match form.name {
                "and" => Code::And,
                "or" => Code::Or,
                _ => Code::Xor,
            };
            self.emit(code, target.plus(row), &[a.plus(row), b.plus(row)]);
        }
        Ok(())
    }

    fn permute(&mut self, form: &mut Form<'_>) -> Result {
        // The selectors that each mode has for the low two bits of its own.
        let mode = form.choice(&[
            ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
            ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
            ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
            ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
            ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
            ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
        ]);
        self.lanewise(form, U32, [U32; 3], move |[low, high, selectors]| {
            let (bytes, selectors) = (
                (high << 32 | low).to_le_bytes(),
                mode.map_or(selectors, |it| it[selectors as usize & 3]),
            );
            let byte = |selector: u64| match bytes[selector as usize & 7] {
                byte if selector & 8 != 0 => (byte as i8 >> 7) as u8,
                byte => byte,
            };
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| byte(selectors >> shift))).into()
        })
    }
}

fn amount_rule(form: &mut Form<'_>) -> Result<impl Fn(u64) -> u64 + use<>> {
    let wraps = form.choice(&[("wrap", true), ("clamp", false)]).ok_or(UNKNOWN)?;
    Ok(move |amount: u64| if wraps { amount & 31 } else { amount.min(32) })
}
