//! Floating-point arithmetic.

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};
use crate::code::Code;
use crate::float::{Format, NEAREST, Operator};

/// What modifiers do to an operation's sources and result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Finish {
    pub flushes: bool,
    saturates: bool,
    is_relu: bool,
}

impl Finish {
    pub const NONE: Self = Self { flushes: false, saturates: false, is_relu: false };

    pub fn of(form: &mut Form<'_>) -> Self {
        Self { flushes: form.flag("ftz"), saturates: form.flag("sat"), is_relu: form.flag("relu") }
    }

    pub fn flushing(self, flushes: bool) -> Self {
        Self { flushes, ..self }
    }

    #[inline(always)]
    pub fn source(self, format: Format, bits: u64) -> u64 {
        if self.flushes { format.flushed(bits) } else { bits }
    }

    /// A result that only subnormal rounding has lifted to the least normal number is flushed too.
    /// `doubled` computes it again at twice its size.
    #[inline(always)]
    fn unless_tiny(self, format: Format, bits: u64, doubled: impl FnOnce() -> u64) -> u64 {
        let least = format.least_normal();
        let is_tiny = self.flushes
            && format.magnitude(bits) == least
            && format.magnitude(doubled()) < 2 * least;
        if is_tiny { bits & format.sign() } else { bits }
    }

    #[inline(always)]
    pub fn result(self, format: Format, bits: u64) -> u64 {
        match self.source(format, bits) {
            bits if self.saturates => format.saturated(bits),
            bits if self.is_relu && bits & format.sign() != 0 && !format.is_nan(bits) => 0,
            bits => bits,
        }
    }
}

impl Decoder<'_> {
    pub(super) fn float(&mut self, form: &mut Form<'_>) -> Result {
        let ty = form.ty(0)?;
        let (format, finish) = (ty.format().ok_or(UNKNOWN)?, Finish::of(form));
        let (round, is_approximate) = (form.rounding().unwrap_or(NEAREST), form.flag("approx"));
        let is_common = round == NEAREST
            && finish == Finish::NONE
            && !is_approximate
            && ty.bits >= 32
            && !ty.is_pair;
        let by_width = |single, double| if ty.is_wide() { double } else { single };
        let twice = move |bits| format.apply(Operator::Add, bits, bits, NEAREST);
        let (operator, code) = match form.name {
            "add" => (Operator::Add, by_width(Code::AddSingle, Code::AddDouble)),
            "sub" => (Operator::Subtract, by_width(Code::SubtractSingle, Code::SubtractDouble)),
            "mul" => (Operator::Multiply, by_width(Code::MultiplySingle, Code::MultiplyDouble)),
            "div" if is_approximate => {
                // It multiplies by a reciprocal, which is zero for the largest divisors.
                return self.each_float(form, finish, move |[a, b]| match format.value(b) {
                    divisor if divisor.abs() > 2f64.powi(126) => {
                        format.rounded(format.value(a) * 0f64.copysign(divisor), round)
                    }
                    _ => format.apply(Operator::Divide, a, b, round),
                });
            }
            "div" => (Operator::Divide, by_width(Code::DivideSingle, Code::DivideDouble)),
            "fma" | "mad" if is_common => {
                return self.vector(
                    form,
                    by_width(Code::FuseSingle, Code::FuseDouble),
                    ty,
                    [ty; 3],
                );
            }
            "fma" | "mad" => {
                return self.each_float(form, finish, move |[a, b, c]| {
                    let doubled = || format.fuse([twice(a), b, twice(c)], round);
                    finish.unless_tiny(format, format.fuse([a, b, c], round), doubled)
                });
            }
            "rcp" => {
                return self.each_float(form, finish, move |[a]| {
                    format.apply(Operator::Divide, format.one(), a, round)
                });
            }
            "sqrt" => {
                return self.each_float(form, finish, move |[a]| format.square_root(a, round));
            }
            "abs" => {
                return self
                    .each_float(form, finish, move |[a]| format.canonical(format.magnitude(a)));
            }
            "neg" => {
                return self
                    .each_float(form, finish, move |[a]| format.canonical(a ^ format.sign()));
            }
            "copysign" => {
                return self.each_float(form, finish, move |[a, b]| {
                    a & format.sign() | format.magnitude(b)
                });
            }
            "min" | "max" => return self.extreme(form, format, finish),
            _ => return self.approximation(form, format, finish),
        };
        form.ignore(&["full"]);
        if is_common {
            return self.vector(form, code, ty, [ty; 2]);
        }
        self.each_float(form, finish, move |[a, b]| match format.apply(operator, a, b, round) {
            // Small sums are exact.
            sum if matches!(operator, Operator::Add | Operator::Subtract) => sum,
            bits => finish.unless_tiny(format, bits, || format.apply(operator, twice(a), b, round)),
        })
    }

    fn each_float<const N: usize>(
        &mut self,
        form: &Form<'_>,
        finish: Finish,
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result {
        let ty: Type = form.ty(0)?;
        let format = ty.format().ok_or(UNKNOWN)?;
        self.lanewise(form, ty, [ty; N], move |values| {
            ty.each(values, |values| {
                finish.result(format, function(values.map(|it| finish.source(format, it))))
            })
        })
    }

    fn extreme(&mut self, form: &mut Form<'_>, format: Format, finish: Finish) -> Result {
        let (is_max, keeps_nan) = (form.name == "max", form.flag("NaN"));
        let mixes_signs = form.flag("xorsign") && form.flag("abs");
        self.each_float(form, finish, move |[a, b]| {
            let sign = if mixes_signs { (a ^ b) & format.sign() } else { 0 };
            let [a, b] = [a, b].map(|it| if mixes_signs { format.magnitude(it) } else { it });
            match (format.is_nan(a), format.is_nan(b)) {
                (false, false) if format.value(a).total_cmp(&format.value(b)).is_gt() == is_max => {
                    a | sign
                }
                (false, false) => b | sign,
                (false, true) if !keeps_nan => a | sign,
                (true, false) if !keeps_nan => b | sign,
                _ => format.nan(),
            }
        })
    }

    /// Rounded correctly, which is within each bound that the PTX ISA gives.
    fn approximation(&mut self, form: &Form<'_>, format: Format, finish: Finish) -> Result {
        let function: fn(f64) -> f64 = match form.name {
            "rsqrt" => |value| value.sqrt().recip(),
            "sin" => f64::sin,
            "cos" => f64::cos,
            "lg2" => f64::log2,
            "ex2" => f64::exp2,
            "tanh" => f64::tanh,
            _ => return Err(UNKNOWN),
        };
        self.each_float(form, finish, move |[a]| format.rounded(function(format.value(a)), NEAREST))
    }
}
