//! Makes a GPU core dump fit to keep in the repository: small, and with none of NVIDIA's code.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use object::elf::{FileHeader64, SHT_LOUSER, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol};

const GLOBAL_MEMORY: u32 = SHT_LOUSER + 2;
const ORIGINAL_IMAGE: u32 = SHT_LOUSER + 6;
const RELOCATED_IMAGE: u32 = SHT_LOUSER + 7;
const PARAMETERS: u32 = SHT_LOUSER + 18;

/// Keeps the modules that have lines, and the memory that their symbols or the kernels'
/// parameters point into.
pub fn trim(from: &Path, to: &Path) -> Result<()> {
    let core = std::fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    let mut header = *FileHeader64::<LE>::parse(&core[..])?;
    let sections = header.section_headers(LE, &core[..])?;
    let own_module = |section: &SectionHeader64<LE>| {
        let image = ElfFile64::<LE>::parse(section.data(LE, &core[..]).ok()?).ok()?;
        image.section_by_name(".debug_line").is_some().then_some(image)
    };
    let mut addresses = Vec::new();
    for section in sections {
        match section.sh_type(LE).0 {
            RELOCATED_IMAGE => addresses.extend(
                own_module(section).iter().flat_map(|image| image.symbols()).map(|it| it.address()),
            ),
            PARAMETERS => addresses.extend(
                section
                    .data(LE, &core[..])?
                    .as_chunks()
                    .0
                    .iter()
                    .map(|word| u64::from_le_bytes(*word)),
            ),
            _ => {}
        }
    }
    let (mut body, mut table) = (Vec::new(), sections.to_vec());
    for section in &mut table {
        let range = section.sh_addr(LE)..section.sh_addr(LE) + section.sh_size(LE);
        let is_kept = match section.sh_type(LE).0 {
            GLOBAL_MEMORY => addresses.iter().any(|address| range.contains(address)),
            RELOCATED_IMAGE => own_module(section).is_some(),
            kind => kind != ORIGINAL_IMAGE,
        };
        let data = if is_kept { section.data(LE, &core[..])? } else { &[] };
        section.sh_offset.set(LE, (size_of_val(&header) + body.len()) as u64);
        section.sh_size.set(LE, data.len() as u64);
        body.extend(data);
    }
    header.e_shoff.set(LE, (size_of_val(&header) + body.len()) as u64);
    header.e_phoff.set(LE, 0);
    header.e_phnum.set(LE, 0);
    let mut output =
        flate2::write::GzEncoder::new(std::fs::File::create(to)?, flate2::Compression::best());
    output
        .write_all(&[object::bytes_of(&header), &body, object::bytes_of_slice(&table)].concat())?;
    output.finish()?;
    Ok(())
}
