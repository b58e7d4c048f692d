//! The loop that runs a warp's operations, compiled once for each kind of vector instructions.

use super::registers::{Registers, mask_of, row_of};
use super::{Result, Runner};
use crate::code::relation::{EQUAL, GREATER, LESS, UNORDERED};
use crate::code::{Code, LANES, Op, Row, Scalar};

/// The instructions after which a warp lets the next one run.
const TURN: u64 = 16 << 10;
/// A path gives way to the warp's others after this many polls, or this many whole turns.
const MAX_POLLS: u32 = 64;
const MAX_LONG_TURNS: u32 = 16;

/// Why a warp's turn has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Its lanes wait, have exited, or are at a breakpoint.
    Blocked,
    Polling,
    UsedUp,
}

/// What an operation leaves to do.
pub enum Next {
    GoOn,
    /// It has moved lanes itself.
    Choose,
}

#[inline(always)]
fn compare<T: PartialOrd>(relations: u8, a: T, b: T) -> u32 {
    let wants = |relation: u8| relations & relation != 0;
    let (is_less, is_equal, is_greater) = (a < b, a == b, a > b);
    let is_unordered = !(is_less | is_equal | is_greater);
    (is_less & wants(LESS)
        | is_equal & wants(EQUAL)
        | is_greater & wants(GREATER)
        | is_unordered & wants(UNORDERED))
    .into()
}

#[inline(always)]
fn shift_right(value: u32, amount: u32, is_signed: bool) -> u32 {
    if is_signed { (value as i32 >> amount.min(31)) as u32 } else { value.unbounded_shr(amount) }
}

#[inline(always)]
fn scalar(registers: &mut Registers<'_>, op: &Op, scalar: &Scalar) {
    let mut values = [[0; LANES]; 4];
    for (into, &slot) in values.iter_mut().zip(&scalar.sources) {
        *into = registers.get_wide(slot);
    }
    (scalar.compute)(&mut values, registers.lanes);
    if scalar.is_wide {
        registers.set_wide(op.target, &values[0]);
    } else {
        registers.set(op.target, row_of(|lane| values[0][lane] as u32));
    }
}

