//! Drives a debugger through pipes, as a user would at its prompt.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// Only a debugger that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(90);
pub const PROMPT: &str = "(warpstep) ";

/// In the hardware bundle everything lies beside the running binary.
fn bundled(name: &str) -> Option<PathBuf> {
    Some(std::env::current_exe().unwrap().with_file_name(name)).filter(|path| path.exists())
}

pub fn programs() -> PathBuf {
    let folder = bundled("programs")
        .unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/programs"));
    folder.canonicalize().expect("the test programs are missing; `cargo xtask test` builds them")
}

pub fn warpstep() -> Command {
    let mut command =
        Command::new(bundled("warpstep").unwrap_or(env!("CARGO_BIN_EXE_warpstep").into()));
    command.current_dir(programs());
    command
}

/// The exit status, standard output and standard error.
pub fn batch(command: &mut Command) -> (Option<i32>, String, String) {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code(), text(&output.stdout), text(&output.stderr))
}

/// Waits for something that gives no sign when it happens.
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let deadline = std::time::Instant::now() + PATIENCE;
    while !is_so() {
        assert!(std::time::Instant::now() < deadline, "waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Session {
    pub child: Child,
    input: Box<dyn Write>,
    output: Receiver<Vec<u8>>,
    unread: Vec<u8>,
    prompt: &'static str,
    pub patience: Duration,
    /// Everything so far, for the message of a failure.
    pub log: String,
}

impl Session {
    /// Standard output and standard error come as one stream.
    pub fn over_pipes(mut command: Command, prompt: &'static str) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let input = child.stdin.take().unwrap();
        Self::new(child, input, reader, prompt)
    }

    /// Only the command's program, arguments, folder and variables are used.
    pub fn on_terminal(own: &Command) -> Self {
        let size = nix::pty::Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = nix::pty::openpty(&size, None).unwrap();
        let (mut command, side) = (Command::new("setsid"), || terminal.slave.try_clone().unwrap());
        command.arg("--ctty").arg(own.get_program()).args(own.get_args());
        command
            .current_dir(own.get_current_dir().unwrap())
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        command.env("XDG_STATE_HOME", programs().join("state"));
        command.envs(own.get_envs().map(|(name, value)| (name, value.unwrap())));
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let master = std::fs::File::from(terminal.master);
        Self::new(child, master.try_clone().unwrap(), master, PROMPT)
    }

    pub fn new(
        child: Child,
        input: impl Write + 'static,
        mut reader: impl Read + Send + 'static,
        prompt: &'static str,
    ) -> Self {
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self {
            child,
            input: Box::new(input),
            output,
            unread: Vec::new(),
            prompt,
            patience: PATIENCE,
            log: String::new(),
        }
    }

    pub fn type_in(&mut self, text: &str) {
        self.log += text;
        self.input.write_all(text.as_bytes()).unwrap();
    }

    /// What comes before the text.
    pub fn wait_for(&mut self, text: &str) -> String {
        loop {
            if let Some(at) =
                self.unread.windows(text.len()).position(|window| window == text.as_bytes())
            {
                let before = String::from_utf8_lossy(&self.unread[..at]).into_owned();
                self.unread.drain(..at + text.len());
                self.log += &format!("{before}{text}");
                return before;
            }
            match self.output.recv_timeout(self.patience) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(error) => panic!(
                    "waiting for {text:?}: {error}\n{}{}",
                    self.log,
                    String::from_utf8_lossy(&self.unread)
                ),
            }
        }
    }

    pub fn close_input(&mut self) {
        self.input = Box::new(std::io::sink());
    }

    pub fn answer(&mut self) -> String {
        self.wait_for(self.prompt)
    }

    pub fn command(&mut self, line: &str) -> String {
        self.type_in(&format!("{line}\n"));
        self.answer()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
