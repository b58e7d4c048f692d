//! All that differs between CPUs. Registers go by their DWARF numbers.

#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
pub use x86_64::X86_64 as Native;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("warpstep builds for x86_64 only");

pub type RegisterNumber = u16;

/// The general registers, as the kernel lays them out.
#[derive(Clone)]
pub struct Registers(pub(crate) Vec<u8>);

/// Where a register is among the kernel's register sets.
pub struct RegisterPlace {
    pub(crate) set: i32,
    pub(crate) set_size: usize,
    pub(crate) bytes: Range<usize>,
}

/// What an instruction does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continues,
    Branch {
        target: u64,
        conditional: bool,
    },
    Call,
    /// A return, or a jump through a register or memory.
    Indirect,
    /// It may block until another thread acts.
    SystemCall,
}

#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
}

/// A number within a function's result.
pub struct ResultPart {
    pub offset: u64,
    pub size: u64,
    pub is_float: bool,
}

pub enum ResultPlace {
    /// The low bytes of each register, in order.
    Registers(Vec<(RegisterNumber, usize)>),
    /// In memory, at the address in the register.
    PointedAt(RegisterNumber),
}

/// How much the earlier arguments of a call have used.
#[derive(Default)]
pub struct ArgumentsTaken {
    registers: usize,
    stack_bytes: u64,
}

pub enum ArgumentPlace {
    Registers(&'static [RegisterNumber]),
    /// So far above the stack pointer, at the function's start.
    Stack(u64),
}

pub trait Cpu {
    const NAME: &str;
    const TRAP: &[u8];
    /// How far past a trap the program counter is once it has fired.
    const TRAP_ADVANCE: u64;
    const MAX_INSTRUCTION: usize;
    const PC: RegisterNumber;
    const STACK_POINTER: RegisterNumber;
    const FRAME_POINTER: RegisterNumber;
    /// For integers and pointers.
    const ARGUMENTS: &[RegisterNumber];
    const RESULT: RegisterNumber;
    /// In the order of `info registers`.
    const GENERAL: &[(&str, RegisterNumber)];

    fn register_place(register: RegisterNumber) -> Option<RegisterPlace>;
    /// Whether a call leaves it as it was.
    fn is_preserved(register: RegisterNumber) -> bool;
    /// `None` if the bytes are no instruction.
    fn decode(bytes: &[u8], address: u64) -> Option<Instruction>;
    fn disassemble(bytes: &[u8], address: u64) -> String;
    /// Whether the thread was stopped inside a system call, which it will make again.
    fn is_in_system_call(registers: &Registers) -> bool;
    /// Where the pointer to the thread's dynamic thread vector is.
    fn thread_vector_slot(registers: &Registers) -> u64;
    /// Right after a call: how far below the caller's stack pointer its return address is.
    fn return_address_depth() -> u64;
    /// For an argument that is made of integers and pointers.
    fn next_argument(size: usize, taken: &mut ArgumentsTaken) -> ArgumentPlace;
    /// For a result that is trivial to copy. `None` if its place is not known.
    fn result_place(size: u64, parts: &[ResultPart]) -> Option<ResultPlace>;
}

impl Registers {
    /// `None` if it is not a general register.
    pub fn get(&self, register: RegisterNumber) -> Option<u64> {
        let place =
            Native::register_place(register).filter(|place| place.set == libc::NT_PRSTATUS)?;
        Some(self.word(place.bytes.start))
    }

    pub(crate) fn set(&mut self, register: RegisterNumber, value: u64) {
        if let Some(place) = Native::register_place(register) {
            self.0[place.bytes].copy_from_slice(&value.to_ne_bytes());
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(Native::PC).unwrap_or(0)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(Native::STACK_POINTER).unwrap_or(0)
    }

    fn word(&self, offset: usize) -> u64 {
        self.0[offset..].first_chunk().map_or(0, |word| u64::from_ne_bytes(*word))
    }
}
