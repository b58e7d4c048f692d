//! Debugging over real ssh, and what happens when the link fails.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;

use crate::attach;
use crate::command_line::type_to_the_program_and_interrupt_it;
use crate::script::prompt_of;
use crate::server::{Server, make_key};
use crate::session::{PROMPT, Session, batch, eventually, programs};

pub fn debug(server: &Server, arguments: &str) -> Session {
    let mut command = server.warpstep("");
    command.args(["--upload", "liblinked.so"]).args(arguments.split(' '));
    prompt_of(command)
}

/// A program that runs without end, and its folder in `/proc`.
fn spinning(server: &Server) -> (Session, String) {
    let mut session = debug(server, "--args flow spin");
    session.play("> start");
    let process = format!("/proc/{}", session.thread_id());
    session.type_in("continue\n");
    session.wait_for("spinning");
    (session, process)
}

fn ends(process: &str) {
    eventually("the program is gone", || !Path::new(process).join("exe").exists());
}

tests! {
    fn each_command_is_one_round_trip() {
        let server = Server::start("");
        let mut command = server.warpstep("");
        command.args(["--args", "host_bench", "300", "1000", "libm.so.6"]);
        let mut session = prompt_of(command);
        session.play("> break host_bench.cpp:@DLOPEN\n> break leaf\n> break hot if d < 0.0\n> run");
        for script in [
            "> next\n[..]rec(8);",
            "> continue",
            "> next 1",
            "> backtrace\n#10 [..] main [..]",
            "> info locals\nx = [..]",
            "> continue\n[..]exited normally]",
        ] {
            let (trips, bytes) = (server.link.round_trips.load(SeqCst), server.link.down.load(SeqCst));
            session.play(script);
            assert_eq!(server.link.round_trips.load(SeqCst) - trips, 1, "{script}");
            assert!(server.link.down.load(SeqCst) - bytes < 5000, "{script}");
        }
        assert!(server.link.down.load(SeqCst) < 60_000, "no library crosses the link");
        assert_eq!(server.link.logins.load(SeqCst), 1);
    }

    fn everything_passes_byte_for_byte() {
        let server = Server::start("");
        let (odd, input) = (OsStr::from_bytes(b"\xff '$HOME' *\r\n"), programs().join("values-static"));
        let folder = server.path("home").join(odd);
        std::fs::create_dir(&folder).unwrap();
        let mut command = server.warpstep("run");
        command.arg("--cwd").arg(Path::new("~").join(odd)).arg("--env").arg([OsStr::new("V"), odd].join("=".as_ref()));
        command.args(["target:sh", "-c", "cat; printf %s \"$1|$2|$V|$PWD\" >&2; exit 201", "", ""]).arg(odd);
        let output = command.stdin(std::fs::File::open(&input).unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(201));
        assert!(output.stdout == std::fs::read(input).unwrap());
        assert!(output.stderr.ends_with(["".as_ref(), odd, odd, folder.as_os_str()].join("|".as_ref()).as_bytes()));
    }

    fn a_reader_that_goes_away_ends_the_program() {
        let server = Server::start("");
        let mut child = server.warpstep("run").arg("target:yes").stdout(std::process::Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(child.wait().unwrap().code(), Some(141));
    }

    fn output_is_never_lost_in_silence_nor_holds_up_an_interrupt() {
        let server = Server::start("");
        let full = std::fs::File::create("/dev/full").unwrap();
        let (status, _, errors) = batch(server.warpstep("run").arg("target:echo").stdout(full));
        assert!(status == Some(1) && errors.contains("No space left"), "{errors}");
        let mut child = server.warpstep("run").arg("target:yes").stdout(std::process::Stdio::piped()).spawn().unwrap();
        eventually("the pipe is full", || server.link.down.load(SeqCst) > 200_000);
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }

    fn input_between_commands_passes_whole() {
        let server = Server::start("");
        let mut session = debug(&server, "--args target:wc -c");
        session.type_in("run\n");
        session.wait_for("Starting program");
        session.type_in(&format!("{}\x04\x16\0\r\n", "x".repeat(10_000)));
        session.close_input();
        session.wait_for("10005\n");
    }

    fn check_and_cores_work_there() {
        let server = Server::start("");
        let (status, output, _) = batch(server.warpstep("check").args(["--json", "faults", "wild"]));
        let report: serde_json::Value = serde_json::from_str(&output).unwrap();
        assert_eq!((status, &report["findings"][0]["kind"]), (Some(1), &"out-of-bounds".into()));
        debug(&server, "faults faults-wild.nvcudmp.gz").play("> backtrace\n#[..] at faults.cu:9");
    }

    fn a_terminal_serves_the_login_the_program_and_ctrl_c() {
        let server = Server::start("");
        std::fs::remove_file(server.path("key")).unwrap();
        make_key(&server.path("key"), "open sesame");
        let mut session = Session::on_terminal(server.warpstep("").args(["--upload", "liblinked.so", "--args", "flow", "input"]));
        session.wait_for("Enter passphrase");
        session.type_in("open sesame\r");
        session.wait_for("Sending the agent");
        session.answer();
        type_to_the_program_and_interrupt_it(&mut session);
        // Its output is not flushed, and what is typed meanwhile is not the program's.
        session.type_in("tbreak flow.cpp:32\r");
        session.wait_for("Temporary breakpoint 1 at");
        session.answer();
        session.type_in("tbreak exit\r");
        session.wait_for("Temporary breakpoint 2 at");
        session.answer();
        session.type_in("run calls\r");
        session.wait_for("Starting program");
        session.type_in("continue\n");
        session.wait_for("result 162");
        session.wait_for("Temporary breakpoint 2,");
    }

    fn an_interrupt_gets_past_a_flood_of_output() {
        let server = Server::start("");
        let mut session = debug(&server, "target:yes");
        server.link.is_slow.store(true, SeqCst);
        session.type_in("run\n");
        session.wait_for("y\ny\n");
        let before = server.link.down.load(SeqCst);
        session.interrupt();
        session.wait_for("received signal SIGINT");
        assert!(server.link.down.load(SeqCst) - before < 3 << 20);
    }

    fn a_stuck_driver_holds_up_neither_interrupt_nor_kill_nor_the_end() {
        let server = Server::start("");
        let stuck = || {
            let mut command = server.warpstep("");
            command.args(["--via", "env DRIVER_HANGS=1", "--upload", "libcuda.so.1", "--gpu", "hardware", "driver_user"]);
            let mut session = prompt_of(command);
            session.play("> start");
            let process = format!("/proc/{}", session.thread_id());
            session.type_in("continue\n");
            session.wait_for("debugger starting");
            (session, process)
        };
        let (mut session, process) = stuck();
        session.interrupt();
        session.play("[..]the CUDA driver did not answer[..]\n> kill\n[..] killed]");
        ends(&process);
        let (_session, process) = stuck();
        server.link.cut();
        ends(&process);
    }

    fn the_program_ends_with_the_link_or_the_client() {
        let server = Server::start("");
        let (session, process) = spinning(&server);
        session.signal(Signal::SIGKILL);
        ends(&process);
        let (mut session, process) = spinning(&server);
        server.link.cut();
        session.wait_for("Lost lab: the link was closed.");
        assert_eq!(session.child.wait().unwrap().code(), Some(1));
        ends(&process);
    }

    fn silence_is_noticed_at_both_ends_but_idleness_and_ctrl_z_are_not() {
        let (mute, sound) = (Server::start(""), Server::start(""));
        let (mut idle, mut suspended) = (debug(&sound, "flow"), debug(&sound, "flow"));
        suspended.signal(Signal::SIGTSTP);
        let (mut session, process) = spinning(&mute);
        // It is the last sign of life, so the others have been quiet for longer.
        session.interrupt();
        session.answer();
        mute.link.is_mute.store(true, SeqCst);
        session.wait_for("Lost lab: nothing has come for 13 s.");
        ends(&process);
        suspended.signal(Signal::SIGCONT);
        [&mut idle, &mut suspended].into_iter().for_each(|session| session.play("> print 6 * 7\n$1 = 42"));
    }

    fn an_attached_program_outlives_the_link() {
        let (server, service) = (Server::start(""), attach::service());
        let mut session = debug(&server, &format!("-p {}", service.child.id()));
        session.play("> break serve if worker == 0\n> tbreak serve\n> continue\n= @SERVED");
        session.type_in("continue\n");
        session.wait_for("Continuing.");
        session.signal(Signal::SIGKILL);
        attach::goes_on(service);
    }

    fn a_login_script_may_print() {
        let server = Server::start("ForceCommand printf 'Welcome\\0\\377'; echo oops >&2; eval \"$SSH_ORIGINAL_COMMAND\"");
        let (status, output, _) = batch(server.warpstep("run").args(["target:echo", "hello"]));
        assert_eq!((status, output.as_str()), (Some(0), "hello\n"));
    }

    fn a_failed_login_says_why() {
        let server = Server::start("");
        let fails = |options: &[&str], expected: &str| {
            let mut command = server.warpstep("run");
            command.args(options).arg("target:true");
            let mut session = Session::over_pipes(command, PROMPT);
            session.wait_for(expected);
            assert_eq!(session.child.wait().unwrap().code(), Some(1), "{}", session.log);
        };
        let pretend = |machine: &str| format!("sh -c 'echo warpstep-login machine {machine}; cat >/dev/null'");
        fails(&["--via", "no-such-command"], "not found");
        fails(&["--via", &pretend("Linux riscv64")], "it runs Linux on riscv64");
        fails(&["--via", &pretend("Linux aarch64")], "cargo xtask dist\n    cp target/agents/warpstep-agent-aarch64 /");
        fails(&["--via", "sh -c 'cat >/dev/null'", "--connect-timeout", "3"], "A login script may be reading its input");
        fails(&["--via", "sh -c yes"], "print more than 1 MiB");
        fails(&["--on=-oProxyCommand=true"], "is no name of a host");
        fails(&["--ssh", "no-such-ssh"], "cannot run no-such-ssh");
        std::fs::write(server.path("key.pub"), "").unwrap();
        fails(&[], "Permission denied (publickey).\r\nwarpstep: Cannot start on lab: ssh has ended");
        server.link.is_mute.store(true, SeqCst);
        fails(&["--connect-timeout", "1"], "Cannot start on lab");
    }
}
