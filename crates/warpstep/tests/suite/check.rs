//! `warpstep check`.

use serde_json::{Value, json};

use crate::script::{expect, line_of};
use crate::session::{Session, batch, warpstep};

pub fn run(arguments: &str) -> (Option<i32>, String, String) {
    batch(warpstep().arg("check").args(arguments.split(' ')))
}

fn finds(arguments: &str, script: &str) {
    let (status, _, report) = run(arguments);
    expect(&report, script);
    assert_eq!(status, Some(1), "{report}");
}

tests! {
    fn each_bug_in_faults() {
        for program in ["faults", "faults-opt"] {
            let finds = |mode: &str, script: &str| finds(&format!("{program} {mode}"), &format!("{script}\nwarpstep: 1 problem found:"));
            finds("wild", "
                warpstep: out-of-bounds: Write of 4 bytes at 0x1000, which is in no allocation.
                block (1,0,0), thread (13,0,0): written at faults.cu:9 in wild
                kernel wild: launched [..]in main
            ");
            finds("misaligned", "
                warpstep: misaligned: Write of 4 bytes at 0x[..]b5, which is not a multiple of 4.
                block (0,0,0), thread (45,0,0): written at faults.cu:15 in misaligned
            ");
            finds("assert", "
                warpstep: assertion: Assertion `id != 99` failed.
                block (1,0,0), thread (35,0,0): failed at faults.cu:20 in asserts
                faults.cu:59: cudaErrorAssert
            ");
            finds("spin", "warpstep: deadlock: The kernel loops for ever[..]\n[..] at faults.cu:25 in spin");
            finds("overrun", "
                warpstep: out-of-bounds: Write of 4 bytes at 0x[..], just past the end of its allocation.
                block (1,0,0), thread (36,0,0): written at faults.cu:31 in overrun
                device memory: 400 bytes at 0x[..], allocated [..]in main
            ");
            finds("race", "
                warpstep: shared-race: [..]
                block (0,0,0), thread (32,0,0): written at faults.cu:36 in race
                block (0,0,0), thread (31,0,0): read at faults.cu:37 in race
                shared variable `[..]slots`: 256 bytes at 0x[..]
            ");
            finds("unset", "warpstep: uninitialised-read: [..]\n[..]: read at faults.cu:41 in unset");
            finds("config", "warpstep: failed-launch: [..] has 2048 threads, and this kernel may have 1024.");
        }
    }

    fn many_bugs_in_one_run() {
        finds("--leak-check bugs", "
            warpstep: use-after-free: Read of 4 bytes at 0x[..], in memory that has been freed.
            device memory: 128 bytes at 0x[..], allocated at bugs.cu:@BUG_ALLOCATED in main, freed at bugs.cu:@BUG_FREED in main
            kernel stale: launched at bugs.cu:@BUG_LAUNCHED in main
            warpstep: global-race: [..]
            block (1,0,0), thread (0,0,0): read at bugs.cu:@BUG_TALLY in tally
            block (0,0,0), thread (0,0,0): written at bugs.cu:@BUG_TALLY in tally
            global variable `total`: 4 bytes at 0x[..]
            [..] at bugs.cu:@BUG_RIGHT in sides
            [..] at bugs.cu:@BUG_LEFT in sides
            block (0,0,0), thread (40,0,0): skipped at bugs.cu:@BUG_AROUND in around
            [..] at bugs.cu:@BUG_FIRST_WAITER in stuck
            [..] at bugs.cu:@BUG_SECOND_WAITER in stuck
            warpstep: 9 problems found:
            use-after-free at bugs.cu:@BUG_STALE in stale, 32 times
            invalid-free at bugs.cu:@BUG_TWICE in main
            global-race at bugs.cu:@BUG_TALLY in tally, 6 times
            out-of-bounds at bugs.cu:@BUG_EDGE in edge
            out-of-bounds at bugs.cu:@BUG_STACK in stack
            barrier-misuse [..]
            barrier-misuse [..]
            deadlock [..]
            leak at bugs.cu:@BUG_LEAKED in main
        ");
    }

    fn a_race_with_one_lane_of_a_coalesced_write() {
        finds("bugs neighbours", "
            block (1,0,0), thread (21,0,0): read at bugs.cu:@BUG_OTHERS in neighbours
            block (0,0,0), thread (21,0,0): written at bugs.cu:@BUG_OWN in neighbours
        ");
    }

    fn leaks_only_on_request() {
        assert_eq!(run("bugs none"), (Some(0), "cudaSuccess\n".into(), "warpstep: No problems found.\n".into()));
        finds("--leak-check bugs none", "warpstep: leak: An allocation of 256 bytes was never freed.");
    }

    fn each_run_is_the_same() {
        assert_eq!(run("--leak-check bugs"), run("--leak-check bugs"));
    }

    fn json_is_alone_on_standard_output() {
        let (status, output, errors) = run("--json bugs stale");
        let report: Value = serde_json::from_str(&output).unwrap();
        let (finding, line) = (&report["findings"][0], |marker| json!(line_of(marker).parse::<u32>().unwrap()));
        assert_eq!((status, &report["version"], &report["exit_code"]), (Some(1), &json!(1), &json!(0)));
        assert_eq!([&finding["kind"], &finding["count"], &finding["kernel"]], [&json!("use-after-free"), &json!(32), &json!("stale")]);
        assert_eq!(finding["threads"][0]["thread"], json!([0, 0, 0]));
        assert_eq!(finding["threads"][0]["site"]["line"], line("BUG_STALE"));
        assert_eq!(finding["allocation"]["freed_at"]["line"], line("BUG_FREED"));
        assert_eq!(finding["launched_at"]["line"], line("BUG_LAUNCHED"));
        expect(&errors, "cudaSuccess");
    }

    fn the_programs_arguments_and_status_pass() {
        assert_eq!(run("faults --json").0, Some(2));
        assert_eq!(run("flow echo --leak-check -- -h").1, "[--leak-check]\n[--]\n[-h]\n");
        finds("values", "warpstep: Nothing was checked: [..]");
        finds("no-such-program", "warpstep: Cannot load [..]no-such-program: No such file[..]");
    }

    fn what_is_not_supported_is_named() {
        finds("bugs cluster", "
            warpstep: unsupported: The virtual GPU does not support the instruction `mapa.u64`.
            [..] at bugs.cu:@BUG_UNSUPPORTED in cluster
        ");
        finds("bugs call", "[..] does not support `cudaGraphicsUnregisterResource`.\nhost: called at bugs.cu:@BUG_CALL in main");
        finds("reciprocal-sass", "[..] can't load `reciprocal`, since it has no PTX, [..] -arch=sm_90 [..]");
        finds("reciprocal-stripped", "[..]reciprocal-stripped is stripped, [..] -cudart shared.");
        finds("blas_user", "[..] can't run cuBLAS, [..]\nhost: called at blas_user.cu:@BLAS_CALL in main\nwarpstep: 1 problem found:");
    }

    fn an_interrupt_ends_the_run_with_its_report() {
        let mut command = warpstep();
        command.args(["check", "launches", "2000000000"]).env("WARPSTEP_LOG", "debug");
        let mut session = Session::over_pipes(command, "No problems were found until then.");
        session.wait_for("kernel ended");
        session.interrupt();
        session.play("[..]warpstep: Interrupted[..]");
        assert_eq!(session.child.wait().unwrap().code(), Some(130));
    }
}
