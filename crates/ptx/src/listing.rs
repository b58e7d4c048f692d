//! The PTX that a cubin keeps of itself, read line by line.
//!
//! The cubin maps each machine instruction to one of these lines, so they tell where code
//! branches, calls, waits and touches memory without anyone decoding machine code.

use std::collections::HashMap;

/// What a line does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control<'a> {
    Continues,
    Branch {
        to_line: u32,
        conditional: bool,
    },
    /// `callee` is `None` for a call through a pointer.
    Call {
        callee: Option<&'a str>,
    },
    /// Waits for the other threads of the block.
    Barrier,
    Return {
        conditional: bool,
    },
    /// An indirect branch, or several statements of inline assembly with a branch among them.
    Unknown,
}

/// The one memory operand of a load, store or atomic: `[register+offset]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access<'a> {
    pub register: &'a str,
    pub offset: i64,
    pub size: u64,
    /// `global`, `shared` and so on; `None` for a generic address.
    pub space: Option<&'a str>,
}

pub struct Listing {
    lines: Vec<String>,
    /// Inline assembly repeats its labels; those that stand more than once have no line.
    labels: HashMap<String, Option<u32>>,
}

struct Statement<'a> {
    guarded: bool,
    opcode: &'a str,
    modifiers: &'a str,
    operands: &'a str,
}

impl Listing {
    /// Takes PTX, or a `.nv_debug_ptx_txt` section, whose lines end in NUL.
    pub fn new(section: &[u8]) -> Self {
        let text = String::from_utf8_lossy(section);
        let lines: Vec<String> =
            text.split(['\0', '\n']).map(|line| line.trim().to_owned()).collect();
        let mut labels = HashMap::new();
        for (number, line) in (1..).zip(&lines) {
            if let Some(label) = line.strip_suffix(':') {
                labels.entry(label.to_owned()).and_modify(|at| *at = None).or_insert(Some(number));
            }
        }
        Self { lines, labels }
    }

    /// Whether it was compiled with `-G`, which keeps machine code in the order of these lines.
    pub fn is_debug(&self) -> bool {
        let target = self.lines.iter().find(|line| line.starts_with(".target"));
        target.is_some_and(|line| line.contains("debug"))
    }

    /// The mangled names of the variables in global and constant memory.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().filter_map(|line| {
            let mut words = line.split(['[', '=', ';']).next()?.split_whitespace();
            let space = words.find(|word| !matches!(*word, ".visible" | ".weak" | ".extern"))?;
            words.last().filter(|_| matches!(space, ".global" | ".const"))
        })
    }

    /// Lines count from 1.
    pub fn control(&self, line: u32) -> Control<'_> {
        let Some(text) = self.line(line) else { return Control::Unknown };
        let statements: Vec<_> = text.split(';').filter_map(statement).collect();
        let mut controls = statements.iter().map(|statement| self.control_of(statement, line));
        match controls.find(|control| *control != Control::Continues) {
            None => Control::Continues,
            Some(control) if statements.len() == 1 => control,
            Some(_) => Control::Unknown,
        }
    }

    pub fn access(&self, line: u32) -> Option<Access<'_>> {
        let Statement { opcode, modifiers, operands, guarded } = statement(self.line(line)?)?;
        if guarded || !matches!(opcode, "ld" | "ldu" | "st" | "atom" | "red") {
            return None;
        }
        let operand = operands.split_once('[')?.1.split_once(']')?.0;
        let (register, offset) = operand.split_once('+').unwrap_or((operand, "0"));
        let (mut elements, mut bits, mut space) = (1, None, None);
        for modifier in modifiers.split('.') {
            match modifier.split("::").next()? {
                name @ ("global" | "shared" | "local" | "const" | "param") => space = Some(name),
                "v2" => elements = 2,
                "v4" => elements = 4,
                "v8" => elements = 8,
                "f16x2" | "bf16x2" => bits = Some(32),
                other => {
                    let width = other.trim_start_matches(['b', 'f', 's', 'u']).parse::<u8>();
                    bits = width.ok().or(bits);
                }
            }
        }
        let size = u64::from(bits? / 8) * elements;
        let offset = offset.trim().parse().ok()?;
        (size > 0).then_some(Access { register: register.trim(), offset, size, space })
    }

    fn line(&self, line: u32) -> Option<&str> {
        self.lines.get((line as usize).checked_sub(1)?).map(String::as_str)
    }

    fn control_of<'a>(&'a self, statement: &Statement<'a>, line: u32) -> Control<'a> {
        let conditional = statement.guarded;
        match statement.opcode {
            "bra" => match self.labels.get(statement.operands) {
                Some(&Some(to_line)) => Control::Branch { to_line, conditional },
                _ => Control::Unknown,
            },
            "brx" => Control::Unknown,
            "ret" | "exit" => Control::Return { conditional },
            "call" => Control::Call { callee: self.callee(statement.operands, line) },
            "bar" | "barrier" => {
                let skips_block = |part| matches!(part, "warp" | "arrive" | "cluster");
                // A second operand of `sync` counts the threads, so not all need to come.
                let is_partial =
                    statement.modifiers.contains("sync") && statement.operands.contains(',');
                if conditional || is_partial || statement.modifiers.split('.').any(skips_block) {
                    Control::Continues
                } else {
                    Control::Barrier
                }
            }
            _ => Control::Continues,
        }
    }

    /// The compiler writes `call (results),` on one line and the callee on the next.
    fn callee<'a>(&'a self, operands: &'a str, line: u32) -> Option<&'a str> {
        let after_results = match operands.strip_prefix('(') {
            Some(results) => results.split_once(')')?.1.trim_start_matches([',', ' ', '\t']),
            None => operands,
        };
        let text = if after_results.is_empty() { self.line(line + 1)? } else { after_results };
        let name = text.split([',', ';']).next()?.trim();
        (!name.is_empty() && !name.starts_with('%')).then_some(name)
    }
}

