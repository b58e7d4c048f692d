//! One executable, library or cubin: the door to everything else in this crate.

mod by_address;
mod by_name;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use by_address::SourceFrame;
pub use by_name::{Global, LineSite, Lookup};

use crate::device::RegisterMap;
use crate::dwarf::{Dwarf, Entry};
use crate::elf::Elf;
use crate::lines::{LineProgram, Sequence};
use crate::scopes::Scope;
use crate::symbols::Symbols;
use crate::{Bytes, Error, FileAddr, Machine, Result, Symbol, cfi};

pub struct Module {
    elf: Elf,
    /// The file that `.gnu_debuglink` names, if the debug information is there.
    separate: Option<Elf>,
    symbols: OnceCell<Symbols>,
    dwarf: OnceCell<Rc<Dwarf>>,
    sources: OnceCell<Sources>,
    functions: RefCell<HashMap<u64, Option<Rc<Scope>>>>,
    frame_tables: OnceCell<[cfi::Table; 2]>,
    frame_rules: RefCell<HashMap<FileAddr, Option<Rc<cfi::Rules>>>>,
    register_maps: OnceCell<HashMap<FileAddr, RegisterMap>>,
    ptx_lines: OnceCell<Vec<Source>>,
    damage_was_taken: Cell<bool>,
}

/// What one source file was compiled to.
struct Source {
    lines: LineProgram,
    /// A `-lineinfo` cubin has lines and no unit.
    unit: Option<usize>,
    sequences: OnceCell<Vec<Sequence>>,
    /// Sorted by address. A function that is split has several.
    functions: OnceCell<Vec<(Range<FileAddr>, Entry)>>,
}

struct Sources {
    all: Vec<Source>,
    /// Which of them holds an address; sorted.
    ranges: Vec<(Range<FileAddr>, usize)>,
}

impl Source {
    fn new(lines: LineProgram, unit: Option<usize>) -> Self {
        Self { lines, unit, sequences: OnceCell::new(), functions: OnceCell::new() }
    }

    fn sequences(&self, dwarf: &Dwarf) -> &[Sequence] {
        let read = || dwarf.tolerate(self.lines.sequences(&dwarf.sections)).unwrap_or_default();
        self.sequences.get_or_init(read)
    }

    fn functions(&self, dwarf: &Rc<Dwarf>) -> &[(Range<FileAddr>, Entry)] {
        self.functions.get_or_init(|| {
            let unit = self.unit.and_then(|unit| dwarf.unit(unit).ok());
            let mut functions = Vec::new();
            for entry in unit.map(|unit| dwarf.functions(&unit)).unwrap_or_default() {
                let ranges = dwarf.tolerate(entry.ranges()).unwrap_or_default();
                functions.extend(ranges.into_iter().map(|range| (range, entry.clone())));
            }
            functions.sort_by_key(|(range, _)| range.start);
            functions
        })
    }
}

impl Module {
    pub fn open(path: &Path) -> Result<Self> {
        let elf = Elf::open(path)?;
        let separate = separate_debug_file(&elf, path);
        Ok(Self { separate, ..Self::new(elf) })
    }

