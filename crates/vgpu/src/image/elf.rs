//! The ELF container.

use std::ops::Range;

use object::write::elf::{FileHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Function,
    Variable,
    Managed,
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub range: Range<u64>,
    pub kind: Kind,
}

pub fn write(
    symbols: &[Symbol<'_>],
    sections: Vec<(&str, Vec<u8>)>,
) -> object::write::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
    writer.reserve_file_header();
    writer.reserve_null_section_index();
    let (text, text_name) = (writer.reserve_section_index(), writer.add_section_name(b".text"));
    let mut places = Vec::new();
    for (name, data) in &sections {
        writer.reserve_section_index();
        places
            .push((writer.add_section_name(name.as_bytes()), writer.reserve(data.len() as u64, 1)));
    }
    writer.reserve_null_symbol_index();
    let mut names = Vec::new();
    for symbol in symbols {
        writer.reserve_symbol_index(Some(text));
        names.push(writer.add_string(symbol.name.as_bytes()));
    }
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        e_type: elf::ET_EXEC,
        e_machine: elf::EM_CUDA,
        ..FileHeader::default()
    })?;
    sections.iter().for_each(|(_, data)| writer.write(data));
    writer.write_null_symbol();
    for (symbol, name) in symbols.iter().zip(names) {
        // A cubin's own marks for kernels and managed variables.
        let (ty, mark) = match symbol.kind {
            Kind::Kernel => (elf::STT_FUNC, 0x10),
            Kind::Function => (elf::STT_FUNC, 0),
            Kind::Variable => (elf::STT_OBJECT, 0),
            Kind::Managed => (elf::STT_OBJECT, 0x4),
        };
        writer.write_symbol(&Sym {
            section: Some(text.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, ty),
            st_other: elf::SymbolOther(mark),
            st_value: symbol.range.start,
            st_size: symbol.range.end - symbol.range.start,
            st_shndx: elf::SHN_UNDEF,
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    let code = symbols.iter().filter(|it| matches!(it.kind, Kind::Kernel | Kind::Function));
    let code = code
        .map(|it| it.range.clone())
        .reduce(|first, last| first.start..last.end)
        .unwrap_or_default();
    writer.write_section_header(&SectionHeader {
        sh_name: writer.section_name_offset(Some(text_name)),
        sh_type: elf::SHT_NOBITS,
        sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        sh_addr: code.start,
        sh_size: code.end - code.start,
        ..SectionHeader::default()
    });
    for ((_, data), (name, sh_offset)) in sections.iter().zip(places) {
        let (sh_name, sh_size) = (writer.section_name_offset(Some(name)), data.len() as u64);
        writer.write_section_header(&SectionHeader {
            sh_name,
            sh_type: elf::SHT_PROGBITS,
            sh_offset,
            sh_size,
            ..SectionHeader::default()
        });
    }
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(bytes)
}
