//! What a name means at a place in the program.

use std::rc::Rc;

use debuginfo::location::Expression;
use debuginfo::types::{Encoding, Kind, Space, Type};
use debuginfo::{FileAddr, Global, Lookup, SourceFrame, Storage, Symbol, Variable, names};
use expr::{Address, Name, Place, Result, Scope, Value, builtin};
use host::cpu::{Cpu, Native};

use super::View;
use crate::images::{Image, Images, Side};
use crate::stack::Frame;
use crate::target::{Target, because};

const WARP_SIZE: u128 = 32;
pub(crate) const UNASSIGNED: &str = "not assigned yet";

/// How to find a variable in any thread that is at the place where it was looked up.
pub(crate) enum Binding {
    Variable { image: Rc<Image>, storage: Storage, space: Space, frame_base: Option<Expression> },
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
    HostRegister(host::cpu::RegisterNumber),
    GpuRegister(gpu::Register),
    GpuPc,
    ErrorPc,
    Unavailable(&'static str),
}

pub(crate) struct Names<'a> {
    images: &'a Images,
    history: &'a [Value],
    is_gpu: bool,
    code: Option<(Rc<Image>, FileAddr)>,
    source: Option<SourceFrame>,
    /// `None` for a place that many threads may come to.
    view: Option<View<'a>>,
}

fn bound(variable: Binding, ty: Type) -> Name<Binding> {
    Name::Variable { variable, ty, space: Space::Generic }
}

fn at(address: u64, ty: Type) -> Name<Binding> {
    Name::Known(Value { ty, place: Place::Memory(Address::generic(address)) })
}

impl<'a> Names<'a> {
    pub fn in_frame(target: &'a Target, history: &'a [Value], frame: Option<&'a Frame>) -> Self {
        Self {
            images: &target.images,
            view: Some(View::of_frame(target, frame)),
            history,
            is_gpu: frame.is_some_and(|frame| frame.thread.side() != Side::Host),
            code: frame
                .and_then(|frame| frame.activation.code())
                .map(|(image, pc)| (image.clone(), pc)),
            source: frame.and_then(|frame| frame.source.clone()),
        }
    }

    /// `hidden` inlined calls at the address are passed over.
    pub fn at(
        images: &'a Images,
        history: &'a [Value],
        image: &Rc<Image>,
        pc: FileAddr,
        hidden: usize,
    ) -> Self {
        let source = image.module.frames_at(pc).into_iter().rev().nth(hidden);
        Self {
            images,
            history,
            is_gpu: image.is_gpu_code(),
            code: Some((image.clone(), pc)),
            source,
            view: None,
        }
    }

    /// For a variable of this place's function.
    pub fn bind_local(&self, variable: &Variable) -> Result<Name<Binding>> {
        let (Some((image, pc)), Some(source)) = (&self.code, &self.source) else {
            return Err(because("No frame selected.").into());
        };
        let (storage, frame_base) = (variable.storage(Some(*pc))?, source.frame_base(*pc)?);
        let ty = variable
            .ty_with_bounds(&|bound| self.view?.computed(image, bound, frame_base.as_ref()).ok())?;
        let space = match variable.space() {
            // There, only a kernel's parameters have a space of their own.
            Space::Parameter
                if image.is_virtual()
                    && !image.module.symbol_at(*pc).is_some_and(|it| it.is_kernel) =>
            {
                Space::Local
            }
            space => space,
        };
        if image.is_virtual() && matches!(storage, Storage::OptimizedOut) {
            let why = if variable.has_location() {
                UNASSIGNED
            } else {
                "the compiler made no code for it"
            };
            return Ok(bound(Binding::Unavailable(why), ty));
        }
        Ok(Name::Variable {
            variable: Binding::Variable { image: image.clone(), storage, space, frame_base },
            ty,
            space,
        })
    }

    fn debugger_variable(&self, name: &str) -> Result<Name<Binding>> {
        let count = self.history.len();
        let index = match (name, name.strip_prefix('$')) {
            ("", _) => count.checked_sub(1),
            ("$", _) => count.checked_sub(2),
            (_, Some(back)) => {
                back.parse().ok().and_then(|back: usize| count.checked_sub(back)?.checked_sub(1))
            }
            _ => match name.parse::<usize>() {
                Ok(number) => number.checked_sub(1),
                Err(_) => {
                    return self.register(name).ok_or_else(|| {
                        because(format!("There is no register ${name} here.")).into()
                    });
                }
            },
        };
        let value = index.and_then(|index| self.history.get(index));
        value
            .cloned()
            .map(Name::Known)
            .ok_or_else(|| because(format!("History has not yet reached ${name}.")).into())
    }

