//! C++ types, and how they are written.

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

use crate::dwarf::Entry;
use crate::{Result, type_reader};

/// Ends the walk through a damaged class that is its own base.
const MAX_BASES: usize = 1000;

/// Where an address points. Host addresses, and the GPU's global and constant ones, are generic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Space {
    #[default]
    Generic,
    Local,
    Shared,
    Parameter,
}

impl Space {
    pub(crate) fn of_address_class(class: Option<u64>) -> Self {
        match class {
            Some(6) => Self::Local,
            Some(7) => Self::Parameter,
            Some(8) => Self::Shared,
            _ => Self::Generic,
        }
    }

    /// As it is written in a cast.
    pub fn qualifier(self) -> &'static str {
        match self {
            Self::Generic => "@generic",
            Self::Local => "@local",
            Self::Shared => "@shared",
            Self::Parameter => "@parameter",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FloatKind {
    Half,
    BFloat,
    Single,
    Double,
    /// The x87's 80 bits, padded to 16 bytes.
    Extended,
    Quad,
}

impl FloatKind {
    pub const LONG_DOUBLE: Self =
        if cfg!(target_arch = "x86_64") { Self::Extended } else { Self::Quad };
}

/// The qualifier of an array that the CPU treats as one value.
pub(crate) const VECTOR: &str = "__vector";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Bool,
    Integer {
        signed: bool,
    },
    Character {
        signed: bool,
    },
    Float(FloatKind),
    Complex(FloatKind),
    /// Only its bytes can be shown.
    Opaque,
}

#[derive(Clone)]
pub struct Type(Rc<Kind>);

pub enum Kind {
    Void,
    Base {
        name: String,
        size: u64,
        encoding: Encoding,
    },
    Pointer {
        target: Type,
        space: Space,
    },
    Reference {
        target: Type,
        space: Space,
        is_rvalue: bool,
    },
    /// `count` is `None` if the compiler does not know it.
    Array {
        element: Type,
        count: Option<u64>,
    },
    Record(Record),
    Enum(Enum),
    Alias {
        name: String,
        target: Type,
    },
    Qualified {
        qualifier: &'static str,
        target: Type,
    },
    Function {
        result: Type,
        parameters: Vec<Type>,
    },
}

pub struct Enum {
    pub name: String,
    pub size: u64,
    pub signed: bool,
    /// Qualified names.
    pub enumerators: Vec<(String, i128)>,
}

pub struct Record {
    pub name: String,
    pub keyword: &'static str,
    pub size: u64,
    /// Members are read on first use, which also keeps recursive types finite.
    pub(crate) entry: Option<Entry>,
    pub(crate) members: OnceCell<Result<Vec<Member>>>,
}

#[derive(Clone)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub ty: Type,
    pub is_base: bool,
    pub position: MemberPosition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemberPosition {
    Bytes(u64),
    /// From the record's start.
    Bits {
        offset: u64,
        width: u32,
    },
    /// A virtual base: the offset is stored this far from where the vtable pointer points.
    Virtual {
        slot: i64,
    },
}

impl Record {
    /// Whether it has a destructor, copy constructor or virtual function of its own, which
    /// changes how it is passed. `None` if that can't be told.
    pub fn manages_itself(&self) -> Option<bool> {
        type_reader::manages_itself(self.entry.as_ref()?)
    }

    /// `None` if the type is only declared.
    pub fn members(&self) -> Result<Option<&[Member]>> {
        let read = |entry| self.members.get_or_init(|| type_reader::members(entry));
        match self.entry.as_ref().map(read).or(self.members.get()) {
            None => Ok(None),
            Some(Ok(members)) => Ok(Some(members)),
            Some(Err(error)) => Err(error.clone()),
        }
    }
}

impl Type {
    pub fn new(kind: Kind) -> Self {
        Self(Rc::new(kind))
    }

    pub fn base(name: &str, size: u64, encoding: Encoding) -> Self {
        Self::new(Kind::Base { name: name.to_owned(), size, encoding })
    }

    /// A struct whose fields follow one another with no padding.
    pub fn packed(name: &str, fields: &[(&str, Type)]) -> Self {
        let (mut size, mut members) = (0, Vec::new());
        for (name, ty) in fields {
            let (name, position) = (name.to_string(), MemberPosition::Bytes(size));
            members.push(Member { name, ty: ty.clone(), is_base: false, position });
            size += ty.size();
        }
        let (name, members) = (name.to_owned(), OnceCell::from(Ok(members)));
        Self::new(Kind::Record(Record { name, keyword: "struct", size, entry: None, members }))
    }

    pub fn pointer_in(&self, space: Space) -> Self {
        Self::new(Kind::Pointer { target: self.clone(), space })
    }

