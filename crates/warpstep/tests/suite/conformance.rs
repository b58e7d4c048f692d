//! Programs print on the virtual GPU what they print on a real one, and raise no false alarm.

use crate::check::run;
use crate::session::programs;

fn output(arguments: &str) -> String {
    let (status, output, report) = run(arguments);
    assert_eq!(status, Some(0), "{output}{report}");
    output
}

/// The files are a real GPU's output.
pub fn matches_recording(output: &str, file: &str) {
    let recorded = std::fs::read_to_string(programs().join(file)).unwrap();
    let wrong =
        Vec::from_iter(output.lines().zip(recorded.lines()).filter(|(own, real)| own != real));
    assert!(wrong.is_empty(), "virtual and recorded: {wrong:#?}");
    assert_eq!(output.lines().count(), recorded.lines().count());
}

tests! {
    fn the_examples() {
        for (programs, expected) in [
            (&["reciprocal", "reciprocal-ptx", "reciprocal-shared"][..], "sum = 11.6675\n"),
            (&["plugin_host ./libreciprocal.so"], "sum = 11.6675\nsum = 11.6675\n"),
            (&["matmul"], "total = 983012152\n"),
            (&["frames", "frames-ptx", "frames-rdc", "frames-opt"], "total = -206593\n"),
            (&["spaces"], "result 5000001035.00\n"),
            (&["warps"], "device says 1128\nresult 566\n"),
        ] {
            programs.iter().for_each(|program| assert_eq!(output(program), expected, "{program}"));
        }
    }

    fn thrust_cub_maths_and_idioms() {
        for program in ["--leak-check algorithms", "algorithms-opt"] {
            let output = output(program);
            assert_eq!(output.matches("right: ").count(), 5, "{output}");
        }
    }

    fn recorded_instructions() {
        matches_recording(&output("instructions"), "instructions.txt");
    }

    fn recorded_textures() {
        matches_recording(&output("textures"), "textures.txt");
    }

    fn recorded_runtime_calls() {
        for program in ["runtime", "runtime-opt"] {
            let (_, output, report) = run(program);
            matches_recording(&output, "runtime.txt");
            // Those are the calls that it makes wrongly on purpose.
            assert!(report.contains("warpstep: 7 problems found:"), "{report}");
        }
    }

    fn recorded_sticky_errors() {
        let arguments = ["--gpu", "virtual", "-batch", "-ex", "run", "-ex", "continue", "--args", "runtime", "sticky"];
        let (_, output, _) = crate::session::batch(crate::session::warpstep().args(arguments));
        let own = output.lines().filter(|line| line.starts_with("cuda"));
        matches_recording(&Vec::from_iter(own).join("\n"), "runtime-sticky.txt");
    }

    fn memory_follows_the_resident_blocks() {
        let [few, many] = [4_000_000, 40_000_000].map(|threads| {
            let output = output(&format!("crowd {threads}"));
            assert!(output.starts_with(&format!("{threads} threads")), "{output}");
            output.split_whitespace().nth(3).unwrap().parse::<u64>().unwrap()
        });
        assert!(many < few + few / 4, "{few} kB, then {many} kB");
    }
}