    fn register(&self, name: &str) -> Option<Name<Binding>> {
        if !self.is_gpu {
            let number = match name {
                "pc" => Native::PC,
                "sp" => Native::STACK_POINTER,
                "fp" => Native::FRAME_POINTER,
                _ => Native::GENERAL.iter().find(|(own, _)| *own == name)?.1,
            };
            let ty = match number {
                Native::PC => builtin::code_pointer(),
                Native::STACK_POINTER | Native::FRAME_POINTER => builtin::data_pointer(),
                _ => builtin::integer(8, true),
            };
            return Some(bound(Binding::HostRegister(number), ty));
        }
        let (kind, index) =
            name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
        let register = match (kind, index.parse::<u8>().map(u32::from)) {
            ("pc", Err(_)) => return Some(bound(Binding::GpuPc, builtin::code_pointer())),
            ("errorpc", Err(_)) => return Some(bound(Binding::ErrorPc, builtin::code_pointer())),
            ("R", Ok(index)) => gpu::Register::General(index),
            ("P", Ok(index)) => gpu::Register::Predicate(index),
            ("UR", Ok(index)) => gpu::Register::Uniform(index),
            ("UP", Ok(index)) => gpu::Register::UniformPredicate(index),
            _ => return None,
        };
        Some(bound(Binding::GpuRegister(register), builtin::int()))
    }

    fn gpu_builtin(&self, name: &str) -> Option<Name<Binding>> {
        let (binding, ty) = match name {
            _ if !self.is_gpu => return None,
            "threadIdx" => (Binding::ThreadIdx, "uint3"),
            "blockIdx" => (Binding::BlockIdx, "uint3"),
            "blockDim" => (Binding::BlockDim, "dim3"),
            "gridDim" => (Binding::GridDim, "dim3"),
            "warpSize" => return Some(Name::Known(Value::of_number(builtin::int(), WARP_SIZE))),
            _ => return None,
        };
        Some(bound(binding, builtin::triple(ty)))
    }

    /// This place's image, then the others on its side, then the rest.
    fn search_order(&self) -> Vec<&Rc<Image>> {
        let own = self.code.as_ref().map(|(image, _)| image);
        let side = own.map_or(Some(Side::Host), |image| image.side());
        let mut others: Vec<_> =
            self.images.loaded.iter().filter(|image| !image.is_drivers_own()).collect();
        others.sort_by_key(|image| image.side() != side);
        own.into_iter().chain(others).collect()
    }

    /// The qualified names that `name` may stand for here, from the innermost scope outwards.
    fn spellings(&self, name: &str) -> Vec<String> {
        if let Some(anchored) = name.strip_prefix("::") {
            return vec![anchored.to_owned()];
        }
        let function =
            self.source.as_ref().map(|source| [source.function.clone(), source.outermost_name()]);
        let mut spellings =
            Vec::from_iter(self.source.as_ref().and_then(|source| source.imported(name)));
        for function in function.iter().flatten().flatten() {
            let scopes = names::components(function);
            for depth in (1..scopes.len()).rev() {
                let scope = scopes[..depth].join("::");
                let class = self.find_type(Lookup::Exact(&scope)).ok().flatten();
                let classes = class.map_or_else(|| vec![scope], |class| class.class_names());
                spellings.extend(classes.iter().map(|scope| format!("{scope}::{name}")));
            }
        }
        spellings.push(name.to_owned());
        spellings
    }

    fn find_type(&self, name: Lookup<'_>) -> Result<Option<Type>> {
        let mut images = self.search_order().into_iter().chain(self.images.embedded());
        Ok(images
            .find_map(|image| image.module.type_named(name, self.source_in(image)).transpose())
            .transpose()?)
    }

    fn find_global(&self, name: Lookup<'_>) -> Result<Option<Name<Binding>>> {
        for image in self.search_order() {
            match image.module.global(name, self.source_in(image))? {
                Some(Global::Variable(variable)) => {
                    return self.bind_global(image, name.text(), &variable).map(Some);
                }
                Some(Global::Enumerator(ty, value)) => {
                    return Ok(Some(Name::Known(Value::of_number(ty, value as u128))));
                }
                None => {}
            }
        }
        Ok(None)
    }

    fn source_in(&self, image: &Rc<Image>) -> Option<&SourceFrame> {
        self.source
            .as_ref()
            .filter(|_| self.code.as_ref().is_some_and(|(own, _)| Rc::ptr_eq(own, image)))
    }

    fn bind_global(
        &self,
        image: &Rc<Image>,
        name: &str,
        variable: &Variable,
    ) -> Result<Name<Binding>> {
        let storage = image.module.global_storage(variable)?;
        if !image.is_gpu_code() {
            if let Some(on_gpu) = self.behind_stand_in(image, name, variable)? {
                return Ok(on_gpu);
            }
            // A library's variable that the executable uses has been copied there.
            let executable = self.images.loaded.first().filter(|first| !Rc::ptr_eq(first, image));
            if let (Some(executable), Some(symbol)) = (executable, variable.exported_as())
                && image.module.symbol_named(&symbol).is_some_and(|own| own.is_exported)
                && let Some(copy) =
                    executable.module.symbol_named(&symbol).filter(|copy| copy.is_exported)
            {
                return Ok(at(executable.loaded(copy.range.start), variable.ty()?));
            }
        }
        bind(image, variable, storage)
    }

