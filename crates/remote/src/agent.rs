//! The target's end of the link. It runs as the user who logged in.

mod build;
mod downloads;
mod manifest;
mod supervisor;
mod transfer;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use protocol::Request;
use transfer::Transfer;

use crate::files::{forget_old, key, resolve};
use crate::lock;
use crate::login::MARK;
use crate::messages::{Answer, Down, Job, Places, Up};
use crate::wire::{self, IDENTITY, Outbox, Patient, SILENT_SECONDS};

/// The argument that makes the binary call [`serve`].
pub const AGENT: &str = "--as-agent";
/// How long a job may take to notice that the link has ended.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

struct Agent {
    client: Outbox,
    /// Set once the engine runs.
    runner: OnceLock<Outbox>,
    /// The input of a `sudo` that is starting.
    sudo: Mutex<Option<File>>,
    interrupted: AtomicBool,
    downloads: Mutex<downloads::Wanted>,
}

/// The folder that stands for the user's project.
#[derive(Default)]
struct Workspace {
    folder: PathBuf,
    /// Lists what we have put there.
    manifest: PathBuf,
    /// The user has chosen it, and may have files of their own there.
    is_shared: bool,
}

/// Serves the client on standard input and output, until the link ends.
pub fn serve(cache: &Path) -> Result<()> {
    // Away from any terminal, sudo neither asks there nor puts another in between.
    let _ = nix::unistd::setsid();
    let mut to = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    to.write_all(format!("\n{MARK}ready {IDENTITY}\n").as_bytes())?;
    let mut from = Patient::new(std::io::stdin().as_fd().try_clone_to_owned()?, SILENT_SECONDS);
    let agent = Arc::new(Agent {
        client: Outbox::new(to),
        runner: OnceLock::new(),
        sudo: Mutex::default(),
        downloads: Mutex::default(),
        interrupted: AtomicBool::new(false),
    });
    let ((jobs, queue), own, cache) = (channel(), agent.clone(), std::path::absolute(cache)?);
    let worker = std::thread::spawn(move || own.work(&queue, &cache));
    while let Ok(message) = wire::receive(&mut from) {
        match message {
            Up::Job(job) => {
                if let Job::Offer(_) | Job::Build(_) = job {
                    agent.interrupted.store(false, Ordering::SeqCst);
                }
                let _ = jobs.send(job);
            }
            Up::Password(text) => {
                lock(&agent.sudo)
                    .iter_mut()
                    .for_each(|to| drop(to.write_all(format!("{text}\n").as_bytes())));
            }
            Up::Suspended(is) => {
                from.get_mut().seconds = if is { u64::MAX } else { SILENT_SECONDS }
            }
            message => {
                if let Up::Request(Request::Launch(_) | Request::Attach(_)) = message {
                    downloads::note_launch(&agent);
                }
                agent.interrupted.fetch_or(matches!(message, Up::Interrupt), Ordering::SeqCst);
                agent.runner.get().inspect(|runner| runner.send(&message));
            }
        }
    }
    // The runner sees to the program once its input has closed.
    agent.runner.get().inspect(|runner| runner.close());
    agent.interrupted.store(true, Ordering::SeqCst);
    drop(jobs);
    let deadline = Instant::now() + TIME_TO_STOP;
    while !worker.is_finished() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Agent {
    fn goes_on(&self) -> bool {
        !self.interrupted.load(Ordering::SeqCst)
    }

    fn answer(&self, answer: Answer) {
        self.client.send(&Down::Answer(answer));
    }

    fn work(self: &Arc<Self>, queue: &Receiver<Job>, cache: &Path) {
        let (mut workspace, mut transfer) = (Workspace::default(), None);
        for job in queue {
            let outcome = match job {
                Job::Open { name, folder } => {
                    self.open(cache, &name, folder).map(|it| workspace = it)
                }
                Job::Offer(offer) => {
                    Transfer::begin(self, &workspace, offer).map(|it| transfer = it.map(Ok))
                }
                Job::Batch(..) | Job::EndFile(..) => {
                    if let Some(Ok(own)) = &mut transfer
                        && let Err(error) = own.take(self, job)
                    {
                        transfer = Some(Err(error));
                        self.answer(Answer::Refused);
                    }
                    continue;
                }
                Job::EndTransfer => transfer.take().transpose().map(drop),
                Job::Build(command) => build::run(self, &command, &workspace.folder),
                Job::Start(start) => supervisor::start(self, start),
            };
            self.answer(Answer::Done(outcome.map_err(|error| format!("{error:#}"))));
        }
    }

    fn open(&self, cache: &Path, name: &str, named: Option<PathBuf>) -> Result<Workspace> {
        std::env::current_exe().iter().for_each(|own| forget_old(&cache.join("agents"), own));
        let login = std::env::current_dir().unwrap_or("/".into());
        let home = std::env::home_dir().unwrap_or(login.clone());
        let folder =
            named.as_ref().map_or(cache.join("work").join(name), |it| resolve(&login, &home, it));
        let made = std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize());
        let folder = made.with_context(|| format!("cannot make {}", folder.display()))?;
        let library_path = std::env::var_os("LD_LIBRARY_PATH");
        self.answer(Answer::Opened(Places {
            workspace: folder.clone(),
            login,
            home,
            library_path,
        }));
        let manifest = cache.join("manifests").join(key(&folder.join(name)));
        Ok(Workspace { folder, manifest, is_shared: named.is_some() })
    }
}
