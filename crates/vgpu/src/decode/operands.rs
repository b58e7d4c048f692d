//! Finds the rows that operands stand for, and emits the operations that take them in order.

use std::collections::HashMap;

use ptx::syntax::Operand;

use super::form::{Form, Kind, Type};
use super::frame::Named;
use super::{Decoder, Result, UNKNOWN, Unsupported};
use crate::code::{Code, LANES, Other, Row, Scalar, Slot, Special, Wide, relation};
use crate::float::{Format, NEAREST};
use crate::program::{Program, Symbol};
use crate::{lanes, model};

/// Numbers, each in every lane of two rows.
#[derive(Default)]
pub struct Constants {
    values: Vec<u64>,
    slots: HashMap<u64, Slot>,
    /// Values that are to be the addresses of functions, which may not be decoded yet.
    functions: HashMap<u32, Slot>,
}

impl Constants {
    fn add(values: &mut Vec<u64>, value: u64) -> Slot {
        values.push(value);
        Slot(Slot::CONSTANT + 2 * (values.len() as u32 - 1))
    }

    pub fn of(&mut self, value: u64) -> Slot {
        *self.slots.entry(value).or_insert_with(|| Self::add(&mut self.values, value))
    }

    pub fn finish(mut self, program: &mut Program) {
        for (function, slot) in self.functions {
            self.values[slot.index() / 2] = program.address(program.function(function).code.start);
        }
        let rows = |value: u64| [value as u32, (value >> 32) as u32].map(|word| Row([word; LANES]));
        program.constants = self.values.into_iter().flat_map(rows).collect();
    }
}

/// The bits of a number, as this type has it.
pub fn literal(operand: &Operand<'_>, ty: Type) -> Option<u64> {
    Some(match (operand, ty.kind) {
        (&Operand::Integer(number), Kind::Predicate) => (number != 0).into(),
        (&Operand::Integer(number), Kind::Float(format @ (Format::Single | Format::Double))) => {
            format.of_integer(number.into(), NEAREST)
        }
        (&Operand::Integer(number), _) => ty.extend(number as u64),
        (&Operand::Single(number), Kind::Float(format)) if format != Format::Single => {
            format.rounded(number.into(), NEAREST)
        }
        (Operand::Single(number), _) => number.to_bits().into(),
        (&Operand::Double(number), Kind::Float(format)) => format.rounded(number, NEAREST),
        (Operand::Double(number), _) if ty.is_wide() => number.to_bits(),
        _ => return None,
    })
}

