//! What A64 instructions do to the flow of control. Any CPU can test this.

use super::{AtomicSequence, Flow};

/// Arm promises progress only to exclusive pairs that lie within 128 bytes.
const MAX_SEQUENCE_BYTES: u64 = 128;

pub fn flow(word: u32, address: u64) -> Flow {
    let branch = |shift: u32, width: u32, conditional| {
        let words = ((word >> shift << (32 - width)) as i32) >> (32 - width);
        Flow::Branch { target: address.wrapping_add_signed(4 * i64::from(words)), conditional }
    };
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    match () {
        () if is(0xfc00_0000, 0x1400_0000) => branch(0, 26, false),
        () if is(0xfc00_0000, 0x9400_0000) => Flow::Call,
        // b.cond; cbz and cbnz; tbz and tbnz.
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => branch(5, 19, true),
        () if is(0x7e00_0000, 0x3600_0000) => branch(5, 14, true),
        // Through a register, with or without authentication.
        () if is(0xfee0_0000, 0xd620_0000) => Flow::Call,
        () if is(0xfe00_0000, 0xd600_0000) => Flow::Indirect,
        () if is(0xffe0_001f, 0xd400_0001) => Flow::SystemCall,
        () => Flow::Continues,
    }
}

/// `Some(true)` for an exclusive load, and `Some(false)` for an exclusive store.
pub fn exclusive(word: u32) -> Option<bool> {
    let is_compare_and_swap_pair = word & 0x8020_0000 == 0x0020_0000;
    (word & 0x3f80_0000 == 0x0800_0000 && !is_compare_and_swap_pair).then_some(word >> 22 & 1 != 0)
}

/// It includes the branch that retries, because a thread that has stopped within must do so.
pub fn atomic_sequence(address: u64, word: &dyn Fn(u64) -> Option<u32>) -> Option<AtomicSequence> {
    // The nearest exclusive access, unless the code can't run straight through to it.
    let nearest = |from: u64, stride: i64| {
        let all = (0..MAX_SEQUENCE_BYTES as i64 / 4).map(|n| from.wrapping_add_signed(n * stride));
        all.map_while(|at| Some((at, word(at)?)))
            .take_while(|&(at, word)| {
                matches!(flow(word, at), Flow::Continues | Flow::Branch { conditional: true, .. })
            })
            .find_map(|(at, word)| Some((at, exclusive(word)?)))
    };
    let is_at_store = exclusive(word(address)?) == Some(false);
    let (load, _) = nearest(address.wrapping_sub(4 * u64::from(is_at_store)), -4)
        .filter(|&(_, is_load)| is_load)?;
    let (store, _) = nearest(load + 4, 4).filter(|&(_, is_load)| !is_load)?;
    let target = |at: u64| match flow(word(at)?, at) {
        Flow::Branch { target, conditional: true } => Some(target),
        _ => None,
    };
    let retry = target(store + 4).filter(|&start| load.wrapping_sub(start) < MAX_SEQUENCE_BYTES);
    let inside = retry.map_or(load..store + 4, |start| start..store + 8);
    let targets = inside.clone().step_by(4).filter_map(target);
    let exits = targets.filter(|target| !inside.contains(target)).chain([inside.end]).collect();
    Some(AtomicSequence { inside, exits })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_have_their_targets() {
        let to = |target, conditional| Flow::Branch { target, conditional };
        for (text, word, expected) in [
            ("b .-4", 0x17ff_ffff, to(0xffc, false)),
            ("b.ne .+8", 0x5400_0041, to(0x1008, true)),
            ("cbnz w17, .-12", 0x35ff_ffb1, to(0xff4, true)),
            ("tbz w0, 3, .-8", 0x361f_ffc0, to(0xff8, true)),
            ("bl .", 0x9400_0000, Flow::Call),
            ("blr x1", 0xd63f_0020, Flow::Call),
            ("blraa x1, x2", 0xd73f_0822, Flow::Call),
            ("br x17", 0xd61f_0220, Flow::Indirect),
            ("ret", 0xd65f_03c0, Flow::Indirect),
            ("retaa", 0xd65f_0bff, Flow::Indirect),
            ("svc 0", 0xd400_0001, Flow::SystemCall),
            ("paciasp", 0xd503_233f, Flow::Continues),
        ] {
            assert_eq!(flow(word, 0x1000), expected, "{text}");
        }
    }

    #[test]
    fn a_compare_and_swap_loop_is_one_sequence() {
        // mov; ldaxr; cmp; b.ne to ret; stlxr; cbnz to ldaxr; nop; ret
        let code = [
            0x2a00_03f0,
            0x885f_fc40,
            0x6b10_001f,
            0x5400_0081,
            0x8811_fc41,
            0x35ff_ff91,
            0xd503_201f,
            0xd65f_03c0,
        ];
        let at = |address| atomic_sequence(address, &|at| code.get(at as usize / 4).copied());
        for address in [4, 8, 12, 16] {
            assert_eq!(at(address), Some(AtomicSequence { inside: 4..24, exits: vec![28, 24] }));
        }
        assert_eq!([0, 20, 24, 28].map(at), [None, None, None, None]);
    }
}
