//! Starts the program or opens a core, and follows the code that it loads.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use debuginfo::Module;
use gpu::driver::{self, Driver};
use gpu::dump::Dump;
use host::{Command, LoadedObject, Process};
use protocol::{Arguments, GpuMode, Launch, StopReason};

use super::State;
use crate::Engine;
use crate::gpu_state::GpuState;
use crate::images::{Image, Origin, Side};
use crate::stack::Selection;

/// More than any vDSO takes.
const VDSO_BYTES: usize = 64 << 10;
const VDSO_NAME: &str = "linux-vdso.so.1";

impl Engine {
    pub(crate) fn load_program(&mut self, path: &Path) -> Result<()> {
        ensure!(self.target.process.is_none(), "The program is running; `kill` it first.");
        let path = find_program(path)?;
        let image = self.target.open_program(&path)?;
        self.target.program = Some(path);
        self.close_target();
        if !image.module.has_lines() && !self.runs_freely {
            self.notice(format!(
                "(No debugging symbols found in {}; build it with -g, and -G for kernels.)",
                image.name()
            ));
        }
        Ok(())
    }

    pub(crate) fn load_core(&mut self, path: &Path) -> Result<()> {
        ensure!(self.target.process.is_none(), "The program is running; `kill` it first.");
        let dump = Dump::open(path).with_context(|| format!("Cannot open {}", path.display()))?;
        self.close_target();
        self.target.gpu = Some(GpuState::new(Box::new(dump)));
        self.poll_gpu()?;
        self.target.gpu_mut()?.halt()?;
        if !self.report_gpu_stop()? {
            self.stop(self.some_gpu_thread(None).map(Selection::of), StopReason::Snapshot)?;
        }
        Ok(())
    }

    pub(crate) fn close_target(&mut self) {
        (self.state, self.selection) = (State::Still, None);
        self.target.unload();
        self.disarm_watchpoints();
        self.rebind_breakpoints();
    }

    pub(crate) fn launch(&mut self, launch: Launch) -> Result<()> {
        let program = self
            .target
            .program
            .clone()
            .context("No program is loaded; name one with `file PROGRAM`.")?;
        self.target.open_program(&program)?;
        if let Some(folder) = &launch.folder {
            ensure!(
                folder.is_dir(),
                "Cannot run in {}: there is no such folder.",
                folder.display()
            );
        }
        self.close_target();
        let mut environment: Vec<(OsString, OsString)> = std::env::vars_os().collect();
        // What the virtual GPU does not serve must not reach a real one.
        let hidden = (self.gpu_mode == GpuMode::Virtual)
            .then(|| ("CUDA_VISIBLE_DEVICES".into(), Some("".into())));
        let folder =
            launch.folder.iter().map(|it| ("PWD".into(), it.canonicalize().ok().map(Into::into)));
        for (name, value) in folder.chain(launch.environment).chain(hidden) {
            environment.retain(|(own, _)| *own != name);
            environment.extend(value.map(|value| (name, value)));
        }
        let (arguments, shell_arguments) = match launch.arguments {
            Arguments::Exact(arguments) => (arguments, None),
            Arguments::Shell(text) => (Vec::new(), Some(text)),
        };
        let command = Command {
            program,
            arguments,
            shell_arguments,
            environment,
            folder: launch.folder,
            diverts_output: launch.diverts_output,
        };
        self.target.process = Some(Process::launch(&command, self.wakeup.clone())?.into());
        self.breakpoints.start_run();
        self.load_executable().inspect_err(|_| self.close_target())?;
        self.run_on(None, None)
    }

    /// Takes stock of a process that has just made an `exec`.
    pub(super) fn load_executable(&mut self) -> Result<Rc<Image>> {
        let start = self.target.process()?.start_info()?;
        self.target.forget_gpu();
        self.disarm_watchpoints();
        let is_same =
            |path: &&PathBuf| path.canonicalize().is_ok_and(|real| real == start.executable);
        let path =
            self.target.program.as_ref().filter(is_same).unwrap_or(&start.executable).clone();
        let module = self
            .target
            .images
            .open(&path)
            .with_context(|| format!("Cannot load {}", path.display()))?;
        let bias = start.entry.wrapping_sub(module.entry_point().0);
        let executable = Image::new(module.clone(), Origin::Executable(path), bias);
        self.target.images.loaded = vec![executable.clone()];
        if let Some(path) = module.interpreter() {
            let loader = self.open_library(path, start.interpreter_base);
            self.target.hooks.loader = loader
                .as_ref()
                .and_then(|it| it.address_of("_dl_debug_state").zip(it.address_of("_r_debug")));
            if self.target.hooks.loader.is_none() {
                self.notice(format!("warning: {} has no debugger interface, so libraries can't be debugged, nor the GPU.", path.display()));
            }
            self.target.images.loaded.extend(loader.clone());
            self.target.hooks.interpreter = loader;
        }
        let mut vdso = vec![0; VDSO_BYTES];
        let size = self.target.process()?.read_some(start.vdso, &mut vdso);
        if let Ok(module) = Module::from_bytes(vdso[..size].to_vec()) {
            let bias = start.vdso.wrapping_sub(module.extent().start.0);
            self.target.images.loaded.push(Image::new(
                module.into(),
                Origin::Library(VDSO_NAME.into()),
                bias,
            ));
        }
        self.rebind_breakpoints();
        self.find_runtimes()?;
        Ok(executable)
    }

