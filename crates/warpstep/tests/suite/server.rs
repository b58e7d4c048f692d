//! A real sshd behind a link that can be slowed, counted, muted and cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const SSHD: &str = "/usr/sbin/sshd";

#[derive(Default)]
pub struct Link {
    /// Whether it has a round trip of 20 ms, and carries 50 Mbit/s.
    pub is_slow: AtomicBool,
    pub is_mute: AtomicBool,
    /// It is cut once so many bytes have gone up, unless that is 0.
    pub cut_after: AtomicU64,
    pub logins: AtomicU64,
    pub up: AtomicU64,
    pub down: AtomicU64,
    /// How often bytes that went up were followed by some that came down.
    pub round_trips: AtomicU64,
    went_up_last: AtomicBool,
    sockets: Mutex<Vec<TcpStream>>,
}

pub struct Server {
    folder: TempDir,
    pub link: Arc<Link>,
}

pub fn is_installed() -> bool {
    Path::new(SSHD).exists()
}

impl Link {
    pub fn cut(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }

    fn carry(
        self: Arc<Self>,
        mut from: impl Read + Send + 'static,
        mut to: impl Write + Send + 'static,
        goes_up: bool,
    ) -> std::thread::JoinHandle<()> {
        let (sender, queue) = sync_channel::<(Instant, Vec<u8>)>(32);
        std::thread::spawn(move || {
            let (mut bytes, mut free) = ([0; 1 << 14], Instant::now());
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                let total =
                    if goes_up { &self.up } else { &self.down }.fetch_add(count as u64, SeqCst);
                let is_turn = self.went_up_last.swap(goes_up, SeqCst) && !goes_up;
                self.round_trips.fetch_add(is_turn.into(), SeqCst);
                if goes_up && (1..total).contains(&self.cut_after.load(SeqCst)) {
                    return self.cut();
                }
                let slowness = u32::from(self.is_slow.load(SeqCst));
                free =
                    free.max(Instant::now()) + Duration::from_nanos(160) * count as u32 * slowness;
                if !self.is_mute.load(SeqCst) {
                    let _ = sender.send((
                        free + Duration::from_millis(10) * slowness,
                        bytes[..count].to_vec(),
                    ));
                }
            }
            // A mute link does not pass on its end either.
            while self.is_mute.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        std::thread::spawn(move || {
            let _ = queue.iter().try_for_each(|(due, bytes)| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
        })
    }

    fn serve(self: Arc<Self>, socket: TcpStream, config: &Path) {
        self.logins.fetch_add(1, SeqCst);
        socket.set_nodelay(true).unwrap();
        let mut sshd = Command::new(SSHD);
        sshd.args(["-i", "-q", "-f"]).arg(config).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, copy) = (sshd.spawn().unwrap(), || socket.try_clone().unwrap());
        self.sockets.lock().unwrap().push(copy());
        self.clone().carry(copy(), child.stdin.take().unwrap(), true);
        self.carry(child.stdout.take().unwrap(), copy(), false).join().unwrap();
        let _ = socket.shutdown(Shutdown::Both);
        child.wait().unwrap();
    }
}

pub fn make_key(path: &Path, passphrase: &str) {
    let mut command = Command::new("ssh-keygen");
    assert!(
        command
            .args(["-q", "-t", "ed25519", "-N", passphrase, "-f"])
            .arg(path)
            .status()
            .unwrap()
            .success()
    );
}

/// Writes `ssh` in a folder that holds `key`. With it, any host is this port on loopback.
pub fn configure_ssh(folder: &Path, port: u16, host_key: &str) {
    let config = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {0}/key\nIdentitiesOnly yes\nHostKeyAlias lab\n\
         UserKnownHostsFile {0}/known\nStrictHostKeyChecking yes\nKexAlgorithms curve25519-sha256\n",
        folder.display()
    );
    std::fs::write(folder.join("ssh"), config).unwrap();
    std::fs::write(folder.join("known"), format!("lab {host_key}\n")).unwrap();
}

impl Server {
    /// `settings` are more lines for sshd.
    pub fn start(settings: &str) -> Self {
        let (folder, listener) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (at, port) = (folder.path().display(), listener.local_addr().unwrap().port());
        let write =
            |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
        // sshd wants it only if it is root.
        let _ = std::fs::create_dir("/run/sshd");
        std::fs::create_dir(folder.path().join("home")).unwrap();
        ["host", "key"].into_iter().for_each(|name| make_key(&folder.path().join(name), ""));
        configure_ssh(
            folder.path(),
            port,
            &std::fs::read_to_string(folder.path().join("host.pub")).unwrap(),
        );
        write(
            "sshd",
            format!(
                "{settings}\nHostKey {at}/host\nAuthorizedKeysFile {at}/key.pub\nStrictModes no\nUsePAM no\n\
             AuthenticationMethods publickey\nSetEnv HOME={at}/home\n"
            ),
        );
        let (link, config) = (Arc::<Link>::default(), folder.path().join("sshd"));
        let own = link.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (link, config) = (own.clone(), config.clone());
                std::thread::spawn(move || link.serve(socket, &config));
            }
        });
        Self { folder, link }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn ssh(&self) -> String {
        format!("ssh -F {}", self.path("ssh").display())
    }

    /// warpstep, aimed at this server. `subcommand` may be empty.
    pub fn warpstep(&self, subcommand: &str) -> Command {
        let mut command = crate::session::warpstep();
        command.args(subcommand.split_whitespace()).args(["--ssh", &self.ssh(), "--on", "lab"]);
        command.env("XDG_CACHE_HOME", self.path("client-cache"));
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.link.is_mute.store(false, SeqCst);
        self.link.cut();
    }
}
