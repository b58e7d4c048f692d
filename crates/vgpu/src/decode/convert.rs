//! `cvt`.

use super::floats::Finish;
use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::Code;
use crate::float::{Format, NEAREST, whole};

impl Decoder<'_> {
    pub(super) fn convert(&mut self, form: &mut Form<'_>) -> Result {
        if form.flag("tf32") {
            return self.convert_to_tensor_float(form);
        }
        let (to, from) = (form.ty(0)?, form.ty(1)?);
        if form.flag("pack") {
            return self.pack(form, to);
        }
        let (to_whole, round) =
            (form.rounding_among(["rni", "rzi", "rmi", "rpi"]), form.rounding().unwrap_or(NEAREST));
        if (to.format(), from.format()) == (None, None) {
            return self.convert_integer(form, to, from);
        }
        let (finish, stays_finite) = (Finish::of(form), form.flag("satfinite"));
        // Only singles are ever flushed.
        let finish_of =
            move |format| Finish::flushing(finish, finish.flushes && format == Format::Single);
        match (to.format(), from.format()) {
            (Some(result), Some(source)) => {
                let convert = move |bits| {
                    match (source, result) {
                        _ if !source.is_nan(bits) => {}
                        (Format::Double, _) => return finish.result(result, result.nan_like(bits)),
                        (Format::Brain, Format::Single) => {
                            return finish.result(result, bits << 16);
                        }
                        _ => {}
                    }
                    let value = source.value(finish_of(source).source(source, bits));
                    let bits =
                        result.rounded(to_whole.map_or(value, |round| whole(value, round)), round);
                    let is_too_large = stays_finite && result.magnitude(bits) == result.infinity();
                    finish_of(result).result(result, bits - u64::from(is_too_large))
                };
                match (to.is_pair, from.is_pair) {
                    (false, false) => self.lanewise(form, to, [from], move |[a]| convert(a)),
                    (true, false) => self
                        .lanewise(form, to, [from; 2], move |[a, b]| convert(a) << 16 | convert(b)),
                    _ => Err(UNKNOWN),
                }
            }
            (Some(result), None) => self.lanewise(form, to, [from], move |[a]| {
                finish.result(result, result.of_integer(from.number(a), round))
            }),
            (None, source) => {
                let (source, round) = source.zip(to_whole).ok_or(UNKNOWN)?;
                let of_nan = if source == Format::Double || to.is_wide() {
                    1 << (to.bits.min(64) - 1)
                } else {
                    0
                };
                self.lanewise(form, to, [from], move |[a]| {
                    match whole(source.value(finish_of(source).source(source, a)), round) {
                        value if value.is_nan() => of_nan,
                        value if to.is_wide() => to.saturate(value as i128),
                        value => to.saturate((value as i64).into()),
                    }
                })
            }
        }
    }

    fn convert_integer(&mut self, form: &mut Form<'_>, to: Type, from: Type) -> Result {
        if form.flag("sat") {
            return self.lanewise(form, to, [from], move |[a]| to.saturate(from.number(a)));
        }
        let ([(mut value, _)], target) =
            (self.sources(form, [from])?, self.sized_target(form.operand(0)?, to)?);
        if from.bits < to.bits && to.bits < 32 * target.1 && from.is_signed() && !to.is_signed() {
            // The sign fills the result's type, and zeros the rest of its register.
            value =
                self.compute(Code::Extend { bits: from.bits as u8, is_signed: true }, &[value])?;
            self.extend_into(target, value, to);
        } else {
            self.extend_into(target, value, if from.bits < to.bits { from } else { to });
        }
        Ok(())
    }

    fn pack(&mut self, form: &mut Form<'_>, to: Type) -> Result {
        form.ignore(&["sat"]);
        let part = move |value: u64| to.saturate(Type::S32.number(value)) & ((1 << to.bits) - 1);
        match to.bits {
            16 => self
                .lanewise(form, Type::U32, [Type::S32; 2], move |[a, b]| part(a) << 16 | part(b)),
            8 => self.lanewise(form, Type::U32, [Type::S32; 3], move |[a, b, c]| {
                c << 16 | part(a) << 8 | part(b)
            }),
            _ => Err(UNKNOWN),
        }
    }

    fn convert_to_tensor_float(&mut self, form: &mut Form<'_>) -> Result {
        const DROPPED: u64 = 0x1fff;
        let mode = form.word(&["rna", "rn", "rz"]).ok_or(UNKNOWN)?;
        let (half, breaks_ties) =
            (if mode == "rz" { 0 } else { DROPPED.div_ceil(2) }, mode == "rn");
        self.lanewise(form, Type::U32, [Type::F32], move |[a]| match a {
            _ if Format::Single.is_nan(a) => a & !DROPPED,
            _ => (a + half - u64::from(breaks_ties && a & (DROPPED + 1) == 0)) & !DROPPED,
        })
    }
}
