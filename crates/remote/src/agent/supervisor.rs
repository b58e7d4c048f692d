//! Starts the runner, through sudo if need be, and passes on what it says.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::fd::OwnedFd;

use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use protocol::{Event, Message};

use super::{Agent, downloads};
use crate::files::resolve;
use crate::lock;
use crate::messages::{Answer, Down, Start, Up};
use crate::runner::{RAISED, RUNNER};
use crate::wire::{self, Outbox};

const PROMPT: &str = "<warpstep password>";
const MAX_COMPLAINT_BYTES: u64 = 1 << 16;

pub(super) fn start(agent: &Arc<Agent>, mut start: Start) -> Result<()> {
    ensure!(start.folder.is_dir(), "there is no folder {} to run in", start.folder.display());
    let (own, home) = (std::env::current_exe()?, std::env::home_dir().unwrap_or_default());
    let paths =
        Vec::from_iter(start.downloads.iter().map(|it| resolve(&start.folder, &home, it.as_ref())));
    start.downloads = paths.iter().map(Into::into).collect();
    *lock(&agent.downloads) = paths.into_iter().map(|path| (path, None)).collect();
    start.environment.splice(..0, std::env::vars_os());
    start.environment.push(("PWD".into(), start.folder.clone().into()));
    start.sudo &= !nix::unistd::geteuid().is_root();
    let mut command = Command::new(if start.sudo { "sudo".as_ref() } else { own.as_path() });
    match start.sudo {
        true => command.args(["-S", "-p", PROMPT, "--"]).arg(&own).arg(RAISED),
        false => command.arg(RUNNER).envs(start.environment.clone()).current_dir(&start.folder),
    };
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (Some(to), Some(from), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        bail!("no pipes");
    };
    let (mut to, mut from, listener) =
        (File::from(OwnedFd::from(to)), BufReader::new(from), agent.clone());
    *lock(&agent.sudo) = Some(to.try_clone()?);
    let complaints = std::thread::spawn(move || listen_to_sudo(&listener, errors));
    loop {
        let next = wire::receive(&mut from);
        lock(&agent.sudo).take();
        match next {
            Ok(Down::Ready) => to.write_all(&wire::frame(&Up::Begin(start.clone()))?)?,
            Ok(Down::Answer(Answer::Done(Ok(())))) => break,
            Ok(Down::Answer(Answer::Done(Err(why)))) => bail!(why),
            _ => {
                drop(to);
                let status = child.wait()?;
                bail!(
                    "the engine did not start ({status}). {}",
                    complaints.join().unwrap_or_default().trim()
                );
            }
        }
    }
    agent.runner.get_or_init(|| Outbox::new(to));
    let agent = agent.clone();
    std::thread::spawn(move || relay(&agent, child, from));
    Ok(())
}

/// Returns what it has said besides its prompts.
fn listen_to_sudo(agent: &Agent, errors: ChildStderr) -> String {
    let mut said = Vec::new();
    for byte in BufReader::new(errors.take(MAX_COMPLAINT_BYTES)).bytes().map_while(Result::ok) {
        said.push(byte);
        if said.ends_with(PROMPT.as_bytes()) {
            said.clear();
            agent.answer(Answer::NeedsPassword);
        }
    }
    String::from_utf8_lossy(&said).into_owned()
}

fn relay(agent: &Agent, mut child: Child, mut from: BufReader<ChildStdout>) {
    while let Ok(message) = wire::receive(&mut from) {
        if let Down::Message(Message::Event(Event::Exited { .. })) = message {
            downloads::send_all(agent);
        }
        agent.client.send(&message);
    }
    let failure = child.wait().ok().filter(|status| !status.success());
    agent
        .client
        .send(&Down::Ended(failure.map(|status| format!("the engine there has died ({status})"))));
}
