//! `warpstep run` and `warpstep.toml`, on this machine.

use crate::session::{PROMPT, Session, batch, programs, warpstep};

pub mod on_hardware {
    use super::*;

    tests! {
        fn run_leaves_the_real_gpu_to_the_program() {
            for place in [&[][..], &["--via", "env"]] {
                let mut command = warpstep();
                command.env("XDG_CACHE_HOME", programs().join("cache")).arg("run").args(place);
                let expected = (Some(0), "sum = 11.6675\n".to_owned(), String::new());
                assert_eq!(batch(command.arg("./reciprocal")), expected);
            }
        }
    }
}

tests! {
    fn the_status_is_the_programs() {
        let run = |arguments: &[&str]| batch(warpstep().arg("run").args(arguments));
        assert_eq!(run(&["flow", "fail"]), (Some(10), String::new(), String::new()));
        assert_eq!(run(&["flow", "signals"]).1, "handled 1\n");
        assert_eq!(run(&["sh", "-c", "kill -INT $$"]).0, Some(130));
        let (status, _, errors) = run(&["flow", "crash"]);
        assert!(status == Some(139) && errors.contains("died of SIGSEGV"), "{errors}");
        assert_eq!(run(&["--gpu", "virtual", "reciprocal"]).1, "sum = 11.6675\n");
        let (status, _, errors) = run(&["--gpu", "virtual", "faults", "wild"]);
        assert!(status != Some(0) && errors.contains("block (1,0,0), thread (13,0,0)"), "{errors}");
    }

    fn an_interrupt_ends_it() {
        let mut command = warpstep();
        command.args(["run", "flow", "spin"]);
        let mut session = Session::over_pipes(command, PROMPT);
        session.wait_for("spinning");
        session.interrupt();
        session.wait_for("Interrupted");
        assert_eq!(session.child.wait().unwrap().code(), Some(130));
    }

    fn a_launch_builds_and_runs_in_its_project() {
        let project = tempfile::Builder::new().prefix("é project").tempdir().unwrap();
        std::fs::create_dir(project.path().join("data")).unwrap();
        let config = "[launches.app]\nbuild = 'cp /bin/sh app'\nprogram = 'app'\ncwd = 'data'\n\
                      args = ['-c', 'echo $A$B $(basename \"$(pwd -P)\")']\nenv = { A = '1', B = '2' }\n";
        std::fs::write(project.path().join("warpstep.toml"), config).unwrap();
        let run = |arguments: &str| batch(warpstep().current_dir(project.path().join("data")).args(arguments.split(' ')));
        assert_eq!(run("run --launch app --env B=3"), (Some(0), "13 data\n".to_owned(), String::new()));
        assert!(run("run --launch ap").2.ends_with("has no launch `ap`. It has: app\n"));
        assert!(run("run --launch app --build false").2.contains("the build has failed"));
        assert!(run("run --launch app --cwd nowhere").2.contains("nowhere: there is no such folder"));
        std::fs::write(project.path().join("warpstep.toml"), format!("{config}bogus = 1")).unwrap();
        assert!(run("--launch app").2.contains("warpstep.toml:7: unknown field `bogus`"));
    }
}
