//! A frame's rows, for some lanes. Everything here is inlined, so that it is compiled for the
//! vector instructions that the interpreter has chosen.

use crate::code::{LANES, Op, Row, Slot, Wide};

#[inline(always)]
pub fn row_of(value: impl Fn(usize) -> u32) -> Row {
    let mut row = Row::default();
    for lane in 0..LANES {
        row.0[lane] = value(lane);
    }
    row
}

#[inline(always)]
pub fn wide_of(value: impl Fn(usize) -> u64) -> Wide {
    let mut wide = [0; LANES];
    for (lane, slot) in wide.iter_mut().enumerate() {
        *slot = value(lane);
    }
    wide
}

#[inline(always)]
pub fn mask_of(holds: impl Fn(usize) -> bool) -> u32 {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= if holds(lane) { 1 << lane } else { 0 };
    }
    mask
}

#[inline(always)]
pub fn blend(into: &mut Row, row: &Row, lanes: u32) {
    let old = *into;
    *into = row_of(|lane| {
        let keep = if lanes & 1 << lane == 0 { u32::MAX } else { 0 };
        old.0[lane] & keep | row.0[lane] & !keep
    });
}

pub struct Registers<'a> {
    pub rows: &'a mut [Row],
    pub constants: &'a [Row],
    pub lanes: u32,
    /// Whether no other lane lives, so that whole rows may be written.
    pub is_whole: bool,
}

impl Registers<'_> {
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> &Row {
        let bank =
            std::hint::select_unpredictable(slot.0 >= Slot::CONSTANT, self.constants, self.rows);
        &bank[slot.index()]
    }

    #[inline(always)]
    pub fn get_wide(&self, slot: Slot) -> Wide {
        let (low, high) = (self.get(slot), self.get(slot.plus(1)));
        wide_of(|lane| u64::from(high.0[lane]) << 32 | u64::from(low.0[lane]))
    }

    #[inline(always)]
    pub fn set(&mut self, slot: Slot, row: Row) {
        let into = &mut self.rows[slot.0 as usize];
        if self.is_whole { *into = row } else { blend(into, &row, self.lanes) }
    }

    #[inline(always)]
    pub fn set_wide(&mut self, slot: Slot, wide: &Wide) {
        self.set_halves(
            slot,
            row_of(|lane| wide[lane] as u32),
            row_of(|lane| (wide[lane] >> 32) as u32),
        );
    }

    #[inline(always)]
    pub fn set_halves(&mut self, slot: Slot, low: Row, high: Row) {
        self.set(slot, low);
        self.set(slot.plus(1), high);
    }

    /// Sets the target to a function of the first `N` sources.
    #[inline(always)]
    pub fn map<const N: usize>(&mut self, op: &Op, function: impl Fn([u32; N]) -> u32) {
        let rows: [&Row; N] = each(|at| self.get(op.sources[at]));
        self.set(op.target, row_of(|lane| function(each(|at| rows[at].0[lane]))));
    }

    /// Likewise with sources of 64 bits. A source of 32 gets some other row as its high half.
    #[inline(always)]
    fn of_wide<const N: usize>(&self, op: &Op, function: impl Fn([u64; N]) -> u64) -> Wide {
        let rows: [_; N] = each(|at| (self.get(op.sources[at]), self.get(op.sources[at].plus(1))));
        wide_of(|lane| {
            function(each(|at| u64::from(rows[at].1.0[lane]) << 32 | u64::from(rows[at].0.0[lane])))
        })
    }

    #[inline(always)]
    pub fn map_wide<const N: usize>(&mut self, op: &Op, function: impl Fn([u64; N]) -> u64) {
        self.set_wide(op.target, &self.of_wide(op, function));
    }

    #[inline(always)]
    pub fn test_wide(&mut self, op: &Op, function: impl Fn([u64; 2]) -> u32) {
        let outcomes = self.of_wide(op, |values| function(values).into());
        self.set(op.target, row_of(|lane| outcomes[lane] as u32));
    }

    /// For work on 64 bits that is quicker on their halves: low and high of the first, then second.
    #[inline(always)]
    pub fn map_halves(&mut self, op: &Op, function: impl Fn([u32; 4]) -> (u32, u32)) {
        let rows: [&Row; 4] = each(|at| self.get(op.sources[at / 2].plus(at as u32 % 2)));
        let result = |lane: usize| function(each(|at| rows[at].0[lane]));
        self.set_halves(op.target, row_of(|lane| result(lane).0), row_of(|lane| result(lane).1));
    }

    #[inline(always)]
    pub fn map_singles<const N: usize>(&mut self, op: &Op, function: impl Fn([f32; N]) -> f32) {
        self.map(op, |bits: [u32; N]| match function(each(|at| f32::from_bits(bits[at]))) {
            result if result.is_nan() => 0x7fff_ffff,
            result => result.to_bits(),
        });
    }

    #[inline(always)]
    pub fn map_doubles<const N: usize>(&mut self, op: &Op, function: impl Fn([f64; N]) -> f64) {
        self.map_wide(op, |bits: [u64; N]| function(each(|at| f64::from_bits(bits[at]))).to_bits());
    }
}

/// `std::array::from_fn`, which is not sure to be inlined.
#[inline(always)]
fn each<T: Copy, const N: usize>(item: impl Fn(usize) -> T) -> [T; N] {
    let mut items = [item(0); N];
    for (at, slot) in items.iter_mut().enumerate().skip(1) {
        *slot = item(at);
    }
    items
}
