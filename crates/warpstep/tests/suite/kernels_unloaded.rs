//! Breakpoints in kernels, set from the fatbin before any GPU is involved.

use crate::script::check;

tests! {
    fn a_kernels_line_does_not_slide_into_host_code() {
        check("reciprocal", "
            > break reciprocal.cu:10 if idx == 65000 && before > threadIdx.x
            Breakpoint 1 at 0x[..]: file reciprocal.cu, line 10.
            > break reciprocal
            Breakpoint 2 at 0x[..]: file reciprocal.cu, line 6.
            > break reciprocal.cu:10 if index == 1
            No symbol \"index\" in current context.
            > info breakpoints
            1 [..] in reciprocal at reciprocal.cu:10 (GPU)
            2 [..] in reciprocal at reciprocal.cu:6 (GPU)
        ");
    }

    fn templates_device_functions_and_inlined_calls() {
        check("matmul", "> break matmul\n[..]: file matmul.cu, line 9.\n> break matmul.cu:16\n[..]: file matmul.cu, line 16.");
        for program in ["frames", "frames-rdc", "frames-opt"] {
            check(program, "
                > break frames.cu:22
                Breakpoint 1 at 0x[..]: file frames.cu, line 22.
                > break weigh
                Breakpoint 2 at 0x[..]: file frames.cu, line 29.
            ");
        }
    }

    fn a_line_that_is_all_inlined_calls() {
        check("warps", "
            > break warps.cu:@WARPS_SYNC if id == 3
            > info breakpoints
            1 [..] in warps at warps.cu:@WARPS_SYNC (GPU)
        ");
    }

    fn a_function_for_both_sides_has_two_locations() {
        check("spaces", "
            > break twice if threadIdx.x == 3
            Breakpoint 1 at 0x[..]: twice. (2 locations)
            > info breakpoints
            1.1 y 0x[..] in twice at spaces.cu:@IN_TWICE
            1.2 y 0x[..] in twice at spaces.cu:@IN_TWICE (GPU)
        ");
    }

    fn with_only_ptx_a_kernels_line_is_pending() {
        check("reciprocal-ptx", "
            > break reciprocal.cu:10 if idx == 3
            It is in GPU code for which the program holds no line information yet[..]
            Breakpoint 1 (reciprocal.cu:10) pending.
        ");
    }

    fn a_device_variables_stand_in_is_not_shown() {
        for program in ["frames", "frames-ptx", "frames-rdc", "frames-opt"] {
            check(program, "> start\n> print launches\nit is a GPU variable, [..]\n> print weights\nit is a GPU variable, [..]");
        }
    }

    fn gpu_off_is_named_when_a_breakpoint_never_binds() {
        check("--gpu off reciprocal", "
            > break reciprocal.cu:10
            > run
            warning: Breakpoint 1 (reciprocal.cu:10) never took effect. It is in GPU code, and --gpu off was given.
        ");
    }
}