impl Runner<'_> {
    /// With `is_step`, the turn is one instruction.
    #[allow(unsafe_code)]
    pub(super) fn take_turn(&mut self, is_step: bool) -> Result<Turn> {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("bmi1") && has!("popcnt") {
                // SAFETY: the CPU has what each function is compiled for.
                return unsafe {
                    match has!("avx512f")
                        && has!("avx512dq")
                        && has!("avx512vl")
                        && has!("avx512bw")
                    {
                        true => self.turn_with_avx512(is_step),
                        false => self.turn_with_avx2(is_step),
                    }
                };
            }
        }
        self.turn(is_step)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,bmi1,popcnt")]
    fn turn_with_avx2(&mut self, is_step: bool) -> Result<Turn> {
        self.turn(is_step)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,bmi1,popcnt,avx512f,avx512dq,avx512vl,avx512bw")]
    fn turn_with_avx512(&mut self, is_step: bool) -> Result<Turn> {
        self.turn(is_step)
    }

    #[inline(always)]
    pub(super) fn registers(&mut self, lanes: u32) -> Registers<'_> {
        let (base, is_whole) = (self.warp.path().frame.base as usize, lanes == self.warp.alive);
        Registers {
            rows: &mut self.warp.rows[base..],
            constants: &self.env.world.program.constants,
            lanes,
            is_whole,
        }
    }

    #[inline(always)]
    fn turn(&mut self, is_step: bool) -> Result<Turn> {
        let end = self.block.instructions + TURN;
        while !self.warp.is_broken {
            let Some(mut limit) = self.warp.choose() else {
                let was_polling = self.warp.paths.iter().any(|path| path.has_given_way);
                self.warp.paths.iter_mut().for_each(|path| path.has_given_way = false);
                self.warp.long_turns = 0;
                return Ok(if was_polling { Turn::Polling } else { Turn::Blocked });
            };
            if is_step {
                let (ops, pc) = (&self.env.world.program.ops, self.warp.path().frame.pc);
                limit = pc
                    + 1
                    + ops[pc as usize + 1..].iter().take_while(|op| !op.starts_instruction).count()
                        as u32;
            }
            let (lanes, mut count) = (self.warp.path().lanes, 0);
            let outcome = self.follow_path(
                limit,
                if is_step { 0 } else { end - self.block.instructions },
                &mut count,
            );
            self.block.instructions += count;
            self.block.thread_instructions += count * u64::from(lanes.count_ones());
            if outcome.is_err() {
                self.warp.path_mut().is_past_breakpoint = true;
            }
            outcome?;
            if let Some(alarm) = self.block.watch_alarm.take() {
                return Err(super::Halt::Alarm(alarm));
            } else if is_step {
                return Ok(Turn::UsedUp);
            } else if self.block.instructions >= end {
                self.warp.long_turns += 1;
                if self.warp.long_turns.is_multiple_of(MAX_LONG_TURNS)
                    && self.warp.choose().is_some()
                {
                    self.warp.path_mut().has_given_way = self.warp.paths.len() > 1;
                }
                return Ok(Turn::UsedUp);
            }
        }
        Ok(Turn::Blocked)
    }

    /// Runs the current path until it is at `limit`, branches after `fuel` instructions, or
    /// something else calls for a new choice.
    #[inline(always)]
    fn follow_path(&mut self, limit: u32, fuel: u64, count: &mut u64) -> Result {
        let (program, is_watching) = (self.env.world.program, self.env.world.is_watching);
        let path = self.warp.path_mut();
        let (active, base, mut pc) = (path.lanes, path.frame.base as usize, path.frame.pc);
        let mut is_past_breakpoint = std::mem::take(&mut path.is_past_breakpoint);
        let (alive, ops, constants) = (self.warp.alive, &program.ops[..], &program.constants[..]);
        while pc != limit {
            let op = &ops[pc as usize];
            if op.has_breakpoint && !is_past_breakpoint && self.env.heeds_breakpoints {
                (self.warp.is_broken, self.warp.path_mut().is_past_breakpoint) = (true, true);
                break;
            }
            is_past_breakpoint = false;
            *count += u64::from(op.starts_instruction);
            let mut all = Registers {
                rows: &mut self.warp.rows[base..],
                constants,
                lanes: active,
                is_whole: active == alive,
            };
            if let Some((predicate, inverted)) = op.guard {
                let row = all.get(predicate);
                all.lanes &= mask_of(|lane| row.0[lane] != 0) ^ inverted;
                all.is_whole = all.lanes == alive;
                if all.lanes == 0 {
                    pc += 1;
                    continue;
                }
            }
            let lanes = all.lanes;
            match op.code {
                Code::Move => all.set(op.target, *all.get(op.sources[0])),
                Code::Move64 => all.set_halves(
                    op.target,
                    *all.get(op.sources[0]),
                    *all.get(op.sources[0].plus(1)),
                ),
                Code::Select => all.map(op, |[a, b, condition]| if condition != 0 { a } else { b }),
                Code::Extend { bits, is_signed } => {
                    let spare = 32 - u32::from(bits);
                    all.map(op, |[a]| shift_right(a.wrapping_shl(spare), spare, is_signed));
                }
                Code::Widen { is_signed } => {
                    let (low, fill) =
                        (*all.get(op.sources[0]), if is_signed { u32::MAX } else { 0 });
                    all.set_halves(
                        op.target,
                        low,
                        row_of(|lane| (low.0[lane] as i32 >> 31) as u32 & fill),
                    );
                }
                Code::Add => all.map(op, |[a, b]| a.wrapping_add(b)),
                Code::Subtract => all.map(op, |[a, b]| a.wrapping_sub(b)),
                Code::MultiplyAdd => all.map(op, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
                Code::MultiplyWide { is_signed: true } => {
                    all.map_wide(op, |[a, b, c]| {
                        (i64::from(a as i32).wrapping_mul((b as i32).into()) as u64).wrapping_add(c)
                    });
                }
                Code::MultiplyWide { .. } => all.map_wide(op, |[a, b, c]| {
                    u64::from(a as u32).wrapping_mul((b as u32).into()).wrapping_add(c)
                }),
                Code::And => all.map(op, |[a, b]| a & b),
                Code::Or => all.map(op, |[a, b]| a | b),
                Code::Xor => all.map(op, |[a, b]| a ^ b),
                Code::ShiftLeft => all.map(op, |[a, b]| a.unbounded_shl(b)),
                Code::ShiftRight { is_signed } => {
                    all.map(op, |[a, b]| shift_right(a, b, is_signed))
                }
                Code::Extreme { is_max, is_signed } => {
                    let bias = u32::from(is_signed) << 31;
                    all.map(op, |[a, b]| if (a ^ bias > b ^ bias) == is_max { a } else { b });
                }
                Code::Compare { relations, is_signed } => {
                    let bias = u32::from(is_signed) << 31;
                    all.map(op, |[a, b]| compare(relations, a ^ bias, b ^ bias));
                }
                Code::Add64 => all.map_halves(op, |[a, a_high, b, b_high]| {
                    (
                        a.wrapping_add(b),
                        a_high.wrapping_add(b_high).wrapping_add((a.wrapping_add(b) < a).into()),
                    )
                }),
                Code::Subtract64 => all.map_halves(op, |[a, a_high, b, b_high]| {
                    (a.wrapping_sub(b), a_high.wrapping_sub(b_high).wrapping_sub((a < b).into()))
                }),
                Code::MultiplyAdd64 => {
                    all.map_wide(op, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c))
                }
                Code::ShiftLeft64 => all.map_halves(op, |[low, high, by, _]| {
                    let crossing = low.unbounded_shr(32u32.wrapping_sub(by))
                        | low.unbounded_shl(by.wrapping_sub(32));
                    (low.unbounded_shl(by), high.unbounded_shl(by) | crossing)
                }),
                Code::ShiftRight64 { is_signed: true } => {
                    all.map_wide(op, |[a, by]| (a as i64 >> (by as u32).min(63)) as u64)
                }
                Code::ShiftRight64 { .. } => all.map_wide(op, |[a, by]| a.unbounded_shr(by as u32)),
                Code::Compare64 { relations, is_signed } => {
                    let bias = u64::from(is_signed) << 63;
                    all.test_wide(op, |[a, b]| compare(relations, a ^ bias, b ^ bias));
                }
                Code::AddSingle => all.map_singles(op, |[a, b]| a + b),
                Code::SubtractSingle => all.map_singles(op, |[a, b]| a - b),
                Code::MultiplySingle => all.map_singles(op, |[a, b]| a * b),
                Code::DivideSingle => all.map_singles(op, |[a, b]| a / b),
                Code::FuseSingle => all.map_singles(op, |[a, b, c]| a.mul_add(b, c)),
                Code::CompareSingle(relations) => {
                    all.map(op, |[a, b]| compare(relations, f32::from_bits(a), f32::from_bits(b)))
                }
                Code::AddDouble => all.map_doubles(op, |[a, b]| a + b),
                Code::SubtractDouble => all.map_doubles(op, |[a, b]| a - b),
                Code::MultiplyDouble => all.map_doubles(op, |[a, b]| a * b),
                Code::DivideDouble => all.map_doubles(op, |[a, b]| a / b),
                Code::FuseDouble => all.map_doubles(op, |[a, b, c]| a.mul_add(b, c)),
                Code::CompareDouble(relations) => all.test_wide(op, |[a, b]| {
                    compare(relations, f64::from_bits(a), f64::from_bits(b))
                }),
                Code::ThreadIndex(axis) => all.set(
                    op.target,
                    self.env.plan.thread_indices[self.warp.number as usize][usize::from(axis)],
                ),
                Code::Parameter(word) => {
                    all.set(op.target, Row([self.env.plan.parameters[word as usize]; LANES]))
                }
                Code::FrameAddress(offset) => all.set_halves(
                    op.target,
                    Row([offset.wrapping_add(4 * base as u32); LANES]),
                    Row::default(),
                ),
                Code::Spill if !is_watching => all.set(op.target, *all.get(op.sources[0])),
                Code::Scalar(ref how) => scalar(&mut all, op, how),
                Code::Branch(target) if lanes == active => {
                    let from = std::mem::replace(&mut pc, target);
                    if target <= from && self.warp.polls >= MAX_POLLS {
                        (self.warp.polls, self.warp.path_mut().has_given_way) = (0, true);
                        break;
                    } else if target > limit || *count >= fuel {
                        break;
                    }
                    continue;
                }
                Code::Branch(target) => {
                    self.warp.path_mut().frame.pc = pc + 1;
                    self.branch(lanes, target);
                    return Ok(());
                }
                ref code => {
                    self.warp.path_mut().frame.pc = pc;
                    match code {
                        Code::Load(access) => self.load(access, lanes)?,
                        Code::Store(access) => self.store(access, lanes)?,
                        Code::Other(other) => {
                            if let Next::Choose = self.other(op, other, lanes)? {
                                return Ok(());
                            }
                        }
                        _ => self.watched_spill(op, lanes),
                    }
                    if is_watching && self.block.watch_alarm.is_some() {
                        pc += 1;
                        break;
                    }
                }
            }
            pc += 1;
        }
        self.warp.path_mut().frame.pc = pc;
        Ok(())
    }

    /// Some lanes of the current path go elsewhere.
    pub(super) fn branch(&mut self, lanes: u32, target: u32) {
        let (index, is_polling) =
            (self.warp.split(self.warp.current, lanes), self.warp.polls >= MAX_POLLS);
        let path = &mut self.warp.paths[index];
        if target < path.frame.pc && is_polling {
            (path.has_given_way, self.warp.polls) = (true, 0);
        }
        path.frame.pc = target;
    }
}
