//! Checks that a Windows host's stream arrives whole. WinRM loses the output of a request that breaks.
//!
//! The runner ends each chunk with a frame that gives its offset, hash and size, and keeps the
//! recent chunks. One that is missing or damaged is asked for again.

use sha2::{Digest, Sha256};

/// Far above what the runner sends between two frames.
const LARGEST_CHUNK: usize = 16 << 20;

#[derive(Default)]
pub struct Chunks {
    /// What has arrived since the last frame.
    pending: Vec<u8>,
    /// How much of the stream has been handed on.
    offset: u64,
}

#[derive(Debug, PartialEq)]
pub enum Checked {
    /// The next bytes of the stream, which may be none.
    Next(Vec<u8>),
    /// The stream is needed again from [`Chunks::offset`] on.
    Missing,
}

impl Chunks {
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.pending.len() < LARGEST_CHUNK {
            self.pending.extend_from_slice(bytes);
        }
    }

    /// Judges what has been pushed by the frame that ends it.
    pub fn end(&mut self, start: u64, size: u64, hash: &str) -> Checked {
        let mut chunk = std::mem::take(&mut self.pending);
        if start.saturating_add(size) <= self.offset {
            return Checked::Next(Vec::new());
        }
        if start > self.offset || chunk.len() as u64 != size || hash != hash_of(&chunk, start) {
            return Checked::Missing;
        }
        chunk.drain(..(self.offset - start) as usize);
        self.offset = start + size;
        Checked::Next(chunk)
    }

    /// Gives up on what comes before `offset`. True if any of that is missing.
    pub fn skip_to(&mut self, offset: u64) -> bool {
        self.pending.clear();
        let is_missing = offset > self.offset;
        self.offset = self.offset.max(offset);
        is_missing
    }
}

/// The pieces on both sides of a loss may add up to the right size.
pub fn hash_of(chunk: &[u8], start: u64) -> String {
    hex::encode_upper(&Sha256::new_with_prefix(chunk).chain_update(start.to_string()).finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_chunks_are_handed_on_and_each_byte_once() {
        let mut chunks = Chunks::default();
        let arrivals = [("ab", 0, 2), ("c", 2, 2), ("ef", 4, 2), ("", 6, 0), ("bcdef", 1, 5), ("ef", 4, 2)];
        let checked = arrivals.map(|(text, start, size)| {
            chunks.push(text.as_bytes());
            chunks.end(start, size, &hash_of(text.as_bytes(), start))
        });
        let next = |text: &str| Checked::Next(text.into());
        let missing = || Checked::Missing;
        assert_eq!(checked, [next("ab"), missing(), missing(), missing(), next("cdef"), next("")]);
    }
}
