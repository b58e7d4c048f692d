//! Describes a file by what the other end has already.
//!
//! Chunks that it has are named. The rest is compressed against the same region of the old file,
//! if the sender has that too: after a rebuild most chunks differ, but only in a few addresses.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use fastcdc::v2020::{ChunkData, StreamCDC};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// How much of a file a batch covers, give or take a chunk.
const BATCH_BYTES: u64 = 256 << 10;
/// More than a batch, or the region that it is compressed against, can hold.
const MAX_BATCH_BYTES: u64 = 16 << 20;

/// What the receiver has: the old file, and what a cut transfer has left of the new one.
#[derive(Default, Serialize, Deserialize)]
pub struct Signature {
    /// The hash and size of each chunk, in order.
    chunks: [Vec<(u64, u32)>; 2],
    pub old: Option<blake3::Hash>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    parts: Vec<Part>,
    /// The region of the old file that `packed` is compressed against.
    base: Range<u64>,
    packed: ByteBuf,
}

#[derive(Serialize, Deserialize)]
struct Part {
    /// Which of the receiver's files has it, and where. `None` if it is the next of `packed`.
    known: Option<(usize, u64)>,
    size: u64,
}

/// `size` is the new file's: larger ones get larger chunks, so that signatures stay small.
fn chunks(from: impl Read, size: u64) -> impl Iterator<Item = io::Result<ChunkData>> {
    let average = (size >> 16).next_power_of_two().clamp(4 << 10, 1 << 20) as usize;
    StreamCDC::new(from, average / 4, average, average * 4).map(|it| it.map_err(io::Error::from))
}

fn identity(chunk: &ChunkData) -> (u64, u32) {
    let start = blake3::hash(&chunk.data).as_bytes().first_chunk().copied().unwrap_or_default();
    (u64::from_le_bytes(start), chunk.length as u32)
}

fn read_range(file: Option<&File>, range: Range<u64>) -> io::Result<Vec<u8>> {
    let size = range.end.checked_sub(range.start).filter(|&size| size <= MAX_BATCH_BYTES);
    let mut bytes = vec![0; size.ok_or(io::ErrorKind::InvalidData)? as usize];
    if !bytes.is_empty() {
        file.ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, range.start)?;
    }
    Ok(bytes)
}

impl Signature {
    /// It ends early, with an error, once `goes_on` is false.
    pub fn of(
        files: &[Option<File>; 2],
        new_size: u64,
        goes_on: &dyn Fn() -> bool,
    ) -> io::Result<Self> {
        let mut own = Self::default();
        for (which, file) in files.iter().enumerate() {
            let (Some(file), mut hasher) = (file, blake3::Hasher::new()) else { continue };
            for chunk in chunks(file, new_size) {
                let chunk = Some(chunk?).filter(|_| goes_on()).ok_or(io::ErrorKind::Interrupted)?;
                hasher.update(&chunk.data);
                own.chunks[which].push(identity(&chunk));
            }
            own.old = own.old.or((which == 0).then(|| hasher.finalize()));
        }
        Ok(own)
    }

    /// Gives `send` each batch, and returns the hash of all. `old` is a copy of the old file.
    pub fn describe<E: From<io::Error>>(
        &self,
        new: impl Read,
        size: u64,
        old: Option<&File>,
        send: &mut dyn FnMut(Batch) -> Result<(), E>,
    ) -> Result<blake3::Hash, E> {
        let mut known = HashMap::new();
        for (which, all) in self.chunks.iter().enumerate() {
            all.iter().fold(0, |offset, chunk| {
                known.entry(*chunk).or_insert((which, offset));
                offset + u64::from(chunk.1)
            });
        }
        let old_size = old.map_or(Ok(0), |file| file.metadata().map(|it| it.len()))?;
        let (mut hasher, mut rest) = (blake3::Hasher::new(), chunks(new, size).peekable());
        // Where the old file has what comes next, to judge by the last chunk that was found in it.
        let mut cursor = 0u64;
        while rest.peek().is_some() {
            let (mut batch, mut fresh, start) = (Batch::default(), Vec::new(), cursor);
            while batch.size() < BATCH_BYTES
                && let Some(chunk) = rest.next().transpose()?
            {
                let (place, size) = (known.get(&identity(&chunk)).copied(), chunk.length as u64);
                hasher.update(&chunk.data);
                // A run of zeros is found anywhere, and says nothing of where we are.
                let is_telling = chunk.data.iter().any(|&byte| byte != chunk.data[0]);
                match place {
                    Some((0, offset)) if is_telling => cursor = offset,
                    Some(_) => {}
                    None => fresh.extend(chunk.data),
                }
                cursor += size;
                batch.push(Part { known: place, size });
            }
            if !fresh.is_empty() {
                let end = (start + batch.size() + BATCH_BYTES).min(old_size);
                batch.base = start.saturating_sub(BATCH_BYTES).min(end)..end;
                let base = read_range(old, batch.base.clone())?;
                let mut packer = zstd::Encoder::with_ref_prefix(Vec::new(), 3, &base)?;
                packer.write_all(&fresh)?;
                batch.packed = packer.finish()?.into();
            }
            send(batch)?;
        }
        Ok(hasher.finalize())
    }
}