    /// An image that has its addresses: the vDSO, or a cubin as the driver has loaded it.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Elf::from_bytes(bytes).map(Self::new)
    }

    /// A cubin out of a fatbin. Its addresses are made up, and good only for looking things up.
    pub fn from_unplaced_cubin(bytes: Vec<u8>) -> Result<Self> {
        Elf::from_unplaced_cubin(bytes).map(Self::new)
    }

    fn new(elf: Elf) -> Self {
        Self {
            elf,
            separate: None,
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
            sources: OnceCell::new(),
            functions: RefCell::default(),
            frame_tables: OnceCell::new(),
            frame_rules: RefCell::default(),
            register_maps: OnceCell::new(),
            ptx_lines: OnceCell::new(),
            damage_was_taken: Cell::new(false),
        }
    }

    pub fn machine(&self) -> Machine {
        self.elf.machine
    }

    /// False for an object file.
    pub fn is_loadable(&self) -> bool {
        self.elf.is_loadable
    }

    pub fn entry_point(&self) -> FileAddr {
        FileAddr(self.elf.entry)
    }

    pub fn interpreter(&self) -> Option<&Path> {
        self.elf.interpreter.as_deref().map(|path| Path::new(OsStr::from_bytes(path)))
    }

    pub fn extent(&self) -> Range<FileAddr> {
        FileAddr(self.elf.extent.start)..FileAddr(self.elf.extent.end)
    }

    /// Whether it has types and variables.
    pub fn has_debug_info(&self) -> bool {
        self.debug_file().section(".debug_info").is_some()
    }

    pub fn has_lines(&self) -> bool {
        self.debug_file().section(".debug_line").is_some()
    }

    pub fn section_size(&self, name: &str) -> Option<u64> {
        self.elf.section(name).map(|section| section.addresses.end - section.addresses.start)
    }

    /// Empty if there is no such section.
    pub fn section_data(&self, name: &str) -> Result<Vec<u8>> {
        self.elf.data(name)
    }

    /// The name and addresses of the section of code that holds an address.
    pub fn code_section_at(&self, address: FileAddr) -> Option<(&str, Range<FileAddr>)> {
        let section = self.elf.code_section_at(address.0)?;
        Some((&section.name, FileAddr(section.addresses.start)..FileAddr(section.addresses.end)))
    }

    /// The code from an address to the end of its section.
    pub fn code_from(&self, address: FileAddr) -> Result<Vec<u8>> {
        let Some(section) = self.elf.code_section_at(address.0) else { return Ok(Vec::new()) };
        let offset = (address.0 - section.addresses.start) as usize;
        Ok(self.elf.raw_data(section)?.get(offset..).unwrap_or_default().to_vec())
    }

    /// The first damage that was met and passed over. It is given out once.
    pub fn take_damage(&self) -> Option<Error> {
        let damage = self.dwarf.get()?.damage.borrow().clone()?;
        (!self.damage_was_taken.replace(true)).then_some(damage)
    }

    pub fn symbols(&self) -> &[Symbol] {
        &self.symbol_table().all
    }

    pub fn symbol_at(&self, address: FileAddr) -> Option<&Symbol> {
        self.symbol_table().at(address)
    }

    pub fn symbol_named(&self, mangled: &str) -> Option<&Symbol> {
        self.symbol_table().named(mangled)
    }

    pub fn frame_rules(&self, address: FileAddr) -> Option<Rc<cfi::Rules>> {
        let tables = self.frame_tables.get_or_init(|| {
            let loaded_at = self.elf.section(".eh_frame").map_or(0, |s| s.addresses.start);
            let data = |elf: &Elf, name| elf.data(name).unwrap_or_default();
            [
                cfi::Table::new(data(&self.elf, ".eh_frame"), Some(loaded_at)),
                cfi::Table::new(data(self.debug_file(), ".debug_frame"), None),
            ]
        });
        let find = || tables.iter().find_map(|table| table.rules(address).ok()?).map(Rc::new);
        self.frame_rules.borrow_mut().entry(address).or_insert_with(find).clone()
    }

    /// The registers of the cubin function that holds an address.
    pub fn register_map(&self, address: FileAddr) -> Option<&RegisterMap> {
        let maps = self.register_maps.get_or_init(|| {
            let start_of = |name: &str| self.symbol_named(name).map(|symbol| symbol.range.start);
            let section = self.elf.data(".nv_debug_info_reg_sass");
            let maps = section.and_then(|section| RegisterMap::read_all(&section, start_of));
            self.dwarf().tolerate(maps).unwrap_or_default()
        });
        maps.get(&self.symbol_at(address)?.range.start)
    }

    fn debug_file(&self) -> &Elf {
        self.separate.as_ref().unwrap_or(&self.elf)
    }

    fn symbol_table(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let files: Vec<_> = std::iter::once(&self.elf).chain(&self.separate).collect();
            Symbols::read(&files).unwrap_or_else(|error| {
                self.dwarf().tolerate::<()>(Err(error));
                Symbols::default()
            })
        })
    }

    fn dwarf(&self) -> &Rc<Dwarf> {
        self.dwarf.get_or_init(|| Dwarf::read(self.debug_file()))
    }

    fn sources(&self) -> &Sources {
        self.sources.get_or_init(|| {
            let dwarf = self.dwarf();
            let (mut all, mut ranges) = (Vec::new(), Vec::new());
            for number in 0..dwarf.unit_count() {
                if let Some((source, own)) = dwarf.tolerate(unit_source(dwarf, number)).flatten() {
                    ranges.extend(own.into_iter().map(|range| (range, all.len())));
                    all.push(source);
                }
            }
            if dwarf.is_device {
                // A cubin's units state no addresses, and not every line program has a unit.
                let others = self.line_programs(".debug_line").into_iter();
                let is_new = |s: &Source| all.iter().all(|k| k.lines.offset() != s.lines.offset());
                all.extend(others.filter(is_new).collect::<Vec<_>>());
                for (number, source) in all.iter().enumerate() {
                    ranges
                        .extend(source.sequences(dwarf).iter().map(|s| (s.range.clone(), number)));
                }
            }
            ranges.sort_by_key(|(range, _)| range.start);
            Sources { all, ranges }
        })
    }

    fn line_programs(&self, section: &str) -> Vec<Source> {
        let dwarf = self.dwarf();
        let programs = self.elf.data(section).and_then(|bytes| {
            LineProgram::all_in(&Bytes::new(bytes.into(), gimli::LittleEndian), &dwarf.sections)
        });
        let programs = dwarf.tolerate(programs).unwrap_or_default();
        programs.into_iter().map(|lines| Source::new(lines, None)).collect()
    }

    fn scope(&self, function: &Entry) -> Option<Rc<Scope>> {
        let read = || self.dwarf().tolerate(Scope::read(function.clone(), 0));
        self.functions.borrow_mut().entry(function.id()).or_insert_with(read).clone()
    }
}

