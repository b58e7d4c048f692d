use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::link;
use crate::HostMemory;
use crate::code::{Code, Other};
use crate::memory::Memory;

const SAMPLE: &str = r#"
.version 9.0 .target sm_90 , debug .address_size 64
.global .align 8 .u64 table [ 2 ] = { generic ( count ) + 4 , twice } ;
.global .align 4 .u32 count [ 2 ] = { 1 , 2 } ;
.extern .shared .align 16 .b8 dynamic [ ] ;
.func ( .param .b32 result ) twice ( .param .b32 given ) {
  .reg .b32 %r< 3 > ; ld.param.u32 %r1 , [ given ] ; shl.b32 %r2 , %r1 , 1 ;
  st.param.b32 [ result + 0 ] , %r2 ; ret ;
}
.visible .entry scale ( .param .u64 data , .param .align 4 .b8 pair [ 8 ] ) .maxntid 64 , 1 , 1 {
  .local .align 8 .b8 depot [ 16 ] ; .shared .align 4 .b8 tile [ 128 ] ;
  .reg .b32 %r< 5 > ; .reg .b64 %rd< 3 > ; .reg .pred %p< 2 > ;
  .loc 1 7 3
  start: ld.param.u64 %rd1 , [ data ] ; ld.param.v2.u32 { %r1 , %r2 } , [ pair ] ;
  mov.b64 %rd2 , { %r1 , %r2 } ; st.local.u64 [ depot + 8 ] , %rd2 ;
  atom.shared.add.u32 %r3 , [ tile + 4 ] , %tid.x ;
  middle: shfl.sync.up.b32 %r4 | %p1 , %r3 , 1 , 0 , -1 ; cvt.rzi.s32.f32 %r1 , 0f3F800000 ;
  { .param .b32 a ; .param .b32 b ; st.param.b32 [ a ] , %r4 ; call.uni ( b ) , twice , ( a ) ; }
  @ %p1 bra start ; bar.sync 0 ; end: ret ;
}
.file 1 "a.cu"
.section .debug_loc { .b64 start .b64 middle .b8 5 , 0 , 144 , 177 , 228 , 149 , 1 .b64 0 .b64 0 }
.section .debug_info { .b8 3 .b64 depot .b32 .debug_loc + 0 .b64 end }
"#;
const ODD: [&str; 9] =
    ["", "0", "-1", "3", "4294967295", "9223372036854775807", ".b128", ".b8", "_"];

struct NoHost;

impl HostMemory for NoHost {
    fn read(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn write(&self, _: u64, _: &[u8]) -> bool {
        false
    }
}

/// What is not supported in it.
fn load(text: String) -> Result<Vec<String>, String> {
    let (program, _) = link(0, vec![text], &mut Memory::new(Arc::new(NoHost)).unwrap())?;
    let unsupported = program.ops.iter().filter_map(|op| match &op.code {
        Code::Other(other) => {
            if let Other::Unsupported(what) = &**other {
                Some(what.clone())
            } else {
                None
            }
        }
        _ => None,
    });
    Ok(unsupported.collect())
}

fn joined(words: &[&str]) -> String {
    words.join(" ").replace("%r< ", "%r<").replace("%rd< ", "%rd<").replace("%p< ", "%p<")
}

fn words() -> Vec<&'static str> {
    SAMPLE.split(' ').filter(|word| !word.is_empty()).collect()
}

#[test]
fn an_unknown_modifier_is_never_ignored() {
    assert_eq!(load(joined(&words())), Ok(Vec::new()));
    let odd = joined(&words()).replace("shl.b32", "shl.odd.b32");
    assert_eq!(load(odd), Ok(vec!["the instruction `shl.odd.b32`".to_owned()]));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), cases: 3000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_ptx_gives_a_program_or_an_error(
        edits in prop::collection::vec((0..words().len(), prop_oneof![prop::sample::select(words()), prop::sample::select(&ODD[..])]), 1..3),
    ) {
        let mut words = words();
        edits.into_iter().for_each(|(at, word)| words[at] = word);
        if let Err(why) = load(joined(&words)) {
            prop_assert!(!why.is_empty());
        }
    }
}
