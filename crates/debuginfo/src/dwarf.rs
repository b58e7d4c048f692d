//! Compilation units and their entries.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, UnitOffset, constants as dw};

use crate::elf::Elf;
use crate::index::Index;
use crate::{Bytes, Error, FileAddr, Machine, Result, damaged, names};

/// How long a chain of specifications and abstract origins may be.
const MAX_ORIGINS: usize = 16;

pub(crate) type Attribute = AttributeValue<Bytes>;

pub(crate) struct Dwarf {
    pub sections: gimli::Dwarf<Bytes>,
    pub is_device: bool,
    pub has_x87: bool,
    headers: Vec<gimli::UnitHeader<Bytes>>,
    units: Vec<OnceCell<Result<Rc<Unit>>>>,
    index: OnceCell<Index>,
    /// The first damage that was passed over.
    pub damage: RefCell<Option<Error>>,
}

pub(crate) struct Unit {
    pub number: usize,
    pub raw: gimli::Unit<Bytes>,
    outline: OnceCell<Outline>,
}

/// What one pass over a unit finds.
#[derive(Default)]
struct Outline {
    /// From each offset on, the namespaces and classes around the entries, as `a::b::`.
    qualifiers: Vec<(UnitOffset, Rc<str>)>,
    functions: Vec<UnitOffset>,
    /// The entries of each function that is not inside another, its own first.
    bodies: Vec<Range<UnitOffset>>,
}

impl Dwarf {
    pub fn read(elf: &Elf) -> Rc<Self> {
        let mut damage = None;
        let Ok(sections) = gimli::Dwarf::load(|id| {
            let bytes = elf.data(id.name()).map_err(|error| damage = Some(error));
            let bytes = Bytes::new(bytes.unwrap_or_default().into(), gimli::LittleEndian);
            Ok::<_, std::convert::Infallible>(bytes)
        });
        let (mut headers, mut iterator) = (Vec::new(), sections.units());
        while let Some(header) = iterator.next().transpose() {
            match header {
                Ok(header) => headers.push(header),
                Err(error) => damage = Some(error.into()),
            }
        }
        let is_apart = |header: &gimli::UnitHeader<Bytes>| {
            matches!(header.type_(), gimli::UnitType::Type { .. } | gimli::UnitType::Skeleton(_))
        };
        if headers.iter().any(is_apart)
            || [".debug_types", ".debug_gnu_pubnames", ".gnu_debugaltlink"]
                .iter()
                .any(|name| elf.section(name).is_some())
        {
            damage = Some(Error::KeptApart);
        }
        Rc::new(Self {
            sections,
            is_device: elf.machine == Machine::Cuda,
            has_x87: elf.machine == Machine::X86_64,
            units: headers.iter().map(|_| OnceCell::new()).collect(),
            headers,
            index: OnceCell::new(),
            damage: RefCell::new(damage),
        })
    }

    /// Notes an error for the user and goes on without the result.
    pub fn tolerate<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.damage.borrow_mut().get_or_insert(error)).ok()
    }

    pub fn unit_count(&self) -> usize {
        self.units.len()
    }

    pub fn unit(&self, number: usize) -> Result<Rc<Unit>> {
        let read = || {
            let raw = self.sections.unit(self.headers[number].clone())?;
            Ok(Rc::new(Unit { number, raw, outline: OnceCell::new() }))
        };
        self.units.get(number).ok_or_else(|| damaged("no such unit"))?.get_or_init(read).clone()
    }

    pub fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let (index, outcome) = Index::build(&self.sections, self.is_device);
            self.tolerate(outcome);
            index
        })
    }

    pub fn entry(self: &Rc<Self>, unit: usize, offset: UnitOffset) -> Result<Entry> {
        let unit = self.unit(unit)?;
        Ok(Entry { die: unit.raw.entry(offset)?, unit, dwarf: self.clone() })
    }

    /// The entries of a unit's functions that have code.
    pub fn functions(self: &Rc<Self>, unit: &Unit) -> Vec<Entry> {
        let entry = |&offset| self.tolerate(self.entry(unit.number, offset));
        self.outline(unit).functions.iter().filter_map(entry).collect()
    }

    fn entry_at(self: &Rc<Self>, offset: DebugInfoOffset) -> Result<Entry> {
        let after = self.headers.partition_point(|header| header.offset().0 <= offset.0);
        let missing = || damaged("a reference points outside every unit");
        let unit = after.checked_sub(1).ok_or_else(missing)?;
        self.entry(unit, offset.to_unit_offset(&self.headers[unit]).ok_or_else(missing)?)
    }

    fn outline<'a>(&self, unit: &'a Unit) -> &'a Outline {
        unit.outline.get_or_init(|| {
            let mut outline = Outline::default();
            self.tolerate(self.fill_outline(&unit.raw, &mut outline));
            outline
        })
    }

    fn fill_outline(&self, unit: &gimli::Unit<Bytes>, outline: &mut Outline) -> Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut body_depth = None;
        let mut open: Vec<(isize, Rc<str>)> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            while open.pop_if(|(opened_at, _)| *opened_at >= depth).is_some() {
                outline.qualifiers.push((offset, open.last().map_or("".into(), |o| o.1.clone())));
            }
            if body_depth.take_if(|opened_at| *opened_at >= depth).is_some()
                && let Some(body) = outline.bodies.last_mut()
            {
                body.end = offset;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let specs = abbreviation.attributes();
            entries.skip_attributes(specs)?;
            let has = |name| specs.iter().any(|spec| spec.name() == name);
            if abbreviation.tag() == dw::DW_TAG_subprogram {
                if body_depth.is_none() {
                    body_depth = Some(depth);
                    outline.bodies.push(offset..UnitOffset(usize::MAX));
                }
                if has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges) {
                    outline.functions.push(offset);
                }
            } else if abbreviation.has_children()
                && qualifies(abbreviation.tag())
                && let Some(name) = unit.entry(offset)?.attr_value(dw::DW_AT_name)
            {
                if open.len() >= crate::scopes::MAX_DEPTH {
                    return Err(damaged("scopes are nested too deeply"));
                }
                let name = text(&self.sections.attr_string(unit, name)?);
                let outer = open.last().map_or("", |(_, prefix)| prefix);
                let prefix: Rc<str> = format!("{outer}{name}::").into();
                outline.qualifiers.push((entries.next_offset(), prefix.clone()));
                open.push((depth, prefix));
            }
        }
        Ok(())
    }
}

