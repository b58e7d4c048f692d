//! Operands, literals and constant expressions.

use super::{MAX_NESTING, Parser, Result};
use crate::lexer::is_name;
use crate::syntax::Operand;

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 6] =
    [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/", "%"]];
const NUMBER: &str = "a number";

fn integer(token: &str) -> Option<u64> {
    let token = token.strip_suffix('U').unwrap_or(token);
    match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&token[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&token[2..], 2),
        [b'0', _, ..] => u64::from_str_radix(token, 8),
        _ => token.parse(),
    }
    .ok()
}

fn literal(token: &str) -> Option<Operand<'static>> {
    let bits = || u64::from_str_radix(&token[2..], 16).ok();
    Some(match token.as_bytes() {
        [b'0', b'f' | b'F', ..] => Operand::Single(f32::from_bits(bits()?.try_into().ok()?)),
        [b'0', b'd' | b'D', ..] => Operand::Double(f64::from_bits(bits()?)),
        b"WARP_SZ" => Operand::Integer(32),
        [b'0'..=b'9', ..] => match integer(token) {
            Some(number) => Operand::Integer(number as i64),
            None => Operand::Double(token.parse().ok()?),
        },
        _ => return None,
    })
}

fn deeper(depth: usize) -> Result<usize> {
    (depth < MAX_NESTING).then_some(depth + 1).ok_or("an operand that is nested at most 200 deep")
}

impl<'a> Parser<'a> {
    pub(super) fn count(&mut self) -> Result<u64> {
        let count = integer(self.lexer.token).ok_or(NUMBER)?;
        self.lexer.take();
        Ok(count)
    }

    pub(super) fn small_count(&mut self) -> Result<u32> {
        self.count()?.try_into().map_err(|_| "a number of 32 bits")
    }

    /// What may follow a name, as in `+4` or `+-4`.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if matches!(self.lexer.token, "+" | "-") { self.whole(0) } else { Ok(0) }
    }

    pub(super) fn whole(&mut self, depth: usize) -> Result<i64> {
        if let Operand::Integer(number) = self.constant(0, depth)? {
            Ok(number)
        } else {
            Err(NUMBER)
        }
    }

    pub(super) fn call_operand(&mut self) -> Result<Operand<'a>> {
        if self.lexer.accept("(") { self.list(")", 0).map(Operand::List) } else { self.operand(0) }
    }

    fn list(&mut self, end: &'static str, depth: usize) -> Result<Vec<Operand<'a>>> {
        if self.lexer.accept(end) {
            return Ok(Vec::new());
        }
        let items = self.separated(|parser| parser.operand(deeper(depth)?))?;
        self.expect(end).map(|()| items)
    }

    pub(super) fn operand(&mut self, depth: usize) -> Result<Operand<'a>> {
        if self.lexer.accept("{") {
            return self.list("}", depth).map(Operand::List);
        } else if self.lexer.accept("[") {
            return self.list("]", depth).map(Operand::Address);
        } else if self.lexer.accept("!") {
            return self.name().map(Operand::Not);
        } else if !is_name(self.lexer.token) || self.lexer.token == "WARP_SZ" {
            return match self.constant(0, depth)? {
                Operand::Integer(mask) if self.lexer.accept("(") => {
                    let whole = self.operand(deeper(depth)?)?;
                    self.expect(")").map(|()| Operand::Byte(mask as u64, Box::new(whole)))
                }
                constant => Ok(constant),
            };
        }
        let mut name = self.name()?;
        if self.lexer.accept("|") {
            return Ok(Operand::Pair(name, self.name()?));
        } else if name == "generic" && self.lexer.accept("(") {
            name = self.name()?;
            self.expect(")")?;
        }
        Ok(Operand::Name(name, self.offset()?))
    }

    fn constant(&mut self, loosest: usize, depth: usize) -> Result<Operand<'a>> {
        let mut left = self.unary(deeper(depth)?)?;
        while let Some(level) = OPERATORS.iter().position(|own| own.contains(&self.lexer.token))
            && level >= loosest
        {
            let (operator, right) = (self.lexer.take(), self.constant(level + 1, depth + 1)?);
            let (Operand::Integer(a), Operand::Integer(b)) = (left, right) else {
                return Err(NUMBER);
            };
            left = Operand::Integer(match operator {
                "|" => a | b,
                "^" => a ^ b,
                "&" => a & b,
                "<<" => a.wrapping_shl(b as u32),
                ">>" => a.wrapping_shr(b as u32),
                "+" => a.wrapping_add(b),
                "-" => a.wrapping_sub(b),
                "*" => a.wrapping_mul(b),
                "/" => a.checked_div(b).ok_or("a divisor")?,
                _ => (a as u64).checked_rem(b as u64).ok_or("a divisor")? as i64,
            });
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Operand<'a>> {
        if self.lexer.accept("(") {
            let inner = self.constant(0, depth)?;
            return self.expect(")").map(|()| inner);
        } else if !matches!(self.lexer.token, "+" | "-" | "~") {
            let number = literal(self.lexer.token).ok_or(NUMBER)?;
            self.lexer.take();
            return Ok(number);
        }
        Ok(match (self.lexer.take(), self.unary(deeper(depth)?)?) {
            ("+", number) => number,
            ("-", Operand::Integer(number)) => Operand::Integer(number.wrapping_neg()),
            ("-", Operand::Single(number)) => Operand::Single(-number),
            ("-", Operand::Double(number)) => Operand::Double(-number),
            ("~", Operand::Integer(number)) => Operand::Integer(!number),
            _ => return Err(NUMBER),
        })
    }
}