    /// Host code has a variable for each `__device__` one, which never holds its value.
    fn behind_stand_in(
        &self,
        host: &Image,
        name: &str,
        variable: &Variable,
    ) -> Result<Option<Name<Binding>>> {
        if !variable.is_from_cuda_source() || !host.has_gpu_variable(name) {
            return Ok(None);
        }
        for image in self.images.on_gpus().filter(|image| !image.is_drivers_own()) {
            if let Some(symbol) = data_symbol(image, name) {
                return Ok(Some(match image.module.global(Lookup::Exact(name), None)? {
                    Some(Global::Variable(own)) => bind(image, &own, own.storage(None)?)?,
                    _ => match variable.ty()?.kind() {
                        // A managed variable's stand-in is a pointer to it.
                        Kind::Pointer { target, .. } if symbol.is_managed => {
                            at(image.loaded(symbol.range.start), target.clone())
                        }
                        _ => at(image.loaded(symbol.range.start), variable.ty()?),
                    },
                }));
            }
        }
        let why = "it is a GPU variable, and the GPU debugger has not seen its module loaded";
        Ok(Some(bound(Binding::Unavailable(why), variable.ty()?)))
    }

    fn by_symbol(image: &Image, name: &str) -> Option<Name<Binding>> {
        let mut entries = image.module.function_entries(&format!("::{name}")).into_iter();
        if let Some((entry, _)) = entries.find(|(_, is_inlined)| !is_inlined) {
            let ty = image.module.frames_at(entry)[0].function_type();
            return Some(at(image.loaded(entry), ty.unwrap_or_else(builtin::function)));
        }
        let range = &data_symbol(image, name)?.range;
        let ty = Type::base("unknown type", range.end.0 - range.start.0, Encoding::Opaque);
        Some(at(image.loaded(range.start), ty))
    }
}

fn data_symbol<'a>(image: &'a Image, name: &str) -> Option<&'a Symbol> {
    let (mut data, base) =
        (image.module.symbols().iter().filter(|s| !s.is_function), names::base(name));
    data.find(|symbol| symbol.name.contains(base) && symbol.display_name() == name)
}

fn bind(image: &Rc<Image>, variable: &Variable, storage: Storage) -> Result<Name<Binding>> {
    let space = variable.space();
    let binding = Binding::Variable { image: image.clone(), storage, space, frame_base: None };
    Ok(Name::Variable { variable: binding, ty: variable.ty()?, space })
}

impl Scope for Names<'_> {
    type Variable = Binding;

    fn local(&self, name: &str) -> Result<Option<Name<Binding>>> {
        if let Some(name) = name.strip_prefix('$') {
            return self.debugger_variable(name).map(Some);
        }
        let variables =
            self.source.as_ref().map(SourceFrame::variables).transpose()?.unwrap_or_default();
        let own = variables.into_iter().find(|variable| variable.name == name);
        match own.or_else(|| self.source.as_ref()?.outer_static(name)) {
            Some(variable) => self.bind_local(&variable).map(Some),
            None => Ok(self.gpu_builtin(name)),
        }
    }

    fn global(&self, name: &str) -> Result<Option<Name<Binding>>> {
        let (images, spellings) = (self.search_order(), self.spellings(name));
        if let Some(found) =
            lookups(name, &spellings).find_map(|name| self.find_global(name).transpose())
        {
            return found.map(Some);
        }
        let mut candidates =
            spellings.iter().flat_map(|name| images.iter().map(move |image| (name, *image)));
        // A cubin does not record `using namespace`, so a name that only one namespace has is enough.
        let only_one = || {
            let all = self
                .code
                .as_ref()
                .map(|(image, _)| image.module.qualified_names(name))
                .unwrap_or_default();
            all.first()
                .filter(|_| all.len() == 1)
                .and_then(|only| self.find_global(Lookup::Exact(only)).transpose())
        };
        candidates
            .find_map(|(name, image)| Self::by_symbol(image, name))
            .map(Ok)
            .or_else(only_one)
            .transpose()
    }

    fn type_named(&self, name: &str) -> Result<Option<Type>> {
        lookups(name, &self.spellings(name))
            .find_map(|name| self.find_type(name).transpose())
            .transpose()
    }
}

fn lookups<'a>(name: &'a str, spellings: &'a [String]) -> impl Iterator<Item = Lookup<'a>> {
    let in_function = (!name.starts_with("::")).then_some(Lookup::InFunction(name));
    in_function.into_iter().chain(spellings.iter().map(|name| Lookup::Exact(name)))
}
