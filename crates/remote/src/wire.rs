//! Frames: a length of four bytes, then a message. Both ends beat while they have nothing to say.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const IDENTITY: &str = env!("WIRE_IDENTITY");
const MAX_FRAME_BYTES: usize = 128 << 20;
const BEAT_INTERVAL: Duration = Duration::from_secs(4);
pub const SILENT_SECONDS: u64 = 13;

pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let size = bytes.len() - 4;
    if size > MAX_FRAME_BYTES {
        return Err(io::Error::other("it is larger than the 128 MiB that a message may have"));
    }
    bytes[..4].copy_from_slice(&(size as u32).to_le_bytes());
    Ok(bytes)
}

/// Passes over beats, which are empty frames.
pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let damaged =
        || io::Error::other("something else has written to the link, such as a login script");
    let (mut size, mut bytes) = ([0; 4], Vec::new());
    while size == [0; 4] {
        from.read_exact(&mut size)?;
    }
    let size = u32::from_le_bytes(size) as usize;
    if size > MAX_FRAME_BYTES {
        return Err(damaged());
    }
    if from.take(size as u64).read_to_end(&mut bytes)? < size {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&bytes).map_err(|_| damaged())
}

pub fn is_readable(file: impl AsFd, milliseconds: u16) -> bool {
    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], milliseconds).is_ok_and(|it| it > 0)
}

/// A reader that gives up on silence.
pub struct Patient {
    file: File,
    pub seconds: u64,
}

impl Patient {
    pub fn new(file: impl Into<OwnedFd>, seconds: u64) -> BufReader<Self> {
        BufReader::with_capacity(1 << 16, Self { file: file.into().into(), seconds })
    }
}

impl Read for Patient {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // Counted, so that time in which we were suspended is not held against the other end.
        if (0..self.seconds).any(|_| is_readable(&self.file, 1000)) {
            return self.file.read(bytes);
        }
        let why = format!("nothing has come for {} s", self.seconds);
        Err(io::Error::new(ErrorKind::TimedOut, why))
    }
}

/// Writes frames in order, on a thread of its own. The file closes with the last copy.
#[derive(Clone)]
pub struct Outbox {
    frames: Sender<(Vec<u8>, Option<Sender<()>>)>,
    is_closed: Arc<AtomicBool>,
}

impl Outbox {
    pub fn new(mut to: impl Write + Send + 'static) -> Self {
        let ((frames, queue), is_closed) = (channel(), Arc::<AtomicBool>::default());
        let own = Self { frames, is_closed: is_closed.clone() };
        std::thread::spawn(move || {
            loop {
                let (bytes, _receipt) = match queue.recv_timeout(BEAT_INTERVAL) {
                    Ok(next) => next,
                    Err(RecvTimeoutError::Timeout) => (vec![0; 4], None),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                if is_closed.load(Ordering::SeqCst) || to.write_all(&bytes).is_err() {
                    return;
                }
            }
        });
        own
    }

    /// Never blocks. A link that is gone is noticed by its reader.
    pub fn try_send(&self, message: &impl Serialize) -> io::Result<()> {
        let _ = self.frames.send((frame(message)?, None));
        Ok(())
    }

    /// For a message that can't be too large.
    pub fn send(&self, message: &impl Serialize) {
        let _ = self.try_send(message);
    }

    /// Waits until all that came before has been written, or can't be.
    pub fn flush(&self) {
        let (receipt, written) = channel();
        let _ = self.frames.send((Vec::new(), Some(receipt)));
        let _ = written.recv();
    }

    pub fn is_open(&self) -> bool {
        !self.is_closed.load(Ordering::SeqCst)
    }

    /// Drops what is queued, and closes the file for all copies.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = self.frames.send((Vec::new(), None));
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::PathBuf;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use protocol::Request;

    use super::*;
    use crate::messages::{Down, Up};

    #[test]
    fn a_huge_frame_is_refused_before_it_is_read() {
        let error = receive::<Down>(&mut io::repeat(b'x')).err().unwrap();
        assert!(error.to_string().contains("login script"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_path_arrives_whole_and_a_cut_frame_never_does(name: Vec<u8>, cut: prop::sample::Index) {
            let path = PathBuf::from(OsString::from_vec(name));
            let bytes = [vec![0; 8], frame(&Up::Request(Request::LoadProgram(path.clone())))?].concat();
            let whole = receive(&mut &bytes[..])?;
            prop_assert!(matches!(whole, Up::Request(Request::LoadProgram(own)) if own == path));
            prop_assert!(receive::<Up>(&mut &bytes[..cut.index(bytes.len())]).is_err());
        }

        #[test]
        fn noise_is_never_read_past_its_frame(noise in prop::collection::vec(0..12u8, 1..60)) {
            let bytes = [&(noise.len() as u32).to_le_bytes(), &noise[..], b"rest"].concat();
            let (mut up, mut down) = (&bytes[..], &bytes[..]);
            let _ = (receive::<Up>(&mut up), receive::<Down>(&mut down));
            prop_assert_eq!((up, down), (&b"rest"[..], &b"rest"[..]));
        }
    }
}
