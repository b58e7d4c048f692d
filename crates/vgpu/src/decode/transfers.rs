//! Moves, loads, stores and copies, and the address spaces that they name.

use ptx::syntax::Operand;

use super::form::{Form, Type};
use super::frame::Named;
use super::{Decoder, Result, UNKNOWN};
use crate::addresses::{LOCAL, PARAMETER, SHARED};
use crate::code::{Access, Address, Code, Other, Slot, Strength, Transfer};
use crate::program::Symbol;

pub const SCOPES: [&str; 4] = ["cta", "cluster", "gpu", "sys"];
const HINTS: [&str; 11] = ["weak", "ca", "cg", "cs", "lu", "wb", "wt", "nc", "L1", "L2", "unified"];
const MAX_PIECES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Parameter,
}

impl Space {
    /// The first that the instruction names.
    pub fn of(form: &mut Form<'_>) -> Self {
        let spaces = [
            ("global", Self::Global),
            ("const", Self::Global),
            ("shared", Self::Shared),
            ("shared::cta", Self::Shared),
            ("shared::cluster", Self::Shared),
            ("local", Self::Local),
            ("param", Self::Parameter),
            ("param::entry", Self::Parameter),
            ("param::func", Self::Parameter),
        ];
        form.choice(&spaces).unwrap_or(Self::Generic)
    }
}

