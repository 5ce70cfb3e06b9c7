//! The three headers at the start of the store's file.
//!
//! The first identifies the file. The other two take turns in pointing to the latest checkpoint.

use std::{fs::File, io, os::unix::fs::FileExt};

const HEADER_BYTES: usize = 4096;
pub(super) const ALL_BYTES: u64 = 3 * HEADER_BYTES as u64;
/// The file's identifier ends here, and each header holds only zeros from here on.
const PADDING_START: usize = 140;

pub(crate) struct Headers([[u8; HEADER_BYTES]; 3]);

impl Headers {
    pub(crate) fn read(file: &File) -> io::Result<Self> {
        let mut headers = [[0; HEADER_BYTES]; 3];
        file.read_exact_at(headers.as_flattened_mut(), 0)?;
        Ok(Self(headers))
    }

    pub(crate) fn write(&self, file: &File) -> io::Result<()> {
        file.write_all_at(self.0.as_flattened(), 0)
    }

    pub(crate) fn are_sound(&self) -> bool {
        self.0.iter().all(|header| super::starts_with_its_checksum(header))
    }

    /// Undoes damage to the padding, and to the header of the checkpoint before the latest.
    pub(crate) fn mend(&mut self) {
        for header in self.0.iter_mut().filter(|header| !super::starts_with_its_checksum(*header)) {
            header[PADDING_START..].fill(0);
        }
        for (older, latest) in [(1, 2), (2, 1)] {
            let is_older = self.checkpoint_in(older).checked_add(1) == Some(self.checkpoint_in(latest));
            if is_older && super::starts_with_its_checksum(&self.0[latest]) {
                self.0[older] = self.0[latest];
            }
        }
    }

    pub(super) fn identifier(&self) -> &[u8] {
        &self.0[0][PADDING_START - 16..PADDING_START]
    }

    /// The number of checkpoints that the file has had.
    pub(super) fn checkpoint(&self) -> u64 {
        self.checkpoint_in(1).max(self.checkpoint_in(2))
    }

    fn checkpoint_in(&self, header: usize) -> u64 {
        u64::from_le_bytes(self.0[header].as_chunks().0[1])
    }
}
