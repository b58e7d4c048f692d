//! A parsed PTX module. Names borrow from its text.

#[derive(Debug, Default)]
pub struct Module<'a> {
    /// 90 for `sm_90`.
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    /// Each alias with the function that it stands for.
    pub aliases: Vec<(&'a str, &'a str)>,
    pub files: Vec<(u32, Vec<u8>)>,
    pub sections: Vec<Section<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Register,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Private,
    Visible,
    Extern,
}

#[derive(Debug, Clone)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub linkage: Linkage,
    pub is_managed: bool,
    /// Of one element, without its dot.
    pub ty: &'a str,
    pub element_size: u64,
    pub size: u64,
    pub alignment: u64,
    /// `%r<5>` declares `%r0` to `%r4`.
    pub numbered: Option<u32>,
    /// The first elements; the rest are zero.
    pub initial: Vec<Operand<'a>>,
}

#[derive(Debug, Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// Such as `.maxntid`, each with its numbers.
    pub directives: Vec<(&'a str, Vec<u64>)>,
    /// `None` for a declaration.
    pub body: Option<Vec<Statement<'a>>>,
}

#[derive(Debug)]
pub enum Statement<'a> {
    /// `{` and `}`, which always balance.
    Open,
    Close,
    Variable(Box<Variable<'a>>),
    Label(&'a str),
    /// A named list of labels, for `brx.idx`.
    Targets(&'a str, Vec<&'a str>),
    Location(Location<'a>),
    Instruction(Instruction<'a>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: u32,
    /// 0 for code that belongs to no line.
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Location<'a> {
    pub position: Position,
    pub inlined: Option<Inlined<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Inlined<'a> {
    /// The callee's name, as a label of `.debug_str` and an offset.
    pub name: (&'a str, i64),
    pub call: Position,
}

#[derive(Debug)]
pub struct Instruction<'a> {
    /// A [`Operand::Name`] or an [`Operand::Not`].
    pub guard: Option<Operand<'a>>,
    /// With its modifiers, as in `ld.param.u32`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
    /// Where it is in the module's text.
    pub span: std::ops::Range<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, plus an offset.
    Name(&'a str, i64),
    /// `!p`
    Not(&'a str),
    /// `p|q`
    Pair(&'a str, &'a str),
    Integer(i64),
    Single(f32),
    Double(f64),
    /// `{a, b}`, or `(a, b)` in a call.
    List(Vec<Operand<'a>>),
    /// `[a]`, or `[texture, {x, y}]`.
    Address(Vec<Operand<'a>>),
    /// `0xff00(a)` in an initialiser: the byte of `a` that the mask picks.
    Byte(u64, Box<Operand<'a>>),
    /// Something that this parser does not know. Only running it is an error.
    Unknown,
}

/// A section of DWARF.
#[derive(Debug, Default)]
pub struct Section<'a> {
    pub name: &'a str,
    pub bytes: Vec<u8>,
    pub labels: Vec<(&'a str, usize)>,
    pub references: Vec<Reference<'a>>,
}

/// Bytes of a section that are to hold `name + addend - minus`.
#[derive(Debug, Clone, Copy)]
pub struct Reference<'a> {
    pub offset: usize,
    pub size: usize,
    pub name: &'a str,
    pub addend: i64,
    pub minus: Option<&'a str>,
}

/// In bytes, for a type's name without its dot.
pub fn size_of_type(name: &str) -> Option<u64> {
    Some(match name {
        "pred" | "b8" | "u8" | "s8" => 1,
        "b16" | "u16" | "s16" | "f16" | "bf16" => 2,
        "b32" | "u32" | "s32" | "f32" | "f16x2" | "bf16x2" | "tf32" | "s16x2" | "u16x2" => 4,
        "b64" | "u64" | "s64" | "f64" | "texref" | "surfref" | "samplerref" => 8,
        "b128" => 16,
        _ => return None,
    })
}