    pub fn is_vector(&self) -> bool {
        match self.declared() {
            Kind::Qualified { qualifier: VECTOR, .. } => true,
            Kind::Qualified { target, .. } | Kind::Alias { target, .. } => target.is_vector(),
            _ => false,
        }
    }

    pub fn array(&self, count: u64) -> Self {
        Self::new(Kind::Array { element: self.clone(), count: Some(count) })
    }

    /// As declared, aliases and qualifiers included.
    pub fn declared(&self) -> &Kind {
        &self.0
    }

    /// Behind all aliases and qualifiers.
    pub fn resolved(&self) -> &Type {
        match &*self.0 {
            Kind::Alias { target, .. } | Kind::Qualified { target, .. } => target.resolved(),
            _ => self,
        }
    }

    pub fn kind(&self) -> &Kind {
        &self.resolved().0
    }

    /// The name of a class, then those of its bases.
    pub fn class_names(&self) -> Vec<String> {
        let (mut classes, mut names) = (vec![self.clone()], Vec::new());
        while let Some(class) =
            classes.get(names.len()).filter(|_| names.len() < MAX_BASES).cloned()
        {
            names.push(class.resolved().to_string());
            if let Kind::Record(record) = class.kind() {
                let members = record.members().ok().flatten().unwrap_or_default();
                classes.extend(
                    members.iter().filter(|member| member.is_base).map(|base| base.ty.clone()),
                );
            }
        }
        names
    }

    /// 0 if it is not known.
    pub fn size(&self) -> u64 {
        match &*self.0 {
            Kind::Void | Kind::Function { .. } => 1,
            Kind::Base { size, .. } => *size,
            Kind::Pointer { .. } | Kind::Reference { .. } => 8,
            Kind::Array { element, count } => element.size().saturating_mul(count.unwrap_or(0)),
            Kind::Record(record) => record.size,
            Kind::Enum(enumeration) => enumeration.size,
            Kind::Alias { target, .. } | Kind::Qualified { target, .. } => target.size(),
        }
    }

    /// The declaration of `declarator` with this type. `leaf` writes the type at its core.
    pub fn declare(&self, declarator: &str, leaf: &dyn Fn(&Type) -> String) -> String {
        let indirect = |target: &Type, sigil: &str, space: Space| {
            let gap = if is_qualified(declarator) { " " } else { "" };
            let inner = match target.declared() {
                Kind::Array { .. } | Kind::Function { .. } => format!("({sigil}{gap}{declarator})"),
                _ => format!("{sigil}{gap}{declarator}"),
            };
            match space {
                Space::Generic => target.declare(&inner, leaf),
                _ => format!("{} {}", space.qualifier(), target.declare(&inner, leaf)),
            }
        };
        match self.declared() {
            Kind::Pointer { target, space } => indirect(target, "*", *space),
            Kind::Reference { target, space, is_rvalue } => {
                indirect(target, if *is_rvalue { "&&" } else { "&" }, *space)
            }
            Kind::Array { element, count } => {
                let count = count.map(|count| count.to_string()).unwrap_or_default();
                element.declare(&format!("{declarator}[{count}]"), leaf)
            }
            Kind::Function { result, parameters } => {
                let parameters: Vec<_> = parameters.iter().map(Type::to_string).collect();
                let list =
                    if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
                result.declare(&format!("{declarator}({list})"), leaf)
            }
            Kind::Qualified { qualifier, target } => match target.declared() {
                Kind::Pointer { .. } | Kind::Reference { .. } => {
                    target.declare(format!("{qualifier} {declarator}").trim_end(), leaf)
                }
                _ => match target.declare(declarator, leaf) {
                    // GCC qualifies both an array and its elements.
                    inner if inner.starts_with(&format!("{qualifier} ")) => inner,
                    inner => format!("{qualifier} {inner}"),
                },
            },
            _ => format!("{} {declarator}", leaf(self)).trim_end().to_owned(),
        }
    }
}

fn is_qualified(declarator: &str) -> bool {
    matches!(declarator.split(' ').next(), Some("const" | "volatile" | "__restrict__"))
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.declare("", &|leaf| match leaf.declared() {
            Kind::Record(record) if record.name.is_empty() => format!("{} {{...}}", record.keyword),
            Kind::Enum(enumeration) if enumeration.name.is_empty() => "enum {...}".to_owned(),
            Kind::Base { name, .. }
            | Kind::Alias { name, .. }
            | Kind::Record(Record { name, .. })
            | Kind::Enum(Enum { name, .. }) => name.clone(),
            _ => "void".to_owned(),
        }))
    }
}
