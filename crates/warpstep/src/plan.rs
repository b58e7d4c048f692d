//! Joins the command line with `warpstep.toml`. The command line wins.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use protocol::{Arguments, Connection, GpuMode, Launch};
use remote::{ON_TARGET, Project, Target};

use crate::arguments::{Gpu, Place};
use crate::config::{self, Config};
use crate::progress::Terminal;

pub struct Plan {
    target: Target,
    project: Project,
    pub program: Option<PathBuf>,
    pub launch: Launch,
    pub gpu: GpuMode,
    terminal: Arc<Terminal>,
}

fn named_launch(config: Option<&mut Config>, name: &str) -> Result<(config::Launch, PathBuf)> {
    let config = config
        .with_context(|| format!("--launch needs a {} here or in a folder above", config::NAME))?;
    let launch = config.launches.remove(name).with_context(|| {
        let names = Vec::from_iter(config.launches.keys().map(String::as_str)).join(", ");
        format!(
            "{} has no launch `{name}`. It has: {names}",
            config.root.join(config::NAME).display()
        )
    })?;
    Ok((launch, config.root.clone()))
}

impl Plan {
    pub fn make(place: Place, gpu: Option<Gpu>, command: Vec<OsString>) -> Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let mut config =
            if place.on.is_some() || place.launch.is_some() { config::find(&here)? } else { None };
        let (launch, root) = match &place.launch {
            Some(name) => named_launch(config.as_mut(), name)?,
            None => (config::Launch::default(), here),
        };
        let on = place.on.or(launch.on);
        let named = on.as_ref().zip(config.as_mut()).and_then(|(name, it)| it.targets.remove(name));
        let named =
            named.map_or(config::Target { host: on, ..Default::default() }, |it| it.into_inner());
        // A target's folder stands for the whole project, wherever in it the user is.
        let root = config.filter(|_| named.folder.is_some()).map_or(root, |config| config.root);
        let seconds = place.connect_timeout.or(named.connect_timeout.map(Into::into));
        let target = Target {
            host: named.host,
            ssh: place.ssh.or(named.ssh),
            via: place.via.or(named.via),
            sudo: place.sudo || launch.sudo || named.sudo,
            login_patience: seconds.map(|seconds| Duration::from_secs(seconds.into())),
        };
        ensure!(
            target.ssh.is_none() || target.host.is_some(),
            "--ssh needs a host, which --on names"
        );
        let is_built = place.build.is_some() || launch.build.is_some();
        let in_root = |name: String| match name.strip_prefix(ON_TARGET) {
            Some(path) if target.is_here() => path.into(),
            None if is_built || root.join(&name).exists() => root.join(name),
            _ => name.into(),
        };
        let (program, arguments) = match command.split_first() {
            Some((program, arguments)) => (Some(program.into()), arguments.to_vec()),
            None => {
                (launch.program.map(in_root), launch.args.into_iter().map(Into::into).collect())
            }
        };
        let variables =
            launch.env.into_iter().map(|(name, value)| (name.into_inner().into(), value.into()));
        let environment =
            variables.chain(place.env).map(|(name, value)| (name, Some(value))).collect();
        let project = Project {
            folder: named.folder,
            program: program.clone(),
            working_folder: place.cwd.or(launch.cwd),
            uploads: launch.upload.iter().map(|path| root.join(path)).chain(place.upload).collect(),
            downloads: [launch.download, place.download].concat(),
            syncs: (place.sync || launch.sync) && !target.is_here(),
            build: place.build.or(launch.build),
            shares_input: false,
            root,
        };
        let is_moved = project.working_folder.is_some() || place.launch.is_some();
        let folder = (is_moved && target.is_here() && !target.sudo)
            .then(|| project.root.join(project.working_folder.as_deref().unwrap_or(Path::new(""))));
        let gpu = match gpu.or(launch.gpu).or(named.gpu).unwrap_or(Gpu::Auto) {
            Gpu::Auto => GpuMode::Auto,
            Gpu::Hardware => GpuMode::Hardware,
            Gpu::Virtual => GpuMode::Virtual,
            Gpu::Off => GpuMode::Off,
        };
        let launch = Launch {
            arguments: Arguments::Exact(arguments),
            environment,
            folder,
            ..Launch::default()
        };
        Ok(Self { target, project, program, launch, gpu, terminal: Arc::default() })
    }

    /// The folder whose sources the target compiles.
    pub fn synced_folder(&self) -> Option<PathBuf> {
        self.project.syncs.then(|| self.project.root.clone())
    }

    /// Whether output or a download has been lost.
    pub fn has_failed(&self) -> bool {
        self.terminal.has_failed.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// Builds, and starts an engine wherever the program is to run.
    pub fn start(&mut self, shares_input: bool) -> Result<Connection> {
        let mut project = Project { shares_input, ..std::mem::take(&mut self.project) };
        if let Some(command) = project.build.take_if(|_| !project.syncs) {
            let mut shell = std::process::Command::new("/bin/sh");
            // Standard input and output are the program's.
            shell
                .args(["-c", &command])
                .current_dir(&project.root)
                .stdin(std::process::Stdio::null());
            let status =
                shell.stdout(std::io::stderr()).status().context("cannot start the build")?;
            ensure!(status.success(), "the build has failed ({status}).");
        }
        if self.target.is_here() && !self.target.sudo {
            return engine::start().context("cannot start the engine");
        }
        remote::connect(&self.target, project, self.terminal.clone())
    }
}
