//! Finds the CUDA runtime's functions in the program, and what the virtual GPU can't stand in for.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use debuginfo::Symbol;
use protocol::GpuMode;
use vgpu::{Abi, Backend, Runtime};

use crate::Engine;
use crate::gpu_state::GpuState;
use crate::images::{Image, Origin, Side};
use crate::run::loading::is_driver;

const REGISTER: &str = "__cudaRegisterFatBinary";
/// Of a PC's driver, a Jetson's, and WSL's.
const DEVICE_NODES: [&str; 5] =
    ["/dev/nvidiactl", "/proc/driver/nvidia", "/dev/nvhost-ctrl", "/dev/nvmap", "/dev/dxg"];
/// Libraries that bring their own way to the driver, and the calls with which programs start them.
const FOREIGN: [(&str, &str); 8] = [
    ("cuBLAS", "cublasCreate_v2 cublasLtCreate cublasXtCreate cublasInit"),
    ("cuDNN", "cudnnCreate"),
    ("cuFFT", "cufftCreate cufftPlan1d cufftPlan2d cufftPlan3d cufftPlanMany"),
    ("cuRAND's host API", "curandCreateGenerator"),
    ("cuSOLVER", "cusolverDnCreate cusolverSpCreate"),
    ("cuSPARSE", "cusparseCreate"),
    ("cuTENSOR", "cutensorCreate"),
    ("NCCL", "ncclCommInitAll ncclCommInitRank ncclCommInitRankConfig"),
];

#[derive(Clone)]
pub(super) enum Entry {
    Runtime(Rc<str>, Abi),
    /// Why the virtual GPU can't serve it.
    Foreign(String),
}

struct Memory(host::RemoteMemory);

impl vgpu::HostMemory for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.0.read(address, bytes)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> bool {
        self.0.write(address, bytes)
    }
}

/// A program may have functions with such names too, so only those among the runtime's own count.
fn runtime_entries(image: &Image) -> Vec<(u64, Entry)> {
    if image.address_of(REGISTER).is_none() {
        return Vec::new();
    }
    let abi = Abi::of(|name| image.address_of(name).is_some());
    let functions = image.module.symbols().iter().filter(|symbol| symbol.is_function);
    let named = Vec::from_iter(functions.filter(|symbol| vgpu::is_entry_point(&symbol.name)));
    let is_certain = |it: &&Symbol| {
        vgpu::is_served(&it.name) || it.name.contains("VDPAU") || &*it.name == "cudaGetExportTable"
    };
    let (first, last) = (named.iter().position(is_certain), named.iter().rposition(is_certain));
    let own = first.zip(last).map_or(&[][..], |(first, last)| &named[first..=last]);
    own.iter()
        .map(|it| (image.loaded(it.range.start), Entry::Runtime((*it.name).into(), abi)))
        .collect()
}

fn foreign_entries(image: &Image) -> Vec<(u64, Entry)> {
    let calls = FOREIGN
        .iter()
        .flat_map(|(library, calls)| calls.split(' ').map(move |call| (library, call)));
    let entry = |(library, call)| {
        let why = format!(
            "The program calls `{call}`. The virtual GPU can't run {library}, which has machine code \
             and uses private parts of the driver; debug on a real GPU, or leave that call out."
        );
        Some((image.address_of(call)?, Entry::Foreign(why)))
    };
    calls.filter_map(entry).collect()
}

fn is_stripped(image: &Image) -> bool {
    let imports = image.module.section_data(".dynstr").unwrap_or_default();
    image.module.section_size(".nvFatBinSegment").is_some()
        && !imports.split(|&byte| byte == 0).any(|name| name == REGISTER.as_bytes())
}

fn may_use_cuda(image: &Image) -> bool {
    let name = image.path().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    name.starts_with("libcu")
        || [".nv_fatbin", ".nvFatBinSegment"]
            .iter()
            .any(|it| image.module.section_size(it).is_some())
        || image.module.symbols().iter().any(|symbol| &*symbol.name == REGISTER)
}

impl Engine {
    pub(crate) fn wants_virtual_gpu(&self) -> bool {
        let has_driver = || DEVICE_NODES.iter().any(|node| Path::new(node).exists());
        self.gpu_mode == GpuMode::Virtual || self.gpu_mode == GpuMode::Auto && !has_driver()
    }

    /// To be called whenever a host image comes or goes.
    pub(crate) fn find_runtimes(&mut self) -> Result<()> {
        if !self.wants_virtual_gpu() || self.target.is_attached() {
            return Ok(());
        }
        self.target.hooks.planted = None;
        let loaded = Vec::from_iter(self.target.images.on(Side::Host).cloned());
        let own = &mut self.target.virtual_gpu;
        let is_gone =
            |_: &u64, known: &mut Rc<Image>| !loaded.iter().any(|it| Rc::ptr_eq(it, known));
        for (_, gone) in own.images.extract_if(.., is_gone) {
            own.entries.retain(|&address, _| !gone.holds(address));
        }
        let mut outcome = Ok(());
        for image in loaded {
            let start = image.loaded(image.module.extent().start);
            if self.target.virtual_gpu.images.insert(start, image.clone()).is_none()
                && may_use_cuda(&image)
            {
                outcome = outcome.and(self.take_over(&image));
            }
        }
        outcome
    }

    fn take_over(&mut self, image: &Image) -> Result<()> {
        let (served, mut foreign) = (runtime_entries(image), foreign_entries(image));
        let is_asked_for = self.gpu_mode == GpuMode::Virtual;
        if let Some(start) = image.address_of("cuInit").filter(|_| is_driver(image) && is_asked_for)
        {
            let why = "The program calls `cuInit`. The virtual GPU serves the runtime API, and not the driver API; debug on a real GPU.";
            foreign.push((start, Entry::Foreign(why.to_owned())));
        }
        if served.is_empty() && foreign.is_empty() && is_stripped(image) {
            let why = format!(
                "{} is stripped, so the virtual GPU can't find the CUDA runtime in it. Keep its \
                 symbols, or link it with -cudart shared.",
                image.name()
            );
            match image.origin {
                Origin::Executable(_) if is_asked_for => bail!(why),
                _ => self.note_unsupported(why),
            }
        }
        if !served.is_empty() && self.target.gpu.is_none() {
            self.start_virtual_gpu(image.name())?;
        }
        let own = &mut self.target.virtual_gpu;
        own.entries.extend(served.into_iter().filter(|_| own.runtime.is_some()).chain(foreign));
        Ok(())
    }

    fn start_virtual_gpu(&mut self, user: String) -> Result<()> {
        tracing::debug!(user, "starting the virtual GPU");
        let memory = Arc::new(Memory(self.target.process()?.remote_memory()?));
        let runtime = Runtime::new(memory, self.policy())
            .context("The virtual GPU could not reserve 80 GiB of addresses; check `ulimit -v`")?;
        let runtime = Rc::new(RefCell::new(runtime));
        self.target.gpu = Some(GpuState::new(Box::new(Backend(runtime.clone()))));
        self.target.virtual_gpu.runtime = Some(runtime);
        // No function returns there by itself, and it has no other use once the program has started.
        let entry = self.target.process()?.start_info()?.entry;
        self.target.hooks.errand_end = Some(entry);
        if self.gpu_mode == GpuMode::Auto {
            self.notice("[No NVIDIA driver is running here, so kernels run on the virtual GPU]");
        }
        Ok(())
    }
}
