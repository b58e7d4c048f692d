//! What is at an address: its line, its function and the calls that were inlined there.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use gimli::constants as dw;

use super::{Module, Source, holding};
use crate::dwarf::Entry;
use crate::lines::Sequence;
use crate::location::Expression;
use crate::scopes::Scope;
use crate::types::Type;
use crate::{FileAddr, LineRow, Position, Result, Variable, type_reader};

/// A function, real or inlined, as it is at one address.
#[derive(Clone)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub position: Option<Position>,
    /// The same at all addresses of this function, or of this one inlined call.
    pub identity: u64,
    /// The function's own scope, then the blocks around the address.
    scopes: Vec<Rc<Scope>>,
    /// The function that really holds the code.
    outermost: Option<Rc<Scope>>,
}

impl SourceFrame {
    /// Whether its variables are described.
    pub fn has_debug_info(&self) -> bool {
        !self.scopes.is_empty()
    }

    /// The variables in scope, from the innermost block outwards.
    pub fn variables(&self) -> Result<Vec<Variable>> {
        let lists: Result<Vec<_>> = self.scopes.iter().rev().map(|s| s.variables()).collect();
        // GCC may put an inlined function's variable in a block that its declaration is not in.
        let (mut variables, mut declarations) = (lists?.concat(), HashSet::new());
        variables.retain(|variable| declarations.insert(variable.declaration()));
        Ok(variables)
    }

    pub fn result_type(&self) -> Option<Type> {
        type_reader::type_of(&self.scopes.first()?.entry).ok()
    }

    pub fn function_type(&self) -> Option<Type> {
        type_reader::read(&self.scopes.first()?.entry).ok()
    }

    pub fn frame_base(&self, pc: FileAddr) -> Result<Option<Expression>> {
        let of = |scope: &Rc<Scope>| Expression::of(&scope.entry, dw::DW_AT_frame_base, Some(pc));
        Ok(self.outermost.as_ref().map(of).transpose()?.flatten())
    }

    /// The qualified name that a `using` declaration in scope makes `name` stand for.
    pub fn imported(&self, name: &str) -> Option<String> {
        let entries = self.scopes.iter().rev().flat_map(|scope| scope.entry.origins());
        let imports = entries.flat_map(|entry| entry.children().unwrap_or_default());
        let imports = imports.filter(|entry| entry.tag() == dw::DW_TAG_imported_declaration);
        let mut targets = imports.filter_map(|import| import.follow(dw::DW_AT_import).ok()?);
        targets.find(|target| target.name().as_deref() == Some(name))?.qualified_name()
    }

    /// The qualified name of the function that it is, or that it is a lambda or local class of.
    pub fn outermost_name(&self) -> Option<String> {
        let outer = self.enclosing_functions().find(|outer| !self.is_own(outer));
        outer.map_or_else(|| self.function.clone(), |outer| outer.qualified_name())
    }

    /// A static variable of the function around a lambda or a local class.
    pub fn outer_static(&self, name: &str) -> Option<Variable> {
        let outer = self.enclosing_functions().filter(|outer| !self.is_own(outer));
        let entries = outer.flat_map(|outer| outer.children().unwrap_or_default());
        let mut variables =
            entries.filter(|entry| entry.tag() == dw::DW_TAG_variable).filter_map(Variable::new);
        variables.find(|variable| variable.name == name && variable.is_static())
    }

    fn is_own(&self, function: &Entry) -> bool {
        let mut own = self.scopes.first().into_iter().flat_map(|scope| scope.entry.origins());
        own.any(|own| own.id() == function.id())
    }

    /// The entries whose local types, enumerators and template parameters it sees.
    pub(super) fn enclosing_functions(&self) -> impl Iterator<Item = Entry> {
        let origins = self.scopes.first().into_iter().flat_map(|scope| scope.entry.origins());
        // An inlined call lies in its caller's entry, whose names it does not see.
        origins
            .filter(|entry| entry.tag() == dw::DW_TAG_subprogram)
            .filter_map(|entry| entry.enclosing_function())
    }

    /// Which unit's file-level names it sees first.
    pub(super) fn unit(&self) -> Option<usize> {
        self.scopes.first().map(|scope| scope.entry.unit.number)
    }
}

impl Module {
    pub fn line_at(&self, address: FileAddr) -> Option<LineRow> {
        let (source, sequence) = self.sequence_at(address)?;
        let (row, end) = sequence.row_at(address, |start| self.ends_inlined_call(start));
        let position = source.lines.position(row.file, row.line);
        Some(LineRow { range: row.address..end, position, is_statement: row.is_statement })
    }

    /// From the real function inwards through the inlined ones. Never empty.
    pub fn frames_at(&self, address: FileAddr) -> Vec<SourceFrame> {
        let mut frames =
            self.described_frames(address).unwrap_or_else(|| self.bare_frames(address));
        if let Some(innermost) = frames.last_mut() {
            innermost.position = self.line_at(address).and_then(|row| row.position);
        }
        frames
    }

    /// All code of the real function that holds an address. It is entered at the first range.
    pub fn function_ranges(&self, address: FileAddr) -> Vec<Range<FileAddr>> {
        match self.function_at(address) {
            Some((_, function)) => function.ranges.clone(),
            None => Vec::from_iter(self.symbol_at(address).map(|symbol| symbol.range.clone())),
        }
    }

