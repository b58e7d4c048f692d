//! A function's tree of blocks and inlined calls.

use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, constants as dw};

use crate::dwarf::Entry;
use crate::{FileAddr, Result, Variable, damaged};

/// How deeply blocks, inlined calls and namespaces may nest.
pub(crate) const MAX_DEPTH: usize = 512;

pub(crate) struct Scope {
    pub entry: Entry,
    pub ranges: Vec<Range<FileAddr>>,
    /// Set for a function or an inlined call, not for a block.
    pub function: Option<String>,
    pub children: Vec<Rc<Scope>>,
}

impl Scope {
    pub fn read(entry: Entry, depth: usize) -> Result<Rc<Self>> {
        if depth > MAX_DEPTH {
            return Err(damaged("scopes are nested too deeply"));
        }
        let mut children = Vec::new();
        for child in entry.children()? {
            if matches!(child.tag(), dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine) {
                children.push(Self::read(child, depth + 1)?);
            }
        }
        let function = (entry.tag() != dw::DW_TAG_lexical_block)
            .then(|| entry.qualified_name().unwrap_or_else(|| "??".to_owned()));
        Ok(Rc::new(Self { ranges: entry.ranges()?, entry, function, children }))
    }

    /// The scopes around an address, from this one inwards.
    pub fn chain(self: &Rc<Self>, address: FileAddr) -> Vec<Rc<Self>> {
        let inner = |scope: &Rc<Self>| scope.children.iter().find(|c| c.holds(address)).cloned();
        std::iter::successors(Some(self.clone()), inner).collect()
    }

    /// This scope and all within it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        self.children.iter().for_each(|child| child.walk(visit));
    }

    /// Where execution enters it.
    pub fn start(&self) -> Option<FileAddr> {
        let stated = self.entry.attribute(dw::DW_AT_entry_pc).and_then(|value| {
            self.entry.dwarf.sections.attr_address(&self.entry.unit.raw, value).ok()?
        });
        stated.map(FileAddr).filter(|&at| self.holds(at)).or(self.ranges.first().map(|r| r.start))
    }

    /// The file's number and the line of an inlined call.
    pub fn call_site(&self) -> Option<(u32, u32)> {
        file_and_line(&self.entry, dw::DW_AT_call_file, dw::DW_AT_call_line)
    }

    /// Whether a line, by its file's number, is in this function rather than in `other`. That is
    /// taken to be the one declared last before it.
    pub fn owns_line(&self, other: &Self, (file, line): (u32, u32)) -> bool {
        let declared = |scope: &Self| {
            let holder = scope.entry.holder_of(dw::DW_AT_decl_line)?;
            let place = file_and_line(&holder, dw::DW_AT_decl_file, dw::DW_AT_decl_line);
            place.filter(|place| place.0 == file && place.1 <= line)
        };
        declared(self) > declared(other)
    }

    pub fn variables(&self) -> Result<Vec<Variable>> {
        let mut variables = declared_in(&self.entry)?;
        // What was optimised away whole is only in the abstract instance, yet it hides outer names.
        if let Some(origin) = self.entry.follow(dw::DW_AT_abstract_origin)? {
            let mut all = declared_in(&origin)?;
            for variable in &mut all {
                if let Some(at) = variables.iter().position(|own| own.name == variable.name) {
                    *variable = variables.remove(at);
                }
            }
            variables.splice(..0, all);
        }
        Ok(variables)
    }

    fn holds(&self, address: FileAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
            || self.ranges.is_empty() && self.children.iter().any(|child| child.holds(address))
    }
}

fn file_and_line(entry: &Entry, file: gimli::DwAt, line: gimli::DwAt) -> Option<(u32, u32)> {
    let AttributeValue::FileIndex(file) = entry.attribute(file)? else { return None };
    Some((file as u32, entry.number(line)? as u32))
}

fn declared_in(entry: &Entry) -> Result<Vec<Variable>> {
    let mut entries = Vec::new();
    for child in entry.children()? {
        match child.tag() {
            dw::DW_TAG_GNU_formal_parameter_pack => entries.extend(child.children()?),
            dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => entries.push(child),
            _ => {}
        }
    }
    entries.retain(|entry| !entry.flag(dw::DW_AT_declaration));
    Ok(entries.into_iter().filter_map(Variable::new).collect())
}
