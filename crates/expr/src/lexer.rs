//! Splits an expression into tokens.

use debuginfo::types::{FloatKind, Type};

use crate::{Error, Place, Result, Value, builtin, invalid, number};

/// Longest first.
const PUNCTUATION: [&str; 42] = [
    "<<=", ">>=", "::", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!",
    "<", ">", "=", "?", ":", ",", ".", "@", "(", ")",
];

#[derive(Clone)]
pub(crate) enum Token<'a> {
    Word(&'a str),
    Literal(Value),
    Punctuation(&'a str),
    End,
}

/// Each token with the offset at which it starts. The last is [`Token::End`].
pub(crate) fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let starts_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        let (token, length) = if starts_number(rest.strip_prefix('.').unwrap_or(rest)) {
            let length = number_length(rest);
            (Token::Literal(number(&rest[..length])?), length)
        } else if is_word_character(first) {
            let length = rest.find(|c| !is_word_character(c)).unwrap_or(rest.len());
            (Token::Word(&rest[..length]), length)
        } else if matches!(first, '"' | '\'') {
            quoted(rest)?
        } else {
            let mut marks = PUNCTUATION.into_iter().chain(["[", "]"]);
            let mark = marks.find(|mark| rest.starts_with(mark));
            let mark = mark.ok_or_else(|| Error::Syntax(rest.to_owned()))?;
            (Token::Punctuation(mark), mark.len())
        };
        tokens.push((text.len() - rest.len(), token));
        rest = rest[length..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn number_length(text: &str) -> usize {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let exponents = if is_hex { b"pP" } else { b"eE" };
    let bytes = text.as_bytes();
    let ends = |&at: &usize| match bytes[at] {
        b'+' | b'-' => !exponents.contains(&bytes[at - 1]),
        byte => !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'\'')),
    };
    (1..bytes.len()).find(ends).unwrap_or(bytes.len())
}

fn number(written: &str) -> Result<Value> {
    let text = written.replace('\'', "").to_ascii_lowercase();
    let is_float = text.contains(if text.starts_with("0x") { ['.', 'p'] } else { ['.', 'e'] });
    let parsed = if is_float { float(&text) } else { integer(&text) };
    let (ty, number) =
        parsed.ok_or_else(|| Error::Invalid(format!("Invalid number \"{written}\".")))?;
    Ok(Value::of_number(ty, number))
}

fn float(text: &str) -> Option<(Type, u128)> {
    let (kind, digits) = match (text.strip_suffix('f'), text.strip_suffix('l')) {
        (Some(digits), _) => (FloatKind::Single, digits),
        (_, Some(digits)) => (FloatKind::LONG_DOUBLE, digits),
        _ => (FloatKind::Double, text),
    };
    let is_complete = digits.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    Some((builtin::float(kind), number::parse_float(kind, digits).filter(|_| is_complete)?))
}

fn integer(text: &str) -> Option<(Type, u128)> {
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0b", digits)) => (2, digits),
        _ if digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    let number = u64::from_str_radix(digits, radix).ok().filter(|_| suffix.len() <= 3)?;
    let fits = |&(size, signed): &(u64, bool)| {
        u128::from(number) >> (size * 8 - u64::from(signed)) == 0
            && (size == 8 || !suffix.contains('l'))
            && if suffix.contains('u') { !signed } else { signed || radix != 10 || size == 8 }
    };
    let (size, signed) = [(4, true), (4, false), (8, true), (8, false)].into_iter().find(fits)?;
    Some((builtin::integer(size, signed), number.into()))
}

/// A string, a character, or a name in single quotes.
fn quoted(text: &str) -> Result<(Token<'_>, usize)> {
    let (source, mut bytes, mut at) = (text.as_bytes(), Vec::new(), 1);
    loop {
        match source.get(at) {
            None => return invalid("Unterminated string in expression."),
            Some(&byte) if byte == source[0] => break,
            Some(b'\\') => {
                let (byte, length) = escape(&text[at + 1..])?;
                bytes.push(byte);
                at += length;
            }
            Some(&byte) => bytes.push(byte),
        }
        at += 1;
    }
    let token = match (source[0], &bytes[..]) {
        (b'\'', &[byte]) => Token::Literal(Value::of_number(builtin::character(), byte.into())),
        (b'\'', _) => Token::Word(&text[1..at]),
        _ => {
            bytes.push(0);
            let ty = builtin::character().array(bytes.len() as u64);
            Token::Literal(Value { ty, place: Place::of_bytes(&bytes) })
        }
    };
    Ok((token, at + 1))
}

/// The byte that follows a backslash, and how long it is written.
fn escape(text: &str) -> Result<(u8, usize)> {
    let digits = |text: &str, radix, most| {
        let length = text.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        Some((u8::from_str_radix(&text[..length], radix).ok()?, length))
    };
    let escape = match text.bytes().next() {
        Some(b'x') => digits(&text[1..], 16, 2).map(|(byte, length)| (byte, length + 1)),
        Some(b'0'..=b'7') => digits(text, 8, 3),
        Some(byte @ (b'\\' | b'\'' | b'"')) => Some((byte, 1)),
        letter => crate::text::ESCAPES.iter().find(|e| Some(e.1) == letter).map(|e| (e.0, 1)),
    };
    escape.ok_or_else(|| Error::Invalid("Invalid escape sequence in expression.".to_owned()))
}
