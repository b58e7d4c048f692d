//! Times the virtual GPU beside the same loop in C, and measures its memory.

use std::process::Command;

use crate::medians;
use crate::session::{batch, programs, warpstep};

const DEBUGGER: [&str; 5] = ["--gpu", "virtual", "-batch", "-ex", "run"];

fn number_after(text: &str, label: &str) -> f64 {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {label} in {text}"))
}

/// The kernel's seconds and thread-instructions. `cores` is 0 for all.
fn matmul(cores: usize, arguments: &[&[&str]]) -> (f64, f64) {
    let mut command = warpstep();
    command.env("WARPSTEP_LOG", "debug").env("RAYON_NUM_THREADS", cores.to_string());
    let (_, output, log) = batch(command.args(arguments.concat()).arg("./matmul"));
    assert!(output.contains("total = 983012152"), "{output}{log}");
    (number_after(&log, "seconds="), number_after(&log, "instructions="))
}

pub fn measure(runs: usize) {
    let (cores, bounds) = (
        std::thread::available_parallelism().map_or(1, usize::from),
        ["-ex", "set cuda check bounds"],
    );
    let native =
        || number_after(&batch(&mut Command::new(programs().join("matmul_native"))).1, "seconds=");
    let instructions = matmul(0, &[&DEBUGGER]).1;
    let [native, rest @ ..] = medians(runs, || {
        [
            native(),
            matmul(1, &[&bounds, &DEBUGGER]).0,
            matmul(1, &[&DEBUGGER]).0,
            matmul(1, &[&["check"]]).0,
            matmul(0, &[&bounds, &DEBUGGER]).0,
        ]
    });
    println!(
        "\n| `matmul`, median of {runs} | Time | Thread-instructions a second | Of native C |\n|---|---|---|---|"
    );
    println!("| Native C | {:.0} ms | | 1x |", native * 1e3);
    let all = format!("`set cuda check bounds`, {cores} cores");
    for (title, time) in ["`set cuda check bounds`", "`--gpu virtual`", "`warpstep check`", &all]
        .into_iter()
        .zip(rest)
    {
        println!(
            "| {title} | {:.0} ms | {:.2} billion | {:.1}x |",
            time * 1e3,
            instructions / time / 1e9,
            time / native
        );
    }
    println!("\n| Threads in `crowd` | Peak memory of `warpstep check` |\n|---|---|");
    for millions in [4, 40] {
        let output = batch(warpstep().args(["check", "./crowd", &format!("{millions}000000")])).1;
        println!("| {millions} million | {:.1} MiB |", number_after(&output, "VmHWM:") / 1024.0);
    }
}