impl Decoder<'_> {
    pub(super) fn transfer(&mut self, form: &mut Form<'_>) -> Result {
        match form.name {
            "mov" => self.move_(form),
            "cvta" => {
                let (ty, code) =
                    (form.ty(0)?, if form.flag("to") { Code::Subtract64 } else { Code::Add64 });
                let window = self.window(Space::of(form)).unwrap_or(0);
                let sources = [self.source(form.operand(1)?, ty)?, self.constants.of(window)];
                self.emit(code, self.target(form.operand(0)?, Type::U64)?, &sources);
                Ok(())
            }
            "isspacep" => {
                if form.flag("const") {
                    return Err(UNKNOWN);
                }
                let wanted = self.window(Space::of(form));
                self.lanewise(form, Type::PREDICATE, [Type::U64], move |[address]| {
                    let window = Some(crate::addresses::window(address))
                        .filter(|it| [LOCAL, SHARED, PARAMETER].contains(it));
                    (window == wanted).into()
                })
            }
            "ld" | "ldu" | "st" => self.load_or_store(form),
            "cp" => self.copy_async(form),
            _ => {
                form.ignore_all();
                Ok(())
            }
        }
    }

    fn window(&self, space: Space) -> Option<u64> {
        match space {
            Space::Generic | Space::Global => None,
            Space::Shared => Some(SHARED),
            Space::Parameter if self.function.is_kernel => Some(PARAMETER),
            Space::Local | Space::Parameter => Some(LOCAL),
        }
    }

    pub(super) fn address(&mut self, operand: &Operand<'_>, space: Space) -> Result<Address> {
        let Operand::Address(inner) = operand else { return Err(UNKNOWN) };
        let (base, offset, window) = match inner[..] {
            [Operand::Name(name, offset)] => {
                let window = match (self.frame.find(name), self.symbol(name)) {
                    (Some(Named::InFrame(_)), _) => Some(LOCAL),
                    (Some(Named::KernelParameter(_)), _) => Some(PARAMETER),
                    (None, Some(Symbol::Shared(_) | Symbol::DynamicShared)) => Some(SHARED),
                    _ => self.window(space),
                };
                (Operand::Name(name, 0), offset, window)
            }
            [Operand::Integer(offset)] => (Operand::Integer(0), offset, self.window(space)),
            _ => return Err(UNKNOWN),
        };
        Ok(Address {
            base: self.source(&base, if window.is_some() { Type::U32 } else { Type::U64 })?,
            offset,
            window,
        })
    }

    fn move_(&mut self, form: &Form<'_>) -> Result {
        let (ty, targets, sources) = (form.ty(0)?, form.elements(0)?, form.elements(1)?);
        let part = Type::U64.with_bits(ty.bits / targets.len().max(sources.len()).max(1) as u32);
        match (targets, sources) {
            ([target], [source]) if ty.bits <= 64 => {
                let (before, target) = (self.program.ops.len(), self.target(target, ty)?);
                let value = self.source(source, ty)?;
                match self.program.ops[before..].last_mut() {
                    Some(op) if matches!(op.code, Code::ThreadIndex(_)) && !ty.is_wide() => {
                        op.target = target
                    }
                    _ => self.copy(target, value, ty),
                }
            }
            ([whole], [_, _] | [_, _, _, _]) if part.bits >= 8 => {
                let (whole, mut parts) =
                    (self.target(whole, ty)?, [(self.constants.of(0), part); 4]);
                for (slot, source) in parts.iter_mut().zip(sources) {
                    slot.0 = self.source(source, part)?;
                }
                if part.bits < 32 {
                    self.scalar(whole, ty.is_wide(), parts, move |parts| {
                        parts.iter().rfold(0, |all, it| all << part.bits | it)
                    });
                } else {
                    (0..).zip(&parts[..sources.len()]).for_each(|(at, it)| {
                        self.copy(whole.plus(at * part.bits / 32), it.0, part)
                    });
                }
            }
            ([_, _] | [_, _, _, _], [whole])
                if part.bits >= 8 && (ty.bits <= 64 || self.register(whole).is_some()) =>
            {
                let whole = self.source(whole, ty)?;
                for (start, target) in (0..).step_by(part.bits as usize).zip(targets) {
                    let (target, word, shift) = (
                        self.target(target, part)?,
                        whole.plus(start / 32),
                        self.constants.of((start % 32).into()),
                    );
                    match part.is_wide() {
                        true => self.copy(target, word, part),
                        false => {
                            self.emit(Code::ShiftRight { is_signed: false }, target, &[word, shift])
                        }
                    }
                }
            }
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn load_or_store(&mut self, form: &mut Form<'_>) -> Result {
        let (ty, space, is_store) = (form.ty(0)?, Space::of(form), form.name == "st");
        let order = form.word(&["volatile", "relaxed", "acquire", "release", "cv"]);
        // Older code reads what other blocks write by going past the first cache.
        let is_polled = order.is_some() || !is_store && form.flag("cg");
        let strength = if is_polled { Strength::Volatile } else { Strength::Plain };
        form.ignore(&[&SCOPES[..], &HINTS, &["v2", "v4", "v8", "mmio"]].concat());
        let (place, values) =
            (form.operand(usize::from(!is_store))?, form.elements(usize::from(is_store))?);
        let (mut pieces, mut targets, rows) = (Vec::new(), Vec::new(), ty.bits.div_ceil(32));
        for value in values {
            let slot = if is_store { self.source(value, ty)? } else { self.target(value, ty)? };
            targets.extend((!is_store).then(|| self.sized_target(value, ty)).transpose()?);
            pieces.extend((0..rows).map(|row| slot.plus(row)));
        }
        if !pieces.len().is_power_of_two()
            || pieces.len() > MAX_PIECES
            || rows > 2 && self.register(&values[0]).is_none()
        {
            return Err(UNKNOWN);
        }
        if order == Some("release") {
            self.emit_other(Other::Fence, Slot(0), &[]);
        }
        let piece_bytes = ty.bits.min(32) / 8;
        let word =
            self.parameter_word(place, pieces.len()).filter(|_| !is_store && piece_bytes == 4);
        match (self.in_frame(place, space, pieces.len() as u32 * piece_bytes), word) {
            (Some(start), _)
                if piece_bytes == 4 || !is_store && pieces.len() == 1 && start % 4 == 0 =>
            {
                for (row, piece) in (start / 4..).map(Slot).zip(pieces) {
                    if is_store {
                        self.emit(Code::Spill, row, &[piece])
                    } else {
                        self.emit(Code::Move, piece, &[row])
                    }
                }
            }
            (_, Some(first)) => {
                (first..)
                    .zip(pieces)
                    .for_each(|(word, piece)| self.emit(Code::Parameter(word), piece, &[]));
            }
            (start, _) => {
                let (address, is_in_frame) = (self.address(place, space)?, start.is_some());
                let access =
                    Box::new(Access { address, pieces, piece_bytes, strength, is_in_frame });
                self.emit(
                    if is_store { Code::Store(access) } else { Code::Load(access) },
                    Slot(0),
                    &[],
                );
            }
        }
        targets.into_iter().for_each(|target| self.extend_into(target, target.0, ty));
        Ok(())
    }

    fn parameter_word(&self, operand: &Operand<'_>, words: usize) -> Option<u32> {
        let Operand::Address(inner) = operand else { return None };
        let [Operand::Name(name, offset)] = inner[..] else { return None };
        let Named::KernelParameter(start) = self.frame.find(name)? else { return None };
        let (start, end) =
            (start.checked_add(offset.try_into().ok()?)?, self.function.parameters.last()?.end);
        (start % 4 == 0 && start as usize + 4 * words <= end as usize).then_some(start / 4)
    }

    /// The offset in the frame, if the access is known to be a valid one there.
    fn in_frame(&self, operand: &Operand<'_>, space: Space, size: u32) -> Option<u32> {
        let Operand::Address(inner) = operand else { return None };
        let [Operand::Name(name, offset)] = inner[..] else { return None };
        let bytes = match self.frame.find(name)? {
            Named::InFrame(bytes) => bytes,
            _ => self
                .frame
                .stack_pointer
                .clone()
                .filter(|_| name == "%SP" && space == Space::Generic)?,
        };
        let start = bytes.start.checked_add(offset.try_into().ok()?)?;
        // Parameters are at times read in vectors that reach past their ends, or off their alignment.
        let (end, alignment) = if space == Space::Parameter {
            (bytes.end.next_multiple_of(4), size.min(4))
        } else {
            (bytes.end, size)
        };
        (start.checked_add(size)? <= end && start % alignment == 0).then_some(start)
    }

    /// The copy is made at once, so there is nothing to wait for.
    fn copy_async(&mut self, form: &mut Form<'_>) -> Result {
        if !form.flag("async") {
            return Err(UNKNOWN);
        } else if form.word(&["commit_group", "wait_group", "wait_all", "prefetch"]).is_some() {
            form.ignore_all();
            return Ok(());
        } else if form.flag("mbarrier") {
            return self.arrive_after_copies(form);
        }
        let (is_bulk, signals) = (form.flag("bulk"), form.flag("mbarrier::complete_tx::bytes"));
        let has_policy = form.flag("L2::cache_hint");
        form.ignore(&[&HINTS[..], &["bulk_group"]].concat());
        let to = self.address(form.operand(0)?, Space::of(form))?;
        let from = self.address(form.operand(1)?, Space::of(form))?;
        let size = self.source(form.operand(2)?, Type::U32)?;
        let mut read = size;
        if !is_bulk && form.operands.len() > 3 + usize::from(has_policy) {
            read = self.source(form.operand(3)?, Type::U32)?;
            if self.frame.is_predicate(form.operand(3)?) {
                let zero = self.constants.of(0);
                read = self.compute(Code::Select, &[zero, size, read])?;
            }
        }
        self.emit_other(Other::Transfer(Transfer { to, from }), Slot(0), &[size, read]);
        if signals { self.complete_transaction(form.operand(3)?, size) } else { Ok(()) }
    }
}
