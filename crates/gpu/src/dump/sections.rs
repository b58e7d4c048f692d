//! A core dump's sections. They form a tree: each names its parent's table and row.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};

use crate::record::Record;
use crate::{Error, Result};

/// No compressed core may unpack to more.
const MAX_UNPACKED_BYTES: u64 = 256 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Section types, less `SHT_LOUSER`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    ManagedMemory = 1,
    GlobalMemory = 2,
    LocalMemory = 3,
    SharedMemory = 4,
    Registers = 5,
    RelocatedImage = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
    Modules = 16,
    Predicates = 17,
    Parameters = 18,
    UniformRegisters = 19,
    UniformPredicates = 20,
    Metadata = 22,
}

#[derive(Clone, Copy)]
pub(super) struct Section {
    index: u32,
    offset: u64,
    entry_size: u64,
    pub address: u64,
    pub size: u64,
}

/// A row of a table, as its children name it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct RowId {
    table: u32,
    row: u32,
}

pub(super) struct Table {
    section: Option<Section>,
    bytes: Vec<u8>,
}

pub(super) struct Sections {
    file: File,
    children: HashMap<(u32, RowId), Section>,
    /// Global and managed memory, by address.
    pub memory: Vec<Section>,
    pub strings: Vec<u8>,
}

fn failure(error: impl std::fmt::Display) -> Error {
    Error::Other(error.to_string())
}

fn cut_off() -> Error {
    failure("the file is cut off or damaged; was the disk full, or the dump interrupted?")
}

impl Sections {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.metadata().map_err(failure)?.is_file() {
            return Err(failure("it is not a regular file"));
        }
        let file = unpacked(File::open(path).map_err(failure)?)?;
        let (size, data) = (file.metadata().map_err(failure)?.len(), ReadCache::new(&file));
        let header =
            FileHeader64::<LE>::parse(&data).map_err(|_| failure("it is not a GPU core dump"))?;
        if header.e_type(LE) != elf::ET_CORE {
            return Err(failure("it is not a core dump"));
        }
        if header.e_machine(LE) != elf::EM_CUDA {
            return Err(failure("it is a host core dump, and only GPU core dumps are supported"));
        }
        let (mut children, mut memory, mut strings) = (HashMap::new(), Vec::new(), Vec::new());
        let table = header.sections(LE, &data).map_err(|_| cut_off())?;
        for (index, header) in (0..).zip(table.iter()) {
            let section = Section {
                index,
                offset: header.sh_offset(LE),
                entry_size: header.sh_entsize(LE),
                address: header.sh_addr(LE),
                size: header.sh_size(LE),
            };
            let kind = header.sh_type(LE).0.wrapping_sub(elf::SHT_LOUSER);
            if index != 0 && section.offset.saturating_add(section.size) > size {
                return Err(cut_off());
            } else if table.section_name(LE, header) == Ok(b".strtab") {
                strings = header.data(LE, &data).map_err(|_| cut_off())?.to_vec();
            } else if kind == Kind::GlobalMemory as u32 || kind == Kind::ManagedMemory as u32 {
                memory.push(section);
            } else {
                let parent = RowId { table: header.sh_link(LE), row: header.sh_info(LE) };
                children.insert((kind, parent), section);
            }
        }
        if !children.contains_key(&(Kind::Devices as u32, RowId::default())) {
            return Err(cut_off());
        }
        memory.sort_by_key(|section| section.address);
        drop(data);
        Ok(Self { file, children, memory, strings })
    }

    pub fn child(&self, kind: Kind, parent: RowId) -> Option<Section> {
        self.children.get(&(kind as u32, parent)).copied()
    }

    /// Empty if there is none.
    pub fn table(&self, kind: Kind, parent: RowId) -> Result<Table> {
        let section = self.child(kind, parent);
        let bytes = section.map(|section| self.read(section, 0, section.size)).transpose()?;
        Ok(Table { section, bytes: bytes.flatten().unwrap_or_default() })
    }

    /// `None` if the bytes are not all within the section.
    pub fn read(&self, section: Section, offset: u64, size: u64) -> Result<Option<Vec<u8>>> {
        if offset.saturating_add(size) > section.size {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, section.offset + offset).map_err(failure)?;
        Ok(Some(bytes))
    }
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = (RowId, Record<'_>)> {
        self.section.iter().filter(|section| section.entry_size != 0).flat_map(|section| {
            let records = self.bytes.chunks_exact(section.entry_size as usize).map(Record);
            (0..).map(|row| RowId { table: section.index, row }).zip(records)
        })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// The driver can be asked to gzip its dumps.
fn unpacked(file: File) -> Result<File> {
    let mut magic = [0; 2];
    if file.read_exact_at(&mut magic, 0).is_err() || magic != GZIP_MAGIC {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()
        .map_err(|error| failure(format!("no temporary file to unpack it in: {error}")))?;
    let mut decoder = flate2::read::MultiGzDecoder::new(file).take(MAX_UNPACKED_BYTES);
    match std::io::copy(&mut decoder, &mut copy) {
        Ok(MAX_UNPACKED_BYTES) => Err(failure("it unpacks to more than 256 GiB")),
        Ok(_) => Ok(copy),
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(cut_off()),
        Err(error) => Err(failure(format!("it does not unpack: {error}"))),
    }
}
