//! Floating-point arithmetic on bit patterns, in every format and rounding mode.

pub use rustc_apfloat::Round;
use rustc_apfloat::ieee::{BFloat, Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Half,
    Brain,
    Single,
    Double,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

pub const NEAREST: Round = Round::NearestTiesToEven;

/// Evaluates an expression with `$ty` as the format's software type, and gives its bits.
macro_rules! soft {
    ($format:expr, $ty:ident => $value:expr) => {
        soft!($format, $ty => $value, Half Half, Brain BFloat, Single Single, Double Double)
    };
    ($format:expr, $ty:ident => $value:expr, $($name:ident $soft:ident),*) => {
        $format.canonical(match $format {
            $(Format::$name => {
                type $ty = $soft;
                let result: rustc_apfloat::StatusAnd<$ty> = $value;
                result.value.to_bits() as u64
            })*
        })
    };
}

impl Format {
    pub fn sign(self) -> u64 {
        match self {
            Self::Half | Self::Brain => 1 << 15,
            Self::Single => 1 << 31,
            Self::Double => 1 << 63,
        }
    }

    pub fn infinity(self) -> u64 {
        match self {
            Self::Half => 0x7c00,
            Self::Brain => 0x7f80,
            Self::Single => 0x7f80_0000,
            Self::Double => 0x7ff << 52,
        }
    }

    pub fn one(self) -> u64 {
        self.infinity() >> 1 & self.infinity()
    }

    pub fn least_normal(self) -> u64 {
        self.infinity() & self.infinity().wrapping_neg()
    }

    /// A NaN of a double's, with its sign and as much of its payload as fits.
    pub fn nan_like(self, double: u64) -> u64 {
        let (least, sign) = (self.least_normal(), self.sign() * (double >> 63));
        let payload = double >> (52 - least.ilog2()) & (least - 1);
        sign | self.infinity() | least >> 1 | payload
    }

    /// The one that GPUs make.
    pub fn nan(self) -> u64 {
        if self == Self::Double { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    pub fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    pub fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.infinity()
    }

    pub fn canonical(self, bits: u64) -> u64 {
        if self.is_nan(bits) { self.nan() } else { bits }
    }

    /// A subnormal number becomes a zero.
    pub fn flushed(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    /// To between 0 and 1.
    pub fn saturated(self, bits: u64) -> u64 {
        if self.is_nan(bits) || bits & self.sign() != 0 { 0 } else { bits.min(self.one()) }
    }

    /// Exact.
    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Half if bits & 0x7c00 == 0x7c00 => f32::from_bits(
                (bits as u32 & 0x8000) << 16 | 0x7f80_0000 | (bits as u32 & 0x3ff) << 13,
            )
            .into(),
            Self::Half => {
                f64::from_bits((bits & 0x8000) << 48 | (bits & 0x7fff) << 42)
                    * f64::from_bits((1023 + 1008) << 52)
            }
            Self::Brain => f32::from_bits((bits as u32) << 16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    #[inline]
    pub fn rounded(self, value: f64, round: Round) -> u64 {
        match self {
            Self::Double => value.to_bits(),
            Self::Single if round == NEAREST => self.canonical((value as f32).to_bits().into()),
            _ => {
                soft!(self, T => FloatConvert::<T>::convert_r(Double::from_bits(value.to_bits().into()), round, &mut false))
            }
        }
    }

    #[inline]
    pub fn of_integer(self, value: i128, round: Round) -> u64 {
        match i32::try_from(value) {
            Ok(small) => self.rounded(small.into(), round),
            Err(_) => soft!(self, T => T::from_i128_r(value, round)),
        }
    }

    pub fn apply(self, operator: Operator, a: u64, b: u64, round: Round) -> u64 {
        if round == NEAREST {
            // A double has so many more digits than the others that rounding twice does no harm.
            let (a, b) = (self.value(a), self.value(b));
            let result = match operator {
                Operator::Add => a + b,
                Operator::Subtract => a - b,
                Operator::Multiply => a * b,
                Operator::Divide => a / b,
            };
            return self.rounded(result, round);
        }
        soft!(self, T => {
            let (a, b) = (T::from_bits(a.into()), T::from_bits(b.into()));
            match operator {
                Operator::Add => a.add_r(b, round),
                Operator::Subtract => a.sub_r(b, round),
                Operator::Multiply => a.mul_r(b, round),
                Operator::Divide => a.div_r(b, round),
            }
        })
    }

    pub fn fuse(self, [a, b, c]: [u64; 3], round: Round) -> u64 {
        if (self, round) == (Self::Single, NEAREST) {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            return self.canonical(a.mul_add(b, c).to_bits().into());
        }
        soft!(self, T => T::from_bits(a.into()).mul_add_r(T::from_bits(b.into()), T::from_bits(c.into()), round))
    }

    pub fn square_root(self, bits: u64, round: Round) -> u64 {
        let square = self.value(bits);
        let nearest = self.rounded(square.sqrt(), NEAREST);
        if round == NEAREST || square <= 0.0 || !square.is_finite() {
            return nearest;
        }
        // Scaled, so that the remainder can't underflow.
        let scale = if square < 1.0 { 2f64.powi(300) } else { 1.0 };
        let root = self.value(nearest) * scale;
        let excess = root.mul_add(root, -(square * scale * scale));
        match round {
            Round::TowardPositive => nearest + u64::from(excess < 0.0),
            _ => nearest - u64::from(excess > 0.0),
        }
    }
}

#[inline]
pub fn whole(value: f64, round: Round) -> f64 {
    match round {
        Round::TowardZero => value.trunc(),
        Round::TowardNegative => value.floor(),
        Round::TowardPositive => value.ceil(),
        _ => value.round_ties_even(),
    }
}
