use std::cell::RefCell;

use debuginfo::types::FloatKind;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::{Format, Value as Shown};

use super::*;

/// `int numbers[4] = {1, 2, 3, 4}` at 16, `dim3 size` over it, `shared` over it in another
/// space, `float ratio` in a register, and `int gone`.
struct Sample {
    memory: RefCell<Vec<u8>>,
    ratio: RefCell<Vec<u8>>,
}

impl Scope for Sample {
    type Variable = String;

    fn local(&self, name: &str) -> Result<Option<Name<String>>> {
        let (ty, space) = match name {
            "numbers" => (builtin::int().array(4), Space::Generic),
            "shared" => (builtin::int().array(4), Space::Shared),
            "size" => (builtin::triple("dim3"), Space::Generic),
            "ratio" => (builtin::float(FloatKind::Single), Space::Generic),
            "gone" => (builtin::int(), Space::Generic),
            _ => return Ok(None),
        };
        Ok(Some(Name::Variable { variable: name.to_owned(), ty, space }))
    }

    fn global(&self, _: &str) -> Result<Option<Name<String>>> {
        Ok(None)
    }

    fn type_named(&self, name: &str) -> Result<Option<Type>> {
        Ok(match name {
            "Box<int>" => Some(builtin::triple(name)),
            "__half" => Some(builtin::float(FloatKind::Half)),
            _ => None,
        })
    }
}

impl Sample {
    fn with_bytes(
        &self,
        at: Address,
        size: usize,
        act: impl FnOnce(&mut [u8]),
    ) -> std::result::Result<(), Unavailable> {
        let mut memory = self.memory.borrow_mut();
        let bytes = memory.get_mut(at.offset as usize..).and_then(|rest| rest.get_mut(..size));
        bytes.map(act).ok_or(Unavailable::Because("unreadable".into()))
    }
}

impl Memory for Sample {
    fn read(&self, address: Address, bytes: &mut [u8]) -> std::result::Result<(), Unavailable> {
        self.with_bytes(address, bytes.len(), |memory| bytes.copy_from_slice(memory))
    }

    fn symbol_at(&self, _: u64) -> Option<String> {
        None
    }
}

impl Target<String> for Sample {
    fn locate(&self, variable: &String, _: u64) -> std::result::Result<Place, Unavailable> {
        match variable.as_str() {
            "gone" => Err(Unavailable::OptimizedOut),
            "ratio" => Ok(Place::of_bytes(&self.ratio.borrow())),
            _ => Ok(Place::Memory(Address::generic(16))),
        }
    }

    fn write(&self, address: Address, bytes: &[u8]) -> std::result::Result<(), Unavailable> {
        self.with_bytes(address, bytes.len(), |memory| memory.copy_from_slice(bytes))
    }

    fn assign(&self, _: &String, bytes: &[u8]) -> std::result::Result<(), Unavailable> {
        self.ratio.replace(bytes.to_vec());
        Ok(())
    }
}

fn evaluate(text: &str) -> Result<String> {
    fn show(value: Shown) -> String {
        match value {
            Shown::Scalar(text) => text,
            Shown::Pointer { type_name, text } => {
                format!("({}) {text}", type_name.unwrap_or_default())
            }
            Shown::Array { runs, .. } => {
                runs.into_iter().map(|run| show(run.value) + ";").collect()
            }
            other => format!("{other:?}"),
        }
    }
    let memory =
        [0, 0, 0, 0, 1, 2, 3, 4i32].iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>();
    let sample = Sample { memory: memory.into(), ratio: 0.5f32.to_le_bytes().to_vec().into() };
    let value = compile(text, &sample, &sample)?.run(&sample)?;
    inspect(&value, &sample, Style { format: Format::Natural, elements: 200, brief: false })
        .map(show)
}