    fn open_library(&mut self, path: &Path, bias: u64) -> Option<Rc<Image>> {
        let is_outdated =
            self.target.is_attached() && self.target.process().ok()?.has_older_version_of(path);
        let module = match is_outdated {
            true => Err(anyhow!("it has been replaced since the process loaded it")),
            false => self.target.images.open(path),
        };
        match module {
            Ok(module) => Some(Image::new(module, Origin::Library(path.to_owned()), bias)),
            Err(error) => {
                if self.target.hooks.unreadable.insert(path.to_owned()) {
                    self.notice(format!(
                        "warning: Cannot read symbols from {}: {error:#}.",
                        path.display()
                    ));
                }
                None
            }
        }
    }

    pub(super) fn update_libraries(&mut self) -> Result<()> {
        let Some((_, list)) = self.target.hooks.loader else { return Ok(()) };
        let Some(objects) = self.target.process()?.loaded_objects(list)? else { return Ok(()) };
        let is_it = |image: &Image, object: &LoadedObject| {
            image.side() == Some(Side::Host) && image.bias() == object.bias
        };
        let is_listed = |image: &Rc<Image>| {
            image.link_map.get() == 0 || objects.iter().any(|object| is_it(image, object))
        };
        self.target.images.loaded.retain(is_listed);
        for object in &objects {
            let mut image =
                self.target.images.loaded.iter().find(|image| is_it(image, object)).cloned();
            if image.is_none() && object.path.is_absolute() {
                image = self.open_library(&object.path, object.bias);
                self.target.images.loaded.extend(image.clone());
            }
            image.inspect(|image| image.link_map.set(object.link_map));
        }
        self.rebind_breakpoints();
        if let Some(step) = self.state.host_step() {
            step.find_escapes(&self.target);
        }
        self.find_runtimes()?;
        let wants_driver = matches!(self.gpu_mode, GpuMode::Auto | GpuMode::Hardware)
            && self.target.gpu.is_none()
            && !self.runs_freely
            && !self.target.is_attached();
        if wants_driver && !self.target.hooks.has_tried_driver {
            let drivers = self.target.images.on(Side::Host).filter(|image| is_driver(image));
            let starts = drivers.flat_map(|image| {
                driver::START_FUNCTIONS.iter().filter_map(|name| image.address_of(name))
            });
            self.target.hooks.driver = starts.collect();
        }
        Ok(())
    }

    /// A thread is at `pc`, about to initialise CUDA.
    pub(super) fn start_driver(&mut self, pc: u64) -> Result<()> {
        (self.target.hooks.driver, self.target.hooks.has_tried_driver) = (Vec::new(), true);
        let library = self
            .target
            .images
            .at(Side::Host, pc)
            .context("The CUDA driver's library is gone.")?
            .clone();
        let waker = self.wakeup.waker();
        let hooks = driver::Hooks {
            wake: Arc::new(move || waker.wake()),
            interrupted: self.interrupted.clone(),
        };
        let mut set = |name: &str, value: u32| {
            let write = |address| {
                Some(self.target.process_mut().ok()?.write(address, &value.to_ne_bytes()).is_ok())
            };
            library.address_of(name).and_then(write) == Some(true)
        };
        match Driver::start(library.path().unwrap_or(Path::new("")), hooks, &mut set) {
            Ok(driver) => {
                self.target.gpu = Some(GpuState::new(Box::new(driver)));
                self.target.hooks.exit = self
                    .target
                    .images
                    .on(Side::Host)
                    .filter_map(|image| image.address_of("exit"))
                    .collect();
            }
            Err(error) if self.gpu_mode == GpuMode::Hardware => {
                return Err(error).context(
                    "The GPU debugger did not start; `continue` goes on with host code only",
                );
            }
            Err(error) => self.notice(format!(
                "warning: The GPU debugger did not start: {error}. Host code can still be debugged."
            )),
        }
        Ok(())
    }
}

pub(crate) fn is_driver(image: &Image) -> bool {
    image
        .path()
        .and_then(Path::file_name)
        .is_some_and(|name| name.as_bytes().starts_with(b"libcuda.so"))
}

/// As a shell would, but in the working folder first.
fn find_program(name: &Path) -> Result<PathBuf> {
    let folders =
        std::env::var_os("PATH").filter(|_| name.components().count() == 1 && !name.exists());
    let on_path = std::env::split_paths(&folders.unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    std::path::absolute(on_path.as_deref().unwrap_or(name))
        .with_context(|| format!("Cannot load \"{}\"", name.display()))
}
