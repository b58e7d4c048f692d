use std::mem::offset_of;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Mnemonic};
use libc::{user_fpregs_struct, user_regs_struct as General};

use super::{
    ArgumentPlace, ArgumentsTaken, AtomicSequence, Cpu, Flow, Instruction, RegisterNumber,
    RegisterPlace, Registers, ResultPart, ResultPlace,
};

pub struct X86_64;

const RAX: RegisterNumber = 0;
const RDX: RegisterNumber = 1;
const XMM0: RegisterNumber = 17;
const ST0: RegisterNumber = 33;

/// By DWARF number.
const GENERAL_OFFSETS: [usize; 17] = [
    offset_of!(General, rax),
    offset_of!(General, rdx),
    offset_of!(General, rcx),
    offset_of!(General, rbx),
    offset_of!(General, rsi),
    offset_of!(General, rdi),
    offset_of!(General, rbp),
    offset_of!(General, rsp),
    offset_of!(General, r8),
    offset_of!(General, r9),
    offset_of!(General, r10),
    offset_of!(General, r11),
    offset_of!(General, r12),
    offset_of!(General, r13),
    offset_of!(General, r14),
    offset_of!(General, r15),
    offset_of!(General, rip),
];

fn decode(bytes: &[u8], address: u64) -> iced_x86::Instruction {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}

impl Cpu for X86_64 {
    const NAME: &str = "x86_64";
    const TRAP: &[u8] = &[0xcc];
    const TRAP_ADVANCE: u64 = 1;
    const TRAP_CODE: i32 = libc::SI_KERNEL;
    const MAX_INSTRUCTION: usize = 15;
    const PC: RegisterNumber = 16;
    const STACK_POINTER: RegisterNumber = 7;
    const FRAME_POINTER: RegisterNumber = 6;
    const LINK: Option<RegisterNumber> = None;
    const THREAD_POINTER: RegisterNumber = 58;
    const THREAD_VECTOR_OFFSET: u64 = 8;
    const PRESERVED: &[RegisterNumber] = &[3, 6, 12, 13, 14, 15, 58];
    const ARGUMENTS: &[RegisterNumber] = &[5, 4, RDX, 2, 8, 9];
    const RESULT: RegisterNumber = RAX;
    const RESULT_ADDRESS: Option<RegisterNumber> = None;
    const SIGNATURE_MASK: Option<RegisterNumber> = None;
    #[rustfmt::skip]
    const GENERAL: &[(&str, RegisterNumber)] = &[
        ("rax", 0), ("rbx", 3), ("rcx", 2), ("rdx", 1), ("rsi", 4), ("rdi", 5), ("rbp", 6),
        ("rsp", 7), ("r8", 8), ("r9", 9), ("r10", 10), ("r11", 11), ("r12", 12), ("r13", 13),
        ("r14", 14), ("r15", 15), ("rip", 16), ("eflags", 49), ("fs_base", 58),
    ];

    fn register_place(register: RegisterNumber) -> Option<RegisterPlace> {
        let general = |at: usize| RegisterPlace {
            set: libc::NT_PRSTATUS,
            set_size: size_of::<General>(),
            bytes: at..at + 8,
        };
        let wide = |first: usize, index: RegisterNumber| {
            let at = first + 16 * usize::from(index);
            RegisterPlace {
                set: libc::NT_FPREGSET,
                set_size: size_of::<user_fpregs_struct>(),
                bytes: at..at + 16,
            }
        };
        Some(match register {
            ..XMM0 => general(GENERAL_OFFSETS[usize::from(register)]),
            XMM0..ST0 => wide(offset_of!(user_fpregs_struct, xmm_space), register - XMM0),
            ST0..=40 => wide(offset_of!(user_fpregs_struct, st_space), register - ST0),
            49 => general(offset_of!(General, eflags)),
            58 => general(offset_of!(General, fs_base)),
            _ => return None,
        })
    }

    fn is_trap(bytes: &[u8]) -> bool {
        bytes.starts_with(Self::TRAP)
    }

    fn atomic_sequence(_: u64, _: &dyn Fn(u64) -> Option<u32>) -> Option<AtomicSequence> {
        None
    }

    fn signal_frame(_: &dyn Fn() -> Option<u64>) -> Option<Vec<(RegisterNumber, u64)>> {
        None
    }

    fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
        let instruction = Some(decode(bytes, address)).filter(|decoded| !decoded.is_invalid())?;
        let branch =
            |conditional| Flow::Branch { target: instruction.near_branch_target(), conditional };
        let flow = match instruction.flow_control() {
            _ if instruction.mnemonic() == Mnemonic::Syscall => Flow::SystemCall,
            FlowControl::UnconditionalBranch => branch(false),
            FlowControl::ConditionalBranch => branch(true),
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::Return | FlowControl::IndirectBranch => Flow::Indirect,
            _ => Flow::Continues,
        };
        Some(Instruction { length: instruction.len() as u64, flow })
    }

    fn disassemble(bytes: &[u8], address: u64) -> String {
        let (mut formatter, mut text) = (GasFormatter::new(), String::new());
        let options = formatter.options_mut();
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_small_hex_numbers_in_decimal(false);
        options.set_first_operand_char_index(7);
        formatter.format(&decode(bytes, address), &mut text);
        text
    }

    fn is_in_system_call(registers: &Registers) -> bool {
        // The kernel's private ERESTART* codes.
        registers.word(offset_of!(General, orig_rax)) as i64 >= 0
            && (-516..=-512).contains(&(registers.word(offset_of!(General, rax)) as i64))
    }

    fn return_address_depth() -> u64 {
        8
    }

    fn next_argument(size: usize, taken: &mut ArgumentsTaken) -> ArgumentPlace {
        let words = size.div_ceil(8);
        if let Some(registers) =
            Self::ARGUMENTS[taken.registers..].get(..words).filter(|_| words <= 2)
        {
            taken.registers += words;
            return ArgumentPlace::Registers(registers);
        }
        let offset = Self::return_address_depth() + taken.stack_bytes;
        taken.stack_bytes += 8 * words as u64;
        ArgumentPlace::Stack(offset)
    }

    fn result_place(size: u64, parts: &[ResultPart]) -> Option<ResultPlace> {
        if size > 16 || parts.iter().any(|part| part.offset % part.size.max(1) != 0) {
            return Some(ResultPlace::PointedAt(RAX));
        }
        if parts.iter().any(|part| part.is_float && part.size > 8) {
            return (parts.len() == 1).then(|| ResultPlace::Registers(vec![(ST0, 16)]));
        }
        let (mut integers, mut floats) = ([RAX, RDX].into_iter(), [XMM0, XMM0 + 1].into_iter());
        let register_for = |start: u64| {
            let mut within =
                parts.iter().filter(|p| p.offset < start + 8 && start < p.offset + p.size);
            let pool = if within.all(|part| part.is_float) { &mut floats } else { &mut integers };
            Some((pool.next()?, (size - start).min(8) as usize))
        };
        (0..size).step_by(8).map(register_for).collect::<Option<_>>().map(ResultPlace::Registers)
    }
}
