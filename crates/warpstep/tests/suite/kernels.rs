//! Live kernels, on each kind of GPU. The values are those that cuda-gdb 13.0 shows on an H200, except where it is wrong.

use crate::script::{check, start_with};
use crate::session::Session;

pub const RECIPROCAL: &str = "
    > break reciprocal.cu:10
    > run
    CUDA thread hit Breakpoint 1, reciprocal<<<(256,1,1),(256,1,1)>>> (data=0x[..], size=65530) at reciprocal.cu:10
    > info cuda kernels
    * 0 0 1 Active [..] (256,1,1) (256,1,1) reciprocal(data=0x[..], size=65530)
    > info cuda devices
    * 0 [..] sm_[..]
    > cuda block 3 thread 7
    [Switching focus to CUDA kernel 0, grid 1, block (3,0,0), thread (7,0,0), device 0, sm [..], lane 7]
    = 10
    > info locals
    hardware: before = <optimized out>
    virtual: before = 776
    after = 0.00128865975
    idx = 775
    > print data[775]
    $1 = 776
    > print data[0]@4
    $2 = {1, 2, 3, 4}
    > print threadIdx
    $3 = {x = 7, y = 0, z = 0}
    > print blockDim
    $4 = {x = 256, y = 1, z = 1}
    > next
    = 12
    > print data[775]
    $5 = 0.00128865975
    > backtrace
    #0 reciprocal<<<(256,1,1),(256,1,1)>>> (data=0x[..], size=65530) at reciprocal.cu:12
    > delete
    > continue
    sum = 11.6675
    [Inferior 1 (process [..]) exited normally]
";

const FRAMES: &str = "
    > break frames.cu:23
    > run
    CUDA thread hit Breakpoint 1, descend (depth=0, seed=1, trap=false) at frames.cu:23
    > info cuda threads
    0 (0,0,0) (0,0,0) (1,0,0) (62,0,0) 64 0x[..] frames frames.cu:47
    * 0 (0,0,0) (1,0,0) (1,0,0) (63,0,0) 64 0x[..] descend frames.cu:23
    > info cuda warps
    * 0 [..] 0xaaaaaaaa 0x55555555 0x[..] 0 (0,0,0) (1,0,0)
    > cuda block 0 thread 5
    > backtrace
    #0 descend (depth=0, seed=5, trap=false) at frames.cu:23
    #1 0x[..] in descend (depth=1, seed=5, trap=false) at frames.cu:25
    #2 0x[..] in descend (depth=2, seed=5, trap=false) at frames.cu:25
    #3 0x[..] in weigh (particle=..., id=5, trap=false) at frames.cu:30
    #4 frames<<<(2,1,1),(64,1,1)>>> (out=0x[..], origin=..., trap=false) at frames.cu:45
    > info locals
    here = 50
    > up 3
    > info locals
    weight = 20
    hardware: nested = <optimized out>
    virtual: nested = <unavailable: not assigned yet>
    > print particle
    $1 = {position = {x = 6.5, y = 2.5, z = 3.5}, mass = 9.25, phase = Phase::Liquid, charge = 6, spin = 17}
    > up
    > info locals
    history = {5, 6, 7}
    half = 2.5
    id = 5
    board = {0, 1, 4, 9, [..], 3844, 3969}
    > info args
    origin = {position = {x = 1.5, y = 2.5, z = 3.5}, mass = 9.25, phase = Phase::Liquid, charge = 6, spin = 17}
    > print weights
    $2 = {10, 20, 30, 40}
    > print launches
    $3 = 41
    > frame 0
    > delete
    > finish
    0x[..] in descend (depth=1, seed=5, trap=false) at frames.cu:25
    Value returned is $4 = 50
    > next
    weigh (particle=..., id=5, trap=false) at frames.cu:31
    > step
    frames<<<(2,1,1),(64,1,1)>>> (out=0x[..], origin=..., trap=false) at frames.cu:45
    > continue
    total = -206593
";

/// For `faults spin`, stopped in its loop, with the debug log on.
pub fn interrupt_and_end_the_spin(session: &mut Session) {
    for (command, sign) in [("continue\n", "resuming the GPU"), ("next 100\n", "advance")] {
        session.type_in(command);
        session.wait_for(sign);
        session.interrupt();
        session.play("CUDA thread received signal SIGINT, Interrupt.\n= 25");
    }
    session.play("> set var data[0] = 1\n> continue\nfinished");
}

