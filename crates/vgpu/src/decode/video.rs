//! The video instructions that work on two or four parts of a word, without their selectors.

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN};

impl Decoder<'_> {
    pub(super) fn video(&mut self, form: &mut Form<'_>) -> Result {
        let (name, count) = match (form.name.strip_suffix('2'), form.name.strip_suffix('4')) {
            (Some(name), _) => (name, 2),
            (_, name) => (name.ok_or(UNKNOWN)?, 4),
        };
        let operation: fn(i128, i128) -> i128 = match name {
            "vadd" => |a, b| a + b,
            "vsub" => |a, b| a - b,
            "vabsdiff" => |a, b| (a - b).abs(),
            "vavrg" => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
            "vmin" => i128::min,
            "vmax" => i128::max,
            _ => return Err(UNKNOWN),
        };
        let [result, left, right] =
            [form.ty(0)?, form.ty(1)?, form.ty(2)?].map(|ty| ty.with_bits(32 / count));
        let (saturates, accumulates) = (form.flag("sat"), form.flag("add"));
        self.lanewise(form, Type::U32, [Type::U32; 3], move |[a, b, c]| {
            (0..32).step_by(result.bits as usize).fold(
                if accumulates { c } else { 0 },
                |all, shift| {
                    let part = operation(left.number(a >> shift), right.number(b >> shift));
                    let part = if saturates { result.saturate(part) } else { part as u64 };
                    if accumulates {
                        all.wrapping_add(part)
                    } else {
                        all | (part & ((1 << result.bits) - 1)) << shift
                    }
                },
            )
        })
    }
}
