//! DWARF expressions. gimli's evaluator can't serve: a cubin's register numbers are the names of
//! PTX registers, and far wider than its 16 bits.

use gimli::{AttributeValue, DwAt, DwOp, Reader, constants as dw};

use crate::dwarf::Entry;
use crate::{Bytes, FileAddr, Slice, slice};

/// Expressions may branch backwards.
const MAX_OPERATIONS: usize = 10_000;

/// On the host a DWARF number. In a cubin a PTX register's name as big-endian ASCII, or in its
/// call frames a hardware register.
pub type RegisterNumber = u128;

/// Why a value can't be had.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("value has been optimized out")]
    OptimizedOut,
    #[error("{0}")]
    Because(String),
}

impl From<gimli::Error> for Unavailable {
    fn from(error: gimli::Error) -> Self {
        crate::Error::from(error).into()
    }
}

impl From<crate::Error> for Unavailable {
    fn from(error: crate::Error) -> Self {
        Self::Because(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Unavailable>;

/// The frame in which an expression is evaluated.
pub trait Context {
    /// The low 64 bits.
    fn register(&self, register: RegisterNumber) -> Result<u64>;
    fn memory(&self, address: u64, size: usize) -> Result<u64>;
    fn frame_base(&self) -> Result<u64>;
    fn frame_address(&self) -> Result<u64>;
    fn run_time_address(&self, address: FileAddr) -> u64;
    fn thread_local_address(&self, offset: u64) -> Result<u64>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Memory(u64),
    Register(RegisterNumber),
    Value(Vec<u8>),
    Missing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Whole(Part),
    /// Each with its size in bytes.
    Pieces(Vec<(Part, u64)>),
}

#[derive(Clone)]
pub struct Expression {
    code: Bytes,
    /// Holds the address table that the code may refer to. Call frames have none.
    owner: Option<Entry>,
}

impl Expression {
    pub(crate) fn standalone(code: &[u8]) -> Self {
        Self { code: Bytes::new(code.into(), gimli::LittleEndian), owner: None }
    }

    /// An attribute's expression, or that of its list which covers `pc`.
    pub(crate) fn of(
        entry: &Entry,
        name: DwAt,
        pc: Option<FileAddr>,
    ) -> crate::Result<Option<Self>> {
        let with =
            |code: gimli::Expression<Bytes>| Self { code: code.0, owner: Some(entry.clone()) };
        let list = match entry.attribute(name) {
            None => None,
            Some(AttributeValue::Exprloc(code)) => return Ok(Some(with(code))),
            Some(other) => entry.dwarf.sections.attr_locations(&entry.unit.raw, other)?,
        };
        let (Some(mut list), Some(pc)) = (list, pc) else { return Ok(None) };
        while let Some(item) = list.next()? {
            if (item.range.begin..item.range.end).contains(&pc.0) {
                return Ok(Some(with(item.data)));
            }
        }
        Ok(None)
    }

    pub(crate) fn is_fixed_address(&self) -> bool {
        matches!(
            self.code.bytes().first().copied().map(DwOp),
            Some(dw::DW_OP_addr | dw::DW_OP_addrx)
        )
    }

    /// `initial` is pushed first, as a call frame's rules require.
    pub fn evaluate(&self, context: &dyn Context, initial: Option<u64>) -> Result<Location> {
        let code = slice(self.code.bytes());
        let stack = Vec::from_iter(initial);
        let mut machine = Machine { expression: self, context, code, stack, part: None };
        let mut pieces = Vec::new();
        for _ in 0..MAX_OPERATIONS {
            if machine.code.is_empty() {
                let whole = || Location::Whole(machine.take_part());
                return Ok(Some(pieces)
                    .filter(|p| !p.is_empty())
                    .map_or_else(whole, Location::Pieces));
            }
            match DwOp(machine.code.read_u8()?) {
                dw::DW_OP_piece => pieces.push((machine.take_part(), machine.code.read_uleb128()?)),
                operation => machine.execute(operation)?,
            }
        }
        Err(malformed())
    }

    /// For expressions that give a number: a frame base or a call frame's rule.
    pub fn address(&self, context: &dyn Context, initial: Option<u64>) -> Result<u64> {
        match self.evaluate(context, initial)? {
            Location::Whole(Part::Memory(address)) => Ok(address),
            Location::Whole(Part::Register(register)) => context.register(register),
            _ => Err(Unavailable::OptimizedOut),
        }
    }
}

fn malformed() -> Unavailable {
    crate::damaged("a location is malformed").into()
}

pub(crate) fn read_register_number(code: &mut Slice<'_>) -> gimli::Result<RegisterNumber> {
    let mut number = 0;
    for shift in (0..RegisterNumber::BITS).step_by(7) {
        let byte = code.read_u8()?;
        number |= RegisterNumber::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(gimli::Error::BadUnsignedLeb128)
}

struct Machine<'a> {
    expression: &'a Expression,
    context: &'a dyn Context,
    code: Slice<'a>,
    stack: Vec<u64>,
    /// Set once an operation has said that the value is not in memory.
    part: Option<Part>,
}

impl Machine<'_> {
    fn take_part(&mut self) -> Part {
        self.part.take().or_else(|| self.stack.pop().map(Part::Memory)).unwrap_or(Part::Missing)
    }

    fn pop(&mut self) -> Result<u64> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn peek(&self, depth: usize) -> Result<u64> {
        self.stack.iter().rev().nth(depth).copied().ok_or_else(malformed)
    }

    fn execute(&mut self, operation: DwOp) -> Result<()> {
        match operation {
            dw::DW_OP_nop | dw::DW_OP_GNU_uninit => {}
            op if (dw::DW_OP_reg0..=dw::DW_OP_reg31).contains(&op) => {
                self.part = Some(Part::Register((op.0 - dw::DW_OP_reg0.0).into()));
            }
            dw::DW_OP_regx => {
                self.part = Some(Part::Register(read_register_number(&mut self.code)?))
            }
            dw::DW_OP_stack_value => {
                self.part = Some(Part::Value(self.pop()?.to_le_bytes().into()))
            }
            dw::DW_OP_implicit_value => {
                let size = self.code.read_uleb128()? as usize;
                self.part = Some(Part::Value(self.code.split(size)?.to_vec()));
            }
            dw::DW_OP_drop => drop(self.pop()?),
            dw::DW_OP_swap | dw::DW_OP_rot => {
                let count = if operation == dw::DW_OP_swap { 2 } else { 3 };
                let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
                self.stack[start..].rotate_right(1);
            }
            dw::DW_OP_skip | dw::DW_OP_bra => {
                let distance = self.code.read_i16()?;
                if operation == dw::DW_OP_skip || self.pop()? != 0 {
                    let all = self.expression.code.bytes();
                    let target = (all.len() - self.code.len()).checked_add_signed(distance.into());
                    self.code = slice(target.and_then(|at| all.get(at..)).ok_or_else(malformed)?);
                }
            }
            _ => {
                let value = self.compute(operation)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    fn compute(&mut self, operation: DwOp) -> Result<u64> {
        let context = self.context;
        Ok(match operation {
            op if (dw::DW_OP_lit0..=dw::DW_OP_lit31).contains(&op) => {
                (op.0 - dw::DW_OP_lit0.0).into()
            }
            op if (dw::DW_OP_breg0..=dw::DW_OP_breg31).contains(&op) => {
                let base = context.register((op.0 - dw::DW_OP_breg0.0).into())?;
                base.wrapping_add_signed(self.code.read_sleb128()?)
            }
            dw::DW_OP_bregx => {
                let base = context.register(read_register_number(&mut self.code)?)?;
                base.wrapping_add_signed(self.code.read_sleb128()?)
            }
            dw::DW_OP_addr => context.run_time_address(FileAddr(self.code.read_u64()?)),
            dw::DW_OP_addrx => context.run_time_address(FileAddr(self.indexed()?)),
            dw::DW_OP_constx => self.indexed()?,
            dw::DW_OP_const1u => self.code.read_u8()?.into(),
            dw::DW_OP_const1s => self.code.read_i8()? as u64,
            dw::DW_OP_const2u => self.code.read_u16()?.into(),
            dw::DW_OP_const2s => self.code.read_i16()? as u64,
            dw::DW_OP_const4u => self.code.read_u32()?.into(),
            dw::DW_OP_const4s => self.code.read_i32()? as u64,
            dw::DW_OP_const8u | dw::DW_OP_const8s => self.code.read_u64()?,
            dw::DW_OP_constu => self.code.read_uleb128()?,
            dw::DW_OP_consts => self.code.read_sleb128()? as u64,
            dw::DW_OP_fbreg => context.frame_base()?.wrapping_add_signed(self.code.read_sleb128()?),
            dw::DW_OP_call_frame_cfa => context.frame_address()?,
            dw::DW_OP_form_tls_address | dw::DW_OP_GNU_push_tls_address => {
                context.thread_local_address(self.pop()?)?
            }
            dw::DW_OP_dup => self.peek(0)?,
            dw::DW_OP_over => self.peek(1)?,
            dw::DW_OP_pick => {
                let depth = self.code.read_u8()?;
                self.peek(depth.into())?
            }
            dw::DW_OP_deref => context.memory(self.pop()?, 8)?,
            dw::DW_OP_deref_size => {
                context.memory(self.pop()?, self.code.read_u8()?.min(8).into())?
            }
            dw::DW_OP_plus_uconst => self.pop()?.wrapping_add(self.code.read_uleb128()?),
            dw::DW_OP_abs => (self.pop()? as i64).unsigned_abs(),
            dw::DW_OP_neg => self.pop()?.wrapping_neg(),
            dw::DW_OP_not => !self.pop()?,
            // The value is in no place now: it would have to be worked out from the caller.
            dw::DW_OP_entry_value
            | dw::DW_OP_GNU_entry_value
            | dw::DW_OP_GNU_parameter_ref
            | dw::DW_OP_implicit_pointer
            | dw::DW_OP_GNU_implicit_pointer => return Err(Unavailable::OptimizedOut),
            _ => {
                let apply = binary(operation).ok_or_else(|| {
                    Unavailable::Because(format!(
                        "its location needs {operation}, which is not supported"
                    ))
                })?;
                let (right, left) = (self.pop()? as i64, self.pop()? as i64);
                apply(left, right).ok_or_else(malformed)? as u64
            }
        })
    }

    fn indexed(&mut self) -> Result<u64> {
        let owner = self.expression.owner.as_ref().ok_or_else(malformed)?;
        let index = gimli::DebugAddrIndex(self.code.read_uleb128()? as usize);
        Ok(owner.dwarf.sections.address(&owner.unit.raw, index)?)
    }
}

fn binary(operation: DwOp) -> Option<fn(i64, i64) -> Option<i64>> {
    fn count(bits: i64) -> u32 {
        (bits as u64).min(64) as u32
    }
    Some(match operation {
        dw::DW_OP_and => |a, b| Some(a & b),
        dw::DW_OP_or => |a, b| Some(a | b),
        dw::DW_OP_xor => |a, b| Some(a ^ b),
        dw::DW_OP_plus => |a, b| Some(a.wrapping_add(b)),
        dw::DW_OP_minus => |a, b| Some(a.wrapping_sub(b)),
        dw::DW_OP_mul => |a, b| Some(a.wrapping_mul(b)),
        dw::DW_OP_div => i64::checked_div,
        dw::DW_OP_mod => |a, b| Some((a as u64).checked_rem(b as u64)? as i64),
        dw::DW_OP_shl => |a, b| Some(a.unbounded_shl(count(b))),
        dw::DW_OP_shr => |a, b| Some((a as u64).unbounded_shr(count(b)) as i64),
        dw::DW_OP_shra => |a, b| Some(a.unbounded_shr(count(b))),
        dw::DW_OP_eq => |a, b| Some((a == b).into()),
        dw::DW_OP_ne => |a, b| Some((a != b).into()),
        dw::DW_OP_lt => |a, b| Some((a < b).into()),
        dw::DW_OP_le => |a, b| Some((a <= b).into()),
        dw::DW_OP_gt => |a, b| Some((a > b).into()),
        dw::DW_OP_ge => |a, b| Some((a >= b).into()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    struct Fixed;

    impl Context for Fixed {
        fn register(&self, register: RegisterNumber) -> Result<u64> {
            Ok((register as u64).wrapping_mul(100))
        }
        fn memory(&self, address: u64, _: usize) -> Result<u64> {
            Ok(!address)
        }
        fn frame_base(&self) -> Result<u64> {
            Ok(1000)
        }
        fn frame_address(&self) -> Result<u64> {
            Ok(2000)
        }
        fn run_time_address(&self, address: FileAddr) -> u64 {
            address.0
        }
        fn thread_local_address(&self, offset: u64) -> Result<u64> {
            Ok(offset)
        }
    }

    fn evaluate(code: &[u8]) -> Result<Location> {
        Expression::standalone(code).evaluate(&Fixed, None)
    }

    #[test]
    fn known_locations() {
        let whole = |part| Ok(Location::Whole(part));
        assert_eq!(evaluate(&[0x90, 179, 204, 149, 1]), whole(Part::Register(0x256633)));
        assert_eq!(evaluate(&[0x91, 0x60, 0x96, 0x96, 0x23, 16]), whole(Part::Memory(984)));
        assert_eq!(evaluate(&[]), whole(Part::Missing));
        assert_eq!(
            evaluate(&[0x53, 0x93, 4, 0x93, 2]),
            Ok(Location::Pieces(vec![(Part::Register(3), 4), (Part::Missing, 2)]))
        );
    }

    #[test]
    fn an_endless_loop_is_refused() {
        assert_eq!(evaluate(&[0x2f, 0xfd, 0xff]), Err(malformed()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_code_ends_the_same_way_twice(code in prop::collection::vec(3u8..0xa2, 0..24)) {
            let code = [&[0x31, 0x30, 0x3f], &code[..]].concat();
            prop_assert_eq!(evaluate(&code), evaluate(&code));
        }
    }
}
