//! Copying and filling memory, in up to three dimensions.

use protocol::FindingKind;

use crate::Finding;
use crate::addresses::ARENA;
use crate::memory::{Memory, count_of_bytes};

const CHUNK_BYTES: u64 = 1 << 20;

type Result = std::result::Result<(), Box<Finding>>;

#[derive(Debug, Clone, Copy)]
pub struct Side {
    pub address: u64,
    /// From one row to the next, and from one slice to the next.
    pub pitches: [u64; 2],
}

impl Side {
    pub fn line(address: u64) -> Self {
        Self { address, pitches: [0; 2] }
    }

    /// From its first byte to its last. No side of the extent is 0.
    pub fn span(self, [width, height, depth]: [u64; 3]) -> u64 {
        let [rows, slices] = [
            (height - 1).saturating_mul(self.pitches[0]),
            (depth - 1).saturating_mul(self.pitches[1]),
        ];
        width.saturating_add(rows).saturating_add(slices)
    }

    fn rows(self, [_, height, depth]: [u64; 3]) -> impl Iterator<Item = u64> {
        let row = move |z: u64, y: u64| {
            self.address
                .wrapping_add(z.wrapping_mul(self.pitches[1]))
                .wrapping_add(y.wrapping_mul(self.pitches[0]))
        };
        (0..depth).flat_map(move |z| (0..height).map(move |y| row(z, y)))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Copy {
    pub to: Side,
    pub from: Side,
    /// The width is in bytes.
    pub extent: [u64; 3],
}

#[derive(Debug, Clone, Copy)]
pub struct Fill {
    pub to: Side,
    pub extent: [u64; 3],
    pub pattern: [u8; 4],
}

fn refusal(memory: &Memory, action: &str, address: u64, size: u64) -> Box<Finding> {
    if ARENA.contains(&address) {
        return Box::new(memory.explain(action, address, size));
    }
    let message = format!(
        "{action} of {} at {address:#x}, where the program has no such memory.",
        count_of_bytes(size)
    );
    Box::new(Finding { address: Some(address), ..Finding::new(FindingKind::OutOfBounds, message) })
}

fn read(memory: &mut Memory, address: u64, bytes: &mut [u8]) -> Result {
    let size = bytes.len() as u64;
    let is_done = match ARENA.contains(&address) {
        true => memory.bytes(address, size).map(|own| bytes.copy_from_slice(own)).is_some(),
        false => memory.host.read(address, bytes),
    };
    if is_done { Ok(()) } else { Err(refusal(memory, "Read", address, size)) }
}

/// Has a function fill a range, a chunk at a time. That is given each chunk's offset.
fn write(
    memory: &mut Memory,
    address: u64,
    size: u64,
    mut fill: impl FnMut(&mut Memory, u64, &mut [u8]) -> Result,
) -> Result {
    let is_own = ARENA.contains(&address);
    if is_own && memory.bytes_to_write(address, size).is_none() {
        return Err(refusal(memory, "Write", address, size));
    }
    let mut buffer = vec![0; size.min(CHUNK_BYTES) as usize];
    for offset in (0..size).step_by(CHUNK_BYTES as usize) {
        let (chunk, at) = (
            &mut buffer[..(size - offset).min(CHUNK_BYTES) as usize],
            address.wrapping_add(offset),
        );
        fill(memory, offset, chunk)?;
        if is_own {
            memory.arena.bytes(at, chunk.len() as u64).copy_from_slice(chunk);
        } else if !memory.host.write(at, chunk) {
            return Err(refusal(memory, "Write", address, size));
        }
    }
    Ok(())
}

impl Copy {
    pub fn perform(&self, memory: &mut Memory) -> Result {
        self.to.rows(self.extent).zip(self.from.rows(self.extent)).try_for_each(|(to, from)| {
            write(memory, to, self.extent[0], |memory, offset, chunk| {
                read(memory, from.wrapping_add(offset), chunk)
            })
        })
    }
}

impl Fill {
    pub fn perform(&self, memory: &mut Memory) -> Result {
        self.to.rows(self.extent).try_for_each(|to| {
            write(memory, to, self.extent[0], |_, _, chunk| {
                let (words, rest) = chunk.as_chunks_mut();
                words.fill(self.pattern);
                rest.copy_from_slice(&self.pattern[..rest.len()]);
                Ok(())
            })
        })
    }
}
