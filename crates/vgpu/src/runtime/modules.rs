//! The fatbins, kernels and variables that a program registers as it starts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use protocol::FindingKind;
use ptx::fatbin;

use super::Table;
use super::call::{Call, Record};
use crate::device::{Stream, Work};
use crate::error::{Error, Result};
use crate::memory::Kind;
use crate::{Device, HostMemory, model};

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
/// Of one linked program's source files.
const MAX_CONTAINERS: u64 = 1 << 16;
const NO_PTX: &str = "it has no PTX, only machine code. Add PTX to the build, as with \
    -arch=sm_90 or -gencode arch=compute_90,code=compute_90; -arch=native and code=sm_90 leave it out";

pub const CALLS: Table = &[
    ("RegisterFatBinary", |call| {
        let ([wrapper], handle) = (call.words(), call.runtime.new_handle());
        call.runtime.modules.fatbins.insert(handle, Fatbin { wrapper, program: None });
        call.value = Some(handle);
        Ok(())
    }),
    ("RegisterFunction RegisterVar RegisterHostVar", |call| {
        let [fatbin, on_host, _, name] = call.words();
        if call.symbol != "__cudaRegisterHostVar" {
            let name = call.string(name)?;
            call.runtime
                .modules
                .registered
                .insert(on_host, Registered { fatbin, name, max_dynamic_shared: None });
        }
        Ok(())
    }),
    ("RegisterManagedVar", |call| {
        let [fatbin, pointer, _, name, _, size] = call.words();
        let name = call.string(name)?;
        let program = call.runtime.modules.load(fatbin, &mut call.runtime.device).ok();
        let known = program.and_then(|it| {
            call.runtime.device.resources.programs[it].variables.get(&name).cloned()
        });
        // Without PTX, the program still gets as far as its first launch, which says why it fails.
        let address = known.map_or_else(
            || call.runtime.lend(&vec![0; size.min(1 << 30) as usize]),
            |it| Ok(it.start),
        )?;
        call.put(pointer, address)
    }),
    ("RegisterFatBinaryEnd RegisterUnifiedTable RegisterTexture RegisterSurface", |_| Ok(())),
    ("InitModule", |call| {
        call.value = Some(1);
        Ok(())
    }),
    ("UnregisterFatBinary", |call| {
        let [handle] = call.words();
        call.runtime.modules.registered.retain(|_, it| it.fatbin != handle);
        if let Some(Ok(program)) =
            call.runtime.modules.fatbins.remove(&handle).and_then(|it| it.program)
        {
            let unload = Work::Unload(program, call.origin());
            call.wait_for(unload, Stream::All);
        }
        Ok(())
    }),
    ("GetSymbolAddress", |call| {
        let [result, symbol] = call.words();
        let address = call.variable(symbol)?.start;
        call.put(result, address)
    }),
    ("GetSymbolSize", |call| {
        let [result, symbol] = call.words();
        let range = call.variable(symbol)?;
        call.put(result, range.end - range.start)
    }),
];

struct Fatbin {
    wrapper: u64,
    /// Set at its first use.
    program: Option<std::result::Result<usize, String>>,
}

pub struct Registered {
    fatbin: u64,
    name: String,
    pub max_dynamic_shared: Option<u64>,
}

#[derive(Default)]
pub struct Modules {
    fatbins: BTreeMap<u64, Fatbin>,
    /// By the address of what stands for each in host code.
    pub registered: HashMap<u64, Registered>,
}

impl Modules {
    fn load(&mut self, handle: u64, device: &mut Device) -> std::result::Result<usize, String> {
        let fatbin = self.fatbins.get_mut(&handle).ok_or("its module has been unloaded")?;
        let load = || {
            texts(&*device.resources.memory.host, fatbin.wrapper)
                .and_then(|texts| device.load(texts))
        };
        fatbin.program.get_or_insert_with(load).clone()
    }

