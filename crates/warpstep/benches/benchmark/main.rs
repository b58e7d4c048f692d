//! `benchmark [RUNS]`: the real GPU beside cuda-gdb, and the virtual GPU beside native code.

mod hardware;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/session.rs"]
mod session;
mod virtual_gpu;

/// The sides take turns, so that a drift of the machine affects all alike.
fn medians<const N: usize>(runs: usize, measure: impl Fn() -> [f64; N]) -> [f64; N] {
    let samples: Vec<_> = (0..runs).map(|_| measure()).collect();
    std::array::from_fn(|side| {
        let mut own: Vec<_> = samples.iter().map(|sample| sample[side]).collect();
        own.sort_by(f64::total_cmp);
        own[own.len() / 2]
    })
}

fn main() {
    let runs = std::env::args()
        .nth(1)
        .and_then(|runs| runs.parse().ok())
        .filter(|&runs| runs > 0)
        .unwrap_or(3);
    hardware::measure(runs);
    virtual_gpu::measure(runs);
}
