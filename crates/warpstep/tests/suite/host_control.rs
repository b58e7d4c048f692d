use crate::script::{SITE, Site, check, start, start_with};

tests! {
    fn breakpoints_can_be_managed() {
        check("--args flow calls", "
            > break factorial
            Breakpoint 1 at 0x[..]: file flow.cpp, line @FACTORIAL_TEST.
            > tbreak flow.cpp:@CALLS_PRINT
            > condition 1 n < 3
            > run
            Breakpoint 1, factorial (n=2) at flow.cpp:@FACTORIAL_TEST
            > disable 1
            > info breakpoints
            1 breakpoint keep n 0x[..] in factorial at flow.cpp:@FACTORIAL_TEST
            stop only if n < 3
            breakpoint already hit 1 time
            2 breakpoint del y [..]
            > continue
            Temporary breakpoint 2, calls () at flow.cpp:@CALLS_PRINT
            > delete 1 2
            No breakpoint number 2.
            > info breakpoints
            No breakpoints or watchpoints.
        ");
    }

    fn breakpoints_at_one_address_are_all_hit() {
        check("--args flow calls", "
            > tbreak factorial
            > tbreak factorial
            > run
            > continue
            [Inferior 1 (process [..]) exited normally]
        ");
    }

    fn an_address_given_before_the_run_moves_with_the_program() {
        check("--args flow calls", "> break *factorial\n> run\nBreakpoint 1, factorial (n=[..]");
    }

    fn a_condition_that_fails_stops_and_says_why() {
        check("--args flow calls", "
            > break factorial if *(int *)0 == n
            > run
            Error in testing the condition of breakpoint 1:
            Cannot access memory at address 0x0
            Breakpoint 1, factorial (n=5) [..]
        ");
    }

    fn no_hit_is_lost_among_threads() {
        let mut session = start("--args flow threads");
        session.play("> break add if round % 20 == 0\n> run");
        while !session.command("continue").contains("total 80800") {}
        session.play("> info breakpoints\nbreakpoint already hit 40 times");
    }

    fn threads_can_be_listed_and_chosen() {
        check("--args flow threads", "
            > break add if worker == 3
            > run
            > info threads
            1 LWP [..]
            * 5 LWP [..] add (worker=3, round=0) [..]
            > thread 1
            [Switching to thread 1 (LWP [..])]
            > thread
            [Current thread is 1 (LWP [..])]
            > thread 9
            Unknown thread 9.
        ");
    }

    fn the_first_thread_may_exit_first() {
        check("--args flow orphan", "
            > break add
            > run
            Thread 2 \"flow\" hit Breakpoint 1, add (worker=1, round=2) [..]
            > continue
            [Inferior 1 (process [..]) exited normally]
        ");
    }

    fn signals_stop_and_are_then_delivered() {
        check("--args flow signals", "
            > tbreak onSignal
            > run
            Program received signal SIGUSR1, User defined signal 1.
            > continue
            > backtrace
            #0 onSignal (number=10) at flow.cpp:@IN_HANDLER
            #1 <signal handler called>
            #[..] in signals () at [..]
            > continue
            Program received signal SIG35, Real-time signal 1.
            > continue
            handled 1
        ");
    }

    fn a_timer_does_not_disturb_breakpoints() {
        check("--args flow timer", "
            > break add if round == 499
            > run
            Breakpoint 1, add (worker=0, round=499) [..]
            > next
            = @ADD_SECOND
            > continue
            total 124750
        ");
    }

    fn a_crash_has_a_backtrace() {
        check("--args flow crash", "
            > run
            Program received signal SIGSEGV, Segmentation fault.
            > backtrace
            #0 0x0000000000000000 in ?? ()
            #1 0x[..] in main ([..]) at flow.cpp:@CRASH
            > continue
            Program terminated with signal SIGSEGV, Segmentation fault.
        ");
    }

    fn the_programs_own_trap_is_not_ours() {
        check("--args cpu trap", "
            > run
            x86_64: Program received signal SIGILL, [..]
            aarch64: Program received signal SIGTRAP, [..]
            = @OWN_TRAP
            > continue
            Program terminated with signal [..]
        ");
    }

    fn children_run_free_of_breakpoints() {
        check("--args flow children", "
            > break factorial
            > break execve
            > run
            Breakpoint 1, factorial (n=1) [..]
            > continue
            child 6, shell 3
        ");
    }

    fn breakpoints_follow_an_exec_from_a_thread() {
        check("--args flow exec", "
            > break calls
            > run
            process [..] is executing new program: [..]flow
            = @CALLS_FIRST
        ");
    }

    fn a_pending_breakpoint_binds_at_each_dlopen() {
        check("--args flow plugin", "
            > break pluginEntry
            Breakpoint 1 (pluginEntry) pending.
            > break nowhere
            Function \"nowhere\" not defined.
            > run
            Breakpoint 1, pluginEntry (round=0) at library.cpp:@PLUGIN
            > continue
            Breakpoint 1, pluginEntry (round=1) at library.cpp:@PLUGIN
            > continue
            warning: Breakpoint 2 (nowhere) never took effect. Function \"nowhere\" not defined.
            ! Breakpoint 1
        ");
    }

    fn interrupt_stops_a_program_that_blocks_signals() {
        let mut session = start("--args flow spin");
        session.type_in("run\n");
        session.wait_for("spinning");
        session.interrupt();
        session.play("
            Program received signal SIGINT, Interrupt.
            > backtrace
            #[..]spin () at [..]
            > kill
            [Inferior 1 (process [..]) killed]
            > kill
            The program is not being run.
        ");
    }

    fn interrupt_ends_a_step_that_would_not() {
        let mut session = start("--args flow spin");
        session.play("> tbreak spin\n> run\n> next 3");
        session.type_in("next 5\n");
        session.wait_for("SPIN");
        session.interrupt();
        session.play("
            Program received signal SIGINT, Interrupt.
            > set var sink = -1
            > continue
            [Inferior 1 (process [..]) exited normally]
        ");
    }

    fn a_program_killed_from_outside_is_noticed() {
        let mut session = start("--args flow calls");
        session.play("> start");
        let kill = format!("kill -9 {}", session.thread_id());
        let answers = match SITE.get() {
            Site::Board => crate::board::shell(&kill),
            _ => session.command(&format!("shell {kill}")),
        } + &session.command("continue");
        assert!(answers.contains("Program terminated with signal SIGKILL"), "{}", session.log);
    }

    fn host_debugging_goes_on_if_the_gpu_debugger_fails() {
        let script = "> break driver_user.c:@AFTER_INIT\n> run";
        let rest = "= @AFTER_INIT\n> print status\n$1 = 0";
        check("driver_user", &format!("{script}\nwarning: The GPU debugger did not start: [..]code 0x14)[..]\n{rest}"));
        check("--gpu hardware driver_user", &format!("{script}\nThe GPU debugger did not start; [..]\n> continue\n{rest}"));
        check("--gpu off driver_user", &format!("{script}\n! debugger\n{rest}"));
    }

    fn interrupt_works_while_the_driver_hangs() {
        let mut session = start_with("driver_user", &[("DRIVER_HANGS", "1")]);
        session.type_in("run\n");
        session.wait_for("debugger starting");
        session.interrupt();
        session.play("
            warning: The GPU debugger did not start: the CUDA driver did not answer while starting[..]
            > echo alive\\n
            alive
        ");
    }
}
