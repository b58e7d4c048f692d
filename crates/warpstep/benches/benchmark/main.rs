//! `benchmark [RUNS [PART]]`: the real GPU and a slow link beside the peers, and the virtual GPU
//! beside native code.

mod hardware;
mod remote;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/server.rs"]
mod server;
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
    let only = std::env::args().nth(2).filter(|part| !part.starts_with('-'));
    let parts = [
        ("hardware", hardware::measure as fn(usize)),
        ("virtual", virtual_gpu::measure),
        ("remote", remote::measure),
    ];
    for (_, measure) in
        parts.into_iter().filter(|(name, _)| only.as_ref().is_none_or(|it| it == name))
    {
        measure(runs);
    }
}
