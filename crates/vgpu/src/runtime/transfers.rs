//! The `cudaMemcpy` and `cudaMemset` families. Each has a plain and an `Async` form.

use protocol::FindingKind;

use super::Table;
use super::call::{Call, Record};
use crate::addresses::{ARENA, HOST_VISIBLE};
use crate::device::{Copy, Fill, Side, Work};
use crate::error::{Error, Result, require};

/// `cudaMemcpyKind`: the low bit says that it goes to the device, the next that it comes from there.
const TO_DEVICE: u32 = 1;
const FROM_DEVICE: u32 = 2;
pub const ANY_DIRECTION: u32 = 4;
pub const COPY_3D_BYTES: usize = 160;

pub const CALLS: Table = &[
    ("Memcpy MemcpyAsync", |call| {
        let [to, from, size, direction] = call.words();
        call.transfer(|call| call.copying_line(to, from, size, direction))
    }),
    ("MemcpyPeer MemcpyPeerAsync", |call| {
        let [to, to_device, from, from_device, size] = call.words();
        super::devices::check_device(to_device | from_device)?;
        call.transfer(|call| call.copying_line(to, from, size, ANY_DIRECTION.into()))
    }),
    ("MemcpyToSymbol MemcpyToSymbolAsync", |call| {
        let arguments = call.words();
        call.transfer(|call| call.copying_to_symbol(arguments))
    }),
    ("MemcpyFromSymbol MemcpyFromSymbolAsync", |call| {
        let arguments = call.words();
        call.transfer(|call| call.copying_from_symbol(arguments))
    }),
    ("Memcpy2D Memcpy2DAsync", |call| {
        let [to, to_pitch, from, from_pitch, width, height, direction] = call.words();
        let (to, from) = (plane(to, to_pitch, width)?, plane(from, from_pitch, width)?);
        call.transfer(|call| call.copying(Copy { to, from, extent: [width, height, 1] }, direction))
    }),
    ("Memcpy3D Memcpy3DAsync", |call| {
        let [parameters] = call.words();
        let parameters = call.read(parameters, COPY_3D_BYTES)?;
        call.transfer(|call| call.copying_3d(&parameters))
    }),
    ("Memset MemsetAsync", |call| {
        let [to, value, size] = call.words();
        call.transfer(|call| {
            call.filling(Fill {
                to: Side::line(to),
                extent: [size, 1, 1],
                pattern: [value as u8; 4],
            })
        })
    }),
    ("Memset2D Memset2DAsync", |call| {
        let [to, pitch, value, width, height] = call.words();
        let to = plane(to, pitch, width).or(Err(Error::INVALID_VALUE))?;
        call.transfer(|call| {
            call.filling(Fill { to, extent: [width, height, 1], pattern: [value as u8; 4] })
        })
    }),
    ("Memset3D Memset3DAsync", |call| {
        let (pointer, [value], extent) =
            (call.by_value(32).longs(0), call.words(), call.by_value(24).longs(0));
        let to = volume(pointer, [0; 3], extent)?;
        call.transfer(|call| call.filling(Fill { to, extent, pattern: [value as u8; 4] }))
    }),
];

pub fn plane(address: u64, pitch: u64, width: u64) -> Result<Side> {
    require(width <= pitch, Error::INVALID_PITCH).map(|()| Side { address, pitches: [pitch, 0] })
}

/// From a `cudaPitchedPtr` and a position in it.
pub fn volume(
    [start, pitch, _, height]: [u64; 4],
    [x, y, z]: [u64; 3],
    extent: [u64; 3],
) -> Result<Side> {
    require(extent[0] <= pitch || extent[1..] == [1, 1], Error::INVALID_PITCH)?;
    let slice = pitch.saturating_mul(height);
    let offset = z.saturating_mul(slice).saturating_add(y.saturating_mul(pitch)).saturating_add(x);
    Ok(Side { address: start.saturating_add(offset), pitches: [pitch, slice] })
}

