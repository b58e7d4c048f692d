//! The small languages of commands' arguments.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use protocol::{BreakpointPlace, Coordinates, Dim3, Format};

pub(crate) const COORDINATES: [&str; 8] =
    ["kernel", "grid", "block", "thread", "device", "sm", "warp", "lane"];

/// A command's name, and the rest. `p/x` and `b*0x10` need no space.
pub(crate) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_at(
        text.find(|c: char| !(c.is_alphanumeric() || "_-".contains(c))).unwrap_or(text.len()),
    );
    (word, rest.trim())
}

pub(crate) fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().ok().with_context(|| format!("Invalid number \"{}\".", text.trim()))
}

pub(crate) fn count(text: &str) -> Result<usize> {
    if text.is_empty() { Ok(1) } else { number(text) }
}

/// `1 3-5`
pub(crate) fn ranges(text: &str) -> Result<Vec<RangeInclusive<u32>>> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Ok(number(first)?..=number(last)?)
    };
    text.split_whitespace().map(range).collect()
}

pub(crate) fn unquoted(text: &str) -> &str {
    let inner =
        |mark| text.strip_prefix(mark)?.strip_suffix(mark).filter(|inner| !inner.contains(mark));
    inner('"').or_else(|| inner('\'')).unwrap_or(text)
}

pub(crate) fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "A file name is needed.");
    let text = unquoted(text);
    Ok(text
        .strip_prefix("~/")
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
        .unwrap_or_else(|| text.into()))
}

/// `PLACE if CONDITION`
pub(crate) fn breakpoint(text: &str) -> Result<(BreakpointPlace, Option<String>)> {
    let starts_condition = |&(at, _): &(usize, &str)| {
        let (before, after) = (&text[..at], &text[at + 2..]);
        (before.is_empty() || before.ends_with([' ', '\t']))
            && (after.is_empty() || after.starts_with([' ', '\t', '(']))
            && before.matches(['"', '\'']).count() % 2 == 0
    };
    let Some((at, _)) = text.match_indices("if").find(starts_condition) else {
        return Ok((place(text)?, None));
    };
    let condition = text[at + 2..].trim();
    ensure!(!condition.is_empty(), "A condition must follow `if`.");
    Ok((place(&text[..at])?, Some(condition.to_owned())))
}

pub(crate) fn place(text: &str) -> Result<BreakpointPlace> {
    let text = unquoted(text.trim());
    if text.is_empty() {
        return Ok(BreakpointPlace::Here);
    } else if let Some(address) = text.strip_prefix('*') {
        return Ok(BreakpointPlace::Address(address.to_owned()));
    }
    let is_lone =
        |&(at, _): &(usize, &str)| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
    let (file, rest) = match text.rmatch_indices(':').find(is_lone) {
        Some((at, _)) => {
            (Some(unquoted(text[..at].trim()).to_owned()), unquoted(text[at + 1..].trim()))
        }
        None => (None, text),
    };
    ensure!(
        !rest.is_empty() && file.as_ref().is_none_or(|file| !file.is_empty()),
        "A place is FILE:LINE, FUNCTION, LINE or *ADDRESS."
    );
    if !rest.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) {
        return Ok(BreakpointPlace::Function { file, name: rest.to_owned() });
    }
    match rest.parse() {
        Ok(line @ 1..) if !rest.starts_with('+') => Ok(BreakpointPlace::Line { file, line }),
        _ => bail!("\"{rest}\" is not a line number; lines count from 1."),
    }
}

/// `block (1,0,0) thread 7`: the coordinates with a value, and the names without one.
pub(crate) fn coordinates(text: &str) -> Result<(Coordinates, Vec<&'static str>)> {
    let (mut all, mut bare, mut rest) = (Coordinates::default(), Vec::new(), text.trim());
    while !rest.is_empty() {
        let (name, after) =
            rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let known = COORDINATES.into_iter().find(|own| *own == name);
        let name = known.with_context(|| {
            format!("Unknown coordinate at \"{rest}\"; they are {}.", COORDINATES.join(", "))
        })?;
        let value;
        (value, rest) = after.split_at(after.find(char::is_alphabetic).unwrap_or(after.len()));
        match (name, value.trim().trim_end_matches(',')) {
            (_, "") => bare.push(name),
            ("kernel", value) => all.kernel = Some(number(value)?),
            ("grid", value) => all.grid = Some(number(value)?),
            ("block", value) => all.block = Some(triple(value)?),
            ("thread", value) => all.thread = Some(triple(value)?),
            ("device", value) => all.device = Some(number(value)?),
            ("sm", value) => all.sm = Some(number(value)?),
            ("warp", value) => all.warp = Some(number(value)?),
            (_, value) => all.lane = Some(number(value)?),
        }
    }
    Ok((all, bare))
}

