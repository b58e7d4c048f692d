//! GPU core dumps that were recorded on an H200. The values are those that cuda-gdb 13.0 shows,
//! except where it is wrong: enumerators, and the thread and line of a fault.

use crate::script::check;

fn check_core(name: &str, script: &str) {
    check("", &format!("> target cudacore {name}.nvcudmp.gz\n{script}"));
}

tests! {
    fn frames_and_variables() {
        let squares: Vec<_> = (0..64).map(|id| (id * id).to_string()).collect();
        check_core("frames-trap", &format!("
            CUDA thread received signal SIGTRAP, Trace/breakpoint trap.
            [Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread (37,0,0), device 0, sm 124, warp 1, lane 5]
            > backtrace
            #0 0x00007f50f77a5010 in __trap ()
            #1 0x00007f50f77a43f0 in descend (depth=0, seed=37, trap=true) at frames.cu:22
            #2 0x00007f50f77a4570 in descend (depth=1, seed=37, trap=true) at frames.cu:25
            #3 0x00007f50f77a4570 in descend (depth=2, seed=37, trap=true) at frames.cu:25
            #4 0x00007f50f77a1f30 in weigh (particle=..., id=37, trap=true) at frames.cu:30
            #5 frames<<<(2,1,1),(64,1,1)>>> (out=0x7f50efe00000, origin=..., trap=true) at frames.cu:45
            > frame 1
            > info locals
            here = 370
            > frame 3
            > print here
            $1 = 372
            > frame 4
            > info locals
            weight = 20
            nested = <optimized out>
            > print particle
            $2 = {{position = {{x = 38.5, y = 2.5, z = 3.5}}, mass = 9.25, phase = Phase::Liquid, charge = 6, spin = 17}}
            > frame 5
            > info locals
            history = {{37, 38, 39}}
            half = 18.5
            id = 37
            result = <optimized out>
            board = {{{}}}
            > print weights
            $3 = {{10, 20, 30, 40}}
            > print launches
            $4 = 41
        ", squares.join(", ")));
    }

    fn address_spaces_and_types() {
        check_core("frames-trap", "
            > frame 5
            > print &board
            $1 = (@shared int (*)[64]) 0x400
            > print &history
            $2 = (@local int (*)[3]) 0xfffd88
            > print *(@shared int *)0x41c + *(short *)&history[1] + half
            $3 = 105.5
            > print origin.phase == Phase::Liquid && blockIdx.x * blockDim.x + threadIdx.x == id
            $4 = true
            > ptype Particle
            type = struct Particle {
            float3 position;
            unsigned int spin : 5;
            > print id = 3
            a core dump can't be run or changed
            > next
            A core dump can't be run; `run` starts the program afresh.
        ");
    }

    fn focus_and_tables() {
        check("frames frames-trap.nvcudmp.gz", "
            > cuda thread 33
            [Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread (33,0,0), device 0, sm 124, warp 1, lane 1]
            = 23
            > backtrace
            #0 descend (depth=0, seed=33, trap=true) at frames.cu:23
            #4 frames<<<[..]
            > info registers R1 R2
            R1 0xfffd18 16776472
            R2 0x14a 330
            > info cuda warps
            0 124 0 0xaaaaaaaa 0x55555555 0x00007f50f77a45d0 0 (0,0,0) (1,0,0)
            * 0 124 1 0x00000020 0xffffffdf 0x00007f50f77a5010 0 (0,0,0) (37,0,0)
            > info cuda threads
            0 (0,0,0) (0,0,0) (0,0,0) (62,0,0) 32 0x00007f50f77a20b0 frames frames.cu:47
            0 (0,0,0) (1,0,0) (0,0,0) (31,0,0) 16 0x00007f50f77a45d0 descend frames.cu:25
            * 0 (0,0,0) (33,0,0) (0,0,0) (63,0,0) 15 0x00007f50f77a4400 descend frames.cu:23
            0 (0,0,0) (37,0,0) (0,0,0) (37,0,0) 1 0x00007f50f77a5010 __trap
            > info cuda kernels
            * 0 0 1 Active 124 (2,1,1) (64,1,1) frames(out=0x7f50efe00000, origin=..., trap=true)
            > info cuda devices
            * 0 00:06.0 NVIDIA H200 GH100GL-A sm_90 132 64 32 255 124
            > info cuda blocks
            * 0 (0,0,0) (0,0,0) 1
            > info cuda sms
            * 0 124 0x0000000000000003
            > cuda warp 0
            [..] thread (1,0,0), device 0, sm 124, warp 0, lane 1]
            > info cuda lanes
            0 124 0 0 divergent 0x00007f50f77a20b0 (0,0,0) None
            * 0 124 0 1 active 0x00007f50f77a45d0 (1,0,0) None
        ");
    }

    fn a_wild_store_names_its_thread_and_line() {
        check_core("faults-wild", "
            CUDA Exception: Warp Illegal Address (CUDA_EXCEPTION_14)
            The exception was triggered at PC 0x7f69fb7a0380 in wild (faults.cu:9)
            The thread below used the address 0x1000.
            [..] block (1,0,0), thread (13,0,0), [..]
            = 9
            > info locals
            id = 77
            target = 0x1000
            > print $errorpc
            $1 = (void (*)(void)) 0x7f69fb7a0380 <wild+896>
        ");
    }

    fn a_misaligned_store_names_its_thread_and_line() {
        check_core("faults-misaligned", "
            CUDA Exception: Warp Misaligned Address (CUDA_EXCEPTION_6)
            [..] block (0,0,0), thread (45,0,0), [..]
            = 15
            > print id
            $1 = 45
        ");
    }

    fn registers_that_the_driver_has_taken_are_not_shown() {
        check_core("faults-assert", "
            CUDA Exception: Warp Assert (CUDA_EXCEPTION_12)
            [..] block (1,0,0), thread (35,0,0), [..]
            #1 0x[..] in asserts<<<(2,1,1),(64,1,1)>>> (data=0x7fe98be00000) at faults.cu:20
            > info locals
            id = <unavailable: the thread is in a routine of the driver's[..]
        ");
    }

    fn optimised_code_has_lines_and_inlined_frames() {
        check_core("frames-opt-trap", "
            > backtrace
            #0 0x[..] in descend () at frames.cu:22
            #2 0x[..] in descend () at frames.cu:25
            #3 0x[..] in weigh () at frames.cu:30
            #4 frames<<<(2,1,1),(64,1,1)>>> () at frames.cu:45
            > info locals
            No symbol table info available. No debug information covers this GPU function; build it with -G.
        ");
        check_core("faults-opt-misaligned", "
            The exception was triggered at PC 0x[..] in misaligned (faults.cu:15)
            Which thread caused it can't be told; the focus may be on another.
        ");
    }
}
