use protocol::Dim3;

/// One of the driver's C structs. They grow between versions, so a field past the end reads as 0.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a>(pub &'a [u8]);

impl Record<'_> {
    fn bytes<const N: usize>(self, offset: usize) -> [u8; N] {
        self.0.get(offset..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; N])
    }

    pub fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes(offset))
    }

    pub fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes(offset))
    }

    pub fn dim3(self, offset: usize) -> Dim3 {
        Dim3::new(self.u32(offset), self.u32(offset + 4), self.u32(offset + 8))
    }

    /// An address that counts only if the flag at `valid` is set.
    pub fn optional_u64(self, offset: usize, valid: usize) -> Option<u64> {
        (self.u32(valid) != 0).then(|| self.u64(offset))
    }

    pub fn string(self, offset: usize) -> String {
        let bytes = self.0.get(offset..).unwrap_or_default().split(|&byte| byte == 0).next();
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    }
}
