//! An instruction's name, types and modifiers. Decoding must use up every modifier.

use ptx::syntax::{Instruction, Operand};

use super::{Result, UNKNOWN};
use crate::float::{Format, Round};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Predicate,
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
    /// It holds two values of 16 bits.
    pub is_pair: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::new(Kind::Predicate, 32);
    pub const U32: Self = Self::new(Kind::Unsigned, 32);
    pub const S32: Self = Self::new(Kind::Signed, 32);
    pub const U64: Self = Self::new(Kind::Unsigned, 64);
    pub const F32: Self = Self::new(Kind::Float(Format::Single), 32);

    pub const fn new(kind: Kind, bits: u32) -> Self {
        Self { kind, bits, is_pair: false }
    }

    pub fn named(name: &str) -> Option<Self> {
        let bits = ptx::syntax::size_of_type(name)? as u32 * 8;
        let kind = match name.trim_end_matches("x2") {
            "pred" => return Some(Self::PREDICATE),
            "tf32" => return None,
            "f16" => Kind::Float(Format::Half),
            "bf16" => Kind::Float(Format::Brain),
            "f32" => Kind::Float(Format::Single),
            "f64" => Kind::Float(Format::Double),
            _ if name.starts_with('s') => Kind::Signed,
            _ => Kind::Unsigned,
        };
        Some(Self { kind, bits, is_pair: name.ends_with("x2") })
    }

    pub fn format(self) -> Option<Format> {
        if let Kind::Float(format) = self.kind { Some(format) } else { None }
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn is_wide(self) -> bool {
        self.bits > 32
    }

    pub fn with_bits(self, bits: u32) -> Self {
        Self::new(self.kind, bits)
    }

    /// The type's own bits of a value, extended to 64.
    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64u32.saturating_sub(self.bits);
        if self.is_signed() {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value << spare >> spare
        }
    }

    #[inline(always)]
    pub fn number(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    #[inline(always)]
    pub fn saturate(self, number: i128) -> u64 {
        let end = 1i128 << (self.bits.min(64) - u32::from(self.is_signed()));
        number.clamp(if self.is_signed() { -end } else { 0 }, end - 1) as u64
    }

    /// Applies a function to each half of a pair, or else to the whole.
    #[inline(always)]
    pub fn each<const N: usize>(self, values: [u64; N], function: impl Fn([u64; N]) -> u64) -> u64 {
        if !self.is_pair {
            return function(values);
        }
        let half =
            |shift: u32| function(values.map(|it| self.with_bits(16).extend(it >> shift))) & 0xffff;
        half(0) | half(16) << 16
    }
}

pub struct Form<'a> {
    pub name: &'a str,
    pub operands: &'a [Operand<'a>],
    pub types: Vec<Type>,
    modifiers: Vec<&'a str>,
}

impl<'a> Form<'a> {
    pub fn of(instruction: &'a Instruction<'a>) -> Self {
        let mut words = instruction.opcode.split('.').map(str::trim);
        let name = words.next().unwrap_or_default();
        let (types, modifiers) =
            (words.clone().filter_map(Type::named), words.filter(|it| Type::named(it).is_none()));
        Self {
            name,
            operands: &instruction.operands,
            types: types.collect(),
            modifiers: modifiers.collect(),
        }
    }

    pub fn ty(&self, index: usize) -> Result<Type> {
        self.types.get(index).copied().ok_or(UNKNOWN)
    }

    pub fn operand(&self, index: usize) -> Result<&'a Operand<'a>> {
        self.operands.get(index).ok_or(UNKNOWN)
    }

    /// The elements of a vector operand, or else the operand alone.
    pub fn elements(&self, index: usize) -> Result<&'a [Operand<'a>]> {
        Ok(match self.operand(index)? {
            Operand::List(items) => items,
            one => std::slice::from_ref(one),
        })
    }

    pub fn flag(&mut self, word: &str) -> bool {
        self.choice(&[(word, ())]).is_some()
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        let find =
            |(at, own): (usize, &&str)| Some((at, choices.iter().find(|it| it.0 == *own)?.1));
        let (at, value) = self.modifiers.iter().enumerate().find_map(find)?;
        self.modifiers.remove(at);
        Some(value)
    }

    pub fn word(&mut self, words: &[&str]) -> Option<&'a str> {
        let at = self.modifiers.iter().position(|own| words.contains(own))?;
        Some(self.modifiers.remove(at))
    }

    /// For hints and scopes, which mean nothing here. `L2` also stands for `L2::128B` and the like.
    pub fn ignore(&mut self, words: &[&str]) {
        self.modifiers.retain(|own| !words.contains(&own.split("::").next().unwrap_or(own)));
    }

    pub fn ignore_all(&mut self) {
        self.modifiers.clear();
    }

    pub fn rounding(&mut self) -> Option<Round> {
        self.rounding_among(["rn", "rz", "rm", "rp"])
    }

    pub fn rounding_among(&mut self, [nearest, zero, down, up]: [&str; 4]) -> Option<Round> {
        self.choice(&[
            (nearest, Round::NearestTiesToEven),
            (zero, Round::TowardZero),
            (down, Round::TowardNegative),
            (up, Round::TowardPositive),
        ])
    }

    pub fn finish(self) -> Result {
        if self.modifiers.is_empty() && !self.operands.contains(&Operand::Unknown) {
            Ok(())
        } else {
            Err(UNKNOWN)
        }
    }
}
