//! The command that gives a shell on the target.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::Target;
use crate::wire::SILENT_SECONDS;

const SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "zsh"];
/// As long as sshd waits for a password.
const PROMPT_SECONDS: u64 = 120;
const TIME_TO_END: Duration = Duration::from_millis(500);

pub struct Transport {
    pub child: Child,
    errors: JoinHandle<()>,
}

fn words(option: &str, text: &str) -> Result<Vec<String>> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.with_context(|| format!("{option} is empty, or has a quote that is not closed"))
}

fn command_line(target: &Target) -> Result<Vec<String>> {
    let mut shell = target.via.as_ref().map_or(Ok(Vec::new()), |via| words("--via", via))?;
    let last = shell.last().and_then(|word| Path::new(word).file_name()?.to_str());
    if !last.is_some_and(|word| SHELLS.contains(&word)) {
        shell.push("sh".to_owned());
    }
    let Some(host) = &target.host else { return Ok(shell) };
    ensure!(!host.is_empty() && !host.starts_with('-'), "\"{host}\" is no name of a host");
    let mut ssh = words("--ssh", target.ssh.as_deref().unwrap_or("ssh"))?;
    let seconds = target.login_patience.map_or(SILENT_SECONDS - 1, |it| it.as_secs());
    ssh.extend(["-T".into(), "-o".into(), format!("ConnectTimeout={seconds}"), host.clone()]);
    ssh.push(shlex::try_join(shell.iter().map(String::as_str))?);
    Ok(ssh)
}

/// Longer where the user may be asked something.
pub fn login_seconds(target: &Target) -> u64 {
    let may_ask = std::io::stderr().is_terminal()
        || std::io::stdin().is_terminal()
        || std::env::var_os("SSH_ASKPASS").is_some();
    target
        .login_patience
        .map_or(if may_ask { PROMPT_SECONDS } else { SILENT_SECONDS }, |it| it.as_secs())
}

impl Transport {
    /// It gets a process group of its own, so that Ctrl-C does not end it.
    pub fn start(target: &Target) -> Result<Self> {
        let line = command_line(target)?;
        let mut command = Command::new(&line[0]);
        // ssh would make our own standard error non-blocking.
        let (mut from, to) = std::io::pipe()?;
        command.args(&line[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(to);
        let child =
            command.process_group(0).spawn().with_context(|| format!("cannot run {}", line[0]))?;
        let errors = std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = std::io::Read::read(&mut from, &mut bytes) {
                let _ = std::io::Write::write_all(&mut std::io::stderr(), &bytes[..count]);
            }
        });
        Ok(Self { child, errors })
    }

    /// Lets it have its last words. Returns its status, unless it had to be killed.
    pub fn end(&mut self) -> Option<std::process::ExitStatus> {
        let (deadline, mut status) = (Instant::now() + TIME_TO_END, None);
        while Instant::now() < deadline && (status.is_none() || !self.errors.is_finished()) {
            std::thread::sleep(Duration::from_millis(5));
            status = self.child.try_wait().ok().flatten();
        }
        if status.is_none() {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
        status
    }
}