#[test]
fn values_follow_the_rules_of_cpp() {
    for (text, expected) in [
        ("1 + 2 * 3 - 8 / 2 % 3", "6"),
        ("-7 / 2, -7 % 2", "-1"),
        ("-1 < 1u", "false"),
        ("-1 < 1ul || -1l < 1u", "true"),
        ("0xffffffff + 1", "0"),
        ("4294967295 + 1", "4294967296"),
        ("(unsigned char)200 + (unsigned char)100", "300"),
        ("~0u >> 28", "15"),
        ("1'000 + 010 + 0b11", "1011"),
        ("1.0f / 776", "0.00128865975"),
        ("0.1", "0.10000000000000001"),
        ("1e20, 1e-5f", "9.99999975e-06"),
        ("1e17", "1e+17"),
        ("1.5l * 4 + 0.25", "6.25"),
        ("0.0 / 0 != 0.0 / 0", "true"),
        ("(__half)0.1", "0.099976"),
        ("(__half)2048 == 2049", "false"),
        ("(int)-2.9 + int(ratio * 4)", "0"),
        ("(bool)0.5", "true"),
        ("'a' + 0, '\\n'", "10 '\\n'"),
        ("\"é\\x01\"", "\"é\\001\""),
        ("numbers[1]@numbers[1]", "2;3;"),
        ("*(numbers + 3) + size.y", "6"),
        ("&numbers[3] - numbers", "3"),
        ("&numbers", "(int (*)[4]) 0x10"),
        ("(char *)&shared[1] + 1 - (char *)shared", "5"),
        ("(long *)shared", "(@shared long *) 0x10"),
        ("((Box<int> *)16)->z", "3"),
        ("*(int (*)[2])20", "2;3;"),
        ("sizeof numbers + sizeof(long long) + sizeof gone", "28"),
        ("numbers[0] < 2 ? ratio : 3", "0.5"),
        ("0 && gone, 1 || gone", "true"),
        ("numbers[2] += 4, numbers[2]++, ++size.z", "9"),
        ("ratio = 3, ratio *= ratio", "9"),
    ] {
        assert_eq!(evaluate(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn errors_name_their_cause() {
    let deep = format!("{}1{}", "(".repeat(300), ")".repeat(300));
    let long = "1+".repeat(300) + "1";
    for (text, expected) in [
        ("1 +* ", "syntax error"),
        ("numbers[1", "syntax error"),
        ("nothing", "No symbol \"nothing\""),
        ("size.w", "no member named w"),
        ("1 / 0", "Division by zero"),
        ("1 << 32", "shift count"),
        ("(int)1e30", "out of range"),
        ("ratio % 2", "only integers"),
        ("&ratio", "not in memory"),
        ("gone + 1", "optimized out"),
        ("numbers == shared", "can't be converted"),
        ("3 = 4", "not an lvalue"),
        ("12ab", "Invalid number"),
        (&deep, "more than 256 levels"),
        (&long, "more than 256 levels"),
    ] {
        let thread = std::thread::Builder::new().stack_size(16 << 20);
        let text = text.to_owned();
        let error = thread.spawn(move || evaluate(&text)).unwrap().join().unwrap().unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn any_tokens_give_a_value_or_a_users_error(
        text in r#"((numbers|size|ratio|shared|Box<int>|int|unsigned|sizeof|x|2|0x|1\.e|é|->|::|\(char\*\)|[-+*/%&|<>=!~?:,.@()\[\]'"\\]) ?){1,7}"#
    ) {
        let error = evaluate(&text).err().map(|error| error.to_string());
        prop_assert!(!error.unwrap_or_default().contains("internal error"));
    }

    #[test]
    fn integer_arithmetic_wraps_like_the_machine(a: i32, b: u32, c: i64) {
        let expected = i64::from((a as u32).wrapping_mul(b)).wrapping_sub(c) >> 3;
        let text = format!("(int){a} * {b}u - (long){c} >> 3");
        prop_assert_eq!(evaluate(&text).unwrap(), expected.to_string());
    }

    #[test]
    fn printed_floats_read_back_exactly(number in prop::num::f32::NORMAL | prop::num::f32::SUBNORMAL) {
        prop_assert_eq!(evaluate(&format!("{number:e}f")).unwrap().parse::<f32>().unwrap(), number);
    }
}
