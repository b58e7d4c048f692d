use serde::{Deserialize, Serialize};

/// A value as a tree. The leaves are written in C++; the layout is the front end's business.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Scalar(String),
    /// `type_name` is given where the text alone would not tell what is pointed at.
    Pointer {
        type_name: Option<String>,
        text: String,
    },
    Reference {
        address: u64,
        target: Box<Value>,
    },
    Record(Vec<Field>),
    /// `truncated` if more elements follow than the limit lets through.
    Array {
        runs: Vec<Run>,
        truncated: bool,
    },
    /// Left out for brevity, or because it is nested too deeply.
    Elided,
    OptimizedOut,
    /// It could not be read, for this reason.
    Unavailable(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// A base class has its type's name, and an anonymous member none.
    pub name: String,
    pub is_base: bool,
    pub value: Value,
}

/// `count` equal elements in a row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub value: Value,
    pub count: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Natural,
    Hex,
    /// Hexadecimal, padded with zeros to the value's size.
    PaddedHex,
    Octal,
    Binary,
    Signed,
    Unsigned,
    Character,
    Float,
    Address,
}