impl Call<'_> {
    /// Queues it on the stream that the next argument names, or on the default one.
    pub fn transfer(&mut self, work: impl FnOnce(&mut Self) -> Result<Work>) -> Result {
        let is_async = self.symbol.contains("Async");
        let stream = if is_async { self.caller.word() } else { 0 };
        let (stream, work) = (self.stream(stream)?, work(self)?);
        let sides = match &work {
            Work::Copy(copy, _) => vec![copy.to.address, copy.from.address],
            Work::Fill(fill, _) => vec![fill.to.address],
            _ => Vec::new(),
        };
        // The program may reuse or read ordinary memory as soon as the call is back.
        let is_pageable = sides.iter().any(|&address| self.memory().region(address).is_none());
        let is_on_host =
            sides.iter().any(|address| HOST_VISIBLE.contains(address) || !ARENA.contains(address));
        if is_async && (!is_pageable || self.is_capturing(stream)) || !is_async && !is_on_host {
            return self.submit(work, stream);
        }
        self.forbid_capture(stream).map(|()| self.wait_for(work, stream))
    }

    fn check_side(
        &mut self,
        action: &str,
        side: Side,
        extent: [u64; 3],
        must_be_known: bool,
    ) -> Result {
        let (address, span) = (side.address, side.span(extent));
        match self.memory().region(address) {
            Some(region) if region.holds(address, span) => Ok(()),
            _ if ARENA.contains(&address) => {
                let finding = self.memory().explain(action, address, span);
                self.report(finding, Error::INVALID_VALUE)
            }
            _ if must_be_known => {
                let message = format!(
                    "{} is given {address:#x} as device memory, which it is not.",
                    self.symbol
                );
                self.refuse(FindingKind::OutOfBounds, message, Error::INVALID_VALUE)
            }
            _ => Ok(()),
        }
    }

    pub fn copying(&mut self, copy: Copy, direction: u64) -> Result<Work> {
        require(direction as u32 <= ANY_DIRECTION, Error::INVALID_DIRECTION)?;
        if copy.extent.contains(&0) {
            return Ok(Work::Nothing);
        }
        self.check_side("Write", copy.to, copy.extent, direction as u32 & TO_DEVICE != 0)?;
        self.check_side("Read", copy.from, copy.extent, direction as u32 & FROM_DEVICE != 0)?;
        Ok(Work::Copy(copy, self.origin()))
    }

    pub fn copying_line(&mut self, to: u64, from: u64, size: u64, direction: u64) -> Result<Work> {
        self.copying(
            Copy { to: Side::line(to), from: Side::line(from), extent: [size, 1, 1] },
            direction,
        )
    }

    pub fn copying_to_symbol(
        &mut self,
        [symbol, from, size, offset, direction]: [u64; 5],
    ) -> Result<Work> {
        let to = self.variable(symbol)?.start.saturating_add(offset);
        require(direction as u32 & (TO_DEVICE | ANY_DIRECTION) != 0, Error::INVALID_DIRECTION)?;
        self.copying_line(to, from, size, direction)
    }

    pub fn copying_from_symbol(
        &mut self,
        [to, symbol, size, offset, direction]: [u64; 5],
    ) -> Result<Work> {
        let from = self.variable(symbol)?.start.saturating_add(offset);
        require(direction as u32 & (FROM_DEVICE | ANY_DIRECTION) != 0, Error::INVALID_DIRECTION)?;
        self.copying_line(to, from, size, direction)
    }

    /// From a `cudaMemcpy3DParms`, whose width counts texels if either side is an array.
    pub fn copying_3d(&mut self, parameters: &Record) -> Result<Work> {
        let ([from_array, to_array], mut extent) =
            ([0, 64].map(|at| parameters.long(at)), parameters.longs(128));
        if let Some(array) = [from_array, to_array].into_iter().find(|&array| array != 0) {
            extent[0] = extent[0].saturating_mul(self.array(array)?.channels.size());
        }
        let side = |at: usize| match (parameters.long(at), parameters.longs(at + 8)) {
            (0, position) => volume(parameters.longs(at + 32), position, extent),
            (array, [x, y, z]) => self
                .array(array)
                .and_then(|it| it.side([x.saturating_mul(it.channels.size()), y, z], extent)),
        };
        let copy = Copy { to: side(64)?, from: side(0)?, extent };
        self.copying(copy, parameters.int(152).into())
    }

    pub fn filling(&mut self, fill: Fill) -> Result<Work> {
        if fill.extent.contains(&0) {
            return Ok(Work::Nothing);
        }
        self.check_side("Write", fill.to, fill.extent, true)?;
        Ok(Work::Fill(fill, self.origin()))
    }
}
