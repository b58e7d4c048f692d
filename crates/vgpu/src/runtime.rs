//! The CUDA runtime API. A thread that makes a call is held until it is given an [`Order`].

mod arrays;
mod call;
mod devices;
mod graphs;
mod launches;
mod memory;
mod modules;
mod properties;
mod streams;
mod threads;
mod transfers;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use call::Call;
pub use call::Caller;
use protocol::FindingKind;
pub use threads::{Argument, Function, Order};

use crate::error::{Error, Result};
use crate::{Device, HostMemory, Policy, Thread};

/// The major release that an ELF file's copy of the runtime is of. Structs and signatures differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Abi {
    Cuda11 = 11,
    Cuda12,
    Cuda13,
}

impl Abi {
    pub fn of(defines: impl Fn(&str) -> bool) -> Self {
        if defines("cudaGetDeviceProperties_v2") {
            Self::Cuda12
        } else if defines("__cudaGetKernel") {
            Self::Cuda13
        } else {
            Self::Cuda11
        }
    }
}

type Handler = fn(&mut Call<'_>) -> Result;
/// Each with the names that it serves, which lack their `cuda` and their suffixes.
type Table = &'static [(&'static str, Handler)];

static HANDLERS: LazyLock<HashMap<&str, Handler>> = LazyLock::new(|| {
    let tables = [
        arrays::CALLS,
        devices::CALLS,
        graphs::CALLS,
        launches::CALLS,
        memory::CALLS,
        modules::CALLS,
        streams::CALLS,
        transfers::CALLS,
    ];
    tables
        .into_iter()
        .flatten()
        .flat_map(|&(names, handler)| names.split(' ').map(move |name| (name, handler)))
        .collect()
});

/// `__cudaPopCallConfiguration` is `PopCallConfiguration`, and `cudaMemcpy_ptds` is `Memcpy`.
fn stem(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("cuda").or(symbol.strip_prefix("__cuda"))?;
    rest.split('_').next().filter(|stem| stem.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Whether a function of this name may be one of the runtime's. Programs have such names too.
pub fn is_entry_point(symbol: &str) -> bool {
    stem(symbol).is_some() && !symbol.contains('.')
}

pub fn is_served(symbol: &str) -> bool {
    let is_usual = |suffix: &str| matches!(suffix, "v2" | "v3" | "ptsz" | "ptds");
    stem(symbol).is_some_and(|stem| HANDLERS.contains_key(stem))
        && symbol.trim_start_matches('_').split('_').skip(1).all(is_usual)
}

pub struct Runtime {
    pub device: Device,
    threads: threads::Threads,
    modules: modules::Modules,
    streams: streams::Streams,
    graphs: graphs::Graphs,
    arrays: arrays::Arrays,
    settings: devices::Settings,
    /// A kernel's failure, once the program has had the chance to learn of it.
    sticky: Option<Error>,
    handles: u64,
}

impl Runtime {
    pub fn new(host: Arc<dyn HostMemory>, policy: Policy) -> std::io::Result<Self> {
        Ok(Self {
            device: Device::new(host, policy)?,
            threads: Default::default(),
            modules: Default::default(),
            streams: Default::default(),
            graphs: Default::default(),
            arrays: Default::default(),
            settings: Default::default(),
            sticky: None,
            handles: 0,
        })
    }

    /// A thread is at the start of one of the runtime's functions.
    pub fn call(&mut self, thread: Thread, symbol: &str, abi: Abi, caller: &mut dyn Caller) {
        tracing::debug!(thread, symbol, "call");
        let name = stem(symbol).unwrap_or(symbol);
        let is_immune = symbol.starts_with("__") && !name.contains("Launch")
            || devices::WORK_AFTER_FAILURE.contains(&name);
        let sticky = self.sticky.filter(|_| !is_immune);
        let mut call = Call::new(self, thread, symbol, abi, caller);
        let outcome = match (sticky, HANDLERS.get(name)) {
            (Some(error), _) => Err(error),
            (None, Some(handler)) => handler(&mut call),
            (None, None) if name == "GetExportTable" => call.unsupported(
                "libraries such as cuBLAS, which use private parts of the driver and have no PTX; run this program on a real GPU",
            ),
            (None, None) => call.unsupported(&format!("`{symbol}`")),
        };
        let answer = call.answer(outcome);
        self.threads.hold(thread, answer);
    }

    /// Makes all code and variables known to the debugger, which they else are at their first use.
    pub fn load_all(&mut self) {
        self.modules.load_all(&mut self.device);
    }

    /// No valid address, so that a program that takes it for one faults.
    fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        0x3000_0000_0000 + 16 * self.handles
    }
}

impl Call<'_> {
    fn unsupported<T>(&mut self, what: &str) -> Result<T> {
        self.refuse(
            FindingKind::Unsupported,
            format!("The virtual GPU does not support {what}."),
            Error::NOT_SUPPORTED,
        )
    }
}
