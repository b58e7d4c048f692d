//! Arithmetic as C++ does it. A number is its bits; integers are kept extended to 128.

use std::cmp::Ordering;

use debuginfo::types::{Encoding, FloatKind, Kind, Type};
use rustc_apfloat::{Float, FloatConvert, Round, Status, ieee};

use crate::{Result, invalid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scalar {
    Integer { size: u8, signed: bool },
    Float(FloatKind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Evaluates `$body` with `$F` naming the soft-float type of a kind.
macro_rules! with_float {
    ($kind:expr, $F:ident => $body:expr) => {
        match $kind {
            FloatKind::Half => {
                type $F = ieee::Half;
                $body
            }
            FloatKind::BFloat => {
                type $F = ieee::BFloat;
                $body
            }
            FloatKind::Single => {
                type $F = ieee::Single;
                $body
            }
            FloatKind::Double => {
                type $F = ieee::Double;
                $body
            }
            FloatKind::Extended => {
                type $F = ieee::X87DoubleExtended;
                $body
            }
            FloatKind::Quad => {
                type $F = ieee::Quad;
                $body
            }
        }
    };
}

impl Operator {
    /// What a comparison gives for an ordering, which NaN lacks. `None` for other operators.
    fn verdict(self, ordering: Option<Ordering>) -> Option<bool> {
        Some(match self {
            Self::Equal => ordering.is_some_and(Ordering::is_eq),
            Self::NotEqual => !ordering.is_some_and(Ordering::is_eq),
            Self::Less => ordering.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => ordering.is_some_and(Ordering::is_le),
            Self::Greater => ordering.is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => ordering.is_some_and(Ordering::is_ge),
            _ => return None,
        })
    }

    pub fn compares(self) -> bool {
        self.verdict(None).is_some()
    }

    pub fn takes_floats(self) -> bool {
        self.compares()
            || matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide)
    }
}

pub(crate) fn extend(number: u128, width: u32, signed: bool) -> u128 {
    let unused = u128::BITS - width;
    if signed { ((number << unused) as i128 >> unused) as u128 } else { number << unused >> unused }
}

impl Scalar {
    pub const ADDRESS: Self = Self::Integer { size: 8, signed: false };
    pub const OFFSET: Self = Self::Integer { size: 8, signed: true };

    pub fn of(ty: &Type) -> Option<Self> {
        let integer = |signed| Self::Integer { size: ty.size() as u8, signed };
        match ty.kind() {
            Kind::Base { encoding, .. } => match *encoding {
                Encoding::Bool => Some(integer(false)),
                Encoding::Integer { signed } | Encoding::Character { signed } => {
                    Some(integer(signed))
                }
                Encoding::Float(kind) => Some(Self::Float(kind)),
                Encoding::Complex(_) | Encoding::Opaque => None,
            },
            Kind::Enum(enumeration) => Some(integer(enumeration.signed)),
            Kind::Pointer { .. } => Some(Self::ADDRESS),
            _ => None,
        }
    }

    /// The bytes that matter, so 10 for the x87's format.
    pub fn size(self) -> u64 {
        match self {
            Self::Integer { size, .. } => size.into(),
            Self::Float(kind) => with_float!(kind, F => F::BITS as u64 / 8),
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Integer { signed: true, .. })
    }

    pub fn normalize(self, number: u128) -> u128 {
        extend(number, self.size() as u32 * 8, self.is_signed())
    }

    pub fn negate(self, number: u128) -> u128 {
        match self {
            Self::Integer { .. } => self.normalize(number.wrapping_neg()),
            Self::Float(kind) => with_float!(kind, F => (-F::from_bits(number)).to_bits()),
        }
    }

    pub fn convert(self, number: u128, to: Self) -> Result<u128> {
        Ok(match (self, to) {
            (Self::Integer { .. }, Self::Integer { .. }) => to.normalize(number),
            (Self::Integer { signed, .. }, Self::Float(kind)) => with_float!(kind, F => {
                if signed { F::from_i128(number as i128) } else { F::from_u128(number) }.value.to_bits()
            }),
            (Self::Float(from), Self::Float(kind)) => {
                with_float!(from, F => with_float!(kind, G => {
                    FloatConvert::<G>::convert(F::from_bits(number), &mut false).value.to_bits()
                }))
            }
            (Self::Float(kind), Self::Integer { size, signed }) => {
                let (width, round) = (usize::from(size) * 8, Round::TowardZero);
                let result = with_float!(kind, F => match signed {
                    true => F::from_bits(number).to_i128_r(width, round, &mut false).map(|n| n as u128),
                    false => F::from_bits(number).to_u128_r(width, round, &mut false),
                });
                // CPUs and GPUs disagree here, so any answer would be wrong for one of them.
                if result.status.contains(Status::INVALID_OP) {
                    return invalid("The number is out of range for the integer type.");
                }
                result.value
            }
        })
    }

    pub fn apply(self, operator: Operator, left: u128, right: u128) -> Result<u128> {
        let signed = match self {
            Self::Integer { signed, .. } => signed,
            Self::Float(kind) => {
                return Ok(with_float!(kind, F => apply_float::<F>(operator, left, right)));
            }
        };
        let ordering = if signed { (left as i128).cmp(&(right as i128)) } else { left.cmp(&right) };
        let number = match operator {
            Operator::Divide | Operator::Remainder if right == 0 => {
                return invalid("Division by zero");
            }
            Operator::ShiftLeft | Operator::ShiftRight if right >= u128::from(self.size()) * 8 => {
                return invalid("The shift count is negative, or not less than the type's width.");
            }
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::Multiply => left.wrapping_mul(right),
            Operator::Divide if signed => (left as i128).wrapping_div(right as i128) as u128,
            Operator::Divide => left / right,
            Operator::Remainder if signed => (left as i128).wrapping_rem(right as i128) as u128,
            Operator::Remainder => left % right,
            Operator::ShiftLeft => left << right,
            Operator::ShiftRight if signed => (left as i128 >> right) as u128,
            Operator::ShiftRight => left >> right,
            Operator::And => left & right,
            Operator::Or => left | right,
            Operator::Xor => left ^ right,
            _ => (operator.verdict(Some(ordering)) == Some(true)).into(),
        };
        Ok(self.normalize(number))
    }
}

fn apply_float<F: Float>(operator: Operator, left: u128, right: u128) -> u128 {
    let (left, right) = (F::from_bits(left), F::from_bits(right));
    let result = match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        _ => return (operator.verdict(left.partial_cmp(&right)) == Some(true)).into(),
    };
    result.value.to_bits()
}

pub(crate) fn parse_float(kind: FloatKind, text: &str) -> Option<u128> {
    with_float!(kind, F => text.parse::<F>().ok().map(F::to_bits))
}

/// Like `printf("%g")`, with as many digits as tell all numbers of the kind apart.
pub(crate) fn float_text(kind: FloatKind, number: u128) -> String {
    let (is_negative, is_nan, is_infinite, is_zero) = with_float!(kind, F => {
        let number = F::from_bits(number);
        (number.is_negative(), number.is_nan(), number.is_infinite(), number.is_zero())
    });
    let sign = if is_negative { "-" } else { "" };
    if let Some((_, name)) =
        [(is_nan, "nan"), (is_infinite, "inf"), (is_zero, "0")].iter().find(|n| n.0)
    {
        return format!("{sign}{name}");
    }
    let precision: usize = match kind {
        FloatKind::BFloat => 4,
        FloatKind::Half => 5,
        FloatKind::Single => 9,
        FloatKind::Double => 17,
        FloatKind::Extended => 21,
        FloatKind::Quad => 36,
    };
    let scientific = match kind {
        FloatKind::Extended | FloatKind::Quad => {
            with_float!(kind, F => format!("{:1$.precision$}", F::from_bits(number).abs(), 0))
        }
        _ => {
            let double = Scalar::Float(kind).convert(number, Scalar::Float(FloatKind::Double));
            format!("{:.*E}", precision - 1, f64::from_bits(double.unwrap_or(0) as u64).abs())
        }
    };
    let (mantissa, exponent) = scientific.split_once('E').unwrap_or((&scientific, "0"));
    let digits = mantissa.replace('.', "");
    format!(
        "{sign}{}",
        lay_out(digits.trim_end_matches('0'), exponent.parse().unwrap_or(0), precision)
    )
}

/// `digits` has its point after the first.
fn lay_out(digits: &str, exponent: i32, precision: usize) -> String {
    let with_point = |whole: usize| match digits.split_at_checked(whole) {
        Some((whole, fraction)) if !fraction.is_empty() => format!("{whole}.{fraction}"),
        _ => format!("{digits:0<whole$}"),
    };
    match exponent {
        -4..0 => format!("0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        0.. if (exponent as usize) < precision => with_point(exponent as usize + 1),
        _ => format!("{}e{exponent:+03}", with_point(1)),
    }
}
