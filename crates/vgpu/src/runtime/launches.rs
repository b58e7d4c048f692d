//! Launching kernels, and asking about them.

use std::sync::Arc;

use protocol::{Dim3, FindingKind};

use super::Table;
use super::call::{Call, Record};
use crate::device::Work;
use crate::error::{Error, Result, require};
use crate::machine::Config;
use crate::program::{Function, Program};
use crate::{Abi, Finding, model};

const MAX_DYNAMIC_SHARED: u32 = 8;
const LAUNCH_ATTRIBUTE_BYTES: usize = 72;
const MAX_LAUNCH_ATTRIBUTES: u32 = 64;
const COOPERATIVE: u32 = 2;
const CLUSTER_DIM: u32 = 4;

/// What the program asks for.
pub struct Shape {
    pub function: u64,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u64,
    /// Where the pointers to the arguments are.
    pub arguments: u64,
    pub is_cooperative: bool,
}

pub const CALLS: Table = &[
    ("PushCallConfiguration", |call| {
        let configuration = (call.by_value(12).dim3(0), call.by_value(12).dim3(0), call.words());
        call.runtime.threads.configurations.entry(call.thread).or_default().push(configuration);
        Ok(())
    }),
    ("PopCallConfiguration", |call| {
        let [grid_result, block_result, shared_result, stream_result] = call.words();
        let pushed = call.runtime.threads.configurations.get_mut(&call.thread).and_then(Vec::pop);
        let (grid, block, [shared, stream]) = pushed.ok_or(Error::MISSING_CONFIGURATION)?;
        for (result, Dim3 { x, y, z }) in [(grid_result, grid), (block_result, block)] {
            call.write(result, [x, y, z].map(u32::to_le_bytes).as_flattened())?;
        }
        call.put(shared_result, shared).and(call.put(stream_result, stream))
    }),
    // A kernel's handle is the address of its stub, as it is in the other calls.
    ("GetKernel GetFuncBySymbol", |call| {
        let [result, function] = call.words();
        call.put(result, function)
    }),
    ("LaunchKernel LaunchCooperativeKernel", |call| {
        let ([function], grid, block) =
            (call.words(), call.by_value(12).dim3(0), call.by_value(12).dim3(0));
        let ([arguments, dynamic_shared, stream], is_cooperative) =
            (call.words(), call.symbol.contains("Cooperative"));
        call.launch(
            Shape { function, grid, block, dynamic_shared, arguments, is_cooperative },
            stream,
        )
    }),
    ("LaunchKernelExC", |call| {
        let [configuration, function, arguments] = call.words();
        let configuration = call.read(configuration, 52)?;
        let ([dynamic_shared, stream, list], count) =
            (configuration.longs(24), configuration.int(48));
        require(count <= MAX_LAUNCH_ATTRIBUTES, Error::INVALID_VALUE)?;
        let (list, mut is_cooperative) =
            (call.read(list, count as usize * LAUNCH_ATTRIBUTE_BYTES)?, false);
        for at in (0..list.0.len()).step_by(LAUNCH_ATTRIBUTE_BYTES) {
            is_cooperative |= list.int(at) == COOPERATIVE && list.int(at + 8) != 0;
            if list.int(at) == CLUSTER_DIM && list.dim3(at + 8).volume() > 1 {
                return call.unsupported("clusters of blocks");
            }
        }
        let (grid, block) = (configuration.dim3(0), configuration.dim3(12));
        call.launch(
            Shape { function, grid, block, dynamic_shared, arguments, is_cooperative },
            stream,
        )
    }),
    ("FuncGetAttributes", |call| {
        let ([result, function], mut record) =
            (call.words(), Record(vec![0; if call.abi == Abi::Cuda11 { 56 } else { 144 }]));
        let (program, kernel, max_dynamic) = call.kernel_facts(function)?;
        record.set(0, &program.static_shared_bytes(kernel).to_le_bytes());
        record.set(16, &u64::from(kernel.local_bytes).to_le_bytes());
        let (threads, registers) = (max_threads(kernel) as u32, model::REGISTERS_PER_THREAD);
        let numbers = [
            threads,
            registers,
            program.architecture,
            model::ARCHITECTURE,
            0,
            max_dynamic as u32,
            u32::MAX,
        ];
        record.set(24, numbers.map(u32::to_le_bytes).as_flattened());
        call.write(result, &record.0)
    }),
    ("FuncSetAttribute", |call| {
        let [function, attribute, value] = call.words();
        let (program, kernel, _) = call.kernel_facts(function)?;
        if attribute as u32 == MAX_DYNAMIC_SHARED {
            let bytes = u64::from(value as u32);
            require(
                program.static_shared_bytes(kernel) + bytes <= model::SHARED_BYTES_ON_REQUEST,
                Error::INVALID_VALUE,
            )?;
            call.runtime
                .modules
                .registered
                .entry(function)
                .and_modify(|it| it.max_dynamic_shared = Some(bytes));
        }
        Ok(())
    }),
    ("FuncSetCacheConfig FuncSetSharedMemConfig", |_| Ok(())),
    (
        "OccupancyMaxActiveBlocksPerMultiprocessor OccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        |call| {
            let [result, function, threads, dynamic_shared] = call.words();
            let ((program, kernel, max_dynamic), threads) =
                (call.kernel_facts(function)?, u64::from(threads as u32));
            require(threads > 0, Error::INVALID_VALUE)?;
            let fits = threads <= max_threads(kernel) && dynamic_shared <= max_dynamic;
            let blocks = if fits {
                model::occupancy(threads, program.static_shared_bytes(kernel) + dynamic_shared)
            } else {
                0
            };
            call.put_int(result, blocks)
        },
    ),
    ("OccupancyAvailableDynamicSMemPerBlock", |call| {
        let [result, function, blocks, _] = call.words();
        let (program, kernel, max_dynamic) = call.kernel_facts(function)?;
        let share = model::SHARED_BYTES_PER_SM
            .checked_div((blocks as u32).into())
            .ok_or(Error::INVALID_VALUE)?;
        let bytes = share
            .saturating_sub(model::RESERVED_SHARED_BYTES + program.static_shared_bytes(kernel));
        call.put(result, bytes.min(max_dynamic))
    }),
];