fn statement(text: &str) -> Option<Statement<'_>> {
    fn first_word(text: &str) -> (&str, &str) {
        let text = text.trim_start_matches(['{', '}', ' ', '\t']);
        text.split_once([' ', '\t']).unwrap_or((text, ""))
    }
    let (mut word, mut rest) = first_word(text);
    if word.ends_with(':') {
        (word, rest) = first_word(rest);
    }
    let guarded = word.starts_with('@');
    if guarded {
        (word, rest) = first_word(rest);
    }
    let (opcode, modifiers) = word.split_once('.').unwrap_or((word, ""));
    (!word.is_empty()).then_some(Statement { guarded, opcode, modifiers, operands: rest.trim() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn listing(text: &str) -> Listing {
        Listing::new(text.replace('\n', "\0").as_bytes())
    }

    #[test]
    fn control_of_first_line() {
        let branch = |conditional| Control::Branch { to_line: 2, conditional };
        for (text, control) in [
            ("add.s32 \t%r1, %r2, 1;", Control::Continues),
            ("bra.uni \t$L__BB0_1;\n$L__BB0_1:", branch(false)),
            ("@!%p2 bra \t$L__BB0_1;\n$L__BB0_1:", branch(true)),
            ("bra AGAIN;\nAGAIN:\nAGAIN:", Control::Unknown),
            ("{ setp.eq.u32 p, a, 0; @p bra DONE; }\nDONE:", Control::Unknown),
            ("brx.idx %r1, $L_brx_0;", Control::Unknown),
            ("call.uni (retval0), \n_Z1fi, \n(", Control::Call { callee: Some("_Z1fi") }),
            ("call.uni \n__trap, ", Control::Call { callee: Some("__trap") }),
            ("call.uni (retval0), _Z1fi, (param0);", Control::Call { callee: Some("_Z1fi") }),
            ("call (retval0), \n%rd4, ", Control::Call { callee: None }),
            ("bar.sync \t0;", Control::Barrier),
            ("bar.sync 1, 64;", Control::Continues),
            ("bar.warp.sync \t-1;", Control::Continues),
            ("ret;", Control::Return { conditional: false }),
        ] {
            assert_eq!(listing(text).control(1), control, "{text}");
        }
    }

    #[test]
    fn variables() {
        let text =
            ".const .align 4 .b8 weights[16] = {10};\n.visible .global .u64 count;\n.reg .b32 %r;";
        assert_eq!(listing(text).variables().collect::<Vec<_>>(), ["weights", "count"]);
    }

    #[test]
    fn memory_operands() {
        let access = |register, offset, size, space| Some(Access { register, offset, size, space });
        for (text, expected) in [
            ("st.u32 \t[%rd5], %r1;", access("%rd5", 0, 4, None)),
            (
                "ld.global.v4.f32 {%f1,%f2,%f3,%f4}, [%rd1+-16];",
                access("%rd1", -16, 16, Some("global")),
            ),
            ("atom.shared::cta.add.f64 %fd1, [%r2+8], %fd2;", access("%r2", 8, 8, Some("shared"))),
            ("mov.u32 %r1, %tid.x;", None),
        ] {
            assert_eq!(listing(text).access(1), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_answers_within_it(
            text in r"(bra|call|ld|\.u32|\.b0|\.v4|@p|L:?|[\[\]+,;(){} \né%0-9]){0,40}",
            line in 0u32..6,
        ) {
            let listing = listing(&text);
            if let Control::Branch { to_line, .. } = listing.control(line) {
                prop_assert!(listing.line(to_line).unwrap().ends_with(':'));
            }
            prop_assert!(listing.access(line).is_none_or(|access| access.size > 0));
        }
    }
}
