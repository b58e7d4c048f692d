use libc::{user_fpsimd_struct, user_regs_struct};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::{
    ArgumentPlace, ArgumentsTaken, AtomicSequence, Cpu, Flow, Instruction, RegisterNumber,
    RegisterPlace, Registers, ResultPart, ResultPlace, a64,
};

pub struct Aarch64;

const V0: RegisterNumber = 64;
/// DWARF has no number for it.
const PAC_INSTRUCTION_MASK: RegisterNumber = 1000;
const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_PAC_MASK: i32 = 0x406;
/// `mov x8, #__NR_rt_sigreturn` and `svc #0`.
const SIGNAL_RETURN: u64 = 0xd400_0001_d280_1168;
/// A `siginfo_t`, the head of a `ucontext_t`, and the fault's address come before the registers.
const SIGNAL_REGISTERS: u64 = 128 + 176 + 8;

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().map(|word| u32::from_le_bytes(*word))
}

impl Cpu for Aarch64 {
    const NAME: &str = "aarch64";
    const TRAP: &[u8] = &0xd420_0000u32.to_le_bytes();
    const TRAP_ADVANCE: u64 = 0;
    const TRAP_CODE: i32 = libc::TRAP_BRKPT;
    const MAX_INSTRUCTION: usize = 4;
    const PC: RegisterNumber = 32;
    const STACK_POINTER: RegisterNumber = 31;
    const FRAME_POINTER: RegisterNumber = 29;
    const LINK: Option<RegisterNumber> = Some(30);
    const THREAD_POINTER: RegisterNumber = 36;
    const THREAD_VECTOR_OFFSET: u64 = 0;
    const PRESERVED: &[RegisterNumber] =
        &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 36, 72, 73, 74, 75, 76, 77, 78, 79];
    const ARGUMENTS: &[RegisterNumber] = &[0, 1, 2, 3, 4, 5, 6, 7];
    const RESULT: RegisterNumber = 0;
    const RESULT_ADDRESS: Option<RegisterNumber> = Some(8);
    const SIGNATURE_MASK: Option<RegisterNumber> = Some(PAC_INSTRUCTION_MASK);
    #[rustfmt::skip]
    const GENERAL: &[(&str, RegisterNumber)] = &[
        ("x0", 0), ("x1", 1), ("x2", 2), ("x3", 3), ("x4", 4), ("x5", 5), ("x6", 6),
        ("x7", 7), ("x8", 8), ("x9", 9), ("x10", 10), ("x11", 11), ("x12", 12), ("x13", 13),
        ("x14", 14), ("x15", 15), ("x16", 16), ("x17", 17), ("x18", 18), ("x19", 19), ("x20", 20),
        ("x21", 21), ("x22", 22), ("x23", 23), ("x24", 24), ("x25", 25), ("x26", 26), ("x27", 27),
        ("x28", 28), ("x29", 29), ("x30", 30),
        ("sp", 31), ("pc", 32), ("cpsr", 33), ("tpidr", 36),
    ];

    fn register_place(register: RegisterNumber) -> Option<RegisterPlace> {
        let (set, set_size, index, size) = match register {
            ..=33 => (libc::NT_PRSTATUS, size_of::<user_regs_struct>(), register, 8),
            Self::THREAD_POINTER => (NT_ARM_TLS, 8, 0, 8),
            V0..96 => (libc::NT_FPREGSET, size_of::<user_fpsimd_struct>(), register - V0, 16),
            PAC_INSTRUCTION_MASK => (NT_ARM_PAC_MASK, 16, 1, 8),
            _ => return None,
        };
        let start = usize::from(index) * size;
        Some(RegisterPlace { set, set_size, bytes: start..start + size })
    }

    fn is_trap(bytes: &[u8]) -> bool {
        word(bytes).is_some_and(|word| word & 0xffe0_001f == 0xd420_0000)
    }

    fn atomic_sequence(address: u64, word: &dyn Fn(u64) -> Option<u32>) -> Option<AtomicSequence> {
        a64::atomic_sequence(address, word)
    }

    fn signal_frame(code: &dyn Fn() -> Option<u64>) -> Option<Vec<(RegisterNumber, u64)>> {
        let place = |register| (register, SIGNAL_REGISTERS + 8 * u64::from(register));
        (code()? == SIGNAL_RETURN).then(|| (0..=33).map(place).collect())
    }

    fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
        let word = word(bytes)?;
        let flow = if a64::exclusive(word) == Some(true) {
            Flow::Indirect
        } else {
            a64::flow(word, address)
        };
        Some(Instruction { length: 4, flow })
    }

    fn disassemble(bytes: &[u8], address: u64) -> String {
        let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(bytes)) else {
            return format!(".inst {:#010x}", word(bytes).unwrap_or(0));
        };
        let text = instruction.to_string();
        // The library writes a target as `$+0x10`. Without its link bit, `bl` is `b`.
        let as_branch = |word| if text.starts_with("bl ") { word & !(1 << 31) } else { word };
        match (text.split_once('$'), word(bytes).map(|word| a64::flow(as_branch(word), address))) {
            (Some((start, _)), Some(Flow::Branch { target, .. })) => format!("{start}{target:#x}"),
            _ => text,
        }
    }

    fn is_in_system_call(_: &Registers) -> bool {
        // The kernel has put the thread back at its `svc` before it stops.
        false
    }

    fn return_address_depth() -> u64 {
        0
    }

    fn next_argument(size: usize, taken: &mut ArgumentsTaken) -> ArgumentPlace {
        let words = size.div_ceil(8);
        if words > 2 {
            return ArgumentPlace::PointedAt;
        }
        if let Some(registers) = Self::ARGUMENTS[taken.registers..].get(..words) {
            taken.registers += words;
            return ArgumentPlace::Registers(registers);
        }
        let offset = taken.stack_bytes;
        (taken.registers, taken.stack_bytes) = (Self::ARGUMENTS.len(), offset + 8 * words as u64);
        ArgumentPlace::Stack(offset)
    }

    fn result_place(size: u64, parts: &[ResultPart]) -> Option<ResultPlace> {
        let unit = parts.first().map_or(0, |part| part.size).max(1);
        let is_all_floats = size / unit <= 4
            && parts.iter().all(|part| part.is_float && part.size == unit)
            && (0..size).step_by(unit as usize).all(|at| parts.iter().any(|it| it.offset == at));
        let (first, unit) = match size {
            _ if is_all_floats => (V0, unit),
            ..=16 => (0, 8),
            // The callee need not keep the address that it was given in x8.
            _ => return None,
        };
        let sizes = (0..size).step_by(unit as usize).map(|at| (size - at).min(unit) as usize);
        Some(ResultPlace::Registers((first..).zip(sizes).collect()))
    }
}
