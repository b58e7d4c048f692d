//! What only the virtual GPU does under the debugger.

use crate::kernels::interrupt_and_end_the_spin;
use crate::script::{check, start_with};

tests! {
    fn a_watchpoint_names_each_writer() {
        check("reciprocal", "
            > break reciprocal.cu:20
            > run
            > watch gpuData[775]
            Watchpoint 2: gpuData[775]
            > continue
            Old value = 0
            New value = 776
            host: written at reciprocal.cu:20 in main
            > continue
            CUDA thread hit Watchpoint 2: gpuData[775]
            Old value = 776
            New value = 0.00128865975
            block (3,0,0), thread (7,0,0): written at reciprocal.cu:10 in reciprocal
            > print idx
            $1 = 775
            > watch data[60000]
            > watch data[65000]
            > disable 3
            > info breakpoints
            2 watchpoint keep y gpuData[775]
            breakpoint already hit 2 times
            3 watchpoint keep n data[60000]
            > continue
            CUDA thread hit Watchpoint 4: data[65000]
            > continue
            sum = 11.6675
            Watchpoint 2 deleted, since its memory is gone.
        ");
    }

    fn watchpoints_in_each_space() {
        check("frames", "
            > tbreak frames.cu:36 if threadIdx.x == 2 && blockIdx.x == 1
            > run
            > watch history[1]
            > watch board[37]
            > watch out[5] if id == 6
            > watch out[70] if id == 70
            > continue
            New value = 67
            block (1,0,0), thread (2,0,0): written at frames.cu:37 in frames
            > continue
            New value = 10201
            block (1,0,0), thread (37,0,0): written at frames.cu:41 in frames
            > continue
            CUDA thread hit Watchpoint 5: out[70]
            > continue
            total = -206593
        ");
    }

    fn a_device_variable_is_watched_from_before_the_run() {
        check("bugs", "
            > set cuda check bounds
            > watch total if total > 3
            > run tally
            Old value = 3
            New value = 6
            block (2,0,0), thread (0,0,0): written at bugs.cu:@BUG_TALLY in tally
            > run tally
            New value = 6
        ");
    }

    fn what_cannot_be_watched_says_why() {
        check("reciprocal", "
            > watch gpuData[0]
            Before the program runs, only a __device__ variable can be watched.
            > tbreak reciprocal.cu:20
            > tbreak reciprocal.cu:10
            > run
            > watch size
            Cannot watch `size`: the address is in host memory
            > watch gpuData[70000]
            Cannot watch `gpuData[70000]`: it is in no allocation
            > continue
            > watch after
            `after` is in no memory, [..]
            > info breakpoints
            No breakpoints or watchpoints.
        ");
        check("--gpu hardware frames", "> watch launches\nOnly the virtual GPU has watchpoints; [..]");
    }

    fn a_finding_is_a_stop_in_its_thread() {
        check("faults", "
            > run race
            shared-race: [..]
            block (0,0,0), thread (31,0,0): read at faults.cu:37 in race
            [Switching focus to CUDA [..] thread (32,0,0), [..]
            = 36
            > continue
            finished
            [shared-race at faults.cu:36 in race, 96 times]
            > run overrun
            out-of-bounds: [..]
            > print id
            $1 = 100
            > run config
            failed-launch: [..]
            #[..] in main ([..]) at faults.cu:57
            > set cuda check bounds
            > run unset
            finished
        ");
    }

    fn a_finding_ends_a_step() {
        check("--args faults overrun", "
            > tbreak faults.cu:31 if id == 96
            > run
            > next
            out-of-bounds: [..]
            [Switching focus to CUDA [..] thread (36,0,0), [..]
            > next
            = 32
        ");
    }

    fn a_trap_stops_and_then_fails_the_launch() {
        check("--args frames trap", "
            > run
            trap: [..]
            [..]descend (depth=0, seed=37, trap=true) at frames.cu:22
            > continue
            [..]: cudaErrorLaunchFailure
        ");
    }

    fn an_endless_loop_is_found_and_can_be_interrupted_and_ended() {
        let mut session = start_with("--args faults spin", &[("WARPSTEP_LOG", "debug")]);
        session.play("> run\ndeadlock: The kernel loops for ever[..]\n= 25");
        interrupt_and_end_the_spin(&mut session);
    }

    fn optimised_code_steps_by_lines() {
        check("frames-opt", "
            > tbreak frames.cu:41
            > run
            > cuda thread 1
            > next 3
            = 42
            = 44
            = 45
            > tbreak frames.cu:22
            > continue
            > backtrace
            #0 [..]descend () at frames.cu:22
            #3 0x[..] in weigh () at frames.cu:30
            #4 frames<<<(2,1,1),(64,1,1)>>> () at frames.cu:45
            > continue
            total = -206593
        ");
    }

    fn instructions_are_ptx() {
        check("reciprocal", "> break reciprocal.cu:10\n> run\n> x/4i $pc\n=> 0x[..]\n[..]st.f32 [..]\n> print $R2\n[..]no machine registers");
    }

    fn the_host_steps_into_and_out_of_a_served_call() {
        for program in ["reciprocal", "reciprocal-shared"] {
            check(program, "
                > tbreak reciprocal.cu:21
                > tbreak reciprocal.cu:26
                > run
                > tbreak cudaMemcpy
                > continue
                > stepi
                [..]main ([..]) at reciprocal.cu:22
                > continue
                > step
                = 27
                > continue
                sum = 11.6675
            ");
        }
    }

    fn a_kernel_in_a_library_that_comes_and_goes() {
        check("--args plugin_host ./libreciprocal.so", "
            > break reciprocal.cu:10 if idx == 775
            > run
            > print before
            $1 = 776
            > continue
            CUDA thread hit Breakpoint 1, [..]
            > continue
            [Inferior 1 (process [..]) exited normally]
        ");
    }

    fn a_callback_runs_on_its_own_thread() {
        check("runtime", "
            > break runtime.cu:@IN_CALLBACK
            > run skip errors
            Thread 2 [..] hit Breakpoint 1, [..]status=cudaSuccess[..]
            > backtrace
            ! ??
            > delete
            > continue
            callback 0
            [Inferior 1 (process [..]) exited normally]
        ");
    }
}
