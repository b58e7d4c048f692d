use crate::script::{check, start_with};

tests! {
    fn next_over_a_library_without_unwind_tables() {
        check("blind", "> start\n= 5\n> next\n= 6\n! _dl_");
        check("blind", "> start\n> step\n= 6");
    }

    fn a_stack_without_unwind_tables_says_so() {
        check("blind", "
            > break dlopen
            > run
            > backtrace
            Backtrace stopped: [..]libblind.so has no unwind tables for 0x[..]
            > next
            There is no line information here, and [..]
            > continue
            [Inferior 1 (process [..]) exited normally]
        ");
    }

    fn recursion_keeps_to_its_frame() {
        check("--args flow calls", "
            > tbreak factorial if n == 4
            > run
            > next 2
            = @FACTORIAL_CALL
            = @FACTORIAL_RETURN
            > info locals
            rest = 6
            > finish
            [..]factorial (n=5) at flow.cpp:@FACTORIAL_CALL
            Value returned is $1 = 24
        ");
    }

    fn finish_from_an_outer_frame() {
        check("--args flow calls", "
            > tbreak flow.cpp:@FACTORIAL_BASE
            > run
            > up 2
            #2 0x[..] in factorial (n=3) at flow.cpp:@FACTORIAL_CALL
            > finish
            [..]factorial (n=4) at flow.cpp:@FACTORIAL_CALL
            Value returned is $1 = 6
        ");
    }

    fn a_long_loop_is_one_run() {
        let mut session = start_with("--args flow calls", &[("WARPSTEP_LOG", "trace")]);
        session.play("> break flow.cpp:@CALLS_LOOP\n> run");
        let log = session.command("next");
        assert!(log.contains("CALLS_LIBRARY"), "{log}");
        assert!(log.matches("resume").count() < 5, "{log}");
    }

    fn step_goes_through_the_plt_and_over_code_without_lines() {
        check("--args flow calls", "
            > break flow.cpp:@CALLS_LIBRARY
            > run
            > step
            sharedCounter () at library.cpp:@LIBRARY_FIRST
            > step 3
            > step
            calls () at flow.cpp:[..]
            > delete
            > tbreak flow.cpp:@CALLS_PRINT
            > run
            > step
            = @CALLS_END
        ");
    }

    fn a_breakpoint_in_a_callee_ends_next() {
        check("--args flow calls", "
            > break calls
            > break flow.cpp:@FACTORIAL_BASE
            > run
            > next
            Breakpoint 2, factorial (n=1) at flow.cpp:@FACTORIAL_BASE
        ");
    }

    fn next_over_exceptions() {
        check("--args flow exceptions", "
            > break exceptions
            > run
            > next
            = @THROWS_OUT
            > next
            = @CATCH
            > next
            = @HANDLER
            > break flow.cpp:@THROW
            > delete 1
            > run
            > next
            [..]catcher () at flow.cpp:[..]
            > continue
            > finish
            [..]exceptions () at flow.cpp:@CATCH
        ");
    }

    fn next_over_long_jumps() {
        check("--args flow jumps", "
            > break jumps
            > run
            > next
            = @SETJMP
            > next
            = @JUMPS_OUT
            > next 2
            = @LANDED
        ");
    }

    fn inlined_calls_step_like_real_ones() {
        check("inlined", "
            > start
            > next
            = @MAIN_CALL
            > next
            = @MAIN_FORWARD
            > start
            > next
            > step
            outer (start=5) at inlined.cpp:@OUTER_FIRST
            > step 2
            inner (depth=10) at inlined.cpp:@INNER_FIRST
            > step 2
            leaf (seed=11, scale=1.5) at inlined.cpp:@IN_LEAF
            > finish
            Value returned is $1 = 12
            > up
            > finish
            main ([..]) at inlined.cpp:@MAIN_FORWARD
        ");
    }

    fn tail_calls() {
        check("inlined", "
            > break inlined.cpp:@TAIL_CALL
            > run
            > step
            leaf (seed=22, scale=2.5) at inlined.cpp:@IN_LEAF
            > run
            > next
            [..]main ([..]) at inlined.cpp:[..]
        ");
    }

    fn stepi_runs_one_instruction() {
        check("--args flow calls", "
            > break flow.cpp:@CALLS_FIRST
            > run
            > print $pc
            > stepi
            0x[..] @CALLS_FIRST [..]
            > print (char *)$pc - (char *)$1
            x86_64: $2 = 5
            aarch64: $2 = 4
            > stepi
            factorial (n=[..]
        ");
    }

    fn a_step_goes_over_a_system_call() {
        let mut session = start_with("cpu", &[]);
        session.play("> break getppid\n> run");
        let steps = Vec::from_iter((0..12).map(|_| session.command("stepi")));
        assert!(steps.iter().any(|answer| answer.contains("main (")), "{steps:?}");
        assert!(!steps.concat().contains("SIGTRAP"), "{steps:?}");
    }

    fn other_threads_do_not_end_a_step() {
        check("--args flow threads", "
            > tbreak add if worker == 2 && round == 50
            > run
            Thread 4 \"flow\" hit Temporary breakpoint 1, add (worker=2, round=50) at flow.cpp:@ADD_FIRST
            > next 2
            = @ADD_END
            ! Switching
            > print amount
            $1 = 52
        ");
    }

    fn next_over_a_call_that_waits_for_other_threads() {
        check("--args flow threads", "
            > tbreak flow.cpp:@JOIN
            > run
            > next
            = @JOINED
        ");
    }
}
