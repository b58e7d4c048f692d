//! Times warpstep beside cuda-gdb on this machine's GPU.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::medians;
use crate::session::{PROMPT, Session, programs, warpstep};

/// A command is timed if it starts with `*`. The answer to the last must hold `proof`.
struct Case {
    title: &'static str,
    program: &'static str,
    commands: &'static [&'static str],
    proof: &'static str,
}

#[rustfmt::skip]
const CASES: [Case; 4] = [
    Case {
        title: "`run` to the first kernel stop",
        program: "./reciprocal",
        commands: &["break reciprocal.cu:10", "*run"],
        proof: "CUDA thread hit",
    },
    Case {
        title: "Nine `next`s in `matmul`",
        program: "./matmul",
        commands: &[
            "break matmul.cu:16", "run", "cuda block (1,0,0) thread (2,3,0)", "info locals",
            "*next", "*next", "*next", "*next", "*next", "*next", "print sum", "delete",
            "tbreak matmul.cu:18", "continue", "*next", "*next", "*next",
        ],
        proof: "14\t",
    },
    Case {
        title: "A condition on a local, true in 1 of 65,530 threads",
        program: "./reciprocal",
        commands: &["tbreak reciprocal.cu:6", "run", "break reciprocal.cu:9 if before == 65000", "*continue", "print idx"],
        proof: "= 64999",
    },
    Case {
        title: "Four host `next`s over CUDA calls",
        program: "./reciprocal",
        commands: &["break reciprocal.cu:19", "run", "*next", "*next", "*next", "*next"],
        proof: "23\t",
    },
];

fn cuda_gdb() -> (Command, &'static str) {
    let mut command = Command::new("cuda-gdb");
    command.current_dir(programs()).args(["-ex", "set confirm off", "-ex", "set pagination off"]);
    (command, "(cuda-gdb) ")
}

fn start((mut command, prompt): (Command, &'static str), arguments: &[&str]) -> Session {
    command.args(["-q", "-nx"]).args(arguments);
    let mut session = Session::over_pipes(command, prompt);
    session.patience = Duration::from_secs(120);
    session.answer();
    session
}

fn milliseconds(case: &Case, debugger: (Command, &'static str)) -> f64 {
    let (mut session, mut total, mut answer) =
        (start(debugger, &[case.program]), 0.0, String::new());
    for command in case.commands {
        let started = Instant::now();
        answer = session.command(command.trim_start_matches('*'));
        if command.starts_with('*') {
            total += started.elapsed().as_secs_f64() * 1000.0;
        }
    }
    assert!(answer.contains(case.proof), "{}", session.log);
    session.command("kill");
    total
}

/// As `launches` reports it: `10000 launches, 3.50 us each`.
fn launch_microseconds(output: &str) -> f64 {
    let number =
        output.split_once("launches, ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    number.unwrap_or_else(|| panic!("{output}"))
}

pub fn measure(runs: usize) {
    for (tool, arguments) in [
        ("nvidia-smi", &["--query-gpu=name,driver_version", "--format=csv,noheader"][..]),
        ("cuda-gdb", &["--version"]),
    ] {
        let Ok(output) = Command::new(tool).args(arguments).output() else {
            return println!(
                "Skipping the real GPU: that needs a GPU and cuda-gdb, and {tool} is not on PATH."
            );
        };
        println!(
            "{}",
            String::from_utf8_lossy(&output.stdout)
                .lines()
                .find(|line| line.contains("NVIDIA"))
                .unwrap_or("")
        );
    }
    println!("\n| Median of {runs} | warpstep | cuda-gdb | Ratio |\n|---|---|---|---|");
    for case in &CASES {
        let [own, peer] = medians(runs, || {
            [milliseconds(case, (warpstep(), PROMPT)), milliseconds(case, cuda_gdb())]
        });
        println!("| {} | {own:.0} ms | {peer:.0} ms | {:.2}x |", case.title, peer / own);
    }

    let under = |debugger, arguments: &[&str]| {
        launch_microseconds(&start(debugger, arguments).command("run"))
    };
    let plain = || {
        launch_microseconds(&String::from_utf8_lossy(
            &Command::new(programs().join("launches")).output().unwrap().stdout,
        ))
    };
    // These are short and noisy, so they get more runs.
    let [alone, off] = medians(runs * 3, || {
        [plain(), under((warpstep(), PROMPT), &["--gpu", "off", "./launches"])]
    });
    let [on, peer] = medians(runs, || {
        [under((warpstep(), PROMPT), &["./launches"]), under(cuda_gdb(), &["./launches"])]
    });
    println!("\n| One launch | Time | Of a plain run |\n|---|---|---|");
    for (title, time) in [
        ("No debugger", alone),
        ("`warpstep --gpu off`", off),
        ("`warpstep`", on),
        ("cuda-gdb", peer),
    ] {
        println!("| {title} | {time:.2} us | {:.2}x |", time / alone);
    }
}