fn max_threads(kernel: &Function) -> u64 {
    kernel.max_threads.unwrap_or(u64::MAX).min(model::THREADS_PER_BLOCK.into())
}

/// Why the launch can't be made.
fn objection(shape: &Shape, kernel: &Function, max_dynamic: u64) -> Option<String> {
    let Shape { grid, block, dynamic_shared, .. } = *shape;
    let sides = |dim: Dim3| [dim.x, dim.y, dim.z];
    let is_within = |dim, limits: [u32; 3]| {
        sides(dim).into_iter().zip(limits).all(|(side, limit)| (1..=limit).contains(&side))
    };
    let limit = |[x, y, z]: [u32; 3]| Dim3::new(x, y, z);
    let is_required = |required: &Vec<u64>| {
        (0..3).all(|axis| *required.get(axis).unwrap_or(&1) == sides(block)[axis].into())
    };
    Some(if !is_within(grid, model::GRID_DIM) {
        format!("a grid of {grid} blocks is not between (1,1,1) and {}", limit(model::GRID_DIM))
    } else if block.volume() > max_threads(kernel) {
        format!(
            "a block of {block} has {} threads, and this kernel may have {}",
            block.volume(),
            max_threads(kernel)
        )
    } else if !is_within(block, model::BLOCK_DIM) {
        format!("a block of {block} threads is not between (1,1,1) and {}", limit(model::BLOCK_DIM))
    } else if !kernel.required_block.as_ref().is_none_or(is_required) {
        format!("the kernel was compiled for another size of block than {block}")
    } else if dynamic_shared > max_dynamic {
        format!(
            "it asks for {dynamic_shared} bytes of dynamic shared memory, and may have {max_dynamic}; cudaFuncSetAttribute raises that"
        )
    } else {
        return None;
    })
}

impl Call<'_> {
    /// With the dynamic shared memory that it may have.
    fn kernel_facts(&mut self, function: u64) -> Result<(&Program, &Function, u64)> {
        let (program, kernel) = self.kernel(function)?;
        let program = &self.runtime.device.resources.programs[program];
        let usual = model::SHARED_BYTES
            .saturating_sub(program.static_shared_bytes(program.function(kernel)));
        let asked =
            self.runtime.modules.registered.get(&function).and_then(|it| it.max_dynamic_shared);
        Ok((program, program.function(kernel), asked.unwrap_or(usual)))
    }

    fn launch(&mut self, shape: Shape, stream: u64) -> Result {
        let (stream, work) = (self.stream(stream)?, self.launching(shape)?);
        self.submit(work, stream)
    }

    pub fn launching(&mut self, shape: Shape) -> Result<Work> {
        let ((program_number, index), abi) = (self.kernel(shape.function)?, self.abi);
        let (program, kernel, max_dynamic) = self.kernel_facts(shape.function)?;
        let (name, ranges) = (kernel.name.clone(), kernel.parameters.clone());
        let Shape { grid, block, dynamic_shared, is_cooperative, .. } = shape;
        let shared = program.static_shared_bytes(kernel).saturating_add(dynamic_shared);
        let room = u64::from(model::SMS * model::occupancy(block.volume(), shared));
        let refusal = match objection(&shape, kernel, max_dynamic) {
            _ if kernel.needs_cluster => return self.unsupported("clusters of blocks"),
            Some(why) if abi == Abi::Cuda13 || dynamic_shared > max_dynamic => {
                Some((why, Error::INVALID_VALUE))
            }
            Some(why) => Some((why, Error::INVALID_CONFIGURATION)),
            None if room == 0 => Some((
                format!("a block needs {shared} bytes of shared memory"),
                Error::INVALID_VALUE,
            )),
            None if is_cooperative && grid.volume() > room => Some((
                format!(
                    "all {} blocks must be resident, and the virtual GPU holds {room}",
                    grid.volume()
                ),
                Error::TOO_MANY_BLOCKS,
            )),
            None => None,
        };
        let origin = self.origin();
        if let Some((why, error)) = refusal {
            let finding =
                Finding::new(FindingKind::FailedLaunch, format!("The launch fails: {why}."));
            return self.report(Finding { launch: Some((name, origin)), ..finding }, error);
        }
        let mut parameters =
            Record(vec![0; ranges.last().map_or(0, |last| last.end.next_multiple_of(16) as usize)]);
        for (pointer, range) in
            self.list(shape.arguments, ranges.len() as u64)?.into_iter().zip(ranges)
        {
            parameters.set(range.start as usize, &self.read(pointer, range.len())?.0);
        }
        let parameters = parameters.0;
        Ok(Work::Kernel(Arc::new(Config {
            program: program_number,
            kernel: index,
            grid,
            block,
            dynamic_shared,
            parameters,
            is_cooperative,
            origin,
        })))
    }
}
