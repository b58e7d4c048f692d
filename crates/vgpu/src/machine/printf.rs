//! A kernel's `printf`. The C library formats each conversion, as it does for a real GPU.
#![allow(unsafe_code)]

use std::ffi::CString;

/// No width or precision is larger.
const MAX_FIELD: i64 = 1 << 16;

pub struct Arguments<'a> {
    /// By offset and size.
    pub bytes: &'a dyn Fn(u64, usize) -> Option<Vec<u8>>,
    /// By address and greatest length.
    pub string: &'a dyn Fn(u64, usize) -> Option<Vec<u8>>,
}

enum Value {
    Integer(i64),
    Float(f64),
    Text(CString),
}

struct Cursor<'a> {
    format: &'a [u8],
    arguments: &'a Arguments<'a>,
    offset: u64,
    count: u64,
}

impl<'a> Cursor<'a> {
    fn span(&mut self, set: &[u8]) -> &'a str {
        let length = self.format.iter().take_while(|byte| set.contains(byte)).count();
        str::from_utf8(self.format.split_off(..length).unwrap_or_default()).unwrap_or_default()
    }

    fn argument(&mut self, size: usize) -> Option<i64> {
        let start = self.offset.next_multiple_of(size as u64);
        (self.offset, self.count) = (start + size as u64, self.count + 1);
        let word = (self.arguments.bytes)(start, size)?
            .iter()
            .rfold(0, |all, &byte| all << 8 | i64::from(byte));
        Some(if size == 4 { (word as i32).into() } else { word })
    }

    fn field(&mut self) -> Option<i64> {
        let number = if self.span(b"*").is_empty() {
            self.span(b"0123456789").parse().unwrap_or(0)
        } else {
            self.argument(4)?
        };
        Some(number.clamp(-MAX_FIELD, MAX_FIELD))
    }

    /// What follows a `%`.
    fn conversion(&mut self) -> Option<Vec<u8>> {
        let whole = self.format;
        let (flags, width) = (self.span(b"-+ #0"), self.field()?);
        let precision = if self.span(b".").is_empty() { -1 } else { self.field()? };
        let (length, letter) =
            (self.span(b"hlzjtL"), self.format.split_off_first().copied().unwrap_or(0));
        let (length, value) = match letter {
            b'%' => return Some(vec![b'%']),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => match length {
                "" | "h" | "hh" => (length, Value::Integer(self.argument(4)?)),
                _ => ("ll", Value::Integer(self.argument(8)?)),
            },
            b'c' => ("", Value::Integer(self.argument(4)?)),
            b'p' => ("", Value::Integer(self.argument(8)?)),
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => {
                ("", Value::Float(f64::from_bits(self.argument(8)? as u64)))
            }
            b's' => match self.argument(8)? {
                0 => ("", Value::Text(c"(null)".to_owned())),
                address => (
                    "",
                    Value::Text(
                        CString::new((self.arguments.string)(address as u64, precision as usize)?)
                            .ok()?,
                    ),
                ),
            },
            _ => return Some([b"%", &whole[..whole.len() - self.format.len()]].concat()),
        };
        let specification =
            CString::new(format!("%{flags}*.*{length}{}", char::from(letter))).ok()?;
        let print = |buffer: &mut [u8]| {
            let (into, room, how) =
                (buffer.as_mut_ptr().cast(), buffer.len(), specification.as_ptr());
            let (width, precision) = (width as libc::c_int, precision as libc::c_int);
            // SAFETY: the specification was made above for just these arguments, and `room` bounds the output.
            unsafe {
                match &value {
                    Value::Integer(number) => {
                        libc::snprintf(into, room, how, width, precision, *number)
                    }
                    Value::Float(number) => {
                        libc::snprintf(into, room, how, width, precision, *number)
                    }
                    Value::Text(text) => {
                        libc::snprintf(into, room, how, width, precision, text.as_ptr())
                    }
                }
            }
        };
        let mut text = vec![0; usize::try_from(print(&mut [])).ok()? + 1];
        print(&mut text);
        text.pop();
        Some(text)
    }
}

/// The text, and how many arguments it took. `None` if one can't be read.
pub fn format(format: &[u8], arguments: &Arguments<'_>) -> Option<(Vec<u8>, u64)> {
    let (mut cursor, mut text) = (Cursor { format, arguments, offset: 0, count: 0 }, Vec::new());
    while let Some(&byte) = cursor.format.split_off_first() {
        if byte == b'%' { text.extend(cursor.conversion()?) } else { text.push(byte) }
    }
    Some((text, cursor.count))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn printed(text: &str, list: &[u8]) -> Option<String> {
        let bytes = |offset: u64, size: usize| {
            list.get(offset as usize..offset as usize + size).map(<[u8]>::to_vec)
        };
        let arguments = Arguments {
            bytes: &bytes,
            string: &|_, limit| Some(b"text".iter().copied().take(limit).collect()),
        };
        format(text.as_bytes(), &arguments)
            .map(|(text, _)| String::from_utf8_lossy(&text).into_owned())
    }

    #[test]
    fn arguments_are_aligned_and_unknown_conversions_stay_text() {
        let list = [(-4i64 & 0xffff_ffff | 7 << 32).to_le_bytes(), [b'x'; 8], 1.5f64.to_le_bytes()]
            .concat();
        assert_eq!(printed("%*d|%c %.1f %n %", &list).unwrap(), "7   |x 1.5 %n %");
        assert_eq!(printed("%d", &[]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_format_gives_bounded_text(text in "(%[-+ #0-9.*hlL]{0,8}[a-zA-Z%]?){0,4}", list: [u8; 32]) {
            prop_assert!(printed(&text, &list).is_none_or(|text| text.len() < 1 << 20));
        }
    }
}
