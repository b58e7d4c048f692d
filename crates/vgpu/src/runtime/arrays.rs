//! CUDA arrays, and the texture and surface objects that read them or linear memory.

use std::collections::HashMap;

use super::Table;
use super::call::{Call, Record};
use super::transfers::plane;
use crate::device::{Copy, Side, Stream, Work};
use crate::error::{Error, Result, require};
use crate::memory::Kind;
use crate::texture::{Addressing, Channels, Encoding, Sampler, Texture};

const CHANNELS_BYTES: usize = 20;
const RESOURCE_BYTES: usize = 64;

/// Its rows follow one another without gaps. Its handle is its address.
#[derive(Clone, Copy)]
pub struct Array {
    address: u64,
    pub channels: Channels,
    /// As it was asked for, with zeros for the dimensions that it lacks.
    asked: [u64; 3],
    flags: u32,
}

#[derive(Default)]
pub struct Arrays {
    all: HashMap<u64, Array>,
    /// What each texture and surface object was made from.
    resources: HashMap<u64, Vec<u8>>,
}

impl Array {
    fn extent(&self) -> [u64; 3] {
        self.asked.map(|side| side.max(1))
    }

    fn pitch(&self) -> u64 {
        self.asked[0].saturating_mul(self.channels.size())
    }

    /// The position's and the extent's widths are in bytes.
    pub fn side(&self, position: [u64; 3], extent: [u64; 3]) -> Result<Side> {
        let [_, height, depth] = self.extent();
        let fits = |(axis, size): (usize, u64)| position[axis].saturating_add(extent[axis]) <= size;
        require(
            [self.pitch(), height, depth].into_iter().enumerate().all(fits),
            Error::INVALID_VALUE,
        )?;
        super::transfers::volume([self.address, self.pitch(), 0, height], position, extent)
    }

    /// For a copy that runs on from row to row.
    fn address_at(&self, x: u64, y: u64) -> Result<u64> {
        Ok(self.side([x, y, 0], [0; 3])?.address)
    }

    fn description(&self) -> Vec<u8> {
        let Channels { count, bytes, encoding } = self.channels;
        let bits = (0..4).map(|channel| if channel < count { 8 * bytes } else { 0 });
        bits.chain([encoding as u32]).flat_map(u32::to_le_bytes).collect()
    }
}

pub const CALLS: Table = &[
    ("CreateChannelDesc", |call| {
        let (result, fields) = (call.caller.result_address(), call.words::<5>());
        call.value = Some(result);
        call.write(result, fields.map(|field| (field as u32).to_le_bytes()).as_flattened())
    }),
    ("MallocArray", |call| {
        let [result, channels, width, height, flags] = call.words();
        call.make_array(result, channels, [width, height, 0], flags)
    }),
    ("Malloc3DArray", |call| {
        let ([result, channels], extent, [flags]) =
            (call.words(), call.by_value(24).longs(0), call.words());
        call.make_array(result, channels, extent, flags)
    }),
    ("FreeArray", |call| call.free_now(&[Kind::Array])),
    ("GetChannelDesc", |call| {
        let [result, array] = call.words();
        call.write(result, &call.array(array)?.description())
    }),
    ("ArrayGetInfo", |call| {
        let [channels, extent, flags, array] = call.words();
        let array = call.array(array)?;
        call.offer(channels, &array.description())?;
        call.offer(extent, array.asked.map(u64::to_le_bytes).as_flattened())
            .and(call.offer(flags, &array.flags.to_le_bytes()))
    }),
    ("MemcpyToArray MemcpyToArrayAsync", |call| {
        let [array, x, y, from, size, direction] = call.words();
        call.transfer(|call| {
            call.copying_line(call.array(array)?.address_at(x, y)?, from, size, direction)
        })
    }),
    ("MemcpyFromArray MemcpyFromArrayAsync", |call| {
        let [to, array, x, y, size, direction] = call.words();
        call.transfer(|call| {
            call.copying_line(to, call.array(array)?.address_at(x, y)?, size, direction)
        })
    }),
    ("MemcpyArrayToArray", |call| {
        let [to, to_x, to_y, from, x, y, size, direction] = call.words();
        let (to, from) =
            (call.array(to)?.address_at(to_x, to_y)?, call.array(from)?.address_at(x, y)?);
        call.transfer(|call| call.copying_line(to, from, size, direction))
    }),
    ("Memcpy2DToArray Memcpy2DToArrayAsync", |call| {
        let [array, x, y, from, pitch, width, height, direction] = call.words();
        let (extent, from) = ([width, height, 1], plane(from, pitch, width)?);
        call.transfer(|call| {
            call.copying(
                Copy { to: call.array(array)?.side([x, y, 0], extent)?, from, extent },
                direction,
            )
        })
    }),
    ("Memcpy2DFromArray Memcpy2DFromArrayAsync", |call| {
        let [to, pitch, array, x, y, width, height, direction] = call.words();
        let (extent, to) = ([width, height, 1], plane(to, pitch, width)?);
        call.transfer(|call| {
            call.copying(
                Copy { to, from: call.array(array)?.side([x, y, 0], extent)?, extent },
                direction,
            )
        })
    }),
    ("Memcpy2DArrayToArray", |call| {
        let [to, to_x, to_y, from, x, y, width, height, direction] = call.words();
        let extent = [width, height, 1];
        let (to, from) = (
            call.array(to)?.side([to_x, to_y, 0], extent)?,
            call.array(from)?.side([x, y, 0], extent)?,
        );
        call.transfer(|call| call.copying(Copy { to, from, extent }, direction))
    }),
    ("CreateTextureObject", |call| {
        let [result, resource, sampler, view] = call.words();
        let sampler = call.read(sampler, 44)?;
        if view != 0 || sampler.int(20) != 0 {
            return call.unsupported("textures with a resource view or in sRGB");
        }
        let modes = [Addressing::Wrap, Addressing::Clamp, Addressing::Mirror, Addressing::Border];
        call.make_texture(
            result,
            resource,
            Sampler {
                addressing: [0, 4, 8].map(|at| modes[sampler.int(at) as usize % modes.len()]),
                filters: sampler.int(12) != 0,
                scales_values: sampler.int(16) != 0,
                scales_coordinates: sampler.int(40) != 0,
                border: [24, 28, 32, 36].map(|at| sampler.int(at)),
            },
        )
    }),
    ("CreateSurfaceObject", |call| {
        let [result, resource] = call.words();
        call.make_texture(result, resource, Sampler::default())
    }),
    ("DestroyTextureObject DestroySurfaceObject", |call| {
        let [handle] = call.words();
        if call.runtime.arrays.resources.remove(&handle).is_some() {
            call.runtime.device.queue.push(Work::Forget(handle), Stream::All, None, call.thread);
        }
        Ok(())
    }),
    ("GetTextureObjectResourceDesc GetSurfaceObjectResourceDesc", |call| {
        let [result, handle] = call.words();
        call.write(
            result,
            &call.runtime.arrays.resources.get(&handle).ok_or(Error::INVALID_VALUE)?.clone(),
        )
    }),
];