impl Decoder<'_> {
    pub(super) fn register(&self, operand: &Operand<'_>) -> Option<(Slot, u32)> {
        let Operand::Name(name, 0) = operand else { return None };
        if let Named::Register { slot, rows } = self.frame.find(name)? {
            Some((slot, rows))
        } else {
            None
        }
    }

    /// With the rows that it has.
    pub(super) fn sized_target(&self, operand: &Operand<'_>, ty: Type) -> Result<(Slot, u32)> {
        let sink = (*operand == Operand::Name("_", 0)).then(|| (self.frame.sink(), 2));
        sink.or_else(|| self.register(operand))
            .filter(|(_, rows)| rows * 32 >= ty.bits)
            .ok_or(UNKNOWN)
    }

    pub(super) fn target(&self, operand: &Operand<'_>, ty: Type) -> Result<Slot> {
        Ok(self.sized_target(operand, ty)?.0)
    }

    /// The two of `a|b`. The second, a predicate, is the sink if there is none.
    pub(super) fn targets(&self, operand: &Operand<'_>, ty: Type) -> Result<(Slot, Slot)> {
        let &Operand::Pair(first, second) = operand else {
            return Ok((self.target(operand, ty)?, self.frame.sink()));
        };
        Ok((
            self.target(&Operand::Name(first, 0), ty)?,
            self.target(&Operand::Name(second, 0), Type::PREDICATE)?,
        ))
    }

    pub(super) fn symbol(&self, name: &str) -> Option<Symbol> {
        let (symbols, function) = (self.context.symbols, self.program.functions.len() as u32);
        symbols.within.get(&(function, name)).or(symbols.named.get(name)).copied()
    }

    pub(super) fn source(&mut self, operand: &Operand<'_>, ty: Type) -> Result<Slot> {
        let (name, offset) = match *operand {
            Operand::Name(name, offset) => (name, offset),
            Operand::Not(name) => {
                let sources = [self.source(&Operand::Name(name, 0), ty)?, self.constants.of(1)];
                return self.compute(Code::Xor, &sources);
            }
            _ => return Ok(self.constants.of(literal(operand, ty).ok_or(UNKNOWN)?)),
        };
        let address = match (self.frame.find(name), self.symbol(name)) {
            (Some(Named::Register { slot, rows }), _) if offset == 0 && rows * 32 >= ty.bits => {
                return Ok(slot);
            }
            (Some(Named::InFrame(bytes)), _) => {
                return self
                    .compute(Code::FrameAddress(bytes.start.wrapping_add(offset as u32)), &[]);
            }
            (Some(Named::KernelParameter(start)), _) => start.into(),
            (Some(_), _) => return Err(UNKNOWN),
            (_, Some(Symbol::Global(address))) => address,
            (_, Some(Symbol::DynamicShared)) => self.program.dynamic_shared.into(),
            (_, Some(Symbol::Shared(index))) => {
                self.function.shared.push(index);
                self.program.shared[index].range.start.into()
            }
            (_, Some(Symbol::Function(index))) => {
                let Constants { functions, values, .. } = self.constants;
                return Ok(*functions.entry(index).or_insert_with(|| Constants::add(values, 0)));
            }
            (None, None) => return self.special(name),
        };
        Ok(self.constants.of(address.wrapping_add_signed(offset)))
    }

    fn special(&mut self, name: &str) -> Result<Slot> {
        let (register, axis) = name.split_once('.').unwrap_or((name, "x"));
        let axis = ["x", "y", "z"].iter().position(|it| *it == axis).ok_or(UNKNOWN)?;
        let constant = |decoder: &mut Self, value: u32| Ok(decoder.constants.of(value.into()));
        let special = match register {
            "%tid" => return self.compute(Code::ThreadIndex(axis as u8), &[]),
            "%ntid" => Special::BlockDim(axis),
            // Each block is a cluster of its own.
            "%ctaid" | "%clusterid" => Special::BlockIndex(axis),
            "%nctaid" | "%nclusterid" => Special::GridDim(axis),
            "%cluster_ctaid" | "%cluster_ctarank" | "%is_explicit_cluster" => {
                return constant(self, 0);
            }
            "%cluster_nctaid" | "%cluster_nctarank" => return constant(self, 1),
            "%laneid" => Special::Lane,
            "%warpid" => Special::Warp,
            "%nwarpid" => return constant(self, model::WARPS_PER_SM),
            "%smid" => Special::Sm,
            "%nsmid" => return constant(self, model::SMS),
            "%gridid" => Special::Grid,
            "%lanemask_eq" => Special::LaneMask(relation::EQUAL),
            "%lanemask_lt" => Special::LaneMask(relation::LESS),
            "%lanemask_le" => Special::LaneMask(relation::LESS | relation::EQUAL),
            "%lanemask_gt" => Special::LaneMask(relation::GREATER),
            "%lanemask_ge" => Special::LaneMask(relation::GREATER | relation::EQUAL),
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock(0),
            "%clock_hi" | "%globaltimer_hi" => Special::Clock(32),
            // Cooperative groups find the grid's barrier, and their own shared memory, by these.
            "%envreg1" => Special::Workspace(32),
            "%envreg2" => Special::Workspace(0),
            "%reserved_smem_offset_1" => return constant(self, 64),
            "%dynamic_smem_size" => Special::DynamicSharedBytes,
            "%total_smem_size" | "%aggr_smem_size" => Special::TotalSharedBytes,
            _ if name.starts_with('%') => {
                return Err(Unsupported(Some(format!("the register `{name}`"))));
            }
            _ => {
                return Err(Unsupported(Some(format!(
                    "`{name}`, which no PTX of the program defines"
                ))));
            }
        };
        self.special_value(special)
    }

    pub(super) fn special_value(&mut self, special: Special) -> Result<Slot> {
        self.compute(Code::Other(Box::new(Other::Special(special))), &[])
    }

    /// With all 32 bits of its row specified.
    pub(super) fn extended(&mut self, operand: &Operand<'_>, ty: Type) -> Result<Slot> {
        let slot = self.source(operand, ty)?;
        if ty.bits >= 32 || slot.0 >= Slot::CONSTANT {
            return Ok(slot);
        }
        self.compute(Code::Extend { bits: ty.bits as u8, is_signed: ty.is_signed() }, &[slot])
    }

    /// Puts a value into a register, which may be wider than its type.
    pub(super) fn extend_into(&mut self, (target, rows): (Slot, u32), mut value: Slot, ty: Type) {
        if ty.bits < 32 {
            self.emit(
                Code::Extend { bits: ty.bits as u8, is_signed: ty.is_signed() },
                target,
                &[value],
            );
            value = target;
        }
        if rows > 1 && !ty.is_wide() {
            self.emit(Code::Widen { is_signed: ty.is_signed() }, target, &[value]);
        } else if value != target {
            self.copy(target, value, ty);
        }
    }

    pub(super) fn copy(&mut self, target: Slot, value: Slot, ty: Type) {
        self.emit(if ty.is_wide() { Code::Move64 } else { Code::Move }, target, &[value]);
    }

    /// The operands after the first, which must be as many as the types.
    pub(super) fn sources<const N: usize>(
        &mut self,
        form: &Form<'_>,
        types: [Type; N],
    ) -> Result<[(Slot, Type); N]> {
        if form.operands.len() != N + 1 {
            return Err(UNKNOWN);
        }
        let mut sources = types.map(|ty| (Slot(0), ty));
        for ((slot, ty), operand) in sources.iter_mut().zip(&form.operands[1..]) {
            *slot = self.source(operand, *ty)?;
        }
        Ok(sources)
    }

    /// For an instruction that is one vector operation.
    pub(super) fn vector<const N: usize>(
        &mut self,
        form: &Form<'_>,
        code: Code,
        result: Type,
        types: [Type; N],
    ) -> Result {
        let sources = self.sources(form, types)?.map(|(slot, _)| slot);
        self.emit(code, self.target(form.operand(0)?, result)?, &sources);
        Ok(())
    }

    /// For one that is a function of its sources' bits, each extended to 64 as its type says.
    pub(super) fn lanewise<const N: usize>(
        &mut self,
        form: &Form<'_>,
        result: Type,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result {
        let (sources, (target, rows)) =
            (self.sources(form, types)?, self.sized_target(form.operand(0)?, result)?);
        self.scalar(target, rows > 1, sources, move |values| result.extend(function(values)));
        Ok(())
    }

    pub(super) fn scalar<const N: usize>(
        &mut self,
        target: Slot,
        is_wide: bool,
        sources: [(Slot, Type); N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        let types = sources.map(|(_, ty)| ty);
        let compute = Box::new(move |rows: &mut [Wide], mask: u32| {
            for lane in lanes(mask) {
                rows[0][lane] =
                    function(std::array::from_fn(|at| types[at].extend(rows[at][lane])));
            }
        });
        let sources = sources.iter().map(|(slot, _)| *slot).collect();
        self.emit(Code::Scalar(Box::new(Scalar { sources, is_wide, compute })), target, &[]);
    }

    /// Into a temporary of 64 bits.
    pub(super) fn derive<const N: usize>(
        &mut self,
        sources: [(Slot, Type); N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Result<Slot> {
        let target = self.frame.temporary()?;
        self.scalar(target, true, sources, function);
        Ok(target)
    }
}
