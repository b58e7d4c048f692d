//! A fatbin's PTX modules, linked and decoded.

mod link;

use std::collections::HashMap;
use std::ops::Range;

pub use link::{Symbol, Symbols, link};

use crate::code::{Op, Row};

#[derive(Default)]
pub struct Program {
    /// Among the loaded ones. It decides the addresses of the code.
    pub number: usize,
    pub architecture: u32,
    pub ops: Vec<Op>,
    pub constants: Vec<Row>,
    /// For each operation.
    pub origins: Vec<Origin>,
    /// In the order of their code.
    pub functions: Vec<Function>,
    pub kernels: HashMap<String, u32>,
    /// The addresses of those in global and constant memory.
    pub variables: HashMap<String, Range<u64>>,
    /// What they hold at first, where that is not zeros.
    pub initial: Vec<(u64, Vec<u8>)>,
    /// Those of `functions` index this too.
    pub shared: Vec<SharedVariable>,
    /// Where `extern __shared__` arrays start.
    pub dynamic_shared: u32,
    /// One for each module.
    pub texts: Vec<String>,
}

/// The instruction that an operation came from.
#[derive(Clone)]
pub struct Origin {
    pub span: Range<u32>,
    /// The first operation of the same source line, or of the instruction if it has none.
    pub line: u32,
}

#[derive(Clone)]
pub struct SharedVariable {
    pub name: String,
    pub range: Range<u32>,
}

/// Its frame is both its registers and its local memory, with one word of each lane in a row.
#[derive(Default)]
pub struct Function {
    pub name: String,
    pub module: usize,
    pub code: Range<u32>,
    pub is_kernel: bool,
    /// It is not the user's, so its caller gets the blame for what it does.
    pub is_library: bool,
    /// In bytes: of the frame or, for a kernel, of its launch's parameters.
    pub parameters: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
    /// The frame starts with what can be addressed.
    pub local_bytes: u32,
    pub frame_rows: u32,
    /// For a kernel, these include the variables of all that it calls.
    pub shared: Vec<usize>,
    pub callees: Vec<u32>,
    pub calls_indirectly: bool,
    pub max_threads: Option<u64>,
    pub required_block: Option<Vec<u64>>,
    pub needs_cluster: bool,
}

impl Program {
    /// The index of the function that holds an operation.
    pub fn function_at(&self, pc: u32) -> Option<u32> {
        let index = self.functions.partition_point(|function| function.code.end <= pc);
        (index < self.functions.len()).then_some(index as u32)
    }

    pub fn function(&self, index: u32) -> &Function {
        &self.functions[index as usize]
    }

    pub fn address(&self, pc: u32) -> u64 {
        crate::addresses::code(self.number, pc)
    }

    pub fn line(&self, pc: u32) -> u32 {
        self.origins[pc as usize].line
    }

    /// The instruction's text, on one line.
    pub fn text(&self, pc: u32) -> Option<String> {
        let (span, function) = (&self.origins.get(pc as usize)?.span, self.function_at(pc)?);
        let text =
            &self.texts[self.function(function).module][span.start as usize..span.end as usize];
        Some(if text.is_empty() {
            "ret".to_owned()
        } else {
            Vec::from_iter(text.split_whitespace()).join(" ")
        })
    }

    pub fn static_shared_bytes(&self, kernel: &Function) -> u64 {
        kernel.shared.iter().map(|&index| self.shared[index].range.len() as u64).sum()
    }
}
