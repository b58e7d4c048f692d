//! The generic address space. The program's own mappings are far from all of it.

use std::ops::Range;

const GIB: u64 = 1 << 30;
/// Some Jetsons give a process only 39 bits of addresses.
const ARENA_START: u64 = if cfg!(target_arch = "aarch64") { 64 * GIB } else { 0x2000_0000_0000 };

pub const DEVICE: Range<u64> = ARENA_START..ARENA_START + 32 * GIB;
/// For `malloc` in kernels.
pub const HEAP: Range<u64> = DEVICE.end..DEVICE.end + 16 * GIB;
/// Pinned and managed memory. The program has it mapped at the same addresses.
pub const HOST_VISIBLE: Range<u64> = HEAP.end..HEAP.end + 32 * GIB;
pub const ARENA: Range<u64> = DEVICE.start..HOST_VISIBLE.end;

/// Windows of 4 GiB, which show each thread its own memory.
pub const LOCAL: u64 = 0x2100_0000_0000;
pub const SHARED: u64 = 0x2200_0000_0000;
pub const PARAMETER: u64 = 0x2300_0000_0000;

/// Each loaded program has 4 GiB of code addresses from here on.
const CODE: u64 = 0x2400_0000_0000;
/// As on real GPUs.
pub const OP_BYTES: u64 = 16;

pub fn window(address: u64) -> u64 {
    address >> 32 << 32
}

pub fn code(program: usize, pc: u32) -> u64 {
    CODE + ((program as u64) << 32) + u64::from(pc) * OP_BYTES
}

/// The inverse of [`code`].
pub fn program_and_pc(address: u64) -> Option<(usize, u32)> {
    let offset = address.checked_sub(CODE).filter(|offset| offset.is_multiple_of(OP_BYTES))?;
    Some(((offset >> 32) as usize, offset as u32 / OP_BYTES as u32))
}
