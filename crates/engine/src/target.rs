//! What is being debugged: a process, a GPU or both, with their code and memory.

use std::cell::{Ref, RefCell, RefMut};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use debuginfo::Machine;
use debuginfo::types::Space;
use expr::{Address, Unavailable};
use gpu::Warp;
use host::cpu::{Cpu, Native};
use host::{Process, Tid};

use crate::gpu_state::GpuState;
use crate::images::{Image, Images, Origin, Side};
use crate::virtual_gpu::VirtualGpu;

const NATIVE: Machine =
    if cfg!(target_arch = "x86_64") { Machine::X86_64 } else { Machine::Aarch64 };
const NOT_RUNNING: &str = "The program is not being run.";

#[derive(Clone)]
pub(crate) enum Thread {
    Host(Tid),
    Gpu(Rc<Warp>, u32),
}

impl Thread {
    pub fn side(&self) -> Side {
        match self {
            Self::Host(_) => Side::Host,
            Self::Gpu(warp, _) => Side::Gpu(warp.id.device),
        }
    }
}

/// Functions of the program at which the engine has business.
#[derive(Default)]
pub(crate) struct Hooks {
    /// The dynamic loader's `_dl_debug_state` and `_r_debug`.
    pub loader: Option<(u64, u64)>,
    /// Where the driver starts up; empty once the GPU debugger has been tried.
    pub driver: Vec<u64>,
    pub has_tried_driver: bool,
    /// The C library's `exit`, once the GPU debugger runs: the last chance to find a fault.
    pub exit: Vec<u64>,
    /// Where a function returns to that the virtual GPU has had a thread call.
    pub errand_end: Option<u64>,
    /// The traps that are in place, but for the virtual GPU's. `None` if those may have changed.
    pub planted: Option<std::collections::BTreeSet<u64>>,
    pub interpreter: Option<Rc<Image>>,
    /// Libraries that the user has been warned of.
    pub unreadable: std::collections::HashSet<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Target {
    pub program: Option<PathBuf>,
    pub images: Images,
    /// In a cell, since evaluating an expression may write to it.
    pub process: Option<RefCell<Process>>,
    pub gpu: Option<GpuState>,
    pub virtual_gpu: VirtualGpu,
    pub hooks: Hooks,
}

pub(crate) fn because(cause: impl std::fmt::Display) -> Unavailable {
    Unavailable::Because(cause.to_string())
}

/// An address space as one GPU thread has it.
pub(crate) fn space_of(warp: &Warp, lane: u32, space: Space) -> gpu::Space {
    match space {
        Space::Generic => gpu::Space::Generic(warp.lane(lane)),
        Space::Local => gpu::Space::Local(warp.lane(lane)),
        Space::Shared => gpu::Space::Shared(warp.id),
        Space::Parameter => gpu::Space::Parameter(warp.id),
    }
}

impl Target {
    pub fn process(&self) -> Result<Ref<'_, Process>> {
        Ok(self.process.as_ref().context(NOT_RUNNING)?.borrow())
    }

    pub fn process_mut(&self) -> Result<RefMut<'_, Process>> {
        Ok(self.process.as_ref().context(NOT_RUNNING)?.borrow_mut())
    }

    pub fn is_attached(&self) -> bool {
        self.process().is_ok_and(|process| process.is_attached())
    }

    pub fn gpu(&self) -> Result<&GpuState> {
        self.gpu.as_ref().context("No CUDA kernel is active.")
    }

    pub fn gpu_mut(&mut self) -> Result<&mut GpuState> {
        self.gpu.as_mut().context("No CUDA kernel is active.")
    }

    /// Reads the program again if it has changed.
    pub fn open_program(&mut self, path: &Path) -> Result<Rc<Image>> {
        let mut open = || {
            let module = self.images.open(path)?;
            match module.machine() {
                NATIVE => {
                    ensure!(module.is_loadable(), "it is an object file, which has not been linked")
                }
                Machine::Cuda => bail!("it is a cubin or a GPU core dump, not a host program"),
                _ => bail!("it is not built for {}", Native::NAME),
            }
            Ok(Image::new(module, Origin::Executable(path.to_owned()), 0))
        };
        open().with_context(|| format!("Cannot load {}", path.display()))
    }

    /// Kills or lets go of the process, or closes the core, and leaves only the program's file.
    pub fn unload(&mut self) {
        // The process first: the driver would let its halted kernels run on.
        self.process = None;
        self.forget_gpu();
        let program = self.program.clone().and_then(|path| self.open_program(&path).ok());
        self.images.loaded = Vec::from_iter(program);
    }

    pub fn forget_gpu(&mut self) {
        (self.gpu, self.virtual_gpu, self.hooks) = Default::default();
        self.images.retired.clear();
    }

    pub fn read(
        &self,
        thread: Option<&Thread>,
        address: Address,
        bytes: &mut [u8],
    ) -> Result<(), Unavailable> {
        let bytes = RefCell::new(bytes);
        let size = bytes.borrow().len();
        self.access(
            thread,
            address,
            &|process| process.borrow().read(address.offset, &mut bytes.borrow_mut()),
            &|gpu, space| {
                gpu.read(space, address.offset, size)
                    .map(|read| bytes.borrow_mut().copy_from_slice(&read))
            },
        )
    }

    pub fn write(
        &self,
        thread: Option<&Thread>,
        address: Address,
        bytes: &[u8],
    ) -> Result<(), Unavailable> {
        self.access(
            thread,
            address,
            &|process| process.borrow_mut().write(address.offset, bytes),
            &|gpu, space| gpu.write(space, address.offset, bytes),
        )
    }

    /// Host and GPUs share one range of generic addresses. The thread's own side is asked first.
    fn access(
        &self,
        thread: Option<&Thread>,
        address: Address,
        on_host: &dyn Fn(&RefCell<Process>) -> host::Result<()>,
        on_gpu: &dyn Fn(&dyn gpu::Gpu, gpu::Space) -> gpu::Result<()>,
    ) -> Result<(), Unavailable> {
        let refusal = format!("Cannot access memory at address {:#x}", address.offset);
        let host = || self.process.as_ref().map(on_host);
        let gpu = |space| self.gpu.as_ref().map(|gpu| on_gpu(&*gpu.backend, space));
        let Some(Thread::Gpu(warp, lane)) = thread else {
            if address.space != Space::Generic {
                return Err(because(format!(
                    "{} memory needs a GPU thread in focus",
                    address.space.qualifier()
                )));
            }
            return match (host(), || gpu(gpu::Space::Global)) {
                (Some(Ok(())), _) => Ok(()),
                (_, gpu) if gpu() == Some(Ok(())) => Ok(()),
                (None, _) if self.gpu.is_none() => {
                    Err(because(format!("{refusal}: the program is not being run")))
                }
                (Some(Err(host::Error::Memory(at))), _) => Err(because(host::Error::Memory(at))),
                _ => Err(because(refusal)),
            };
        };
        match gpu(space_of(warp, *lane, address.space)) {
            Some(Ok(())) => Ok(()),
            _ if address.space == Space::Generic && matches!(host(), Some(Ok(()))) => Ok(()),
            Some(Err(error @ (gpu::Error::Other(_) | gpu::Error::Stuck(_)))) => {
                Err(because(format!("{refusal}: {error}")))
            }
            _ => Err(because(refusal)),
        }
    }
}