fn unit_source(dwarf: &Rc<Dwarf>, number: usize) -> Result<Option<(Source, Vec<Range<FileAddr>>)>> {
    let unit = dwarf.unit(number)?;
    let Some(program) = unit.raw.line_program.clone() else { return Ok(None) };
    let lines = LineProgram::new(program, &dwarf.sections, unit.raw.comp_dir.as_ref())?;
    let ranges = dwarf.entry(number, unit.raw.header.root_offset())?.ranges()?;
    Ok(Some((Source::new(lines, Some(number)), ranges)))
}

/// Looks beside the file, as `objcopy --add-gnu-debuglink` expects.
fn separate_debug_file(elf: &Elf, path: &Path) -> Option<Elf> {
    let link = elf.data(".gnu_debuglink").ok().filter(|_| elf.section(".debug_info").is_none())?;
    let name = OsStr::from_bytes(link.split(|&byte| byte == 0).next()?);
    let folder = path.parent()?;
    let candidates: [PathBuf; 2] = [folder.join(name), folder.join(".debug").join(name)];
    // Debug information from another build would give wrong values.
    let build_id = |elf: &Elf| elf.data(".note.gnu.build-id").ok().filter(|id| !id.is_empty());
    let own = build_id(elf)?;
    let mut found = candidates.iter().filter_map(|candidate| Elf::open(candidate).ok());
    found.find(|other| build_id(other).as_ref() == Some(&own))
}

/// The last of the sorted ranges that starts at or before an address, if it holds it.
fn holding<T>(sorted: &[(Range<FileAddr>, T)], address: FileAddr) -> Option<&T> {
    let after = sorted.partition_point(|(range, _)| range.start <= address);
    sorted[..after].last().filter(|(range, _)| range.contains(&address)).map(|(_, item)| item)
}
