//! The directives that carry debug information: `.file` and `.section`.

use super::{Parser, Result};
use crate::lexer::is_name;
use crate::syntax::{Reference, Section, size_of_type};

/// A string's bytes, without its quotes and C's escapes.
fn unquoted(token: &str) -> Option<Vec<u8>> {
    let (mut rest, mut bytes) =
        (token.strip_prefix('"')?.strip_suffix('"')?.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl<'a> Parser<'a> {
    pub(super) fn file(&mut self) -> Result<()> {
        self.expect(".file")?;
        let number = self.small_count()?;
        let path = unquoted(self.lexer.take()).ok_or("a file's name")?;
        self.module.files.push((number, path));
        // The time stamp and the size.
        while self.lexer.accept(",") {
            self.count()?;
        }
        Ok(())
    }

    pub(super) fn section(&mut self) -> Result<()> {
        let mut section = Section { name: self.lexer.take(), ..Section::default() };
        self.expect("{")?;
        while !self.lexer.accept("}") {
            let Some(size) = self.lexer.token.strip_prefix('.').and_then(size_of_type) else {
                section.labels.push((self.name()?, section.bytes.len()));
                self.expect(":")?;
                continue;
            };
            self.lexer.take();
            self.separated(|parser| parser.datum(size as usize, &mut section))?;
        }
        self.module.sections.push(section);
        Ok(())
    }

    fn datum(&mut self, size: usize, section: &mut Section<'a>) -> Result<()> {
        let mut value = 0;
        if is_name(self.lexer.token) || self.lexer.token.starts_with('.') {
            let (offset, name) = (section.bytes.len(), self.lexer.take());
            let minus = self.lexer.accept("-").then(|| self.name()).transpose()?;
            section.references.push(Reference {
                offset,
                size,
                name,
                addend: self.offset()?,
                minus,
            });
        } else if self.lexer.token == "-" {
            value = self.whole(0)?.into();
        } else {
            value = self.count()?.into();
        }
        section.bytes.extend(&i128::to_le_bytes(value)[..size]);
        Ok(())
    }
}
