//! Splits PTX into words, numbers, strings and signs.

/// Looks one token ahead. At the end of the text the token is empty.
#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    pub token: &'a str,
    /// Where the token starts, and where the one before it ended.
    pub start: usize,
    pub previous_end: usize,
}

pub(crate) fn is_name(token: &str) -> bool {
    token != "%" && token.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, token: "", start: 0, previous_end: 0 };
        lexer.take();
        lexer
    }

    pub fn line(&self) -> usize {
        self.text[..self.start].matches('\n').count() + 1
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.previous_end]
    }

    pub fn take(&mut self) -> &'a str {
        self.previous_end = self.start + self.token.len();
        let rest = without_blanks(&self.text[self.previous_end..]);
        self.start = self.text.len() - rest.len();
        std::mem::replace(&mut self.token, &rest[..token_length(rest)])
    }

    pub fn accept(&mut self, token: &str) -> bool {
        self.token == token && !self.take().is_empty()
    }
}

fn without_blanks(mut text: &str) -> &str {
    loop {
        let blanks = text.bytes().take_while(|&byte| byte <= b' ').count();
        text = &text[blanks..];
        let end = match text.as_bytes() {
            [b'/', b'/', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return text,
        };
        text = text[2..].split_once(end).map_or("", |(_, rest)| rest);
    }
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut length = 1;
    match bytes {
        [] => return 0,
        [b'"', ..] => {
            while let Some(&byte) = bytes.get(length) {
                let is_escape = byte == b'\\' && bytes.get(length + 1).is_some_and(u8::is_ascii);
                length += 1 + usize::from(is_escape);
                if byte == b'"' {
                    break;
                }
            }
        }
        [b'<', b'<', ..] | [b'>', b'>', ..] => return 2,
        [first, ..] if is_word_byte(*first) || *first == b'%' => loop {
            length += match bytes[length..] {
                [b'e' | b'E', b'+' | b'-', ..] if text[..length].parse::<f64>().is_ok() => 2,
                [byte, ..] if is_word_byte(byte) => 1,
                [b':', b':', ..] => 2,
                _ => break,
            };
        },
        _ => return text.chars().next().map_or(0, char::len_utf8),
    }
    length
}
