//! What only a real GPU and its driver do.

use crate::kernels::{RECIPROCAL, interrupt_and_end_the_spin};
use crate::script::{check, start, start_with};

pub mod several_gpus {
    tests! {
        fn each_gpu_has_its_own_breakpoints() {
            crate::script::check("devices", "
                > break devices.cu:@MARK if device == 1
                > run
                [Switching focus to CUDA [..], device 1, [..]
                > next
                > print out[0]
                $1 = 1
                > continue
                [..] devices
            ");
        }
    }
}

tests! {
    fn the_debugger_interface_of_cuda_10() {
        start_with("reciprocal", &[("WARPSTEP_DEBUGGER_API", "10.0.126")]).play(RECIPROCAL);
    }

    fn a_condition_on_coordinates_reads_no_register() {
        let mut session = start_with("reciprocal", &[("WARPSTEP_LOG", "debug")]);
        session.play("
            > break reciprocal.cu:9 if blockIdx.x == 253 && threadIdx.x == 231
            > run
            [..] block (253,0,0), thread (231,0,0), [..]
            ! reading registers
            > print before
            [..]reading registers[..]
            $1 = 65000
        ");
    }

    fn faults_in_optimised_code() {
        check("faults-opt", "
            > run wild
            The exception was triggered at PC 0x[..] in wild (faults.cu:9)
            > continue
            Program terminated with signal CUDA_EXCEPTION_14, Warp Illegal Address.
            > run assert
            CUDA Exception: Warp Assert (CUDA_EXCEPTION_12)
            = 20
            > kill
        ");
    }

    fn optimised_code_steps_by_lines() {
        check("frames-opt", "
            > tbreak frames.cu:22
            > tbreak frames.cu:40
            > run
            > cuda thread 1
            > next 4
            > continue
            > backtrace
            #0 [..]descend () at frames.cu:22
            #3 0x[..] in weigh () at frames.cu:30
            #4 frames<<<(2,1,1),(64,1,1)>>> () at frames.cu:45
            > up 2
            > finish
            [..]weigh () at frames.cu:3[..]
            > continue
            total = -206593
        ");
    }

    fn interrupt_stops_a_spinning_kernel_and_a_spinning_step() {
        let mut session = start_with("--args faults spin", &[("WARPSTEP_LOG", "debug")]);
        session.play("> tbreak spin\n> run");
        interrupt_and_end_the_spin(&mut session);
    }

    fn interrupt_stops_a_kernel_that_never_met_a_breakpoint() {
        let mut session = start_with("--args faults spin", &[("WARPSTEP_LOG", "debug")]);
        session.play("> tbreak faults.cu:59\n> run");
        session.type_in("continue\n");
        session.wait_for("resuming the GPU");
        session.interrupt();
        session.play("CUDA thread received signal SIGINT, Interrupt.\n> kill\n[Inferior 1 (process [..]) killed]");
    }

    fn a_trap_stops() {
        check("--args frames trap", "
            > run
            CUDA thread received signal SIGTRAP, Trace/breakpoint trap.
            #1 0x[..] in descend (depth=0, seed=37, trap=true) at frames.cu:22
            > continue
            total = -206593
        ");
    }

    fn gpu_off_never_starts_the_gpu_debugger() {
        start_with("--gpu off reciprocal", &[("WARPSTEP_LOG", "debug")]).play("
            > break reciprocal.cu:21
            > run
            ! driver
            > print gpuData[0]
            Cannot access memory at address 0x[..]
            > continue
            sum = 11.6675
        ");
    }

    fn gpu_instructions_are_shown_where_nvdisasm_is_installed() {
        let answer = {
            let mut session = start("reciprocal");
            session.play("> break reciprocal.cu:12\n> run");
            session.command("x/3i $pc")
        };
        let is_installed = std::process::Command::new("nvdisasm").arg("--version").output().is_ok();
        assert!(answer.contains(if is_installed { "=> 0x" } else { "nvdisasm" }), "{answer}");
    }
}