tests! {
    fn reciprocal() {
        check("reciprocal", RECIPROCAL);
    }

    fn code_that_the_driver_compiles_from_ptx() {
        check("reciprocal-ptx", RECIPROCAL);
    }

    fn frames() {
        check("frames", FRAMES);
    }

    fn separately_compiled_frames() {
        check("frames-rdc", FRAMES);
    }

    fn matmul() {
        check("matmul", "
            > break matmul.cu:16
            > run
            CUDA thread hit Breakpoint 1, matmul<32><<<(20,10,1),(32,32,1)>>> (c=0x[..], inner=320, width=640) at matmul.cu:16
            > cuda block (1,0,0) thread (2,3,0)
            > info locals
            hardware: k = <optimized out>
            virtual: k = <unavailable: not assigned yet>
            base = 0
            > print row * 1000 + col + sum
            $1 = 3034
            > print tileA[3]
            $2 = {1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3, 4}
            > print tileB[1][2]
            $3 = 3
            > next 6
            = 17
            = 16
            = 17
            = 16
            = 17
            = 16
            > print sum
            $4 = 22
            > print k
            $5 = 2
            > delete
            > tbreak matmul.cu:18
            > continue
            = 18
            > next 3
            = 12
            = 13
            = 14
            > continue
            total = 983012152
        ");
    }

    fn host_steps_over_cuda_calls_and_reads_device_memory() {
        check("reciprocal", "
            > break reciprocal.cu:19
            > run
            > next 2
            = 20
            = 21
            > print gpuData[775]
            $1 = 776
            > set var gpuData[0] = 0.5
            > step
            > finish
            > tbreak reciprocal.cu:23
            > continue
            > print gpuData[0]@2
            $2 = {2, 0.5}
            > continue
            sum = 12.6675
        ");
    }

    fn a_kernel_breakpoint_ends_a_host_step() {
        check("reciprocal", "
            > break reciprocal.cu:21
            > tbreak reciprocal
            > run
            > next 3
            CUDA thread hit Temporary breakpoint 2, [..]
            > thread 1
            > backtrace
            #[..]main ([..]
            > cuda block 5 thread 1
            > print blockIdx.x
            $1 = 5
            > continue
            sum = 11.6675
        ");
    }

    fn conditions_set_before_the_run() {
        check("reciprocal", "
            > break reciprocal.cu:9 if before == 65000 || idx == 40
            > run
            CUDA thread hit Breakpoint 1, [..]
            > print idx == 64999 || idx == 40
            $1 = true
            > continue
            CUDA thread hit Breakpoint 1, [..]
            > print idx == 64999 || idx == 40
            $2 = true
            > continue
            sum = 11.6675
        ");
    }

    fn a_condition_across_launches() {
        check("--args launches 20", "
            > break launches.cu:6 if step == 19
            > run
            [Switching focus to CUDA kernel 19, grid 20, [..]
            > continue
            20 launches, [..]
        ");
    }

    fn break_on_launch_stops_once_for_each() {
        check("--args launches 2", "
            > set cuda break_on_launch application
            > run
            CUDA thread hit application kernel entry function breakpoint, bump<<<(1,1,1),(32,1,1)>>> (counter=0x[..], step=0) at launches.cu:6
            > continue
            [..]step=1) at launches.cu:6
            > continue
            2 launches, [..]
        ");
    }

    fn continue_after_a_step_does_not_hit_the_breakpoint_again() {
        check("frames", "
            > break frames.cu:44
            > run
            > info cuda threads
            * 0 (0,0,0) (0,0,0) (1,0,0) (63,0,0) 128 [..]
            > stepi
            > continue
            total = -206593
            > break frames.cu:37
            > tbreak frames.cu:36
            > delete 1
            > run
            > next
            CUDA thread hit Breakpoint 2, [..]
        ");
    }

    fn every_type_and_space() {
        check("spaces", "
            > break spaces.cu:@READY if id == 3
            > run
            > print brain + half
            $1 = 1.75
            > info locals
            letter = 120 'x'
            isOdd = true
            small = -3
            wide = 5000000003
            colour = Green
            doubled = 6
            > print v10 + v11 + v19 + v25 + v30 + v39
            $2 = 152
            > print shape
            $3 = {<Base> = {tag = 10}, size = 20, flags = 9}
            > print shape.tag + big
            $4 = 5000000010
            > print *inShared + board[4] + dynamic[3] + history[1]
            $5 = 128.5
            > print managed * 1000 + geo::counter * 100 + *pinned + scale
            $6 = 7342.5
            > step
            geo::Derived::sum (this=0x[..], extra=7) at spaces.cu:@IN_METHOD
            > print tag + flags
            $7 = 19
            > tbreak spaces.cu:@AFTER_KERNEL
            > continue
            > print managed + geo::counter + scale
            $8 = 10.5
            > continue
            result 5000001035.00
        ");
    }

    fn assignments_reach_the_kernel() {
        check("spaces", "
            > break spaces.cu:@READY if id == 3
            > run
            > set var wide = 3
            > set var small = -4
            > set var v10 += 1, v25 += 1, v39 += 1
            > set var doubled = 6.5, brain = 2.5, half = 0.5
            > set var shape.flags = 10, history[1] = 200, board[3] = 19, dynamic[3] = 4.5
            > set var managed = 8, geo::counter = 4, scale = 1.5, *pinned = 43
            > continue
            result 1275.50
        ");
    }

    fn stepping_follows_the_focused_lane_through_divergence() {
        check("frames", "
            > tbreak frames.cu:41 if id == 66
            > run
            > next 5
            = 42
            = 44
            = 47
            = 48
            = 49
            > print out[66]
            $1 = -15485
            > cuda thread 35
            > next
            = 45
            > step 3
            weigh (particle=..., id=99, trap=false) at frames.cu:29
            = 30
            descend (depth=2, seed=99, trap=false) at frames.cu:20
            > next 2
            = 25
            > next
            weigh ([..]) at frames.cu:31
            > print nested
            $2 = 2973
            > continue
            total = -206593
        ");
    }

    fn stepping_over_every_kind_of_control_flow() {
        check("warps", "
            > tbreak warps.cu:@WARPS_FIRST if id == 1
            > run
            > next 3
            = @WARPS_SYNC
            = @WARPS_READ
            = @WARPS_SHUFFLE
            > print sum
            $1 = 126
            > next 7
            = @WARPS_LOOP
            = @WARPS_BODY
            = @WARPS_LOOP
            = @WARPS_SWITCH
            = @WARPS_CASE
            = @WARPS_PRINT
            = @WARPS_SQUARE
            > next 2
            = @WARPS_VIRTUAL
            > step
            Square::corners (this=[..]) at warps.cu:@IN_VIRTUAL
            > finish
            Value returned is $2 = 4
            > next 2
            > print out[1]
            $3 = 566
            > continue
            result 566
        ");
    }

    fn stepping_off_the_end_of_a_kernel() {
        check("--args reciprocal 40", "
            > tbreak reciprocal.cu:10
            > run
            > next 2
            = 12
            [CUDA thread has exited: kernel 0, block (0,0,0), thread (0,0,0)]
            [Switching focus to CUDA [..]
            > continue
            sum = 4.2785
        ");
        check("--args launches 1", "
            > tbreak launches.cu:6
            > run
            > next 2
            [CUDA thread has exited: [..]
            [Switching to thread 1 [..]
            > continue
            1 launches, [..]
        ");
    }

    fn faults_name_their_thread_and_line() {
        check("faults", "
            > run wild
            CUDA Exception: Warp Illegal Address (CUDA_EXCEPTION_14)
            [..] block (1,0,0), thread (13,0,0), [..]
            = 9
            > info locals
            id = 77
            target = 0x1000
            > continue
            hardware: Program terminated with signal CUDA_EXCEPTION_14, Warp Illegal Address.
            virtual: faults.cu:59: cudaErrorIllegalAddress
            ! finished
            > run misaligned
            CUDA Exception: Warp Misaligned Address (CUDA_EXCEPTION_6)
            = 15
            > print id
            $1 = 45
            > run assert
            CUDA Exception: Warp Assert (CUDA_EXCEPTION_12)
            [..]Assertion `id != 99` failed.
            [..] block (1,0,0), thread (35,0,0), [..]
            = 20
            > print id
            $2 = 99
            > continue
            hardware: Program terminated with signal CUDA_EXCEPTION_12, Warp Assert.
            virtual: faults.cu:59: cudaErrorAssert
        ");
    }

    fn a_fault_during_a_step() {
        check("--args faults misaligned", "
            > tbreak faults.cu:15 if id == 32
            > run
            > next 2
            CUDA Exception: Warp Misaligned Address (CUDA_EXCEPTION_6)
            [..] thread (45,0,0), [..]
        ");
    }

    fn an_endless_step_in_optimised_code_can_be_left() {
        let mut session = start_with("--args faults-opt spin", &[("WARPSTEP_LOG", "debug")]);
        session.play("> tbreak faults.cu:25\n> run");
        session.type_in("next 100\n");
        session.wait_for("advance");
        session.interrupt();
        session.answer();
        session.play("> kill\n[Inferior 1 (process [..]) killed]\n> delete\n> run config\nhardware: finished");
    }

    fn breakpoints_survive_a_device_reset() {
        check("devices", "
            > break mark
            > run
            [..]device=0) at devices.cu:@MARK
            > continue
            [..]device=100) at devices.cu:@MARK
            > delete
            > continue
            [..] devices
        ");
    }
}
