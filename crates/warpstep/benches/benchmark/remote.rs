//! Times warpstep beside gdb and cuda-gdb with their servers, over ssh on a slow link.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::medians;
use crate::server::{self, Server};
use crate::session::{PROMPT, Session, batch, programs};

/// A large one, as a CUDA program's are. Debian has it in `libllvm15`.
const LIBRARY: &str = "libLLVM-15.so.1";
const ARGUMENTS: [&str; 3] = ["0", "0", LIBRARY];

/// Its title, the commands that lead up to it, the one that is timed, and a part of its answer.
const STEPS: [(&str, &[&str], &str, &str); 5] = [
    ("`next`", &["next"], "next", "a *= 2"),
    ("`next` over a `dlopen`", &["next 4"], "next", "rec(8)"),
    ("`backtrace` of 11 frames", &["tbreak 14", "continue"], "backtrace", "#10"),
    ("`info locals`", &[], "info locals", "x = 0"),
    (
        "50 false hits of `d < 0.0`",
        &["tbreak 27", "continue", "break hot if d < 0.0", "tbreak 28"],
        "continue",
        "LOOP",
    ),
];

fn path_of(program: &str) -> Option<String> {
    let (status, path, _) = batch(Command::new("sh").args(["-c", "command -v \"$0\"", program]));
    (status == Some(0)).then(|| path.trim().to_owned())
}

fn at_main(server: &Server, peer: Option<&str>) -> Session {
    let (mut session, go) = match peer {
        None => {
            let mut command = server.warpstep("");
            command.args(["--args", "host_bench"]).args(ARGUMENTS);
            (Session::over_pipes(command, PROMPT), "run")
        }
        Some(peer) => {
            let (stub, program) =
                (path_of(&format!("{peer}server")).unwrap(), programs().join("host_bench"));
            let target = format!(
                "target remote | {} -T lab {stub} - {} {}",
                server.ssh(),
                program.display(),
                ARGUMENTS.join(" ")
            );
            let mut command = Command::new(peer);
            command
                .args([
                    "-q",
                    "-nx",
                    "-ex",
                    "set confirm off",
                    "-ex",
                    "set prompt (peer) ",
                    "-ex",
                    &target,
                ])
                .arg(program);
            (Session::over_pipes(command, "(peer) "), "continue")
        }
    };
    session.patience = Duration::from_secs(300);
    session.answer();
    session.command("break main");
    assert!(session.command(go).contains("main (argc=4"), "{}", session.log);
    session
}

/// The milliseconds and the round trips of the login, and of each step.
fn one_run(server: &Server, peer: Option<&str>) -> [f64; 2 + 2 * STEPS.len()] {
    let now = || (Instant::now(), server.link.round_trips.load(SeqCst));
    let since = |(time, trips): (Instant, u64)| {
        [time.elapsed().as_secs_f64() * 1e3, (now().1 - trips) as f64]
    };
    let start = now();
    let mut session = at_main(server, peer);
    let mut figures = since(start).to_vec();
    for (_, before, timed, proof) in STEPS {
        before.iter().for_each(|command| drop(session.command(command)));
        let start = now();
        assert!(session.command(timed).contains(proof), "{}", session.log);
        figures.extend(since(start));
    }
    assert!(!session.command("print h").contains(" 0x0\n"), "the benchmark needs {LIBRARY}");
    session.command("kill");
    figures.try_into().unwrap()
}

/// Prints how much of a CUDA program is sent after one of its lines has changed.
fn after_an_edit(server: &Server) {
    let folder = tempfile::tempdir().unwrap();
    let [_, same, edited] = ["reciprocal", "reciprocal", "reciprocal-edited"].map(|program| {
        std::fs::copy(programs().join(program), folder.path().join("app")).unwrap();
        let before = server.link.up.load(SeqCst);
        assert_eq!(
            batch(server.warpstep("").current_dir(&folder).args(["-batch", "app"])).0,
            Some(0)
        );
        server.link.up.load(SeqCst) - before
    });
    let size = programs().join("reciprocal-edited").metadata().unwrap().len();
    println!(
        "\nAfter a one-line edit, {edited} bytes are sent for a program of {size} ({:.1}%); unchanged, {same}.",
        100.0 * edited as f64 / size as f64
    );
}

pub fn measure(runs: usize) {
    if !server::is_installed() {
        return println!("Skipping the slow link: sshd is not installed.");
    }
    let server = Server::start("");
    // The second time is what counts.
    at_main(&server, None);
    server.link.is_slow.store(true, SeqCst);
    let is_there = |peer: &&str| path_of(peer).and(path_of(&format!("{peer}server"))).is_some();
    let (peers, absent): (Vec<_>, Vec<_>) = ["gdb", "cuda-gdb"].into_iter().partition(is_there);
    absent.iter().for_each(|peer| println!("Skipping {peer}: it or its server is not on PATH."));
    let sides = [None].into_iter().chain(peers.iter().copied().map(Some));
    let columns = Vec::from_iter(sides.map(|peer| medians(runs, || one_run(&server, peer))));
    println!("\n| Median of {runs}: time (round trips) | warpstep | {} |", peers.join(" | "));
    println!("|---|{}", "---|".repeat(columns.len()));
    for (row, title) in
        ["Login to a breakpoint at `main`"].into_iter().chain(STEPS.map(|it| it.0)).enumerate()
    {
        let cells =
            columns.iter().map(|all| format!("{:.0} ms ({})", all[2 * row], all[2 * row + 1]));
        println!("| {title} | {} |", Vec::from_iter(cells).join(" | "));
    }
    after_an_edit(&server);
}
