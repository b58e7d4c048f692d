//! The types that exist without debug information.

use debuginfo::types::{Encoding, FloatKind, Kind, Space, Type};

pub fn void() -> Type {
    Type::new(Kind::Void)
}

pub fn boolean() -> Type {
    Type::base("bool", 1, Encoding::Bool)
}

pub fn character() -> Type {
    Type::base("char", 1, Encoding::Character { signed: cfg!(target_arch = "x86_64") })
}

pub fn int() -> Type {
    integer(4, true)
}

pub fn integer(size: u64, signed: bool) -> Type {
    let name = match size {
        1 => {
            let name = if signed { "signed char" } else { "unsigned char" };
            return Type::base(name, 1, Encoding::Character { signed });
        }
        2 => "short",
        4 => "int",
        8 => "long",
        _ => "__int128",
    };
    let prefix = if signed { "" } else { "unsigned " };
    Type::base(&format!("{prefix}{name}"), size, Encoding::Integer { signed })
}

pub fn float(kind: FloatKind) -> Type {
    let (name, size) = match kind {
        FloatKind::Half => ("__half", 2),
        FloatKind::BFloat => ("__nv_bfloat16", 2),
        FloatKind::Single => ("float", 4),
        FloatKind::Double => ("double", 8),
        FloatKind::Extended | FloatKind::Quad => ("long double", 16),
    };
    Type::base(name, size, Encoding::Float(kind))
}

/// The type of a function of which only the address is known.
pub fn function() -> Type {
    Type::new(Kind::Function { result: void(), parameters: Vec::new() })
}

pub fn data_pointer() -> Type {
    void().pointer_in(Space::Generic)
}

pub fn code_pointer() -> Type {
    function().pointer_in(Space::Generic)
}

/// `uint3` or `dim3`.
pub fn triple(name: &str) -> Type {
    Type::packed(name, &["x", "y", "z"].map(|axis| (axis, integer(4, false))))
}

pub(crate) const KEYWORDS: [&str; 11] = [
    "void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned",
    "__int128",
];

/// The type that some of [`KEYWORDS`] spell together.
pub(crate) fn spelled(words: &[&str]) -> Option<Type> {
    let signed = !words.contains(&"unsigned");
    let mut core: Vec<_> = words.iter().copied().filter(|word| !word.ends_with("signed")).collect();
    let has_sign = core.len() < words.len();
    core.sort_unstable();
    Some(match core[..] {
        ["void"] if !has_sign => void(),
        ["bool"] if !has_sign => boolean(),
        ["char"] if !has_sign => character(),
        ["float"] if !has_sign => float(FloatKind::Single),
        ["double"] if !has_sign => float(FloatKind::Double),
        ["double", "long"] if !has_sign => float(FloatKind::LONG_DOUBLE),
        ["char"] => integer(1, signed),
        ["short"] | ["int", "short"] => integer(2, signed),
        [] | ["int"] => integer(4, signed),
        ["long"] | ["int", "long"] | ["long", "long"] | ["int", "long", "long"] => {
            integer(8, signed)
        }
        ["__int128"] => integer(16, signed),
        _ => return None,
    })
}
