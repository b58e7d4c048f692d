//! Texture and surface objects, and how they are sampled.

use crate::code::{Outside, TexelAction};
use crate::float::Format;
use crate::memory::Arena;

/// Linear filtering weighs texels in these steps.
const WEIGHT_STEPS: f32 = 256.0;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub axes: usize,
    pub is_layered: bool,
    pub is_cube: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Signed,
    Unsigned,
    Float,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Channels {
    pub count: u32,
    /// Of each.
    pub bytes: u32,
    pub encoding: Encoding,
}

impl Channels {
    pub fn size(self) -> u64 {
        (self.count * self.bytes).into()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Addressing {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sampler {
    pub addressing: [Addressing; 3],
    pub filters: bool,
    /// Whether integers are read as fractions of their greatest value.
    pub scales_values: bool,
    pub scales_coordinates: bool,
    pub border: [u32; 4],
}

#[derive(Debug, Clone, Copy)]
pub struct Texture {
    pub address: u64,
    pub channels: Channels,
    /// In texels, and at least 1. Layers and a cube's faces count as depth.
    pub extent: [u64; 3],
    pub pitch: u64,
    pub sampler: Sampler,
}

impl Texture {
    fn address_of(&self, [x, y, z]: [u64; 3]) -> u64 {
        self.address + (z * self.extent[1] + y) * self.pitch + x * self.channels.size()
    }

    fn texel(&self, arena: &Arena, place: [u64; 3]) -> [u32; 4] {
        let (address, Channels { count, bytes, encoding }) =
            (self.address_of(place), self.channels);
        let channel = |index: u32| {
            let (raw, spare) =
                (arena.load(address + u64::from(index * bytes), bytes), 32 - 8 * bytes);
            let (signed, greatest) = ((raw << spare) as i32 >> spare, u32::MAX >> spare);
            match (encoding, self.sampler.scales_values) {
                (Encoding::Float, _) if bytes == 2 => {
                    (Format::Half.value(raw.into()) as f32).to_bits()
                }
                (Encoding::Float, _) | (Encoding::Unsigned, false) => raw,
                (Encoding::Signed, false) => signed as u32,
                (Encoding::Unsigned, true) => (raw as f32 / greatest as f32).to_bits(),
                (Encoding::Signed, true) => {
                    (signed as f32 / (greatest / 2) as f32).max(-1.0).to_bits()
                }
            }
        };
        [0, 1, 2, 3].map(|index| if index < count { channel(index) } else { 0 })
    }

    /// `None` for the border.
    fn addressed(&self, axis: usize, index: i64, is_cube: bool) -> Option<u64> {
        let size = self.extent[axis] as i64;
        let index = match self.sampler.addressing[axis] {
            _ if (0..size).contains(&index) || is_cube => index,
            Addressing::Border => return None,
            Addressing::Wrap if self.sampler.scales_coordinates => index.rem_euclid(size),
            Addressing::Mirror if self.sampler.scales_coordinates => {
                let within = index.rem_euclid(2 * size);
                within.min(2 * size - 1 - within)
            }
            _ => index,
        };
        Some(index.clamp(0, size - 1) as u64)
    }

    pub fn read(
        &self,
        arena: &Arena,
        action: TexelAction,
        geometry: Geometry,
        given: [u32; 4],
    ) -> [u32; 4] {
        let (given, mut layer) =
            if geometry.is_layered { (&given[1..], u64::from(given[0])) } else { (&given[..3], 0) };
        let (mut position, mut axes) =
            ([0, 1, 2].map(|axis| f32::from_bits(given[axis])), geometry.axes);
        if geometry.is_cube {
            let (face, s, t) = cube_face(position);
            (layer, position, axes) =
                (layer.min((self.extent[2] / 6).saturating_sub(1)) * 6 + face, [s, t, 0.0], 2);
        }
        if axes == 1 && matches!(action, TexelAction::Sample) {
            // A line is a plane that is read along its edge, so half of a filtered value may be border.
            (position[1], axes) = (0.0, 2);
        }
        let at = |indices: [i64; 3]| {
            let mut place = [0, 0, layer.min(self.extent[2] - 1)];
            for axis in 0..axes {
                let Some(index) = self.addressed(axis, indices[axis], geometry.is_cube) else {
                    return self.sampler.border;
                };
                place[axis] = index;
            }
            self.texel(arena, place)
        };
        let scaled =
            [0, 1, 2].map(|axis| match self.sampler.scales_coordinates || geometry.is_cube {
                true => position[axis] * self.extent[axis] as f32,
                false => position[axis],
            });
        // The first of the texels around the place, and the weight of the next.
        let steps = scaled.map(|it| ((it - 0.5) * WEIGHT_STEPS + 0.5).floor() as i32 as i64);
        let corner =
            |bits: usize| at([0, 1, 2].map(|axis| (steps[axis] >> 8) + (bits >> axis & 1) as i64));
        match action {
            TexelAction::Gather { channel } => [2, 3, 1, 0].map(|bits| corner(bits)[channel]),
            TexelAction::Sample if self.sampler.filters => {
                let mut sums = [0f32; 4];
                let fractions =
                    [0, 1, 2].map(|axis| if axis < axes { steps[axis] as u32 & 0xff } else { 0 });
                for bits in 0..1 << axes {
                    let weight = weight(fractions, bits) as f32 / WEIGHT_STEPS;
                    if weight > 0.0 {
                        sums.iter_mut()
                            .zip(corner(bits))
                            .for_each(|(sum, value)| *sum += weight * f32::from_bits(value));
                    }
                }
                sums.map(f32::to_bits)
            }
            TexelAction::Sample => at(scaled.map(|it| it.floor() as i64)),
            _ => at([0, 1, 2].map(|axis| (given[axis] as i32).into())),
        }
    }

    /// `None` for an access that is to be left out. The first coordinate counts bytes.
    pub fn surface_address(
        &self,
        geometry: Geometry,
        given: [u32; 4],
        size: u32,
        outside: Outside,
    ) -> Result<Option<u64>, String> {
        let mut place = [0, 0, if geometry.is_layered { given[0].into() } else { 0 }];
        (0..geometry.axes).for_each(|axis| {
            place[axis] = i64::from(given[axis + usize::from(geometry.is_layered)] as i32)
        });
        let [width, height, depth] = self.extent.map(|it| it as i64);
        let last = [width * self.channels.size() as i64 - i64::from(size), height - 1, depth - 1];
        let is_inside = (0..3).all(|axis| (0..=last[axis]).contains(&place[axis]));
        let [x, y, z] = [0, 1, 2].map(|axis| place[axis].min(last[axis]).max(0) as u64);
        match outside {
            _ if place[0] % i64::from(size) != 0 || last[0] < 0 => Err(format!(
                "Surface access of {size} bytes at byte {} of a row, which does not suit its size.",
                place[0]
            )),
            Outside::Trap if !is_inside => Err(format!(
                "Surface access at byte {}, row {}, depth {}, outside its array.",
                place[0], place[1], place[2]
            )),
            Outside::Zero if !is_inside => Ok(None),
            _ => Ok(Some(self.address_of([0, y, z]) + x)),
        }
    }
}

/// Of the corner that has these bits set for its far sides, in steps. A GPU shares the whole out
/// along z, x and y in turn, and rounds each time.
fn weight([x, y, z]: [u32; 3], corner: usize) -> u32 {
    let [is_far_x, is_far_y, is_far_z] = [0, 1, 2].map(|axis| corner >> axis & 1 != 0);
    let share = |whole: u32, fraction: u32, is_far: bool, tie: u32| {
        let far = (whole * fraction + 127 + tie) >> 8;
        if is_far { far } else { whole - far }
    };
    share(share(share(256, z, is_far_z, 1), x, is_far_x, 1), y, is_far_y, is_far_x.into())
}

/// The face that a direction points at, and the place on it from 0 to 1.
fn cube_face([x, y, z]: [f32; 3]) -> (u64, f32, f32) {
    let (face, major, s, t) = if z.abs() >= x.abs().max(y.abs()) {
        (4, z, x * z.signum(), -y)
    } else if y.abs() >= x.abs() {
        (2, y, x, z * y.signum())
    } else {
        (0, x, -z * x.signum(), -y)
    };
    (face + u64::from(major < 0.0), (s / major.abs() + 1.0) / 2.0, (t / major.abs() + 1.0) / 2.0)
}
