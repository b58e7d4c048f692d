//! The modules of a program, and where each is loaded.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use debuginfo::{FileAddr, Module, SourceFrame, Symbol, names};
use ptx::fatbin;
use ptx::listing::Listing;

/// Optimised cubins in a larger fatbin are read only once the driver loads them.
const MAX_SPECULATIVE_FATBIN_BYTES: u64 = 32 << 20;
const DEVICE_STUB: &str = "__device_stub_";
/// The one local of the body that nvcc gives a `__device__` function in host code.
const PLACEHOLDER_VARIABLE: &str = "___";

/// Whose code and addresses: a GPU's, or the host's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Side {
    Host,
    Gpu(u32),
}

pub(crate) enum Origin {
    Executable(PathBuf),
    Library(PathBuf),
    Gpu {
        device: u32,
        handle: u64,
        maker: gpu::Maker,
    },
    /// A cubin in a host file's fatbin, as it is before the driver loads it.
    Embedded(PathBuf),
}

pub(crate) struct Image {
    pub module: Rc<Module>,
    pub origin: Origin,
    bias: u64,
    /// The loader's record of a host image; 0 until it is known.
    pub link_map: Cell<u64>,
    fatbin: OnceCell<Fatbin>,
    fatbin_damage: RefCell<Option<String>>,
    kernels: OnceCell<HashSet<String>>,
    listings: RefCell<HashMap<Rc<Path>, Rc<Listing>>>,
}

#[derive(Default)]
struct Fatbin {
    /// One for each source file that has any.
    cubins: Vec<Rc<Image>>,
    /// The qualified names of the `__device__`, `__constant__` and `__managed__` variables.
    variables: HashSet<String>,
}

impl Image {
    pub fn new(module: Rc<Module>, origin: Origin, bias: u64) -> Rc<Self> {
        Rc::new(Self {
            module,
            origin,
            bias,
            link_map: Cell::new(0),
            fatbin: OnceCell::new(),
            fatbin_damage: RefCell::default(),
            kernels: OnceCell::new(),
            listings: RefCell::default(),
        })
    }

    pub fn name(&self) -> String {
        match &self.origin {
            Origin::Executable(path) | Origin::Library(path) => path.display().to_string(),
            Origin::Embedded(path) => format!("GPU code in {}", path.display()),
            Origin::Gpu { device, .. } => format!("a module on GPU {device}"),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Origin::Executable(path) | Origin::Library(path) = &self.origin {
            Some(path)
        } else {
            None
        }
    }

    /// `None` for an embedded cubin, which is nowhere.
    pub fn side(&self) -> Option<Side> {
        match self.origin {
            Origin::Executable(_) | Origin::Library(_) => Some(Side::Host),
            Origin::Gpu { device, .. } => Some(Side::Gpu(device)),
            Origin::Embedded(_) => None,
        }
    }

    pub fn is_gpu_code(&self) -> bool {
        self.side() != Some(Side::Host)
    }

    pub fn is_drivers_own(&self) -> bool {
        matches!(self.origin, Origin::Gpu { maker: gpu::Maker::Driver, .. })
    }

    pub fn is_virtual(&self) -> bool {
        matches!(self.origin, Origin::Gpu { maker: gpu::Maker::VirtualGpu, .. })
    }

    pub fn bias(&self) -> u64 {
        self.bias
    }

    pub fn loaded(&self, address: FileAddr) -> u64 {
        address.0.wrapping_add(self.bias)
    }

    pub fn in_file(&self, address: u64) -> FileAddr {
        FileAddr(address.wrapping_sub(self.bias))
    }

    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        self.module.symbol_named(symbol).map(|symbol| self.loaded(symbol.range.start))
    }

