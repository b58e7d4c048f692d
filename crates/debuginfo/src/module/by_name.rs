//! What a name stands for: a line's or a function's code, a global variable, a type.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use super::{Module, Source, SourceFrame};
use crate::dwarf::Entry;
use crate::index::Kind;
use crate::types::{self, Type};
use crate::{FileAddr, Position, Result, Variable, names, type_reader};

/// Where one function, or one inlined call, has code for a line.
#[derive(Debug, Clone)]
pub struct LineSite {
    pub address: FileAddr,
    pub position: Position,
    /// It is before `position` if it opens a function, whose prologue has been skipped.
    pub matched_line: u32,
}

pub enum Global {
    Variable(Variable),
    Enumerator(Type, i128),
}

impl Module {
    pub fn source_files(&self) -> BTreeSet<Rc<Path>> {
        let sources = self.has_lines().then(|| &self.sources().all).into_iter().flatten();
        sources.flat_map(|source| &source.lines.files).cloned().collect()
    }

    /// The code of the first line, from `line` on, that has any.
    pub fn line_sites(&self, is_wanted: &dyn Fn(&Path) -> bool, line: u32) -> Vec<LineSite> {
        let mut sites: Vec<LineSite> = Vec::new();
        for source in self.has_lines().then(|| &self.sources().all).into_iter().flatten() {
            let wanted: Vec<bool> = source.lines.files.iter().map(|file| is_wanted(file)).collect();
            if !wanted.contains(&true) {
                continue;
            }
            let rows = source.sequences(self.dwarf()).iter().flat_map(|sequence| &sequence.rows);
            let rows =
                rows.filter(|row| row.is_statement).map(|row| (row.address, (row.file, row.line)));
            for (address, (file, own)) in rows.chain(self.calls_without_rows(source)) {
                let best = sites.first().map_or(u32::MAX, |site| site.position.line);
                if (line..=best).contains(&own)
                    && wanted.get(file as usize) == Some(&true)
                    && let Some(position) = source.lines.position(file, own)
                {
                    if own < best {
                        sites.clear();
                    }
                    sites.push(LineSite { address, position, matched_line: own });
                }
            }
        }
        // A line's code may be scattered, as a loop's head is. One stop in each function is enough.
        sites.sort_by_key(|site| site.address);
        let mut firsts = HashMap::new();
        for site in sites {
            let frames = self.frames_at(site.address);
            let own = frames.iter().find(|frame| frame.position.as_ref() == Some(&site.position));
            firsts.entry(own.or(frames.last()).map(|frame| frame.identity)).or_insert(site);
        }
        let mut sites: Vec<_> = firsts.into_values().map(|site| self.past_entry(site)).collect();
        sites.sort_by_key(|site| site.address);
        sites.dedup_by_key(|site| site.address);
        sites
    }

    /// In a cubin, a line that is all inlined calls has no row of its own.
    fn calls_without_rows(&self, source: &Source) -> Vec<(FileAddr, (u32, u32))> {
        let (dwarf, mut calls) = (self.dwarf(), Vec::new());
        let functions = if dwarf.is_device { source.functions(dwarf) } else { &[] };
        for function in functions.iter().filter_map(|(_, function)| self.scope(function)) {
            function.walk(&mut |scope| calls.extend(scope.start().zip(scope.call_site())));
        }
        calls
    }

    fn past_entry(&self, site: LineSite) -> LineSite {
        let is_entry =
            self.function_ranges(site.address).first().is_some_and(|r| r.start == site.address);
        let address = if is_entry { self.after_prologue(site.address) } else { site.address };
        match self.line_at(address).and_then(|row| row.position) {
            Some(position) if address != site.address => LineSite { address, position, ..site },
            _ => site,
        }
    }

    /// Where the functions of that name are entered, and the calls to them that were inlined.
    /// The flag is set for the latter.
    pub fn function_entries(&self, name: &str) -> BTreeSet<(FileAddr, bool)> {
        let mut entries = BTreeSet::new();
        if self.has_debug_info() {
            let dwarf = self.dwarf();
            let units: BTreeSet<_> =
                dwarf.index().find(name, Kind::Function).map(|m| m.unit).collect();
            let sources = self.sources().all.iter();
            for source in sources.filter(|source| source.unit.is_some_and(|u| units.contains(&u))) {
                for function in source.functions(dwarf).iter().filter_map(|(_, f)| self.scope(f)) {
                    function.walk(&mut |scope| {
                        if scope.function.as_ref().is_some_and(|own| names::matches(own, name)) {
                            let is_inlined = !std::ptr::eq(scope, &*function);
                            entries.extend(scope.start().map(|start| (start, is_inlined)));
                        }
                    });
                }
            }
        } else if self.has_lines() {
            entries.extend(self.inlined_by_lines(name).into_values().map(|start| (start, true)));
        }
        // Demangling is slow, and most names show in the mangled symbol.
        let hint = Some(names::base(name)).filter(|base| !base.starts_with("operator"));
        let hint = hint.unwrap_or("").trim_start_matches('~');
        for symbol in self.symbols() {
            if symbol.is_function
                && !symbol.is_resolver
                && symbol.name.contains(hint)
                && !symbol.name.ends_with(".cold")
                && (*symbol.name == *name || names::matches(&symbol.display_name(), name))
            {
                entries.insert((symbol.range.start, false));
            }
        }
        entries
    }

