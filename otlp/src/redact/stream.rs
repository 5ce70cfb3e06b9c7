//! Redacts a command's output as it comes, in bounded memory.

use super::{Redactor, private_key};

/// A longer line is redacted in parts.
const MAX_HELD_BYTES: usize = 1024 * 1024;

/// Holds back the last unfinished line, and a private key until its end.
#[derive(Debug)]
pub struct StreamRedactor {
    redactor: Redactor,
    held: Vec<u8>,
}

impl StreamRedactor {
    pub(super) fn new(redactor: Redactor) -> Self {
        Self { redactor, held: Vec::new() }
    }

    /// Takes the next piece, and returns the output that is now safe to write.
    #[must_use]
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let is_full = self.held.len() > MAX_HELD_BYTES;
        if !is_full && !piece.contains(&b'\n') {
            return Vec::new();
        }
        let line_start = |before| memchr::memrchr(b'\n', &self.held[..before]).map_or(0, |at| at + 1);
        let mut ready = line_start(self.held.len());
        if let Some(key) = private_key::unclosed(&self.held[..ready])
            && ready - key <= private_key::MAX_BYTES
        {
            ready = line_start(key);
        }
        if self.held.len() - ready > MAX_HELD_BYTES {
            // A long line is split between two fields, and well before its end, so that text which is still
            // arriving stays whole.
            let limit = self.held.len() - private_key::MAX_BYTES;
            let last =
                |byte| memchr::memrchr(byte, &self.held[limit / 2..limit]).map(|at| limit / 2 + at + 1);
            ready = b"\r, ".iter().find_map(|byte| last(*byte)).unwrap_or(limit);
        }
        let redacted = self.redactor.redact_bytes(&self.held[..ready]);
        self.held.drain(..ready);
        redacted
    }

    /// Returns the rest, once the output has ended.
    #[must_use]
    pub fn finish(self) -> Vec<u8> {
        self.redactor.redact_bytes(&self.held)
    }
}
