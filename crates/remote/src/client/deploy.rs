//! Keeps the target's files up to date, and puts the target's paths into requests.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol::{BreakpointPlace, Launch, Request};

use super::jobs::Jobs;
use super::selection::{Selection, place, within};
use super::streams::Streams;
use super::{build, upload};
use crate::files::{key, resolve};
use crate::messages::{Answer, Job, Places, Start, Up};
use crate::{ON_TARGET, Project, Target};

const PASSED_VARIABLES: [&str; 3] = ["TERM", "WARPSTEP_DEBUGGER_API", "WARPSTEP_LOG"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const ELF_MACHINES: [(u8, &str); 2] = [(62, "x86_64"), (183, "aarch64")];

pub(super) struct Deployment {
    jobs: Jobs,
    project: Project,
    is_here: bool,
    cpu: String,
    places: Places,
    /// What relative paths on the target start from.
    base: PathBuf,
    /// Those that were ours to send. The engine may have refused the last, and kept an earlier one.
    programs: Vec<PathBuf>,
    sent: Option<Selection>,
    is_built: bool,
}

fn project_name(root: &Path) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let machine = nix::unistd::gethostname().unwrap_or_default();
    // `make` can't cope with much else in a path.
    let plain = String::from_iter(name.chars().filter(char::is_ascii_alphanumeric).take(32));
    format!("{plain}-{}", &key(&root.join(machine))[..10])
}

fn cpu_of(program: &Path) -> Option<&'static str> {
    let mut header = [0; 20];
    std::fs::File::open(program).ok()?.read_exact(&mut header).ok()?;
    let is_it = |it: &&(u8, &str)| header.starts_with(b"\x7fELF") && header[18..] == [it.0, 0];
    ELF_MACHINES.iter().find(is_it).map(|it| it.1)
}

impl Deployment {
    pub fn start(
        jobs: Jobs,
        target: &Target,
        project: Project,
        cpu: String,
        streams: &Streams,
    ) -> Result<Self> {
        let (is_here, mut places) = (target.is_here(), Places::default());
        let folder = if is_here { Some(project.root.clone()) } else { project.folder.clone() };
        jobs.finish(Job::Open { name: project_name(&project.root), folder }, |answer| {
            if let Answer::Opened(own) = answer {
                places = own;
            }
            Ok(())
        })?;
        let has_folder = project.syncs || project.folder.is_some();
        let base = if has_folder { places.workspace.clone() } else { places.login.clone() };
        let mut own = Self {
            jobs,
            project,
            is_here,
            cpu,
            places,
            base,
            programs: Vec::new(),
            sent: None,
            is_built: false,
        };
        let program = own.project.program.clone();
        let is_ours = program.as_ref().is_none_or(|program| own.is_ours(program));
        if let Some(program) = program.filter(|_| is_ours) {
            own.choose_program(&program)?;
        }
        own.refresh()?;
        let uses_workspace = has_folder || is_ours || !own.project.uploads.is_empty();
        let mut folder =
            if uses_workspace { own.places.workspace.clone() } else { own.base.clone() };
        if let Some(named) = &own.project.working_folder {
            folder = resolve(&folder, &own.places.home, named);
        }
        let variable = |name: &&str| Some((name.into(), std::env::var_os(name)?));
        own.start_engine(Start {
            sudo: target.sudo,
            folder,
            workspace: (!is_here).then(|| own.places.workspace.clone()),
            environment: PASSED_VARIABLES.iter().filter_map(variable).collect(),
            downloads: own.project.downloads.iter().map(Into::into).collect(),
            input_is_terminal: streams.input_is_terminal(),
            outputs: Streams::sinks(),
        })?;
        Ok(own)
    }

    fn start_engine(&self, start: Start) -> Result<()> {
        let (line, prompt) =
            (&self.jobs.line, format!("Password for sudo on {}: ", self.jobs.name));
        self.jobs.finish(Job::Start(start), |_| {
            let password = line.observer.password(&prompt).context(
                "sudo needs a password, and there is no terminal to ask for it on; use one, or allow the user NOPASSWD",
            )?;
            line.outbox.send(&Up::Password(password));
            Ok(())
        })
    }

    /// Whether a file is to be sent, rather than found on the target.
    fn is_ours(&self, path: &Path) -> bool {
        !self.is_here && self.built_place(path).is_none() && path.is_file()
    }

    /// Where the target builds a file. A bare name that is not here may be a command on PATH.
    fn built_place(&self, path: &Path) -> Option<PathBuf> {
        let bytes = path.as_os_str().as_bytes();
        let is_path =
            !bytes.starts_with(ON_TARGET.as_bytes()) && (bytes.contains(&b'/') || path.exists());
        within(&self.project.root, path).filter(|_| is_path && self.project.build.is_some())
    }

