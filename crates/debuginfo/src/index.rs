//! A thin index from unqualified names to entries, built from all units in parallel.

use std::collections::HashMap;

use gimli::{AttributeValue, UnitOffset, constants as dw};
use rayon::prelude::*;

use crate::{Bytes, Result, Slice, names, slice};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Any mention: a unit that inlines a function declares it too.
    Function,
    Variable,
    Type,
    /// The entry is that of the enumeration.
    Enumerator,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mention {
    pub kind: Kind,
    pub unit: usize,
    pub offset: UnitOffset,
}

#[derive(Default)]
pub(crate) struct Index(HashMap<Box<str>, Vec<Mention>>);

impl Index {
    /// Damage in one unit costs the rest of that unit, and is returned beside the index.
    pub fn build(sections: &gimli::Dwarf<Bytes>, is_device: bool) -> (Self, Result<()>) {
        // Plain slices, so that the threads don't fight over reference counts.
        #[allow(deprecated, reason = "the replacement needs the sections in another container")]
        let dwarf = sections.borrow(|section| slice(section.bytes()));
        let headers: Vec<_> = dwarf.units().map_while(|header| header.ok()).collect();
        let scan_unit = |(number, header)| {
            let mut scan = Scan { dwarf: &dwarf, number, is_device, found: Vec::new() };
            let outcome = scan.unit(header);
            (scan.found, outcome)
        };
        let scans: Vec<_> = headers.into_par_iter().enumerate().map(scan_unit).collect();
        let (mut index, mut outcome) = (Self::default(), Ok(()));
        for (found, unit_outcome) in scans {
            for (name, mention) in found {
                index.0.entry(name).or_default().push(mention);
            }
            outcome = outcome.and(unit_outcome);
        }
        (index, outcome)
    }

    pub fn find(&self, name: &str, kind: Kind) -> impl Iterator<Item = Mention> + use<'_> {
        let mentions = self.0.get(names::base(name)).into_iter().flatten().copied();
        mentions.filter(move |mention| mention.kind == kind)
    }
}

struct Scan<'a> {
    dwarf: &'a gimli::Dwarf<Slice<'a>>,
    number: usize,
    is_device: bool,
    found: Vec<(Box<str>, Mention)>,
}

impl<'a> Scan<'a> {
    fn unit(&mut self, header: gimli::UnitHeader<Slice<'a>>) -> Result<()> {
        let unit = self.dwarf.unit(header)?;
        let mut entries = unit.entries_raw(None)?;
        let (mut function_depth, mut enumeration) = (None, UnitOffset(0));
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            function_depth = function_depth.filter(|&opened_at| opened_at < depth);
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let specs = abbreviation.attributes();
            let has = |name| specs.iter().any(|spec| spec.name() == name);
            let kind = match abbreviation.tag() {
                dw::DW_TAG_subprogram => {
                    function_depth.get_or_insert(depth);
                    Some(Kind::Function)
                }
                dw::DW_TAG_variable | dw::DW_TAG_member if function_depth.is_none() => {
                    // GCC gives no location to aarch64's thread-local variables.
                    let may_be_thread_local = cfg!(target_arch = "aarch64")
                        && !self.is_device
                        && abbreviation.tag() == dw::DW_TAG_variable
                        && !has(dw::DW_AT_declaration);
                    (has(dw::DW_AT_location) || has(dw::DW_AT_const_value) || may_be_thread_local)
                        .then_some(Kind::Variable)
                }
                dw::DW_TAG_enumeration_type => {
                    enumeration = offset;
                    Some(Kind::Type)
                }
                dw::DW_TAG_template_value_parameter => Some(Kind::Variable),
                dw::DW_TAG_template_type_parameter => Some(Kind::Type),
                dw::DW_TAG_enumerator => Some(Kind::Enumerator),
                dw::DW_TAG_structure_type
                | dw::DW_TAG_class_type
                | dw::DW_TAG_union_type
                | dw::DW_TAG_typedef => (!has(dw::DW_AT_declaration)).then_some(Kind::Type),
                _ => None,
            };
            let Some(kind) = kind else {
                entries.skip_attributes(specs)?;
                continue;
            };
            let (mut name, mut declaration) = (None, None);
            for &spec in specs {
                let attribute = entries.read_attribute(spec)?;
                match (attribute.name(), attribute.raw_value()) {
                    (dw::DW_AT_name, value) => name = Some(value),
                    (dw::DW_AT_specification, AttributeValue::UnitRef(at)) => {
                        declaration = Some(at);
                    }
                    _ => {}
                }
            }
            if let (None, Some(at)) = (name, declaration) {
                name = unit.entry(at)?.attr_value(dw::DW_AT_name);
            }
            if let Some(name) = name {
                let name = self.dwarf.attr_string(&unit, name)?.to_string_lossy();
                let name = if self.is_device { names::demangle(&name).into() } else { name };
                let offset = if kind == Kind::Enumerator { enumeration } else { offset };
                let mention = Mention { kind, unit: self.number, offset };
                self.found.push((names::base(&name).into(), mention));
            }
        }
        Ok(())
    }
}
