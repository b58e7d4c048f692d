//! Reading textures, and reading and writing surfaces.

use ptx::syntax::Operand;

use super::form::{Form, Type};
use super::{Decoder, Result, UNKNOWN, Unsupported};
use crate::code::{Other, Outside, Texel, TexelAction};
use crate::texture::Geometry;

impl Decoder<'_> {
    pub(super) fn texture(&mut self, form: &mut Form<'_>) -> Result {
        let shape = |axes, is_layered, is_cube| Geometry { axes, is_layered, is_cube };
        let geometry = form.choice(&[
            ("1d", shape(1, false, false)),
            ("2d", shape(2, false, false)),
            ("3d", shape(3, false, false)),
            ("a1d", shape(1, true, false)),
            ("a2d", shape(2, true, false)),
            ("cube", shape(3, false, true)),
            ("acube", shape(3, true, true)),
        ]);
        let (geometry, ty, writes) = (geometry.ok_or(UNKNOWN)?, form.ty(0)?, form.name == "sust");
        // No texture has mipmaps, so each level is the first.
        let level_operands = form.choice(&[("level", 1), ("grad", 2)]).unwrap_or(0);
        form.ignore(&["v2", "v4", "base", "ca", "cg", "cs", "cv", "wb", "wt"]);
        let position = form.types.get(1).copied().unwrap_or(Type::S32);
        let action = match form.name {
            "tex" | "tld4" if ty.bits != 32 || ty.is_pair => return Err(UNKNOWN),
            "tex" if position.format().is_none() => TexelAction::Fetch,
            "tex" => TexelAction::Sample,
            "tld4" => TexelAction::Gather {
                channel: form.choice(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)]).ok_or(UNKNOWN)?,
            },
            _ => {
                let outside = form.choice(&[
                    ("trap", Outside::Trap),
                    ("clamp", Outside::Clamp),
                    ("zero", Outside::Zero),
                ]);
                TexelAction::Surface {
                    writes,
                    piece_bytes: ty.bits.min(32) / 8,
                    outside: outside.filter(|_| form.flag("b")).ok_or(UNKNOWN)?,
                }
            }
        };
        let Operand::Address(place) = form.operand(usize::from(!writes))? else {
            return Err(UNKNOWN);
        };
        let [object, Operand::List(given)] = &place[..] else { return Err(UNKNOWN) };
        if self.register(object).is_none() {
            return Err(Unsupported(Some(
                "texture and surface references; use texture and surface objects".to_owned(),
            )));
        }
        let given = given.get(..geometry.axes + usize::from(geometry.is_layered));
        let (mut coordinates, mut values) = (Vec::new(), Vec::new());
        for (index, operand) in given
            .filter(|_| form.operands.len() == 2 + level_operands)
            .ok_or(UNKNOWN)?
            .iter()
            .enumerate()
        {
            coordinates.push(self.source(
                operand,
                if geometry.is_layered && index == 0 { Type::U32 } else { position },
            )?);
        }
        for value in form.elements(usize::from(writes))? {
            let slot = if writes { self.source(value, ty)? } else { self.target(value, ty)? };
            values.extend((0..ty.bits.min(64).div_ceil(32)).map(|row| slot.plus(row)));
        }
        if values.len() > 4 {
            return Err(UNKNOWN);
        }
        let object = self.source(object, Type::U64)?;
        self.emit_other(
            Other::Texel(Texel { action, geometry, coordinates, values }),
            self.frame.sink(),
            &[object],
        );
        Ok(())
    }
}
