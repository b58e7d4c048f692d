//! Starts a program, traced from before its first instruction.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Error, Result, Tid, sys};

pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// More arguments, for `/bin/sh` to expand.
    pub shell_arguments: Option<String>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
    /// Whether its standard output goes to our standard error.
    pub diverts_output: bool,
}

pub(crate) struct Child {
    pub pid: Tid,
    /// How many `exec`s lead to the program.
    pub execs: usize,
    exec_error: PipeReader,
}

impl Child {
    /// Why the child ended before it became the program.
    pub fn failure(mut self, command: &Command) -> Error {
        let mut code = [0; 4];
        let cause = match self.exec_error.read_exact(&mut code) {
            Ok(()) => io::Error::from_raw_os_error(i32::from_ne_bytes(code)).to_string(),
            Err(_) => "the shell could not start it with those arguments".to_owned(),
        };
        Error::Launch(format!("Cannot run {}: {cause}.", command.program.display()))
    }
}

pub(crate) fn spawn(command: &Command) -> Result<Child> {
    let mut words: Vec<OsString> = match &command.shell_arguments {
        Some(text) => {
            vec!["/bin/sh".into(), "-c".into(), format!("exec \"$0\" \"$@\" {text}").into()]
        }
        None => Vec::new(),
    };
    words.push(command.program.clone().into());
    words.extend(command.arguments.iter().cloned());
    let arguments = c_strings(words.iter().map(|word| word.as_bytes().to_vec()))?;
    let pairs = command.environment.iter();
    let environment =
        c_strings(pairs.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()))?;
    let folder = c_strings(command.folder.iter().map(|it| it.as_os_str().as_bytes().to_vec()))?;
    let (argv, envp) = (pointers(&arguments), pointers(&environment));
    let ((go_reader, mut go), (exec_error, error_writer)) = (io::pipe()?, io::pipe()?);

    // SAFETY: the child makes only system calls, on memory that was prepared above.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::close(go.as_raw_fd());
            libc::setpgid(0, 0);
            if command.diverts_output {
                libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
            }
            // The same addresses in every run. Containers may refuse, which does no harm.
            libc::personality((libc::personality(!0) | libc::ADDR_NO_RANDOMIZE) as _);
            // Rust ignores SIGPIPE, and that would be inherited.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            if libc::read(go_reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                if folder.first().is_none_or(|folder| libc::chdir(folder.as_ptr()) == 0) {
                    libc::execve(argv[0], argv.as_ptr(), envp.as_ptr());
                }
                libc::write(error_writer.as_raw_fd(), libc::__errno_location().cast(), 4);
            }
            libc::_exit(127);
        }
        pid
    };
    if pid < 0 {
        return Err(io::Error::last_os_error().into());
    }
    sys::seize(pid, true).map_err(|error| {
        Error::Launch(format!(
            "Cannot trace the program: {error}. Check /proc/sys/kernel/yama/ptrace_scope, or \
             start the container with --cap-add=SYS_PTRACE."
        ))
    })?;
    go.write_all(&[0])?;
    Ok(Child { pid, execs: 1 + usize::from(command.shell_arguments.is_some()), exec_error })
}

fn c_strings(items: impl Iterator<Item = Vec<u8>>) -> Result<Vec<CString>> {
    let strings: std::result::Result<_, _> = items.map(CString::new).collect();
    strings.map_err(|_| Error::Launch("An argument or variable holds a NUL byte.".to_owned()))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
