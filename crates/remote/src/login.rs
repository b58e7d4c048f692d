//! From a shell on the target to a running agent. `login/start.sh` is the other side.

mod binary;
mod transport;

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use transport::Transport;

use crate::wire::{IDENTITY, Patient, SILENT_SECONDS};
use crate::{Observer, Target};

/// Starts the lines that are meant for us.
pub const MARK: &str = "warpstep-login ";
/// Of what login scripts may print.
const MAX_NOISE_BYTES: u64 = 1 << 20;

pub struct Link {
    pub transport: Transport,
    pub from: BufReader<Patient>,
    pub to: File,
    pub cpu: String,
}

pub fn log_in(target: &Target, observer: &Arc<dyn Observer>) -> Result<Link> {
    let mut transport = Transport::start(target)?;
    let (to, from) =
        transport.child.stdin.take().zip(transport.child.stdout.take()).context("no pipes")?;
    let from = Patient::new(from, transport::login_seconds(target));
    let mut link = Link { transport, from, to: OwnedFd::from(to).into(), cpu: String::new() };
    let outcome = link.start_agent(observer);
    observer.end_progress();
    let Err(error) = outcome else { return Ok(link) };
    drop(link.to);
    let (kind, status) = (error.downcast_ref().map(std::io::Error::kind), link.transport.end());
    let program = if target.host.is_some() { "ssh" } else { "the command" };
    Err(match (kind, status) {
        (Some(ErrorKind::TimedOut), _) if link.cpu.is_empty() => anyhow!(
            "{error}. A login script may be reading its input. If the login is merely slow, raise --connect-timeout."
        ),
        (Some(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe), Some(status)) => {
            anyhow!("{program} has ended ({status}), for the reason that it gives above.")
        }
        _ => error,
    })
}

impl Link {
    /// The first word of the next line that is meant for us, and the rest.
    fn news(&mut self) -> Result<(String, String)> {
        let mut from = self.from.by_ref().take(MAX_NOISE_BYTES);
        loop {
            let mut line = Vec::new();
            if from.read_until(b'\n', &mut line)? == 0 {
                ensure!(from.limit() > 0, "its login scripts print more than 1 MiB");
                bail!(std::io::Error::new(ErrorKind::UnexpectedEof, "the link was closed"));
            }
            if let Some(news) = String::from_utf8_lossy(&line).strip_prefix(MARK) {
                ensure!(
                    !news.ends_with("\r\n"),
                    "the link is a terminal, which changes bytes; leave out -t"
                );
                let (word, rest) = news.trim_end().split_once(' ').unwrap_or((news.trim_end(), ""));
                return Ok((word.to_owned(), rest.to_owned()));
            }
        }
    }

    fn start_agent(&mut self, observer: &Arc<dyn Observer>) -> Result<()> {
        // ssh may ask for a password.
        let loan = host::terminal::Loan::to(self.transport.child.id() as i32);
        self.to.write_all(include_bytes!("login/start.sh"))?;
        let (_, machine) = self.news()?;
        drop(loan);
        self.from.get_mut().seconds = SILENT_SECONDS;
        let (system, cpu) = machine.split_once(' ').unwrap_or_default();
        self.cpu = cpu.to_owned();
        let agent = Arc::new(binary::find(system, cpu)?);
        let name = &blake3::hash(&agent.bytes).to_hex()[..32];
        self.to.write_all(format!("{name} {}\n", agent.bytes.len()).as_bytes())?;
        let (mut unfit, path, remedy) = (String::new(), agent.path.display(), &agent.remedy);
        loop {
            let (word, rest) = self.news()?;
            match word.as_str() {
                "send" => send_agent(self.to.try_clone()?, agent.clone(), observer.clone()),
                "unfit" => unfit += &format!("\n    {rest}"),
                "ready" if rest == IDENTITY => return Ok(()),
                "ready" => bail!("{path} is of another version of warpstep. {remedy}"),
                "ended" => bail!(
                    "{path} did not start there (status {rest}). It may need a newer C library, which the portable agent does not. {remedy}"
                ),
                "nowhere" => bail!(
                    "no folder there can hold the agent. Free one of these, or set XDG_CACHE_HOME there:{unfit}"
                ),
                _ => {}
            }
        }
    }
}

/// On a thread of its own, so that a link that falls silent meanwhile is noticed.
fn send_agent(mut to: File, agent: Arc<binary::Binary>, observer: Arc<dyn Observer>) {
    std::thread::spawn(move || {
        agent.bytes.chunks(1 << 16).try_fold(0, |sent, piece| {
            let sent = sent + piece.len() as u64;
            observer.progress("Sending the agent", sent, agent.bytes.len() as u64);
            to.write_all(piece).map(|()| sent)
        })
    });
}
