//! The GPU that programs are told of. Its limits are those of compute capability 9.0.

pub const NAME: &str = "warpstep virtual GPU";
pub const ARCHITECTURE: u32 = 90;
pub const MEMORY_BYTES: u64 = 8 << 30;
pub const SMS: u32 = 32;
pub const WARPS_PER_SM: u32 = 64;
pub const BLOCKS_PER_SM: u32 = 32;
pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_DIM: [u32; 3] = [1024, 1024, 64];
pub const GRID_DIM: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// What a block may have without asking, and with.
pub const SHARED_BYTES: u64 = 48 << 10;
pub const SHARED_BYTES_ON_REQUEST: u64 = 227 << 10;
pub const SHARED_BYTES_PER_SM: u64 = 228 << 10;
/// The start of each block's shared memory, which NVIDIA's headers use.
pub const RESERVED_SHARED_BYTES: u64 = 1024;
/// PTX has no register limit, so each kernel is said to use a number that never limits occupancy.
pub const REGISTERS_PER_THREAD: u32 = 32;

/// How many such blocks one SM holds.
pub fn occupancy(threads: u64, shared_bytes: u64) -> u32 {
    let by_warps = u64::from(WARPS_PER_SM) / threads.div_ceil(32).max(1);
    let by_memory = SHARED_BYTES_PER_SM / shared_bytes.saturating_add(RESERVED_SHARED_BYTES);
    BLOCKS_PER_SM.min(by_warps.min(by_memory) as u32)
}
