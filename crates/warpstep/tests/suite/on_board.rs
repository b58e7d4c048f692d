//! What only the arm64 machine can show: its CPU, several users, sudo, and unfit disks.

use crate::board::{shell, warpstep_as};
use crate::conformance::matches_recording;
use crate::kernels::RECIPROCAL;
use crate::script::check;
use crate::session::{Session, batch, programs};

tests! {
    fn a_kernel_can_be_debugged() {
        check("reciprocal", RECIPROCAL);
    }

    fn results_equal_the_recorded_ones() {
        let output = |program| batch(warpstep_as("user", "check").args(["--upload", "libcudart.so.13", program])).1;
        assert_eq!(output("reciprocal-shared"), "sum = 11.6675\n");
        matches_recording(&output("runtime-opt"), "runtime.txt");
        matches_recording(&output("textures"), "textures.txt");
    }

    fn exclusive_pairs_make_progress() {
        check("cpu", "
            > tbreak cpu.cpp:@EXCLUSIVE_LOAD
            > run
            > next
            = @INCREMENTED
            > print counter
            $1 = 1
            > break cpu.cpp:@EXCLUSIVE_ADD
            > continue
            > x/3i $pc
            [..] stxr w11, w10, [x9]
            [..] cbnz w11, 0x[..]
            > next
            = @INCREMENTED
            > continue
            > print counter
            $2 = 2
            > continue
            [Inferior 1 (process [..]) exited normally]
            > delete
            > tbreak cpu.cpp:@EXCLUSIVE_LOAD
            > run
            > stepi
            > print counter
            $3 = 1
        ");
    }

    fn a_program_for_another_cpu_is_refused() {
        let (_, _, errors) = batch(warpstep_as("user", "run").arg(programs().join("flow")));
        assert!(errors.contains("is built for x86_64, and user@board is aarch64"), "{errors}");
    }

    fn sudo_keeps_the_environment_and_gives_files_back() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = warpstep_as("user", "run");
        command.current_dir(&folder).args(["--sudo", "--sync", "--download", "made/secret", "--via", "env LD_LIBRARY_PATH=/opt"]);
        let script = "id -u; echo $LD_LIBRARY_PATH; umask 077; mkdir made; pwd >made/secret";
        let (status, output, errors) = batch(command.args(["target:sh", "-c", script]));
        assert_eq!((status, output.as_str()), (Some(0), "0\n/opt\n"), "{errors}");
        let workspace = std::fs::read_to_string(folder.path().join("made/secret")).unwrap();
        assert_eq!(shell(&format!("cd {} && stat -c %U made made/secret", workspace.trim())), "user\nuser\n");
    }

    fn sudo_asks_for_its_password_here() {
        let mut session = Session::on_terminal(warpstep_as("asked", "run").args(["--sudo", "target:id"]));
        for password in ["wrong\n", "test password\n"] {
            session.wait_for("Password for sudo on asked@board: ");
            session.type_in(password);
        }
        session.wait_for("uid=0(root)");
    }

    fn unfit_folders_are_passed_over_or_named() {
        shell("
            for kind in full:size=64k noexec:noexec readonly:ro small:size=20m; do
                mkdir -p /${kind%:*} && mount -t tmpfs -o ${kind#*:} none /${kind%:*}
            done
            mkdir -p /taken/warpstep-1000
        ");
        let run = |via: &str, arguments: &[&str]| batch(warpstep_as("user", "run").args(["--via", via]).args(arguments));
        for via in ["env HOME=/full TMPDIR=/noexec", "env HOME=/readonly TMPDIR=/taken"] {
            let (_, output, errors) = run(via, &["--upload", "cpu", "target:pwd"]);
            assert!(output.starts_with("/var/tmp/warpstep-1000/work/"), "{output}{errors}");
        }
        let hide = "mount -o bind /readonly /var/tmp; mount -o bind /taken /dev/shm";
        let via = format!("sudo /bin/unshare -m /bin/sh -c 'PATH=/bin; {hide}; su user -c \"HOME=/full TMPDIR=/noexec sh\"'");
        crate::script::expect(&run(&via, &["target:true"]).2, "
            [..]no folder there can hold the agent[..]
            /full/.cache/warpstep: its disk is full
            /noexec/warpstep-1000: programs can't run there (noexec)
            /var/tmp/warpstep-1000: it can't be made
            /dev/shm/warpstep-1000: it is a link, or another user's
        ");
        let large = tempfile::NamedTempFile::new().unwrap();
        large.as_file().set_len(30 << 20).unwrap();
        let (status, _, errors) = run("env HOME=/small", &["--upload", large.path().to_str().unwrap(), "target:true"]);
        assert!(status == Some(1) && errors.contains("No space left on device"), "{errors}");
        assert_eq!(shell("find /small -name '.warpstep-*'"), "");
    }

    fn two_users_at_once_keep_apart() {
        let mut sessions = ["root", "asked"].map(|user| {
            let mut command = warpstep_as(user, "");
            command.args(["--via", "env HOME=/proc", "cpu"]);
            crate::script::prompt_of(command)
        });
        sessions.iter_mut().for_each(|session| session.play("> break increment\n> run\nBreakpoint 1, [..]"));
        assert_eq!(shell("stat -c '%U %a' /tmp/warpstep-0 /tmp/warpstep-1001"), "root 700\nasked 700\n");
    }
}