    /// The first address of each inlined call that only the line table knows.
    fn inlined_by_lines(&self, name: &str) -> HashMap<u64, FileAddr> {
        let mut starts = HashMap::new();
        for sequence in self.sources().all.iter().flat_map(|source| source.sequences(self.dwarf()))
        {
            for row in &sequence.rows {
                if sequence.inlined_calls(row).any(|(callee, _)| names::matches(callee, name)) {
                    let is_it = |f: &SourceFrame| {
                        f.function.as_ref().is_some_and(|f| names::matches(f, name))
                    };
                    if let Some(frame) = self.frames_at(row.address).into_iter().skip(1).find(is_it)
                    {
                        starts.entry(frame.identity).or_insert(row.address);
                    }
                }
            }
        }
        starts
    }

    /// Where a variable that lives outside every function is.
    pub fn global_storage(&self, variable: &Variable) -> Result<crate::Storage> {
        Ok(match variable.storage(None)? {
            absent @ crate::Storage::OptimizedOut => {
                variable.storage_among(&self.symbol_table().thread_locals).unwrap_or(absent)
            }
            storage => storage,
        })
    }

    /// A variable, enumerator or template parameter. The frame's own unit is searched first.
    pub fn global(
        &self,
        name: Lookup<'_>,
        seen_from: Option<&SourceFrame>,
    ) -> Result<Option<Global>> {
        let mut variables = self.mentions(name, Kind::Variable, seen_from);
        if let Some(entry) = variables.find(|entry| name.is_of(entry)) {
            return Ok(Variable::new(entry).map(Global::Variable));
        }
        for entry in self.mentions(name, Kind::Enumerator, seen_from) {
            let ty = type_reader::read(&entry)?;
            let types::Kind::Enum(enumeration) = ty.kind() else { continue };
            // An unscoped enumerator may be named through its type too.
            let through_type = |own: &str| format!("{}::{}", enumeration.name, names::base(own));
            let mut all = enumeration.enumerators.iter();
            if let Some(&(_, value)) =
                all.find(|(own, _)| name.matches(own) || name.matches(&through_type(own)))
            {
                return Ok(Some(Global::Enumerator(ty, value)));
            }
        }
        Ok(None)
    }

    pub fn type_named(
        &self,
        name: Lookup<'_>,
        seen_from: Option<&SourceFrame>,
    ) -> Result<Option<Type>> {
        // A cubin's types have lost their namespaces.
        let is_device = self.machine() == crate::Machine::Cuda;
        let unqualified =
            names::components(name.text()).pop().filter(|_| is_device).map(Lookup::Exact);
        let is_it =
            |entry: &Entry| name.is_of(entry) || unqualified.is_some_and(|name| name.is_of(entry));
        let entry = self.mentions(name, Kind::Type, seen_from).find(is_it);
        entry.map(|entry| type_reader::read(&entry)).transpose()
    }

    /// The variables in namespaces whose names end so.
    pub fn qualified_names(&self, end: &str) -> BTreeSet<String> {
        let entries = self.mentions(Lookup::Exact(end), Kind::Variable, None);
        let variables = entries.filter(|entry| entry.tag() == gimli::DW_TAG_variable);
        variables
            .filter_map(|entry| entry.qualified_name())
            .filter(|own| names::matches(own, end))
            .collect()
    }

    fn mentions(
        &self,
        name: Lookup<'_>,
        kind: Kind,
        seen_from: Option<&SourceFrame>,
    ) -> impl Iterator<Item = Entry> + use<'_> {
        let mut mentions = Vec::new();
        if self.has_debug_info() {
            mentions.extend(self.dwarf().index().find(name.text(), kind));
        }
        let own_unit = seen_from.and_then(SourceFrame::unit);
        mentions.sort_by_key(|mention| Some(mention.unit) != own_unit);
        let homes: Vec<_> = match name {
            Lookup::Exact(_) => vec![None],
            Lookup::InFunction(_) => {
                mentions.retain(|mention| Some(mention.unit) == own_unit);
                seen_from
                    .iter()
                    .flat_map(|frame| frame.enclosing_functions())
                    .map(|entry| Some(entry.id()))
                    .collect()
            }
        };
        let entries =
            mentions.into_iter().filter_map(|at| self.dwarf().entry(at.unit, at.offset).ok());
        entries.filter(move |entry| {
            homes.contains(&entry.enclosing_function().map(|function| function.id()))
        })
    }
}

/// A name, and where to look for it.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    /// Declared in the frame's function, or one of its template parameters.
    InFunction(&'a str),
    /// Fully qualified, and outside all functions.
    Exact(&'a str),
}

impl<'a> Lookup<'a> {
    pub fn text(self) -> &'a str {
        let (Self::InFunction(text) | Self::Exact(text)) = self;
        text
    }

    fn matches(self, qualified: &str) -> bool {
        match self {
            Self::InFunction(name) => names::matches(qualified, name),
            Self::Exact(name) => names::equivalent(qualified, name),
        }
    }

    fn is_of(self, entry: &Entry) -> bool {
        entry.qualified_name().is_some_and(|own| self.matches(&own))
    }
}