    pub fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        self.module.symbol_at(self.in_file(address))
    }

    pub fn holds(&self, address: u64) -> bool {
        let address = self.in_file(address);
        if !self.is_gpu_code() {
            return self.module.extent().contains(&address);
        }
        // The driver scatters a module's functions, and does not place the sections of them all.
        self.module
            .symbol_at(address)
            .is_some_and(|symbol| symbol.is_function && symbol.range.contains(&address))
    }

    pub fn take_damage(&self) -> Option<String> {
        self.fatbin_damage
            .take()
            .or_else(|| self.module.take_damage().map(|damage| damage.to_string()))
    }

    pub fn embedded(&self) -> &[Rc<Image>] {
        &self.fatbin().cubins
    }

    pub fn has_gpu_variable(&self, name: &str) -> bool {
        self.fatbin().variables.contains(name)
    }

    fn fatbin(&self) -> &Fatbin {
        self.fatbin.get_or_init(|| {
            let is_users =
                matches!(self.origin, Origin::Executable(_)) || self.module.has_debug_info();
            let mut found = Fatbin::default();
            if let Some(Err(error)) =
                self.path().filter(|_| is_users).map(|path| self.read_fatbin(path, &mut found))
            {
                self.fatbin_damage.replace(Some(error.to_string()));
            }
            found
        })
    }

    fn read_fatbin(&self, path: &Path, found: &mut Fatbin) -> Result<()> {
        let section = self.module.section_data(".nv_fatbin")?;
        let is_small = section.len() as u64 <= MAX_SPECULATIVE_FATBIN_BYTES;
        for entries in fatbin::containers(&section)? {
            let newest = |kind| {
                let readable = entries
                    .iter()
                    .filter(|entry| entry.kind == kind && (is_small || entry.is_debug()));
                readable.max_by_key(|entry| entry.architecture)
            };
            if let Some(entry) = newest(fatbin::Kind::Cubin) {
                let module = Module::from_unplaced_cubin(entry.unpack()?)?;
                let variables = module.symbols().iter().filter(|symbol| !symbol.is_function);
                found.variables.extend(variables.map(Symbol::display_name));
                found.cubins.push(Image::new(module.into(), Origin::Embedded(path.to_owned()), 0));
            } else if let Some(entry) = newest(fatbin::Kind::Ptx) {
                found
                    .variables
                    .extend(Listing::new(&entry.unpack()?).variables().map(names::demangle));
            }
        }
        Ok(())
    }

    /// Whether this host code only stands in for GPU code, under its name and lines.
    pub fn is_stand_in(&self, address: FileAddr) -> bool {
        if self.is_gpu_code() || self.module.section_size(".nv_fatbin").is_none() {
            return false;
        }
        let Some(symbol) = self.module.symbol_at(address) else { return false };
        let is_placeholder = || {
            let variables = self.module.frames_at(address)[0].variables().unwrap_or_default();
            variables.iter().any(|variable| variable.name == PLACEHOLDER_VARIABLE)
        };
        symbol.name.contains(DEVICE_STUB)
            || self.kernels().contains(&signature(&symbol.name))
            || is_placeholder()
    }

    /// Whether a frame at the address is in code that the user wrote.
    pub fn is_users(&self, address: FileAddr, frame: &SourceFrame) -> bool {
        let file = frame.position.as_ref().map(|position| position.file.to_string_lossy());
        file.is_some_and(|file| !protocol::is_library_header(&file)) && !self.is_stand_in(address)
    }

    fn kernels(&self) -> &HashSet<String> {
        self.kernels.get_or_init(|| {
            let in_cubins = self.embedded().iter().flat_map(|image| image.module.symbols());
            let in_cubins =
                in_cubins.filter(|symbol| symbol.is_kernel).map(|symbol| signature(&symbol.name));
            // With only PTX in the fatbin, the launch stubs still tell the kernels' names.
            let stubs =
                self.module.symbols().iter().filter(|symbol| symbol.name.contains(DEVICE_STUB));
            let by_stubs = stubs
                .filter_map(|stub| Some(signature(stub.display_name().strip_prefix(DEVICE_STUB)?)));
            in_cubins.chain(by_stubs).collect()
        })
    }

    /// The PTX in the named section.
    pub fn listing(&self, section: &Rc<Path>) -> Rc<Listing> {
        let read = || {
            Listing::new(&self.module.section_data(&section.to_string_lossy()).unwrap_or_default())
                .into()
        };
        self.listings.borrow_mut().entry(section.clone()).or_insert_with(read).clone()
    }
}

fn signature(symbol: &str) -> String {
    names::signature(symbol).unwrap_or_else(|| symbol.to_owned())
}

/// Tells whether a file is still the one that was read.
type Stamp = (u64, u64, i64, i64);

#[derive(Default)]
pub(crate) struct Images {
    /// The executable first, then in the order of loading.
    pub loaded: Vec<Rc<Image>>,
    /// Unloaded code of the virtual GPU, which reuses no address. A leak may have been made there.
    pub retired: Vec<Rc<Image>>,
    files: HashMap<PathBuf, (Stamp, Rc<Module>)>,
}

impl Images {
    /// Reads a file, unless it is unchanged since an earlier run.
    pub fn open(&mut self, path: &Path) -> Result<Rc<Module>> {
        let file = path.metadata()?;
        let stamp = (file.ino(), file.size(), file.mtime(), file.mtime_nsec());
        if let Some((_, module)) = self.files.get(path).filter(|(known, _)| *known == stamp) {
            return Ok(module.clone());
        }
        let module = Rc::new(Module::open(path)?);
        self.files.insert(path.to_owned(), (stamp, module.clone()));
        Ok(module)
    }

    pub fn on(&self, side: Side) -> impl Iterator<Item = &Rc<Image>> {
        self.loaded.iter().filter(move |image| image.side() == Some(side))
    }

    pub fn on_gpus(&self) -> impl Iterator<Item = &Rc<Image>> {
        self.loaded.iter().filter(|image| image.is_gpu_code())
    }

    pub fn embedded(&self) -> impl Iterator<Item = &Rc<Image>> {
        self.loaded.iter().flat_map(|image| image.embedded())
    }

    /// Without reading any fatbin.
    pub fn all_known(&self) -> impl Iterator<Item = &Rc<Image>> {
        self.loaded.iter().chain(
            self.loaded
                .iter()
                .filter_map(|image| image.fatbin.get())
                .flat_map(|fatbin| &fatbin.cubins),
        )
    }

    pub fn at(&self, side: Side, address: u64) -> Option<&Rc<Image>> {
        self.on(side).find(|image| image.holds(address))
    }

    /// `name` or `name+offset`, for an address on the host or in a GPU's code.
    pub fn label(&self, address: u64) -> Option<String> {
        let image = self.loaded.iter().find(|image| image.holds(address))?;
        let symbol = image.symbol_at(address)?;
        Some(match address - image.loaded(symbol.range.start) {
            0 => symbol.display_name(),
            offset => format!("{}+{offset}", symbol.display_name()),
        })
    }
}
