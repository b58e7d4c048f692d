//! The ELF symbol tables.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::read::elf::{SectionHeader, Sym};

use crate::elf::{Elf, records};
use crate::{FileAddr, Machine, Result, names};

/// Set in a cubin symbol's `st_other` if it is a `__global__` function.
const CUBIN_ENTRY: u8 = 0x10;
/// Likewise for a `__managed__` variable.
const CUBIN_MANAGED: u8 = 0x4;

#[derive(Debug, Clone)]
pub struct Symbol {
    /// Mangled.
    pub name: Box<str>,
    pub range: Range<FileAddr>,
    pub is_function: bool,
    pub is_kernel: bool,
    pub is_managed: bool,
    /// An ifunc: the code at its address only picks the real function.
    pub is_resolver: bool,
    pub is_exported: bool,
}

impl Symbol {
    /// Demangled, without parameters.
    pub fn display_name(&self) -> String {
        names::demangle(&self.name)
    }
}

#[derive(Default)]
pub(crate) struct Symbols {
    /// By address. Among aliases, the best name is last.
    pub all: Vec<Symbol>,
    /// Mangled names, and offsets within the module's block.
    pub thread_locals: Vec<(String, u64)>,
    by_name: OnceCell<HashMap<Box<str>, usize>>,
}

impl Symbols {
    pub fn read(files: &[&Elf]) -> Result<Self> {
        let (mut all, mut thread_locals) = (Vec::new(), Vec::new());
        for elf in files {
            for table in [".symtab", ".dynsym"].into_iter().filter_map(|name| elf.section(name)) {
                let Some(strings) = elf.sections.get(table.header.sh_link(LE) as usize) else {
                    continue;
                };
                let (entries, strings) = (elf.raw_data(table)?, elf.raw_data(strings)?);
                let read = |entry| symbol(elf, entry, &strings, table.name == ".dynsym");
                all.extend(records(&entries).iter().filter_map(read));
                let is_thread_local =
                    |it: &&Sym64<LE>| it.st_type() == elf::STT_TLS && !it.is_undefined(LE);
                let own = records(&entries).iter().filter(is_thread_local);
                thread_locals
                    .extend(own.filter_map(|it| Some((name(it, &strings)?, it.st_value(LE)))));
            }
        }
        all.sort_by_key(|symbol| {
            let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
            let has_size = !symbol.range.is_empty();
            (symbol.range.start, has_size, std::cmp::Reverse(underscores), symbol.is_exported)
        });
        Ok(Self { all, thread_locals, by_name: OnceCell::new() })
    }

    pub fn at(&self, address: FileAddr) -> Option<&Symbol> {
        let after = self.all.partition_point(|symbol| symbol.range.start <= address);
        // A function may hold local labels, or in a cubin the functions that only it calls.
        let mut nearby = self.all[..after].iter().rev().take(16);
        nearby.find(|symbol| symbol.range.contains(&address) || symbol.range.start == address)
    }

    pub fn named(&self, name: &str) -> Option<&Symbol> {
        let by_name = self.by_name.get_or_init(|| {
            self.all.iter().enumerate().map(|(at, symbol)| (symbol.name.clone(), at)).collect()
        });
        by_name.get(name).map(|&at| &self.all[at])
    }
}

fn name(entry: &Sym64<LE>, strings: &[u8]) -> Option<String> {
    let name = strings.get(entry.st_name(LE) as usize..)?.split(|&b| b == 0 || b == b'@').next()?;
    Some(String::from_utf8_lossy(name).into_owned())
}

fn symbol(elf: &Elf, entry: &Sym64<LE>, strings: &[u8], is_exported: bool) -> Option<Symbol> {
    let is_function = matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
    let start = elf.symbol_address(entry);
    if !(is_function || entry.st_type() == elf::STT_OBJECT) || entry.is_undefined(LE) || start == 0
    {
        return None;
    }
    Some(Symbol {
        name: name(entry, strings)?.into(),
        range: FileAddr(start)..FileAddr(start.saturating_add(entry.st_size(LE))),
        is_function,
        is_kernel: elf.machine == Machine::Cuda && entry.st_other().0 & CUBIN_ENTRY != 0,
        is_managed: elf.machine == Machine::Cuda && entry.st_other().0 & CUBIN_MANAGED != 0,
        is_resolver: entry.st_type() == elf::STT_GNU_IFUNC,
        is_exported,
    })
}
