//! An ELF file's sections. They are read on demand and not mapped, so that rebuilding the
//! program in place can't crash the debugger.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::elf::{self, FileHeader64, Rel64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, Pod, ReadCache, ReadRef};

use crate::{Error, Result};

/// No compressed section may unpack to more.
const MAX_SECTION_BYTES: u64 = 8 << 30;
/// The relocations of a cubin's debug sections. Both store a symbol's address in 64 bits.
const CUBIN_ADDRESS_RELOCATIONS: [u32; 2] = [2, 4];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
    Cuda,
    Other,
}

enum Source {
    File(File),
    Memory(Vec<u8>),
}

pub(crate) struct Section {
    pub name: String,
    pub addresses: Range<u64>,
    pub header: SectionHeader64<LE>,
}

pub(crate) struct Elf {
    source: Source,
    size: u64,
    pub machine: Machine,
    pub entry: u64,
    pub is_loadable: bool,
    pub interpreter: Option<Vec<u8>>,
    pub sections: Vec<Section>,
    /// From the lowest to the highest address that a host file loads.
    pub extent: Range<u64>,
    /// A cubin that no driver has placed. Its sections all start at 0, so we place them.
    unplaced: bool,
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(Error::Io("it is not a regular file".to_owned()));
        }
        let file = File::open(path)?;
        let headers = Self::parse(&ReadCache::new(&file))?;
        Ok(Self { source: Source::File(file), ..headers })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let headers = Self::parse(&bytes[..])?;
        Ok(Self { source: Source::Memory(bytes), ..headers })
    }

    pub fn from_unplaced_cubin(bytes: Vec<u8>) -> Result<Self> {
        let mut elf = Self::from_bytes(bytes)?;
        elf.unplaced = true;
        for section in elf
            .sections
            .iter_mut()
            .filter(|section| section.header.sh_flags(LE).contains(elf::SHF_ALLOC))
        {
            let start = section.header.sh_offset(LE);
            section.addresses = start..start.saturating_add(section.header.sh_size(LE));
        }
        Ok(elf)
    }

    fn parse<'a>(data: impl ReadRef<'a>) -> Result<Self> {
        if data.read_bytes_at(0, 4) != Ok(&elf::ELFMAG[..]) {
            return Err(Error::NotElf);
        }
        if data.read_bytes_at(4, 2).is_ok_and(|class| class != [2, 1]) {
            return Err(Error::UnsupportedElf);
        }
        let header = FileHeader64::<LE>::parse(data)?;
        let machine = match header.e_machine(LE) {
            elf::EM_X86_64 => Machine::X86_64,
            elf::EM_AARCH64 => Machine::Aarch64,
            elf::EM_CUDA => Machine::Cuda,
            _ => Machine::Other,
        };
        let table = header.sections(LE, data)?;
        let mut sections = Vec::new();
        for header in table.iter() {
            let name = String::from_utf8_lossy(table.section_name(LE, header)?).into_owned();
            let start = header.sh_addr(LE);
            let addresses = start..start.saturating_add(header.sh_size(LE));
            sections.push(Section { name, addresses, header: *header });
        }
        let (mut loaded, mut interpreter) = (Vec::new(), None);
        if machine != Machine::Cuda {
            for segment in header.program_headers(LE, data)? {
                let start = segment.p_vaddr(LE);
                if segment.p_type(LE) == elf::PT_LOAD {
                    loaded.push(start..start.saturating_add(segment.p_memsz(LE)));
                }
                interpreter = interpreter.or(segment.interpreter(LE, data)?.map(<[u8]>::to_vec));
            }
        }
        let is_loadable = !loaded.is_empty();
        let extent = loaded.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Ok(Self {
            source: Source::Memory(Vec::new()),
            size: data.len().unwrap_or(0),
            machine,
            entry: header.e_entry(LE),
            is_loadable,
            interpreter,
            sections,
            extent: extent.unwrap_or(0..0),
            unplaced: false,
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        let in_file = |section: &&Section| section.header.sh_type(LE) != elf::SHT_NOBITS;
        self.sections.iter().filter(in_file).find(|section| section.name == name)
    }

    pub fn code_section_at(&self, address: u64) -> Option<&Section> {
        let mut code = self.sections.iter().filter(|section| section.is_placed_code());
        code.find(|section| section.addresses.contains(&address))
    }

    /// A section's bytes, unpacked and relocated. Empty if there is no such section.
    pub fn data(&self, name: &str) -> Result<Vec<u8>> {
        let Some(section) = self.section(name) else { return Ok(Vec::new()) };
        let mut bytes = self.raw_data(section)?;
        if section.header.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
            bytes = unpack(&bytes)?;
        }
        if self.unplaced {
            self.relocate(name, &mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn raw_data(&self, section: &Section) -> Result<Vec<u8>> {
        let (offset, size) = section.header.file_range(LE).unwrap_or((0, 0));
        if offset.saturating_add(size) > self.size {
            return Err(Error::DamagedElf(format!("{} lies past the end", section.name)));
        }
        let mut bytes = vec![0; size as usize];
        match &self.source {
            Source::File(file) => file.read_exact_at(&mut bytes, offset)?,
            Source::Memory(all) => bytes.copy_from_slice(&all[offset as usize..][..size as usize]),
        }
        Ok(bytes)
    }

    pub fn symbol_address(&self, symbol: &Sym64<LE>) -> u64 {
        let section = self.sections.get(usize::from(symbol.st_shndx(LE).0));
        let base = section.filter(|_| self.unplaced).map_or(0, |section| section.addresses.start);
        base.wrapping_add(symbol.st_value(LE))
    }

    fn relocate(&self, name: &str, bytes: &mut [u8]) -> Result<()> {
        let raw = |name: &str| self.section(name).map_or(Ok(Vec::new()), |s| self.raw_data(s));
        let (symbols, with_addends) = (raw(".symtab")?, raw(&format!(".rela{name}"))?);
        let without_addends = raw(&format!(".rel{name}"))?;
        let symbols = records::<Sym64<LE>>(&symbols);
        let explicit = records::<Rela64<LE>>(&with_addends).iter().map(|r| (*r, false));
        let implicit = records::<Rel64<LE>>(&without_addends).iter().map(|r| ((*r).into(), true));
        for (relocation, addend_in_place) in explicit.chain(implicit) {
            if !CUBIN_ADDRESS_RELOCATIONS.contains(&relocation.r_type(LE, false).0) {
                continue;
            }
            let offset = relocation.r_offset.get(LE) as usize;
            let place = bytes.get_mut(offset..).and_then(|rest| rest.first_chunk_mut::<8>());
            let symbol = symbols.get(relocation.r_sym(LE, false) as usize);
            let (Some(place), Some(symbol)) = (place, symbol) else {
                return Err(Error::DamagedElf(format!("a relocation of {name} is out of range")));
            };
            let addend = match addend_in_place {
                true => i64::from_le_bytes(*place),
                false => relocation.r_addend.get(LE),
            };
            *place = self.symbol_address(symbol).wrapping_add_signed(addend).to_le_bytes();
        }
        Ok(())
    }
}

impl Section {
    /// The driver leaves the functions that it has not loaded at address 0.
    fn is_placed_code(&self) -> bool {
        self.header.sh_flags(LE).contains(elf::SHF_EXECINSTR) && self.addresses.start != 0
    }
}

/// As many whole records as the bytes hold.
pub(crate) fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    let whole = object::slice_from_bytes(bytes, bytes.len() / size_of::<T>());
    whole.map_or(&[], |(records, _)| records)
}

fn unpack(bytes: &[u8]) -> Result<Vec<u8>> {
    let (header, data) = object::from_bytes::<elf::CompressionHeader64<LE>>(bytes)
        .map_err(|()| Error::DamagedElf("a compressed section has no header".to_owned()))?;
    let format = match header.ch_type.get(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => CompressionFormat::Unknown,
    };
    let uncompressed_size = header.ch_size.get(LE);
    if uncompressed_size > MAX_SECTION_BYTES {
        return Err(Error::DamagedElf("a section unpacks to more than 8 GiB".to_owned()));
    }
    Ok(CompressedData { format, data, uncompressed_size }.decompress()?.into_owned())
}
