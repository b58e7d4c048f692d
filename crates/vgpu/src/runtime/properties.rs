//! `cudaDeviceProp`, and the attributes that say the same.

use super::Abi;
use super::call::Record;
use crate::model::*;

/// The highest `cudaDeviceAttr`. Those that are not listed are 0.
const LAST_ATTRIBUTE: u32 = 147;
const NONE: usize = usize::MAX;

/// The attribute, the offsets up to CUDA 12 and from 13 on, and the value. A field of 64 bits gets
/// its low half.
#[rustfmt::skip]
const PROPERTIES: &[(u32, usize, usize, u32)] = &[
    (1, 320, 320, THREADS_PER_BLOCK),
    (2, 324, 324, BLOCK_DIM[0]), (3, 328, 328, BLOCK_DIM[1]), (4, 332, 332, BLOCK_DIM[2]),
    (5, 336, 336, GRID_DIM[0]), (6, 340, 340, GRID_DIM[1]), (7, 344, 344, GRID_DIM[2]),
    (8, 296, 296, SHARED_BYTES as u32),
    (9, 352, 352, 64 << 10),                 // constant memory
    (10, 308, 308, 32),                      // lanes
    (11, 312, 312, i32::MAX as u32),         // greatest pitch
    (12, 304, 304, 65536),                   // registers of a block
    (13, 348, NONE, 1_000_000),              // clock, in kHz
    (14, 368, 368, 512), (51, 376, 376, 32), (30, 568, 552, 512), // alignments of textures and surfaces
    (15, 384, NONE, 1), (40, 600, 584, 2),   // copy engines
    (16, 388, 384, SMS),
    (19, 400, 392, 1),                       // maps host memory
    (21, 408, 396, 131072), (22, 420, 404, 131072), (23, 424, 408, 65536), // greatest textures
    (24, 456, 440, 16384), (25, 460, 444, 16384), (26, 464, 448, 16384),
    (27, 492, 476, 32768), (28, 496, 480, 32768), (29, 500, 484, 2048), (42, 484, 468, 32768), (43, 488, 472, 2048),
    (45, 448, 432, 32768), (46, 452, 436, 32768), (52, 480, 464, 32768), (53, 504, 488, 32768), (54, 508, 492, 2046),
    (69, 416, NONE, 1 << 28), (70, 436, 420, 131072), (71, 440, 424, 65000), (72, 444, 428, 2097120),
    (55, 512, 496, 32768), (56, 516, 500, 131072), (57, 520, 504, 65536), // greatest surfaces
    (58, 524, 508, 16384), (59, 528, 512, 16384), (60, 532, 516, 16384),
    (61, 536, 520, 32768), (62, 540, 524, 2048), (63, 544, 528, 32768), (64, 548, 532, 32768), (65, 552, 536, 2048),
    (31, 576, 560, 1),                       // concurrent kernels
    (36, 608, NONE, 1_000_000), (37, 612, 592, 256), (38, 616, 596, 4 << 20), // memory clock, bus and cache
    (39, 624, 604, WARPS_PER_SM * 32),
    (41, 604, 588, 1),                       // unified addresses
    (75, 360, 360, ARCHITECTURE / 10), (76, 364, 364, ARCHITECTURE % 10),
    (78, 628, 608, 1),                       // stream priorities
    (79, 632, 612, 1), (80, 636, 616, 1),    // first-level caches
    (81, 640, 624, SHARED_BYTES_PER_SM as u32),
    (82, 648, 632, 65536),                   // registers of an SM
    (83, 652, 636, 1), (89, 676, 656, 1),    // managed memory, also while kernels run
    (87, 668, NONE, 2),                      // singles to a double
    (90, 680, 660, 1),                       // preemption
    (91, 684, 664, 1), (99, 728, 704, 1),    // registered host memory
    (95, 688, 668, 1),                       // cooperative launches
    (97, 696, 672, SHARED_BYTES_ON_REQUEST as u32),
    (106, 712, 688, BLOCKS_PER_SM),
    (111, 720, 696, RESERVED_SHARED_BYTES as u32),
    (115, 744, 720, 1),                      // memory pools
];

pub fn attribute(number: u32) -> Option<u32> {
    (1..=LAST_ATTRIBUTE)
        .contains(&number)
        .then(|| PROPERTIES.iter().find(|it| it.0 == number).map_or(0, |it| it.3))
}

pub fn all(abi: Abi, is_second_revision: bool) -> Vec<u8> {
    let size = match abi {
        Abi::Cuda13 => 1008,
        _ if is_second_revision => 1032,
        _ => 728,
    };
    let mut record = Record(vec![0; size]);
    record.set(0, NAME.as_bytes());
    record.set(288, &MEMORY_BYTES.to_le_bytes());
    for &(_, old, new, value) in PROPERTIES {
        if let Some(offset) =
            Some(if abi == Abi::Cuda13 { new } else { old }).filter(|&offset| offset < size)
        {
            record.set(offset, &value.to_le_bytes());
        }
    }
    record.0
}