fn triple(text: &str) -> Result<Dim3> {
    let inner = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text);
    let parts: Vec<u32> = inner.split(',').map(number).collect::<Result<_>>()?;
    ensure!(parts.len() <= 3, "\"{text}\" has more than three dimensions.");
    let part = |at: usize| parts.get(at).copied().unwrap_or(0);
    Ok(Dim3::new(part(0), part(1), part(2)))
}

/// The `/4xw` of `x` and `print`.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Modifiers {
    pub count: Option<usize>,
    pub letter: Option<char>,
    pub unit: Option<usize>,
}

impl Modifiers {
    /// With the expression that follows.
    pub fn split(text: &str) -> Result<(Self, &str)> {
        let Some(text) = text.strip_prefix('/') else { return Ok((Self::default(), text)) };
        let (all, expression) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()));
        let (digits, letters) =
            all.split_at(all.find(|c: char| !c.is_ascii_digit()).unwrap_or(all.len()));
        let mut modifiers = Self {
            count: (!digits.is_empty()).then(|| number(digits)).transpose()?,
            ..Self::default()
        };
        for letter in letters.chars() {
            match "bhwg".find(letter) {
                Some(power) => modifiers.unit = Some(1 << power),
                None => modifiers.letter = Some(letter),
            }
        }
        Ok((modifiers, expression.trim()))
    }

    pub fn format(&self) -> Result<Format> {
        Ok(match self.letter {
            None | Some('s') => Format::Natural,
            Some('x') => Format::Hex,
            Some('z') => Format::PaddedHex,
            Some('o') => Format::Octal,
            Some('t') => Format::Binary,
            Some('d') => Format::Signed,
            Some('u') => Format::Unsigned,
            Some('c') => Format::Character,
            Some('f') => Format::Float,
            Some('a') => Format::Address,
            Some(other) => bail!("Undefined output format \"{other}\"."),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn places_and_conditions() {
        let line = |file: &str, line| BreakpointPlace::Line { file: Some(file.to_owned()), line };
        let function = |file: Option<&str>, name: &str| BreakpointPlace::Function {
            file: file.map(str::to_owned),
            name: name.to_owned(),
        };
        for (text, place, condition) in [
            ("a.cu:10 if idx == 5", line("a.cu", 10), Some("idx == 5")),
            ("'what if é.cu':3 if(x)", line("what if é.cu", 3), Some("(x)")),
            ("\"my file.cu:3\"", line("my file.cu", 3), None),
            ("geo::diff", function(None, "geo::diff"), None),
            ("a.cpp:geo::area(int)", function(Some("a.cpp"), "geo::area(int)"), None),
            ("if x", BreakpointPlace::Here, Some("x")),
        ] {
            assert_eq!(breakpoint(text).unwrap(), (place, condition.map(str::to_owned)));
        }
        for text in ["a.cu:", "a.cu:0", ":3", "12x", "f if", "a.cu:99999999999"] {
            assert!(breakpoint(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printed_coordinates_read_back(kernel: Option<u64>, block: Option<[u32; 3]>, lane: Option<u32>) {
            let block = block.map(|[x, y, z]| Dim3::new(x, y, z));
            let all = Coordinates { kernel, block, lane, ..Default::default() };
            prop_assert_eq!(coordinates(&all.to_string()).unwrap(), (all, vec![]));
        }

        #[test]
        fn any_text_is_read_or_refused_with_a_message(text in r#"(block|if|[ :'"*(),/é0-9x-]){0,12}"#) {
            let errors = [breakpoint(&text).err(), coordinates(&text).err(), Modifiers::split(&text).err(), ranges(&text).err()];
            prop_assert!(errors.iter().flatten().all(|error| error.to_string().ends_with('.')));
        }
    }
}
