//! What a launch was asked to be, and what follows from that for each of its blocks.

use std::sync::Arc;

use gpu::WarpId;
use protocol::Dim3;

use super::registers::row_of;
use crate::addresses::SHARED;
use crate::code::{LANES, Row};
use crate::memory::{Home, Region};
use crate::program::Program;
use crate::{Origin, model};

pub struct Config {
    pub program: usize,
    pub kernel: u32,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u64,
    pub parameters: Vec<u8>,
    pub is_cooperative: bool,
    pub origin: Origin,
}

/// What all blocks of a launch have in common.
pub struct Plan {
    pub config: Arc<Config>,
    pub id: u64,
    pub first_sm: u32,
    pub start_time: u64,
    /// Where a cooperative launch has its barrier.
    pub workspace: u64,
    pub parameters: Vec<u32>,
    /// For each warp.
    pub thread_indices: Vec<[Row; 3]>,
    /// The reserved part, then each variable with its index in the program, then the dynamic part.
    pub shared: Vec<(Region, Option<usize>)>,
    pub shared_words: usize,
}

fn index_in(dim: Dim3, number: u64) -> Dim3 {
    let (x, y) = (u64::from(dim.x), u64::from(dim.y));
    Dim3::new((number % x) as u32, (number / x % y) as u32, (number / x / y) as u32)
}

impl Plan {
    pub fn new(
        config: Arc<Config>,
        program: &Program,
        (id, first_sm): (u64, u32),
        start_time: u64,
        workspace: u64,
    ) -> Self {
        let threads = config.block.volume();
        let kernel = program.function(config.kernel);
        let region = |start: u32, size: u64| Region {
            start: SHARED + u64::from(start),
            size,
            home: Home::Shared,
        };
        let mut shared = vec![(region(0, model::RESERVED_SHARED_BYTES), None)];
        let variables =
            kernel.shared.iter().map(|&index| (&program.shared[index].range, Some(index)));
        shared.extend(
            variables.map(|(range, index)| (region(range.start, range.len() as u64), index)),
        );
        shared.extend(
            (config.dynamic_shared > 0)
                .then(|| (region(program.dynamic_shared, config.dynamic_shared), None)),
        );
        let shared_words = shared
            .iter()
            .map(|(it, _)| (it.start + it.size - SHARED).div_ceil(4) as usize)
            .max()
            .unwrap_or(0);
        let indices = |first: u64| {
            let all: [_; LANES] =
                std::array::from_fn(|lane| index_in(config.block, first + lane as u64));
            [row_of(|lane| all[lane].x), row_of(|lane| all[lane].y), row_of(|lane| all[lane].z)]
        };
        let thread_indices = (0..threads).step_by(LANES).map(indices).collect();
        let words = config
            .parameters
            .chunks(4)
            .map(|bytes| bytes.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte)));
        let parameters = words.collect();
        Self {
            config,
            id,
            first_sm,
            start_time,
            workspace,
            parameters,
            thread_indices,
            shared,
            shared_words,
        }
    }

    pub fn block_index(&self, number: u64) -> Dim3 {
        index_in(self.config.grid, number)
    }

    pub fn thread_index(&self, number: u32) -> Dim3 {
        index_in(self.config.block, number.into())
    }

    /// The inverse of [`Self::place`].
    pub fn slot_and_warp(&self, id: WarpId) -> Option<(u32, usize)> {
        let (sm, warps) = (
            id.sm.checked_sub(self.first_sm).filter(|&sm| sm < model::SMS)?,
            self.thread_indices.len() as u32,
        );
        Some((id.warp / warps * model::SMS + sm, (id.warp % warps) as usize))
    }

    pub fn place(&self, slot: u32, warp: u32) -> WarpId {
        let first_warp = slot / model::SMS * self.thread_indices.len() as u32;
        WarpId { device: 0, sm: self.first_sm + slot % model::SMS, warp: first_warp + warp }
    }
}