impl Batch {
    /// Of the part of the file that it stands for.
    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum()
    }

    pub fn packed_size(&self) -> usize {
        self.packed.len()
    }

    fn push(&mut self, part: Part) {
        match self.parts.last_mut() {
            Some(last) if last.known.map(|(which, at)| (which, at + last.size)) == part.known => {
                last.size += part.size;
            }
            _ => self.parts.push(part),
        }
    }

    /// `files` are those that the signature was made of.
    pub fn unpack(&self, files: &[Option<File>; 2]) -> io::Result<Vec<u8>> {
        let (base, mut bytes) = (read_range(files[0].as_ref(), self.base.clone())?, Vec::new());
        let mut fresh = zstd::Decoder::with_ref_prefix(&self.packed[..], &base)?;
        for &Part { known, size } in &self.parts {
            if size > MAX_BATCH_BYTES - bytes.len() as u64 {
                return Err(io::ErrorKind::InvalidData.into());
            }
            match known {
                Some((which, at)) => {
                    let file = files.get(which).and_then(Option::as_ref);
                    bytes.extend(read_range(file, at..at.saturating_add(size))?);
                }
                None => drop(fresh.by_ref().take(size).read_to_end(&mut bytes)?),
            }
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn noise(seed: u8, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
        bytes
    }

    /// Checks that `new` arrives, and returns how many bytes that took.
    fn cost(had: [&[u8]; 2], new: &[u8], has_copy: bool) -> usize {
        let files = had.map(|bytes| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
            Some(file)
        });
        let signature = Signature::of(&files, new.len() as u64, &|| true).unwrap();
        let (mut arrived, mut sent) = (Vec::new(), 0);
        let mut take = |batch: Batch| {
            sent += crate::wire::frame(&batch)?.len();
            batch.unpack(&files).map(|bytes| arrived.extend(bytes))
        };
        let copy = files[0].as_ref().filter(|_| has_copy);
        let hash = signature.describe(new, new.len() as u64, copy, &mut take).unwrap();
        assert!(arrived == new && hash == blake3::hash(new));
        sent
    }

    #[test]
    fn what_the_receiver_has_is_not_sent() {
        let old = noise(0, 2 << 20);
        let inserted = [&old[..700_000], b"new", &old[700_000..]].concat();
        assert!(cost([&old, &[]], &inserted, false) < 40_000);
        assert!(cost([&[], &old[..1_900_000]], &old, false) < 230_000);
        let mut relocated = inserted;
        relocated.iter_mut().step_by(500).for_each(|byte| *byte ^= 1);
        assert!(cost([&old, &[]], &relocated, true) < 100_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_file_arrives(pieces in prop::array::uniform3(prop::collection::vec((0..4u8, 0..200_000usize), 0..5)), has_copy: bool) {
            let piece = |(seed, size)| if seed == 0 { vec![0; size] } else { noise(seed, size) };
            let [old, kept, new] = pieces.map(|all| Vec::from_iter(all.into_iter().flat_map(piece)));
            prop_assert!(cost([&old, &kept], &new, has_copy) < new.len() + 1000);
        }
    }
}
