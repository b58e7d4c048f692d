//! Debugs real programs through the real binary. Tests that need a GPU are reported as ignored
//! on a machine without one.

/// Declares a module's tests, and a `TESTS` that lists them.
macro_rules! tests {
    ($(fn $name:ident() $body:block)*) => {
        $(fn $name() $body)*
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

mod bad_input;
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
mod script;
mod session;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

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
    let groups = [
        ("bad_input", bad_input::TESTS, 0),
        ("command_line", command_line::TESTS, 0),
        ("cores", cores::TESTS, 0),
        ("host_control", host_control::TESTS, 0),
        ("host_stepping", host_stepping::TESTS, 0),
        ("host_values", host_values::TESTS, 0),
        ("kernels_unloaded", kernels_unloaded::TESTS, 0),
        ("check", check::TESTS, 0),
        ("virtual", conformance::TESTS, 0),
        ("virtual", kernels_on_virtual::TESTS, 0),
        ("virtual", kernels::TESTS, 0),
        ("hardware", kernels::TESTS, 1),
        ("hardware", kernels_on_hardware::TESTS, 1),
        ("hardware", kernels_on_hardware::several_gpus::TESTS, 2),
    ];
    let mut trials = Vec::new();
    for (group, tests, needed) in groups {
        if gpus < needed && !arguments.list {
            println!(
                "Skipping {} tests that need {needed} GPU(s): this machine has {gpus}.",
                tests.len()
            );
        }
        for &(name, test) in tests {
            let run = move || {
                script::GPU.set(if matches!(group, "virtual" | "hardware") {
                    group
                } else {
                    "auto"
                });
                test();
                Ok(())
            };
            trials.push(
                Trial::test(format!("{group}::{name}"), run).with_ignored_flag(gpus < needed),
            );
        }
    }
    // A halted GPU holds up every other program on it.
    arguments.test_threads = arguments.test_threads.or((gpus > 0).then_some(1));
    libtest_mimic::run(&arguments, trials).exit_code()
}