    /// The first address of a function at which its parameters have their values.
    pub fn after_prologue(&self, entry: FileAddr) -> FileAddr {
        let ranges = self.function_ranges(entry);
        let (Some((_, sequence)), Some(body)) = (self.sequence_at(entry), ranges.first()) else {
            return entry;
        };
        let first = sequence.rows.partition_point(|row| row.address < entry);
        let rows = || sequence.rows[first..].iter().take_while(|row| row.address < body.end);
        let second_statement = || rows().filter(|row| row.is_statement && row.line != 0).nth(1);
        let by_lines = rows().find(|row| row.ends_prologue).or_else(second_statement);
        // A device function on a single line has a single row, but its body is a block.
        let function = self.function_at(entry).filter(|_| self.dwarf().is_device);
        let by_block = function.and_then(|(_, function)| function.children.first()?.start());
        by_lines.map(|row| row.address).into_iter().chain(by_block).min().unwrap_or(entry)
    }

    /// The rows that start within a range.
    pub fn rows_in(&self, range: &Range<FileAddr>) -> Vec<LineRow> {
        let next =
            |row: &LineRow| self.line_at(row.range.end).filter(|n| n.range.end > row.range.end);
        let rows = std::iter::successors(self.line_at(range.start), next);
        rows.take_while(|row| row.range.start < range.end).collect()
    }

    /// A cubin's map from machine code to its own PTX, for the function that holds an address.
    /// A row's file is the name of the section that holds the PTX.
    pub fn ptx_rows(&self, address: FileAddr) -> Vec<LineRow> {
        let sources = self.ptx_lines.get_or_init(|| self.line_programs(".nv_debug_line_sass"));
        let Some((source, sequence)) = sources.iter().find_map(|source| {
            Some((source, Sequence::containing(source.sequences(self.dwarf()), address)?))
        }) else {
            return Vec::new();
        };
        let ends = sequence.rows.iter().skip(1).map(|row| row.address).chain([sequence.range.end]);
        let row = |(row, end): (&crate::lines::Row, FileAddr)| {
            let mut position = source.lines.position(row.file, row.line);
            if let Some(position) = position.as_mut().filter(|_| source.lines.files.len() == 1) {
                position.file = std::path::Path::new(".nv_debug_ptx_txt").into();
            }
            LineRow { range: row.address..end, position, is_statement: true }
        };
        sequence.rows.iter().zip(ends).map(row).collect()
    }

    fn source_at(&self, address: FileAddr) -> Option<&Source> {
        let sources = self.has_lines().then(|| self.sources())?;
        holding(&sources.ranges, address).map(|&number| &sources.all[number])
    }

    fn sequence_at(&self, address: FileAddr) -> Option<(&Source, &Sequence)> {
        let source = self.source_at(address)?;
        Some((source, Sequence::containing(source.sequences(self.dwarf()), address)?))
    }

    fn function_at(&self, address: FileAddr) -> Option<(&Source, Rc<Scope>)> {
        let source = self.source_at(address)?;
        Some((source, self.scope(holding(source.functions(self.dwarf()), address)?)?))
    }

    fn ends_inlined_call(&self, address: FileAddr) -> bool {
        let Some((_, function)) = self.function_at(address) else { return false };
        let (before, after) = (function.chain(FileAddr(address.0 - 1)), function.chain(address));
        before.iter().any(|scope| {
            scope.function.is_some() && !after.iter().any(|other| Rc::ptr_eq(scope, other))
        })
    }

    /// nvcc gives the jump into an inlined call the callee's line, but leaves it out of its scope.
    fn call_begun_early(&self, chain: &[Rc<Scope>], address: FileAddr) -> Option<Rc<Scope>> {
        let (_, sequence) = self.sequence_at(address).filter(|_| self.dwarf().is_device)?;
        let (row, end) = sequence.row_at(address, |_| false);
        let caller = chain.iter().rfind(|scope| scope.function.is_some())?;
        let callee =
            caller.chain(end).into_iter().skip(1).find(|scope| scope.function.is_some())?;
        (callee.start() == Some(end) && callee.owns_line(caller, (row.file, row.line)))
            .then_some(callee)
    }

    fn described_frames(&self, address: FileAddr) -> Option<Vec<SourceFrame>> {
        let (source, function) = self.function_at(address)?;
        let mut frames: Vec<SourceFrame> = Vec::new();
        let mut chain = function.chain(address);
        chain.extend(self.call_begun_early(&chain, address));
        for scope in chain {
            if scope.function.is_none() {
                frames.last_mut()?.scopes.push(scope);
                continue;
            }
            if let Some(caller) = frames.last_mut() {
                let site = scope.call_site();
                caller.position = site.and_then(|(file, line)| source.lines.position(file, line));
            }
            frames.push(SourceFrame {
                function: scope.function.clone(),
                position: None,
                identity: scope.entry.id(),
                scopes: vec![scope],
                outermost: Some(function.clone()),
            });
        }
        Some(frames)
    }

    /// From the symbol and the line table alone.
    fn bare_frames(&self, address: FileAddr) -> Vec<SourceFrame> {
        let bare = |function, identity| SourceFrame {
            function,
            position: None,
            identity,
            scopes: Vec::new(),
            outermost: None,
        };
        let symbol = self.symbol_at(address);
        let name = symbol.map(|symbol| symbol.display_name());
        let mut frames = vec![bare(name, symbol.map_or(0, |symbol| symbol.range.start.0))];
        let Some((source, sequence)) = self.sequence_at(address) else { return frames };
        let calls: Vec<_> = sequence.inlined_calls(sequence.row_at(address, |_| false).0).collect();
        for (depth, (function, call)) in calls.into_iter().rev().enumerate() {
            let caller = &mut frames[depth];
            caller.position = source.lines.position(call.file, call.line);
            let mut hasher = DefaultHasher::new();
            (caller.identity, &caller.position, function).hash(&mut hasher);
            frames.push(bare(Some(function.to_owned()), hasher.finish()));
        }
        frames
    }
}