    pub fn load_all(&mut self, device: &mut Device) {
        Vec::from_iter(self.fatbins.keys().copied())
            .into_iter()
            .for_each(|handle| drop(self.load(handle, device)));
    }
}

/// The PTX of each source file that a fatbin was made from.
fn texts(host: &dyn HostMemory, wrapper: u64) -> std::result::Result<Vec<String>, String> {
    let read = |address: u64, size: u64| {
        let mut bytes = vec![
            0;
            Some(size)
                .filter(|&size| size <= 2 * fatbin::MAX_IMAGE_BYTES)
                .ok_or(fatbin::Error::Damaged)? as usize
        ];
        if host.read(address, &mut bytes) { Ok(Record(bytes)) } else { Err(fatbin::Error::Damaged) }
    };
    let all = || {
        let wrapper = Some(read(wrapper, 24)?)
            .filter(|it| it.int(0) == WRAPPER_MAGIC)
            .ok_or(fatbin::Error::Damaged)?;
        let (mut containers, mut texts) = (vec![wrapper.long(8)], Vec::new());
        // With -rdc, the first has the linked machine code, and a list of the others follows.
        for index in
            0..if wrapper.int(4) == 2 && wrapper.long(16) != 0 { MAX_CONTAINERS } else { 0 }
        {
            match read(wrapper.long(16).wrapping_add(8 * index), 8)?.long(0) {
                0 => break,
                container => containers.push(container),
            }
        }
        for address in containers {
            let header = read(address, 16)?;
            let bytes = read(address, header.long(8).saturating_add((header.int(4) >> 16).into()))?;
            let entries = fatbin::containers(&bytes.0)?
                .into_iter()
                .flatten()
                .filter(|it| it.kind == fatbin::Kind::Ptx);
            let best = entries.min_by_key(|it| {
                (
                    it.architecture > model::ARCHITECTURE,
                    it.architecture.abs_diff(model::ARCHITECTURE),
                )
            });
            texts.extend(
                best.map(|it| it.unpack())
                    .transpose()?
                    .map(|text| String::from_utf8_lossy(&text).into_owned()),
            );
        }
        Ok(texts)
    };
    all().map_err(|error: fatbin::Error| error.to_string())
}

impl Call<'_> {
    /// Loads the module of a kernel or variable, and finds that in it.
    fn look_up<T>(
        &mut self,
        on_host: u64,
        error: Error,
        find: impl Fn(&crate::program::Program, &str) -> Option<T>,
    ) -> Result<(usize, T)> {
        let Registered { fatbin, name, .. } =
            self.runtime.modules.registered.get(&on_host).ok_or(error)?;
        let (fatbin, name) = (*fatbin, name.clone());
        let why = match self.runtime.modules.load(fatbin, &mut self.runtime.device) {
            Ok(number) => {
                let program = &self.runtime.device.resources.programs[number];
                match find(program, &name) {
                    Some(found) => return Ok((number, found)),
                    None if program.kernels.contains_key(&name)
                        || program.variables.contains_key(&name) =>
                    {
                        return Err(error);
                    }
                    None => NO_PTX.to_owned(),
                }
            }
            Err(why) => why,
        };
        self.refuse(
            FindingKind::Unsupported,
            format!("The virtual GPU can't load `{name}`, since {why}."),
            Error::NO_KERNEL_IMAGE,
        )
    }

    /// Its program, and its index there.
    pub fn kernel(&mut self, on_host: u64) -> Result<(usize, u32)> {
        self.look_up(on_host, Error::INVALID_FUNCTION, |program, name| {
            program.kernels.get(name).copied()
        })
    }

    pub fn variable(&mut self, on_host: u64) -> Result<Range<u64>> {
        match self.memory().host_visible.holding(on_host) {
            Some(managed) if matches!(managed.kind, Kind::Variable(_)) => Ok(managed.range()),
            _ => Ok(self
                .look_up(on_host, Error::INVALID_SYMBOL, |program, name| {
                    program.variables.get(name).cloned()
                })?
                .1),
        }
    }
}
