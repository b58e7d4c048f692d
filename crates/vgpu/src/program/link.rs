//! Gives each variable and function of some modules its address, and has their code decoded.

use std::collections::{BTreeSet, HashMap};

use ptx::syntax::{Function as Source, Linkage, Module, Operand, Space, Statement, Variable};

use super::{Program, SharedVariable};
use crate::decode::{self, Constants};
use crate::image::{self, Assignments};
use crate::memory::{Kind, Memory};
use crate::model::RESERVED_SHARED_BYTES;

/// Between shared variables, so that an overrun of one is not taken for a use of the next.
const SHARED_GAP: u64 = 256;
/// Of all shared variables that are declared outside kernels, and of each kernel's own.
const MAX_SHARED_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Symbol {
    Global(u64),
    /// An index into the program's shared variables.
    Shared(usize),
    DynamicShared,
    Function(u32),
}

/// What names mean in one module.
#[derive(Default)]
pub struct Symbols<'a> {
    pub named: HashMap<&'a str, Symbol>,
    /// Variables that a function declares, by its index.
    pub within: HashMap<(u32, &'a str), Symbol>,
}

struct Linker<'a, 'm> {
    program: Program,
    memory: &'m mut Memory,
    modules: Vec<Symbols<'a>>,
    visible: HashMap<&'a str, Symbol>,
    /// Each with its module and address.
    initialised: Vec<(usize, u64, &'a Variable<'a>)>,
}

fn defined<'a>(module: &'a Module<'a>) -> impl Iterator<Item = &'a Source<'a>> {
    module.functions.iter().filter(|function| function.body.is_some())
}

fn declared<'a>(function: &'a Source<'a>) -> impl Iterator<Item = &'a Variable<'a>> {
    function.body.iter().flatten().filter_map(|statement| match statement {
        Statement::Variable(variable) => Some(&**variable),
        _ => None,
    })
}

/// Also returns an ELF image of each module, for the debugger. An error is part of a sentence.
pub fn link(
    number: usize,
    texts: Vec<String>,
    memory: &mut Memory,
) -> Result<(Program, Vec<Vec<u8>>), String> {
    let parsed: Result<Vec<_>, _> = texts.iter().map(|text| ptx::parse(text)).collect();
    let modules = parsed.map_err(|error| error.to_string())?;
    let sources: Vec<_> = (modules.iter().enumerate())
        .flat_map(|(unit, module)| defined(module).map(move |function| (unit, function)))
        .collect();
    let architecture = modules.iter().map(|module| module.target).max().unwrap_or(0);
    let mut linker = Linker {
        program: Program { number, architecture, ..Program::default() },
        memory,
        modules: modules.iter().map(|_| Symbols::default()).collect(),
        visible: HashMap::new(),
        initialised: Vec::new(),
    };
    linker.place(&modules, &sources)?;
    let locals =
        sources.iter().flat_map(|(_, it)| declared(it).chain(&it.parameters).chain(&it.results));
    let in_frames = locals.filter(|it| matches!(it.space, Space::Local | Space::Parameter));
    let alignment = in_frames.map(|it| it.alignment as u32).fold(16, u32::max);
    let (mut constants, mut layouts) = (Constants::default(), Vec::new());
    let assignments: Vec<_> = modules.iter().map(Assignments::of).collect();
    let libraries: Vec<_> = modules.iter().map(library_files).collect();
    for &(unit, source) in &sources {
        let context = decode::Context {
            module: unit,
            symbols: &linker.modules[unit],
            library_files: &libraries[unit],
            frame_alignment: alignment,
            copies: assignments[unit].copies(source.name),
        };
        layouts.push(decode::function(source, &context, &mut linker.program, &mut constants)?);
    }
    constants.finish(&mut linker.program);
    linker.initialise()?;
    let Linker { mut program, modules: symbols, .. } = linker;
    gather_shared_variables(&mut program);
    let image = |(unit, module)| {
        let functions =
            sources.iter().zip(&layouts).enumerate().filter(|(_, (source, _))| source.0 == unit);
        let functions = functions
            .map(|(index, (source, layout))| (&program.functions[index], source.1, layout));
        image::write(
            &program,
            module,
            &symbols[unit],
            &assignments[unit],
            &Vec::from_iter(functions),
        )
    };
    let images = modules.iter().enumerate().map(image).collect::<Result<_, _>>()?;
    program.texts = texts;
    Ok((program, images))
}

/// The numbers of the toolkit's and the system's headers.
fn library_files(module: &Module<'_>) -> BTreeSet<u32> {
    let is_library = |path: &[u8]| protocol::is_library_header(&String::from_utf8_lossy(path));
    module.files.iter().filter(|(_, path)| is_library(path)).map(|(number, _)| *number).collect()
}

