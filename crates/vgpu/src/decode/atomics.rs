//! Atomics, and the barrier objects that live in shared memory.

use ptx::syntax::Operand;

use super::floats::Finish;
use super::form::{Form, Type};
use super::transfers::{SCOPES, Space};
use super::{Decoder, Result, UNKNOWN};
use crate::code::{Address, Atomic, Other, Slot, Strength};
use crate::float::{Format, NEAREST, Operator};

/// An `mbarrier`: a phase bit, and three counts of 21 bits.
#[derive(Clone, Copy)]
struct Barrier {
    phase: u64,
    expected: u64,
    pending: u64,
    bytes: u64,
}

impl Barrier {
    const COUNT: u64 = (1 << 21) - 1;

    fn of(word: u64) -> Self {
        Self {
            phase: word >> 63,
            expected: word >> 42 & Self::COUNT,
            pending: word >> 21 & Self::COUNT,
            bytes: word & Self::COUNT,
        }
    }

    fn word(self) -> u64 {
        self.phase << 63
            | (self.expected & Self::COUNT) << 42
            | (self.pending & Self::COUNT) << 21
            | self.bytes & Self::COUNT
    }

    /// The phase ends when neither threads nor bytes are awaited.
    fn after(word: u64, arrivals: u64, more_bytes: u64, leavers: u64) -> u64 {
        let old = Self::of(word);
        let (pending, bytes) =
            (old.pending.wrapping_sub(arrivals), old.bytes.wrapping_add(more_bytes));
        let expected = old.expected.wrapping_sub(leavers);
        match (pending | bytes) & Self::COUNT {
            0 => Self { phase: old.phase ^ 1, expected, pending: expected, bytes: 0 }.word(),
            _ => Self { phase: old.phase, expected, pending, bytes }.word(),
        }
    }
}

