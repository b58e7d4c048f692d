//! An emulated arm64 machine, which `cargo xtask test` has built.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use crate::session::{batch, warpstep};

/// It signs return addresses. `WARPSTEP_TEST_CPU=cortex-a57` gives a Jetson Nano's instead.
const CPU: &str = "max,sve=off,pauth-impdef=on";

static RUNNING: Mutex<Option<(Child, TempDir)>> = Mutex::new(None);
static STATE: LazyLock<PathBuf> = LazyLock::new(boot);

fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target").join(name)
}

pub fn is_built() -> bool {
    ["board/initrd", "agents/warpstep-agent-aarch64"].iter().all(|name| built(name).exists())
}

fn boot() -> PathBuf {
    let folder = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let cpu = std::env::var("WARPSTEP_TEST_CPU").unwrap_or(CPU.to_owned());
    let machine = format!(
        "-M virt -cpu {cpu} -smp 2 -m 2048 -display none -monitor none -serial stdio -no-reboot \
         -kernel kernel -initrd initrd -device virtio-net-device,netdev=n \
         -netdev user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"
    );
    let mut qemu = Command::new("qemu-system-aarch64");
    qemu.args(machine.split_whitespace())
        .args(["-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests"]);
    let mut child = qemu
        .current_dir(built("board"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut console = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    let state = folder.path().to_owned();
    *RUNNING.lock().unwrap() = Some((child, folder));
    let host_key =
        console.find(|line| line.starts_with("ssh-ed25519")).expect("the machine did not boot");
    std::thread::spawn(move || console.count());
    std::fs::copy(built("board/key"), state.join("key")).unwrap();
    crate::server::configure_ssh(&state, port, &host_key);
    let answers = || {
        ssh(&state)
            .args(["-o", "ConnectTimeout=5", "root@board", "true"])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!((0..20).any(|_| answers()), "the machine's ssh does not answer");
    state
}

pub fn shut_down() {
    if let Some((mut qemu, _folder)) = RUNNING.lock().unwrap().take() {
        let _ = qemu.kill().and_then(|()| qemu.wait());
    }
}

fn ssh(state: &Path) -> Command {
    let mut command = Command::new("ssh");
    command.arg("-F").arg(state.join("ssh"));
    command
}

/// What a script prints that root runs there.
pub fn shell(script: &str) -> String {
    let (status, output, errors) = batch(ssh(&STATE).args(["root@board", script]));
    assert_eq!(status, Some(0), "{output}{errors}");
    output
}

/// warpstep, in the folder of the programs for arm64, and aimed at the machine.
pub fn warpstep_as(user: &str, subcommand: &str) -> Command {
    let mut command = warpstep();
    command.args(subcommand.split_whitespace()).current_dir(built("board/programs"));
    command.args([
        "--ssh",
        &format!("ssh -F {}/ssh", STATE.display()),
        "--on",
        &format!("{user}@board"),
    ]);
    command.env("WARPSTEP_AGENTS", built("agents")).env("XDG_CACHE_HOME", STATE.join("cache"));
    command
}