impl<'a> Linker<'a, '_> {
    fn place(
        &mut self,
        modules: &'a [Module<'a>],
        sources: &[(usize, &'a Source<'a>)],
    ) -> Result<(), String> {
        let mut shared_end = RESERVED_SHARED_BYTES;
        for (unit, module) in modules.iter().enumerate() {
            for variable in module.variables.iter().filter(|it| it.linkage != Linkage::Extern) {
                let known = self
                    .visible
                    .get(variable.name)
                    .filter(|_| variable.linkage == Linkage::Visible);
                let symbol = match known {
                    Some(&symbol) => Some(symbol),
                    None => self.define(unit, variable, &mut shared_end)?,
                };
                if let Some(symbol) = symbol {
                    self.name(unit, variable.name, variable.linkage, symbol);
                }
            }
        }
        // Two kernels never share a block, so their own variables may overlap.
        let mut kernels_end = 0;
        for kernels in [false, true] {
            for (index, &(unit, source)) in
                (0..).zip(sources).filter(|(_, it)| it.1.is_kernel == kernels)
            {
                self.name(unit, source.name, source.linkage, Symbol::Function(index));
                let mut end = shared_end;
                for variable in declared(source) {
                    let symbol = self.define(unit, variable, &mut end)?;
                    self.modules[unit].within.extend(symbol.map(|it| ((index, variable.name), it)));
                }
                if kernels {
                    kernels_end = end.max(kernels_end);
                    self.program.kernels.entry(source.name.to_owned()).or_insert(index);
                } else {
                    shared_end = end;
                }
            }
        }
        self.program.dynamic_shared =
            (shared_end.max(kernels_end) + SHARED_GAP).next_multiple_of(1024) as u32;
        for (module, symbols) in modules.iter().zip(&mut self.modules) {
            let variables =
                module.variables.iter().map(|it| (it.name, it.name, it.space == Space::Shared));
            let functions = module.functions.iter().map(|it| (it.name, it.name, false));
            let aliases = module.aliases.iter().map(|&(alias, name)| (alias, name, false));
            for (name, meant, is_shared) in variables.chain(functions).chain(aliases) {
                let found = symbols.named.get(meant).or(self.visible.get(meant)).copied();
                symbols.named.extend(
                    found.or(is_shared.then_some(Symbol::DynamicShared)).map(|it| (name, it)),
                );
            }
        }
        Ok(())
    }

    fn name(&mut self, unit: usize, name: &'a str, linkage: Linkage, symbol: Symbol) {
        self.modules[unit].named.insert(name, symbol);
        if linkage == Linkage::Visible {
            self.visible.entry(name).or_insert(symbol);
        }
    }

    /// `None` for one that is not in a space of the whole program's.
    fn define(
        &mut self,
        unit: usize,
        variable: &'a Variable<'a>,
        shared_end: &mut u64,
    ) -> Result<Option<Symbol>, String> {
        let name = variable.name.to_owned();
        Ok(Some(match variable.space {
            Space::Shared if variable.linkage == Linkage::Extern => Symbol::DynamicShared,
            Space::Shared => {
                let start = (*shared_end + SHARED_GAP).next_multiple_of(variable.alignment.max(16));
                *shared_end = start + variable.size;
                if *shared_end > MAX_SHARED_BYTES {
                    return Err("its shared variables take more than 16 MiB".to_owned());
                }
                self.program
                    .shared
                    .push(SharedVariable { name, range: start as u32..*shared_end as u32 });
                Symbol::Shared(self.program.shared.len() - 1)
            }
            Space::Global | Space::Constant if !variable.ty.ends_with("ref") => {
                let pool = if variable.is_managed {
                    &mut self.memory.host_visible
                } else {
                    &mut self.memory.device
                };
                let allocation =
                    pool.allocate(variable.size.max(1), Kind::Variable(name.clone()), None);
                let address =
                    allocation.ok_or_else(|| format!("there is no room for {name}"))?.start;
                self.program.variables.entry(name).or_insert(address..address + variable.size);
                self.initialised.push((unit, address, variable));
                Symbol::Global(address)
            }
            _ => return Ok(None),
        }))
    }

    fn initialise(&mut self) -> Result<(), String> {
        for &(unit, address, variable) in
            self.initialised.iter().filter(|it| !it.2.initial.is_empty())
        {
            let mut bytes = Vec::new();
            for operand in &variable.initial {
                let value = self.initial_value(unit, operand, variable);
                let value = value.ok_or_else(|| {
                    format!("the first value of {} is not understood", variable.name)
                })?;
                bytes.extend(&u128::from(value).to_le_bytes()[..variable.element_size as usize]);
            }
            self.memory.arena.bytes(address, bytes.len() as u64).copy_from_slice(&bytes);
            self.program.initial.push((address, bytes));
        }
        Ok(())
    }

    fn initial_value(
        &self,
        unit: usize,
        operand: &Operand<'_>,
        variable: &Variable<'_>,
    ) -> Option<u64> {
        match operand {
            Operand::Name(name, offset) => match self.modules[unit].named.get(name) {
                Some(&Symbol::Global(address)) => Some(address.wrapping_add_signed(*offset)),
                Some(&Symbol::Function(index)) => {
                    Some(self.program.address(self.program.function(index).code.start))
                }
                // Such as `__cxa_pure_virtual`. A call to it is reported.
                None => Some(0),
                Some(_) => None,
            },
            Operand::Byte(mask, whole) => (self.initial_value(unit, whole, variable)? & mask)
                .checked_shr(mask.trailing_zeros()),
            _ => decode::literal(operand, decode::Type::named(variable.ty)?),
        }
    }
}

fn gather_shared_variables(program: &mut Program) {
    let functions = &program.functions;
    let of_all: BTreeSet<_> =
        functions.iter().filter(|it| !it.is_kernel).flat_map(|it| it.shared.clone()).collect();
    for &kernel in program.kernels.values() {
        let (mut seen, mut pending, mut shared) =
            (BTreeSet::from([kernel]), vec![kernel], BTreeSet::new());
        while let Some(index) = pending.pop() {
            let function = &program.functions[index as usize];
            shared.extend(&function.shared);
            if function.calls_indirectly {
                shared.extend(&of_all);
            }
            pending.extend(
                function
                    .callees
                    .iter()
                    .filter(|&&callee| !of_all.is_empty() && seen.insert(callee)),
            );
        }
        program.functions[kernel as usize].shared = shared.into_iter().collect();
    }
}

#[cfg(test)]
mod tests;
