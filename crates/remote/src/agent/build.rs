//! Runs the project's build command.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::Agent;
use crate::messages::{Answer, Down, INTERRUPTED};

/// Users add it to PATH in a part of `.bashrc` that a login without a terminal skips.
const TOOLKIT: &str = "/usr/local/cuda/bin";
const MAX_LINE_BYTES: u64 = 1 << 16;
/// How long to wait for output that a process in the background keeps open.
const LAST_WORDS: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(20);

pub(super) fn run(agent: &Agent, text: &str, folder: &Path) -> Result<()> {
    let (from, to) = std::io::pipe()?;
    let mut path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    path.push(format!(":{TOOLKIT}"));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", text]).current_dir(folder).env("PATH", path).process_group(0);
    let child = command.stdin(Stdio::null()).stdout(to.try_clone()?).stderr(to).spawn();
    drop(command);
    let (mut child, client) = (child.context("cannot start the build")?, agent.client.clone());
    let (lines, output) = std::sync::mpsc::sync_channel(256);
    std::thread::spawn(move || {
        let (mut from, mut line) = (BufReader::new(from), Vec::new());
        while let Ok(1..) = from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)
            && lines.send(std::mem::take(&mut line)).is_ok()
        {}
    });
    let mut ended = None;
    loop {
        if !agent.goes_on() {
            let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
            child.wait()?;
            bail!(INTERRUPTED);
        }
        let is_closed = match output.recv_timeout(TICK) {
            Ok(line) => {
                client.send(&Down::Answer(Answer::BuildOutput(line.into())));
                client.flush();
                continue;
            }
            Err(error) => error == std::sync::mpsc::RecvTimeoutError::Disconnected,
        };
        match child.try_wait()? {
            Some(status)
                if is_closed || ended.get_or_insert_with(Instant::now).elapsed() > LAST_WORDS =>
            {
                ensure!(status.success(), "the build has failed ({status}).");
                return Ok(());
            }
            _ => std::thread::sleep(TICK),
        }
    }
}
