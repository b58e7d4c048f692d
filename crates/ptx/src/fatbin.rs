//! The `.nv_fatbin` section: one container for each source file, one entry for each architecture.

use std::io::Read;

/// No image may unpack to more. The largest seen in real programs is about 20 MB.
pub const MAX_IMAGE_BYTES: u64 = 1 << 30;

const MAGIC: u64 = 0xBA55_ED50;
const MIN_ENTRY_HEADER: usize = 64;
const FLAG_DEBUG: u64 = 0x2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// LZ4 can't pack more tightly, so a larger claim is damage and not worth allocating for.
const LZ4_MAX_RATIO: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the fatbin is cut short or damaged")]
    Damaged,
    #[error("an image in the fatbin unpacks to {0} bytes, and the limit is {MAX_IMAGE_BYTES}")]
    TooLarge(u64),
    #[error("an image in the fatbin does not unpack: {0}")]
    Unpack(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ptx,
    Cubin,
    Other,
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub kind: Kind,
    /// 90 for `sm_90`.
    pub architecture: u32,
    flags: u64,
    unpacked_size: u64,
    payload: &'a [u8],
}

impl Entry<'_> {
    /// Whether it was built with `-G`.
    pub fn is_debug(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    pub fn unpack(&self) -> Result<Vec<u8>, Error> {
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(self.payload.to_vec());
        }
        if self.unpacked_size > MAX_IMAGE_BYTES {
            return Err(Error::TooLarge(self.unpacked_size));
        }
        let failed = |error: &dyn std::error::Error| Error::Unpack(error.to_string());
        if self.flags & FLAG_LZ4 != 0 {
            if self.unpacked_size > self.payload.len() as u64 * LZ4_MAX_RATIO {
                return Err(Error::Damaged);
            }
            return lz4_flex::block::decompress(self.payload, self.unpacked_size as usize)
                .map_err(|error| failed(&error));
        }
        let mut image = Vec::new();
        ruzstd::decoding::StreamingDecoder::new(self.payload)
            .map_err(|error| failed(&error))?
            .take(self.unpacked_size)
            .read_to_end(&mut image)
            .map_err(|error| failed(&error))?;
        Ok(image)
    }
}

/// The entries of each container in a section.
pub fn containers(mut section: &[u8]) -> Result<Vec<Vec<Entry<'_>>>, Error> {
    let mut containers = Vec::new();
    // The linker pads between containers with zeros.
    while let Some(start) = section.iter().position(|&byte| byte != 0) {
        section = &section[start..];
        let header_size = field(section, 6, 2)?;
        if field(section, 0, 4)? != MAGIC || header_size < 16 {
            return Err(Error::Damaged);
        }
        let size = field(section, 8, 8)?;
        split_off(&mut section, header_size)?;
        containers.push(entries(split_off(&mut section, size)?)?);
    }
    Ok(containers)
}

fn entries(mut container: &[u8]) -> Result<Vec<Entry<'_>>, Error> {
    let mut entries = Vec::new();
    while !container.is_empty() {
        let header_size = field(container, 4, 4)?;
        let header = split_off(&mut container, header_size)?;
        if header.len() < MIN_ENTRY_HEADER {
            return Err(Error::Damaged);
        }
        let mut payload = split_off(&mut container, field(header, 8, 8)?)?;
        let flags = field(header, 40, 8)?;
        if flags & (FLAG_LZ4 | FLAG_ZSTD) != 0 {
            payload = split_off(&mut payload, field(header, 16, 4)?)?;
        }
        entries.push(Entry {
            kind: match field(header, 0, 2)? {
                1 => Kind::Ptx,
                2 => Kind::Cubin,
                _ => Kind::Other,
            },
            architecture: field(header, 28, 4)? as u32,
            flags,
            unpacked_size: field(header, 56, 8)?,
            payload,
        });
    }
    Ok(entries)
}

fn field(bytes: &[u8], offset: usize, size: usize) -> Result<u64, Error> {
    let bytes = bytes.get(offset..offset + size).ok_or(Error::Damaged)?;
    Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn split_off<'a>(bytes: &mut &'a [u8], size: u64) -> Result<&'a [u8], Error> {
    bytes.split_off(..size as usize).ok_or(Error::Damaged)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn fatbin(image: &[u8], flags: u64) -> Vec<u8> {
        let mut payload = match flags {
            FLAG_LZ4 => lz4_flex::block::compress(image),
            FLAG_ZSTD => compress_to_vec(image, CompressionLevel::Fastest),
            _ => image.to_vec(),
        };
        let packed = payload.len() as u64;
        if flags != 0 {
            payload.resize(payload.len().next_multiple_of(8), 0);
        }
        let padded = payload.len() as u64;
        let container = [MAGIC | 1 << 32 | 16 << 48, 64 + padded];
        let entry = [2 | 64 << 32, padded, packed, 90 << 32, 0, flags, 0, image.len() as u64];
        let words = container.iter().chain(&entry).flat_map(|word| word.to_le_bytes());
        words.chain(payload).collect()
    }

    fn packing() -> impl Strategy<Value = u64> {
        prop::sample::select(vec![0, FLAG_LZ4, FLAG_ZSTD])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn images_come_back(image in prop::collection::vec(0u8..4, 1..400), flags in packing()) {
            let section = [fatbin(&image, flags), vec![0; 8], fatbin(&image, 0)].concat();
            let containers = containers(&section).unwrap();
            prop_assert_eq!(containers.len(), 2);
            let entry = &containers[0][0];
            prop_assert_eq!((entry.kind, entry.architecture), (Kind::Cubin, 90));
            prop_assert_eq!(entry.unpack().unwrap(), image);
        }

        #[test]
        fn a_cut_section_is_refused(cut in 1usize..90, flags in packing()) {
            prop_assert!(containers(&fatbin(&[7; 300], flags)[..cut]).is_err());
        }

        #[test]
        fn damage_gives_an_error_or_a_bounded_image(
            at: prop::sample::Index, byte: u8, flags in packing()
        ) {
            let mut section = fatbin(&[7; 300], flags);
            *at.get_mut(&mut section) = byte;
            for entry in containers(&section).into_iter().flatten().flatten() {
                prop_assert!(entry.unpack().map_or(true, |image| image.len() < 1 << 20));
            }
        }
    }
}