impl Decoder<'_> {
    pub(super) fn atomic(&mut self, form: &mut Form<'_>) -> Result {
        let (ty, space, has_result) = (form.ty(0)?, Space::of(form), form.name == "atom");
        if form.word(&["release", "acq_rel"]).is_some() {
            self.emit_other(Other::Fence, Slot(0), &[]);
        }
        form.ignore(&[&SCOPES[..], &["relaxed", "acquire", "noftz", "L2"]].concat());
        let name = form
            .word(&["and", "or", "xor", "cas", "exch", "add", "inc", "dec", "min", "max"])
            .ok_or(UNKNOWN)?;
        let operands = form
            .operands
            .get(usize::from(has_result)..)
            .filter(|it| it.len() > 1 && ty.bits <= 64)
            .ok_or(UNKNOWN)?;
        let (address, first) = (self.address(&operands[0], space)?, self.source(&operands[1], ty)?);
        let second =
            if name == "cas" { self.source(operands.get(2).ok_or(UNKNOWN)?, ty)? } else { first };
        let change: fn(Type, u64, u64, u64) -> u64 = match (name, ty.format()) {
            ("add", Some(_)) => add_floats,
            (_, Some(_)) => return Err(UNKNOWN),
            ("and", _) => |_, old, a, _| old & a,
            ("or", _) => |_, old, a, _| old | a,
            ("xor", _) => |_, old, a, _| old ^ a,
            ("cas", _) => |_, old, a, b| if old == a { b } else { old },
            ("exch", _) => |_, _, a, _| a,
            ("add", _) => |_, old, a, _| old.wrapping_add(a),
            ("inc", _) => |_, old, a, _| if old >= a { 0 } else { old + 1 },
            ("dec", _) => |_, old, a, _| if old == 0 || old > a { a } else { old - 1 },
            ("min", _) => |ty, old, a, _| ty.number(old).min(ty.number(a)) as u64,
            _ => |ty, old, a, _| ty.number(old).max(ty.number(a)) as u64,
        };
        let strength = match name {
            "cas" | "exch" => Strength::Volatile,
            "add" | "inc" | "dec" | "xor" => Strength::Counting,
            _ => Strength::Settling,
        };
        let old = self.update(address, ty, strength, [first, second], move |old, a, b| {
            change(ty, ty.extend(old), ty.extend(a), ty.extend(b))
        })?;
        if has_result {
            self.copy(self.target(form.operand(0)?, ty)?, old, ty);
        }
        Ok(())
    }

    /// Returns the temporary that has the old value.
    fn update(
        &mut self,
        address: Address,
        ty: Type,
        strength: Strength,
        sources: [Slot; 2],
        change: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static,
    ) -> Result<Slot> {
        let (old, change) = (self.frame.temporary()?, Box::new(change));
        self.emit_other(
            Other::Atomic(Atomic { address, size: ty.bits / 8, strength, change }),
            old,
            &sources,
        );
        Ok(old)
    }

    fn update_barrier(
        &mut self,
        address: Address,
        amount: Slot,
        change: impl Fn(u64, u64) -> u64 + Send + Sync + 'static,
    ) -> Result<Slot> {
        self.update(address, Type::U64, Strength::Volatile, [amount; 2], move |old, amount, _| {
            change(old, Type::U32.extend(amount))
        })
    }

    pub(super) fn memory_barrier(&mut self, form: &mut Form<'_>) -> Result {
        let space = Space::of(form);
        form.ignore(&[&SCOPES[..], &["relaxed", "acquire", "release", "noComplete"]].concat());
        let actions = [
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "expect_tx",
            "complete_tx",
            "test_wait",
            "try_wait",
            "pending_count",
        ];
        let action = form.word(&actions).ok_or(UNKNOWN)?;
        if action == "pending_count" {
            return self
                .lanewise(form, Type::U32, [Type::U64], |[state]| Barrier::of(state).pending);
        }
        let first = usize::from(action.starts_with("arrive") || action.ends_with("wait"));
        let address = self.address(form.operand(first)?, space)?;
        let amount = form.operands.get(first + 1).unwrap_or(&Operand::Integer(1));
        let is_state = action.ends_with("wait") && !form.flag("parity");
        let amount = self.source(amount, if is_state { Type::U64 } else { Type::U32 })?;
        match action {
            "inval" => {}
            "init" => drop(self.update_barrier(address, amount, |_, count| {
                Barrier { phase: 0, expected: count, pending: count, bytes: 0 }.word()
            })?),
            "expect_tx" => {
                _ = self.update_barrier(address, amount, |old, bytes| {
                    Barrier::after(old, 0, bytes, 0)
                })?
            }
            "complete_tx" => self.complete_transaction_at(address, amount)?,
            "arrive" | "arrive_drop" => {
                let (leaves, expects) =
                    (u64::from(action == "arrive_drop"), form.flag("expect_tx"));
                self.emit_other(Other::Fence, Slot(0), &[]);
                let state =
                    self.update_barrier(address, amount, move |old, amount| match expects {
                        true => Barrier::after(old, 1, amount, leaves),
                        false => Barrier::after(old, amount, 0, leaves * amount),
                    })?;
                self.copy(self.target(form.operand(0)?, Type::U64)?, state, Type::U64);
            }
            _ => {
                let (now, shift) = (
                    self.update_barrier(address, amount, |old, _| old)?,
                    if is_state { 63 } else { 0 },
                );
                let target = self.target(form.operand(0)?, Type::PREDICATE)?;
                self.scalar(
                    target,
                    false,
                    [(now, Type::U64), (amount, Type::U64)],
                    move |[now, then]| Barrier::of(now).phase ^ (then >> shift & 1),
                );
            }
        }
        Ok(())
    }

    pub(super) fn complete_transaction(&mut self, barrier: &Operand<'_>, bytes: Slot) -> Result {
        let address = self.address(barrier, Space::Shared)?;
        self.complete_transaction_at(address, bytes)
    }

    fn complete_transaction_at(&mut self, barrier: Address, bytes: Slot) -> Result {
        self.emit_other(Other::Fence, Slot(0), &[]);
        self.update_barrier(barrier, bytes, |old, bytes| {
            Barrier::after(old, 0, bytes.wrapping_neg(), 0)
        })
        .map(drop)
    }

    /// `cp.async.mbarrier.arrive`, which counts as an arrival only with `.noinc`.
    pub(super) fn arrive_after_copies(&mut self, form: &mut Form<'_>) -> Result {
        form.ignore(&["arrive"]);
        let (address, one) =
            (self.address(form.operand(0)?, Space::of(form))?, self.constants.of(1));
        self.emit_other(Other::Fence, Slot(0), &[]);
        if form.flag("noinc") {
            self.update_barrier(address, one, |old, count| Barrier::after(old, count, 0, 0))?;
        }
        Ok(())
    }
}

/// Singles are flushed, as they are in a real GPU's global memory.
fn add_floats(ty: Type, old: u64, amount: u64, _: u64) -> u64 {
    let format = ty.format().unwrap_or(Format::Single);
    let finish = Finish::NONE.flushing(format == Format::Single);
    ty.each([old, amount], |values| {
        let [a, b] = values.map(|it| finish.source(format, it));
        finish.result(format, format.apply(Operator::Add, a, b, NEAREST))
    })
}
