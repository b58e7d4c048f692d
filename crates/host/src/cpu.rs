//! All that differs between CPUs. Registers go by their DWARF numbers.

#[cfg(any(test, target_arch = "aarch64"))]
mod a64;
#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ops::Range;

#[cfg(target_arch = "aarch64")]
pub use aarch64::Aarch64 as Native;
#[cfg(target_arch = "x86_64")]
pub use x86_64::X86_64 as Native;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("warpstep builds for x86_64 and aarch64 only");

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
    /// A return, a jump through a register or memory, or the start of an [`AtomicSequence`].
    Indirect,
    /// It may block until another thread acts.
    SystemCall,
}

#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
}

/// Instructions that start over whenever a thread stops among them.
#[derive(Debug, PartialEq, Eq)]
pub struct AtomicSequence {
    pub inside: Range<u64>,
    pub exits: Vec<u64>,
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
    /// A pointer to it is passed instead, as the next argument.
    PointedAt,
}

pub trait Cpu {
    const NAME: &str;
    const TRAP: &[u8];
    /// How far past a trap the program counter is once it has fired.
    const TRAP_ADVANCE: u64;
    /// The `si_code` of a trap's signal.
    const TRAP_CODE: i32;
    const MAX_INSTRUCTION: usize;
    const PC: RegisterNumber;
    const STACK_POINTER: RegisterNumber;
    const FRAME_POINTER: RegisterNumber;
    /// Where a call leaves its return address, if that is not on the stack.
    const LINK: Option<RegisterNumber>;
    const THREAD_POINTER: RegisterNumber;
    /// How far past the thread pointer the pointer to the dynamic thread vector is.
    const THREAD_VECTOR_OFFSET: u64;
    /// Those that a call leaves as they were.
    const PRESERVED: &[RegisterNumber];
    /// For integers and pointers.
    const ARGUMENTS: &[RegisterNumber];
    const RESULT: RegisterNumber;
    /// Says where to put a large result, if no first argument does.
    const RESULT_ADDRESS: Option<RegisterNumber>;
    /// The bits of a return address that hold its signature.
    const SIGNATURE_MASK: Option<RegisterNumber>;
    /// In the order of `info registers`.
    const GENERAL: &[(&str, RegisterNumber)];

    fn register_place(register: RegisterNumber) -> Option<RegisterPlace>;
    /// Whether the bytes start with any trap, ours or not.
    fn is_trap(bytes: &[u8]) -> bool;
    /// The one that an address is in. `word` reads the code.
    fn atomic_sequence(address: u64, word: &dyn Fn(u64) -> Option<u32>) -> Option<AtomicSequence>;
    /// If the code returns from a signal's handler, and the unwind tables can't be trusted to say
    /// so: how far above the stack pointer each of the interrupted registers is.
    fn signal_frame(code: &dyn Fn() -> Option<u64>) -> Option<Vec<(RegisterNumber, u64)>>;
    /// `None` if the bytes are no instruction.
    fn decode(bytes: &[u8], address: u64) -> Option<Instruction>;
    fn disassemble(bytes: &[u8], address: u64) -> String;
    /// Whether the thread was stopped inside a system call, which it will make again.
    fn is_in_system_call(registers: &Registers) -> bool;
    /// Right after a call: how far below the caller's stack pointer its return address is.
    fn return_address_depth() -> u64;
    /// For an argument that is made of integers and pointers.
    fn next_argument(size: usize, taken: &mut ArgumentsTaken) -> ArgumentPlace;
    /// `parts` is empty if it is large or not trivial to copy. `None` if its place is not known.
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