    fn sent_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.places.workspace.join(place(&self.project.root, path)?))
    }

    fn choose_program(&mut self, path: &Path) -> Result<()> {
        let (own, name, cpu) = (cpu_of(path).unwrap_or(&self.cpu), &self.jobs.name, &self.cpu);
        ensure!(
            own == cpu,
            "{0} is built for {own}, and {name} is {cpu}. Cross-compile it, build it there with --sync and --build, or write {ON_TARGET}{0} for the file that is there.",
            path.display()
        );
        let root = &self.project.root;
        self.programs
            .retain(|old| old.is_file() && place(root, old).ok() != place(root, path).ok());
        self.programs.push(path.to_owned());
        Ok(())
    }

    /// For a file that is not ours to send.
    fn on_target(&self, path: &Path) -> Result<PathBuf> {
        let explicit = path.as_os_str().as_bytes().strip_prefix(ON_TARGET.as_bytes());
        let path = match (explicit, self.built_place(path)) {
            (Some(rest), _) => Path::new(OsStr::from_bytes(rest)),
            (None, Some(place)) => return Ok(self.places.workspace.join(place)),
            _ if self.is_here && path.exists() => return Ok(std::path::absolute(path)?),
            _ => {
                let there =
                    within(&self.project.root, path).map(|it| self.places.workspace.join(it));
                let copy = there.and_then(|there| upload::copy_path(&self.jobs.name, &there));
                ensure!(
                    !copy.is_some_and(|copy| copy.exists()),
                    "{0} is no longer here. For the target's, which may be old, write {ON_TARGET}{0}.",
                    path.display()
                );
                path
            }
        };
        // The engine looks for a bare name on PATH.
        let is_bare = !path.as_os_str().as_bytes().contains(&b'/');
        Ok(if is_bare { path.to_owned() } else { resolve(&self.base, &self.places.home, path) })
    }

    /// It costs no round trip, and returns false, if nothing here has changed.
    fn refresh(&mut self) -> Result<bool> {
        if self.is_here {
            return Ok(false);
        }
        let Project { root, syncs, uploads, program, .. } = &self.project;
        let mut selection = Selection::of(root, *syncs, &[&uploads[..], &self.programs].concat())?;
        // One that was built here would look newer than its sources there.
        program.as_ref().and_then(|it| self.built_place(it)).map(|it| selection.files.remove(&it));
        let has_changed = self.sent.as_ref() != Some(&selection) && !selection.is_empty();
        if has_changed {
            self.is_built &=
                self.sent.take().is_some_and(|sent| sent.synced().eq(selection.synced()));
            upload::run(&self.jobs, &selection, &self.places.workspace)?;
        }
        let sent = self.sent.insert(selection);
        if let Some(command) = self.project.build.as_ref().filter(|_| !self.is_built) {
            build::run(&self.jobs, command, &self.places.workspace, root, sent)?;
        }
        self.is_built = true;
        Ok(has_changed)
    }

    fn send_only(&self, paths: &[PathBuf]) -> Result<()> {
        upload::run(
            &self.jobs,
            &Selection::of(&self.project.root, false, paths)?,
            &self.places.workspace,
        )
    }

    fn prepare_launch(&mut self, launch: &mut Launch) -> Result<()> {
        // Another session may have put its own program in the same place.
        if !self.refresh()? && !self.programs.is_empty() {
            self.send_only(&self.programs)?;
        }
        let folders = self.sent.iter().flat_map(Selection::library_folders);
        let mut folders =
            Vec::from_iter(folders.map(|it| self.places.workspace.join(it).into_os_string()));
        if !folders.is_empty() {
            let users = launch.environment.iter().rfind(|(name, _)| name == LIBRARY_PATH);
            let rest = users.map_or(&self.places.library_path, |(_, value)| value);
            folders.extend(rest.clone().filter(|it| !it.is_empty()));
            launch.environment.push((LIBRARY_PATH.into(), Some(folders.join(":".as_ref()))));
        }
        Ok(())
    }

    /// Sends the files that a request needs.
    pub fn prepare(&mut self, mut request: Request) -> Result<Request> {
        match &mut request {
            Request::LoadProgram(path) if self.is_ours(path) => {
                self.choose_program(path)?;
                self.refresh()?;
                *path = self.sent_path(path)?;
            }
            Request::LoadCore(path) if !self.is_here && path.is_file() => {
                self.send_only(std::slice::from_ref(path))?;
                *path = self.sent_path(path)?;
            }
            Request::LoadProgram(path) | Request::LoadCore(path) => *path = self.on_target(path)?,
            Request::Launch(launch) => self.prepare_launch(launch)?,
            Request::AddBreakpoint { place, .. } | Request::Locate(place) => {
                // The target's compiler knew the file by another path, which ends the same.
                if let BreakpointPlace::Line { file: Some(file), .. }
                | BreakpointPlace::Function { file: Some(file), .. } = place
                    && let Some(end) =
                        self.built_place(file.as_ref()).filter(|_| file.starts_with('/'))
                {
                    *file = end.to_string_lossy().into_owned();
                }
            }
            _ => {}
        }
        Ok(request)
    }
}
