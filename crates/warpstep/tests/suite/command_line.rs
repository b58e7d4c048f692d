use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::script::check;
use crate::session::{Session, batch, programs, warpstep};

/// For `flow input`, on a terminal.
pub fn type_to_the_program_and_interrupt_it(session: &mut Session) {
    session.type_in("run\r");
    session.wait_for("waiting");
    session.type_in("for the program\r");
    session.wait_for("read for the program");
    session.type_in("\x03");
    session.wait_for("received signal SIGINT");
    session.answer();
}

tests! {
    fn a_batch_goes_on_after_an_error() {
        let (status, output, errors) = batch(warpstep().args(["-batch", "-nx", "-q", "-ex", "bogus", "-ex", "print -1"]));
        assert_eq!((status, output.as_str()), (Some(0), "$1 = -1\n"));
        assert_eq!(errors, "Undefined command: \"bogus\".  Try \"help\".\n");
        assert_eq!(batch(warpstep().args(["-batch", "-ex", "print 1", "-ex", "print x"])).0, Some(1));
        assert_eq!(batch(warpstep().args(["-batch", "-ex", "quit 7", "-ex", "print x"])).0, Some(7));
    }

    fn commands_and_files_run_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("my commands é.gdb");
        std::fs::write(&file, "\u{feff}# comment\r\nprint 2\r\n\r\nbogus\r\nprint 3").unwrap();
        let (_, output, _) = batch(warpstep().args(["-batch", "-ex", "print 1", "-x"]).arg(&file).args(["-ex", "print 4"]));
        assert_eq!(output, "$1 = 1\n$2 = 2\n$3 = 3\n$4 = 4\n");
    }

    fn arguments_pass_byte_for_byte() {
        let odd = OsStr::from_bytes(b"\xff $HOME *");
        let mut command = warpstep();
        let output = command.args(["-batch", "-ex", "run", "--args", "flow", "echo", "-batch", "", "--"]).arg(odd).output().unwrap();
        assert!(output.stdout.starts_with(b"[-batch]\n[]\n[--]\n[\xff $HOME *]\n"), "{output:?}");
    }

    fn run_takes_shell_arguments_and_an_environment() {
        check("flow", "
            > set environment GREETING = two words
            > run echo 'a b' $(echo c) GREETING
            [a b]
            [c]
            [two words]
            > run fail
            [Inferior 1 (process [..]) exited with code 012] (10 in decimal)
            > run echo < no-such-file
            Cannot run [..]flow: the shell could not start it with those arguments.
        ");
    }

    fn sources_may_have_moved_and_been_saved_on_windows() {
        let folder = tempfile::Builder::new().prefix("é dir").tempdir().unwrap();
        let source = std::fs::read_to_string(programs().join("faults.cu")).unwrap();
        std::fs::write(folder.path().join("faults.cu"), format!("\u{feff}{}", source.replace('\n', "\r\n"))).unwrap();
        std::fs::copy(programs().join("faults-wild.nvcudmp.gz"), folder.path().join("core")).unwrap();
        let mut command = warpstep();
        command.current_dir("/").args(["-batch", "-ex", &format!("target cudacore {}/core", folder.path().display()), "-ex", "list 1,1"]);
        let (_, output, _) = batch(&mut command);
        assert!(output.ends_with("9\t  *target = id;\n1\t// Kernels with one planted bug each: `faults MODE`.\n"), "{output}");
    }

    fn commands_can_be_shortened() {
        check("flow", "
            > i b
            No breakpoints or watchpoints.
            > info
            \"info\" must be followed by one of: args, breakpoints, [..]
            > info cuda x
            Undefined info cuda command: \"x\". Try \"help info cuda\".
            > di
            Ambiguous command \"di\": directory, disable.
            > help tb
            tbreak [PLACE] [if CONDITION] Stop there once.
            > list factorial
            = @FACTORIAL_TEST
        ");
    }

    fn the_manual_lists_the_commands() {
        let manual = include_str!("../../../../docs/commands.md");
        let reference = console::command_reference();
        assert!(manual.ends_with(&reference), "docs/commands.md must end with:\n{reference}");
    }

    fn a_terminal_has_completion_colour_history_and_input() {
        let state = tempfile::tempdir().unwrap();
        let mut session = Session::on_terminal(warpstep().args(["--args", "flow", "input"]).env("XDG_STATE_HOME", state.path()));
        session.answer();
        session.type_in("tbre\tfactori\t\r");
        session.wait_for("Temporary breakpoint 1 at");
        session.answer();
        type_to_the_program_and_interrupt_it(&mut session);
        session.type_in("backtrace\r");
        session.wait_for("\x1b[33minput\x1b[0m ()");
        session.answer();
        session.type_in("run spin\r");
        session.wait_for("spinning");
        session.type_in("\x03");
        session.wait_for("received signal SIGINT");
        session.answer();
        session.type_in("quit\r");
        assert!(session.child.wait().unwrap().success());
        let history = std::fs::read_to_string(state.path().join("warpstep/history")).unwrap();
        assert!(history.contains("tbreak factorial\n"), "{history}");
    }
}
