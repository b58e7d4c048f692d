use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::parse;
use crate::syntax::{Operand, Space, Statement};

const SAMPLE: &str = r#"
.version 9.0
.target sm_90a, debug
.address_size 64
.extern .func (.param .b32 result) vprintf (.param .b64 format, .param .b64 list);
.global .attribute(.managed) .align 8 .u64 table[3] = {generic(text)+2, 0xff00(scale)};
.extern .shared .align 16 .b8 dynamic[];
.visible .entry scale(.param .u64 .ptr .global .align 1 data) .maxntid 64, 1, 1 {
  .reg .b32 %r<3>; /* a comment */
  .loc 2 7 3, function_name $name+1, inlined_at 1 9 5
  { .reg.pred p, q; again: @!p ld.shared::cta.v2.u32 {%r1, _}, [%r2+-4]; }
  shfl.sync.up.b32 %r1|p, 0f3F800000, (1 << 5) - 2 * 3, -1.5e+2;
  call.uni (result), vprintf, (a, b);
  future.op %r1 ? 2;
}
.file 1 "/a b/caf\303\251.cu", 1, 2
.section .debug_str { $name: .b8 1, 2 .b32 .debug_loc+7 .b64 end-start }
"#;

#[test]
fn reads_what_compilers_and_people_write() {
    let module = parse(SAMPLE).unwrap();
    assert_eq!(module.target, 90);
    let [table, dynamic] = &module.variables[..] else { panic!() };
    assert!(table.is_managed && table.size == 24);
    assert_eq!(table.initial[0], Operand::Name("text", 2));
    assert_eq!((dynamic.space, dynamic.size, dynamic.alignment), (Space::Shared, 0, 16));
    let kernel = &module.functions[1];
    assert_eq!(kernel.parameters[0].alignment, 8);
    assert_eq!(kernel.directives, [(".maxntid", vec![64, 1, 1])]);
    let instructions: Vec<_> = (kernel.body.iter().flatten())
        .filter_map(|it| if let Statement::Instruction(it) = it { Some(it) } else { None })
        .collect();
    assert_eq!(instructions[0].opcode, "ld.shared::cta.v2.u32");
    assert_eq!(instructions[0].operands[1], Operand::Address(vec![Operand::Name("%r2", -4)]));
    assert_eq!(
        instructions[1].operands,
        [
            Operand::Pair("%r1", "p"),
            Operand::Single(1.0),
            Operand::Integer(26),
            Operand::Double(-150.0)
        ]
    );
    assert_eq!(&SAMPLE[instructions[2].span.clone()], "call.uni (result), vprintf, (a, b)");
    assert_eq!(instructions[3].operands, [Operand::Unknown]);
    assert_eq!(module.files, [(1, "/a b/café.cu".into())]);
    let section = &module.sections[0];
    assert_eq!((section.bytes.len(), section.references[0].addend), (14, 7));
}

#[test]
fn errors_name_their_line() {
    let error = parse(".version 9.0\r\n.address_size 32").unwrap_err();
    assert_eq!(error.to_string(), "line 2 of the PTX has `32` where 64 should be");
}

#[test]
fn deep_nesting_is_refused() {
    for opening in ["{", "(", "-", "0xff("] {
        let text = format!(".global .b8 a = {};", opening.repeat(100_000));
        assert!(parse(&text).unwrap_err().to_string().contains("at most 200 deep"));
    }
    assert!(parse(&format!(".entry k() {}", "{".repeat(100_000))).is_err());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_text_gives_a_module_or_an_error(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..6usize, "[ -~é\n]{0,3}|9{20}"), 1..4),
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for (at, length, text) in edits {
            bytes.splice(at.min(bytes.len())..(at + length).min(bytes.len()), text.bytes());
        }
        if let Err(error) = parse(&String::from_utf8_lossy(&bytes)) {
            prop_assert!(error.to_string().starts_with("line "));
        }
    }

    #[test]
    fn text_that_is_cut_inside_a_function_is_an_error(
        end in SAMPLE.find(".visible").unwrap() + 1..SAMPLE.find("}\n.file").unwrap(),
    ) {
        prop_assert!(parse(&SAMPLE[..end]).is_err());
    }
}
