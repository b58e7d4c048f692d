//! Characters and strings, written as C++ literals.

use std::fmt::Write;

/// Each control character with the letter that follows its backslash.
pub(crate) const ESCAPES: [(u8, u8); 7] =
    [(7, b'a'), (8, b'b'), (9, b't'), (10, b'n'), (11, b'v'), (12, b'f'), (13, b'r')];

/// Control characters and invalid UTF-8 are escaped, so a value can't drive the terminal.
pub(crate) fn quote(bytes: &[u8], mark: char) -> String {
    let mut text = String::from(mark);
    let escape = |text: &mut String, bytes: &[u8]| {
        for &byte in bytes {
            let _ = match ESCAPES.iter().find(|escape| escape.0 == byte) {
                Some(&(_, letter)) => write!(text, "\\{}", char::from(letter)),
                None => write!(text, "\\{byte:03o}"),
            };
        }
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
                continue;
            }
            if character == mark || character == '\\' {
                text.push('\\');
            }
            text.push(character);
        }
        escape(&mut text, chunk.invalid());
    }
    text.push(mark);
    text
}