impl Call<'_> {
    pub fn array(&self, handle: u64) -> Result<Array> {
        let is_live = self
            .runtime
            .device
            .resources
            .memory
            .device
            .holding(handle)
            .is_some_and(|it| it.kind == Kind::Array);
        self.runtime
            .arrays
            .all
            .get(&handle)
            .copied()
            .filter(|_| is_live)
            .ok_or(Error::INVALID_HANDLE)
    }

    fn channels(&mut self, record: &Record, offset: usize) -> Result<Channels> {
        let encoding = match record.int(offset + 16) {
            0 => Encoding::Signed,
            1 => Encoding::Unsigned,
            2 => Encoding::Float,
            3 => return Err(Error::INVALID_CHANNELS),
            _ => return self.unsupported("textures in packed, normalised or compressed formats"),
        };
        let bits = [0, 4, 8, 12].map(|at| record.int(offset + at));
        let count = bits.iter().take_while(|&&own| own == bits[0]).count();
        let is_valid = [8, 16, 32].contains(&bits[0])
            && count != 3
            && bits[count..].iter().all(|&own| own == 0);
        require(is_valid, Error::INVALID_CHANNELS).map(|()| Channels {
            count: count as u32,
            bytes: bits[0] / 8,
            encoding,
        })
    }

    fn make_array(&mut self, result: u64, channels: u64, asked: [u64; 3], flags: u64) -> Result {
        let channels = self.read(channels, CHANNELS_BYTES)?;
        let mut array = Array {
            address: 0,
            channels: self.channels(&channels, 0)?,
            asked,
            flags: flags as u32,
        };
        require(asked[0] > 0, Error::INVALID_VALUE)?;
        array.address = self.allocate(
            array.extent()[1..].iter().copied().fold(array.pitch(), u64::saturating_mul),
            Kind::Array,
        )?;
        self.runtime.arrays.all.insert(array.address, array);
        self.put(result, array.address)
    }

    fn make_texture(&mut self, result: u64, resource: u64, mut sampler: Sampler) -> Result {
        let resource = self.read(resource, RESOURCE_BYTES)?;
        let (address, [width, height, pitch]) = (resource.long(8), resource.longs(40));
        let (channels, extent, pitch) = match resource.int(0) {
            0 => self.array(address).map(|it| (it.channels, it.extent(), it.pitch()))?,
            2 => {
                // Past its end it reads as zeros, whatever was asked for.
                sampler = Sampler {
                    addressing: [Addressing::Border; 3],
                    scales_values: sampler.scales_values,
                    ..Sampler::default()
                };
                self.channels(&resource, 16).map(|it| (it, [width / it.size(), 1, 1], width))?
            }
            3 => (self.channels(&resource, 16)?, [width, height, 1], pitch),
            _ => return self.unsupported("mipmapped textures"),
        };
        require(
            !extent.contains(&0) && (address | pitch).is_multiple_of(channels.bytes.into()),
            Error::INVALID_VALUE,
        )?;
        require(
            !sampler.filters || sampler.scales_values || channels.encoding == Encoding::Float,
            Error::INVALID_FILTER,
        )?;
        let side = Side { address, pitches: [pitch, pitch.saturating_mul(extent[1])] };
        let span = side.span([extent[0].saturating_mul(channels.size()), extent[1], extent[2]]);
        if self.memory().bytes(address, span).is_none() {
            let finding = self.memory().explain("Texture", address, span);
            return self.report(finding, Error::INVALID_VALUE);
        }
        let handle = self.put_handle(result)?;
        self.runtime
            .device
            .resources
            .textures
            .insert(handle, Texture { address, channels, extent, pitch, sampler });
        self.runtime.arrays.resources.insert(handle, resource.0);
        Ok(())
    }
}