fn qualifies(tag: DwTag) -> bool {
    use dw::{DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_union_type};
    [DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type].contains(&tag)
}

pub(crate) fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes.bytes()).into_owned()
}

/// A debugging information entry that can find its way to others.
#[derive(Clone)]
pub(crate) struct Entry {
    pub dwarf: Rc<Dwarf>,
    pub unit: Rc<Unit>,
    pub die: gimli::DebuggingInformationEntry<Bytes>,
}

impl Entry {
    pub fn tag(&self) -> DwTag {
        self.die.tag()
    }

    /// Unique within the module.
    pub fn id(&self) -> u64 {
        (self.unit.raw.header.offset().0 + self.die.offset().0) as u64
    }

    pub fn attribute(&self, name: DwAt) -> Option<Attribute> {
        self.die.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.die.attr(name)?.udata_value()
    }

    pub fn flag(&self, name: DwAt) -> bool {
        matches!(self.attribute(name), Some(AttributeValue::Flag(true)))
    }

    pub fn string(&self, name: DwAt) -> Option<String> {
        let bytes = self.dwarf.sections.attr_string(&self.unit.raw, self.attribute(name)?);
        Some(text(&self.dwarf.tolerate(bytes.map_err(Error::from))?))
    }

    pub fn follow(&self, name: DwAt) -> Result<Option<Entry>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(AttributeValue::UnitRef(at)) => self.dwarf.entry(self.unit.number, at).map(Some),
            Some(AttributeValue::DebugInfoRef(at)) => self.dwarf.entry_at(at).map(Some),
            Some(_) => Err(Error::KeptApart),
        }
    }

    /// This entry, then the abstract instance and the declaration that it completes.
    pub fn origins(&self) -> impl Iterator<Item = Entry> {
        let origin = |entry: &Entry| {
            let names = [dw::DW_AT_abstract_origin, dw::DW_AT_specification];
            names.into_iter().find_map(|name| entry.dwarf.tolerate(entry.follow(name))?)
        };
        std::iter::successors(Some(self.clone()), origin).take(MAX_ORIGINS)
    }

    /// The first of [`Self::origins`] that has the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Entry> {
        self.origins().find(|entry| entry.die.has_attr(name))
    }

    pub fn name(&self) -> Option<String> {
        let name = self.holder_of(dw::DW_AT_name)?.string(dw::DW_AT_name)?;
        Some(if self.dwarf.is_device { names::demangle(&name) } else { name })
    }

    pub fn linkage_name(&self) -> Option<String> {
        let names = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name];
        self.origins().find_map(|entry| names.into_iter().find_map(|name| entry.string(name)))
    }

    pub fn qualified_name(&self) -> Option<String> {
        // A cubin has no namespace entries: only mangled names tell the scope.
        if self.dwarf.is_device
            && matches!(self.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine)
            && let Some(name) = self.linkage_name().map(|mangled| names::demangle(&mangled))
            && !name.starts_with("_Z")
        {
            return Some(name);
        }
        Some(format!("{}{}", self.qualifier(), self.name()?))
    }

    /// The namespaces and classes around its declaration, as `a::b::`.
    pub fn qualifier(&self) -> Rc<str> {
        let declaration = self.origins().last().unwrap_or_else(|| self.clone());
        let qualifiers = &self.dwarf.outline(&declaration.unit).qualifiers;
        let after = qualifiers.partition_point(|(from, _)| *from <= declaration.die.offset());
        qualifiers[..after].last().map_or("".into(), |(_, prefix)| prefix.clone())
    }

    /// The outermost function that this entry is, or is declared in.
    pub fn enclosing_function(&self) -> Option<Entry> {
        let (bodies, own) = (&self.dwarf.outline(&self.unit).bodies, self.die.offset());
        let body = bodies[..bodies.partition_point(|body| body.start <= own)].last()?;
        self.dwarf.entry(self.unit.number, body.start).ok().filter(|_| body.contains(&own))
    }

    pub fn children(&self) -> Result<Vec<Entry>> {
        let mut tree = self.unit.raw.entries_tree(Some(self.die.offset()))?;
        let (mut nodes, mut children) = (tree.root()?.children(), Vec::new());
        while let Some(node) = nodes.next()? {
            let (dwarf, unit) = (self.dwarf.clone(), self.unit.clone());
            children.push(Entry { dwarf, unit, die: node.entry().clone() });
        }
        Ok(children)
    }

    /// Without the code that the linker dropped, which it leaves at address 0.
    pub fn ranges(&self) -> Result<Vec<Range<FileAddr>>> {
        let mut list = self.dwarf.sections.die_ranges(&self.unit.raw, &self.die)?;
        let mut ranges = Vec::new();
        while let Some(range) = list.next()? {
            if range.begin != 0 && range.begin < range.end {
                ranges.push(FileAddr(range.begin)..FileAddr(range.end));
            }
        }
        Ok(ranges)
    }
}
