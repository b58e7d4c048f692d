//! Debugs real programs through the real binary. Tests that need a GPU are reported as ignored
//! on a machine without one.

/// Declares a module's tests, and a `TESTS` that lists them.
macro_rules! tests {
    ($(fn $name:ident() $body:block)*) => {
        $(fn $name() $body)*
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

mod attach;
mod bad_input;
mod board;
mod check;
mod command_line;
mod conformance;
mod cores;
mod host_control;
mod host_stepping;
mod host_values;
mod kernels;
mod kernels_on_hardware;
mod kernels_on_virtual;
mod kernels_unloaded;
mod on_board;
mod remote_files;
mod remote_links;
mod run;
mod script;
mod server;
mod session;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use script::Site;

fn gpu_count() -> usize {
    let listing =
        std::process::Command::new("nvidia-smi").arg("-L").output().map(|output| output.stdout);
    let is_jetson = std::path::Path::new("/etc/nv_tegra_release").exists();
    let listed = String::from_utf8_lossy(&listing.unwrap_or_default())
        .lines()
        .filter(|line| line.starts_with("GPU "))
        .count();
    listed.max(is_jetson.into())
}

fn main() -> ExitCode {
    let (mut arguments, gpus) = (Arguments::from_args(), gpu_count());
    let lack = |is_there: bool, what| (!is_there).then_some(what);
    let [gpu, two_gpus] = [lack(gpus > 0, "a GPU"), lack(gpus > 1, "two GPUs")];
    let sshd = lack(server::is_installed(), "sshd");
    let board = lack(board::is_built(), "the arm64 machine");
    let groups = [
        ("attach", attach::TESTS, None),
        ("bad_input", bad_input::TESTS, None),
        ("command_line", command_line::TESTS, None),
        ("cores", cores::TESTS, None),
        ("host_control", host_control::TESTS, None),
        ("host_stepping", host_stepping::TESTS, None),
        ("host_values", host_values::TESTS, None),
        ("kernels_unloaded", kernels_unloaded::TESTS, None),
        ("check", check::TESTS, None),
        ("run", run::TESTS, None),
        ("virtual", conformance::TESTS, None),
        ("virtual", kernels_on_virtual::TESTS, None),
        ("virtual", kernels::TESTS, None),
        ("agent::virtual", kernels::TESTS, None),
        ("remote", remote_files::TESTS, sshd),
        ("remote", remote_links::TESTS, sshd),
        ("board", host_control::TESTS, board),
        ("board", host_stepping::TESTS, board),
        ("board", host_values::TESTS, board),
        ("board::virtual", on_board::TESTS, board),
        ("hardware", kernels::TESTS, gpu),
        ("hardware", kernels_on_hardware::TESTS, gpu),
        ("hardware", run::on_hardware::TESTS, gpu),
        ("agent::hardware", kernels::TESTS, gpu),
        ("hardware", kernels_on_hardware::several_gpus::TESTS, two_gpus),
    ];
    let mut trials = Vec::new();
    for (group, tests, lacking) in groups {
        if let Some(what) = lacking.filter(|_| !arguments.list) {
            println!("Skipping {} tests of `{group}`, which need {what}.", tests.len());
        }
        for &(name, test) in tests {
            let run = move || {
                let gpu = ["virtual", "hardware"].into_iter().find(|it| group.ends_with(it));
                script::GPU.set(gpu.unwrap_or("auto"));
                script::SITE.set(match group.split("::").next() {
                    Some("agent") => Site::Agent,
                    Some("board") => Site::Board,
                    _ => Site::Local,
                });
                test();
                Ok(())
            };
            trials.push(
                Trial::test(format!("{group}::{name}"), run).with_ignored_flag(lacking.is_some()),
            );
        }
    }
    // A halted GPU holds up every other program on it.
    arguments.test_threads = arguments.test_threads.or((gpus > 0).then_some(1));
    let conclusion = libtest_mimic::run(&arguments, trials);
    board::shut_down();
    conclusion.exit_code()
}
