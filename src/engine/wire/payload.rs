//! The bytes that one execution sends, read from memory and disk as they are needed.

use std::io::{self, Write};
use std::ops::Range;

use anyhow::Result;
use base64::prelude::*;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::gzip;
use crate::plan::Content;

const CHUNK: usize = 128 * 1024;
/// Keeps a line, as a .NET string, off the heap for large objects.
const BYTES_PER_LINE: usize = 30_000;

#[derive(Clone, Default)]
pub struct Payload {
    pub parts: Vec<Content>,
    /// For a stdin that carries only text: this script is sent as one line of base64 behind its
    /// length, then the parts as further lines, then a dot and the SHA-256 of it all.
    pub armoured_script: Option<Bytes>,
    pub is_gzipped: bool,
}

pub struct Chunk {
    pub bytes: Bytes,
    /// How much of the payload that is, before any compression.
    pub size: u64,
}

impl Payload {
    pub fn raw(parts: Vec<Content>) -> Self {
        Self { parts, ..Self::default() }
    }

    /// A raw payload with a line before it.
    pub fn after(mut self, line: String) -> Self {
        self.parts.insert(0, line.into());
        self
    }

    /// Part of a raw payload.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let mut start = 0;
        let overlap = |part: &Content| {
            let (from, to) =
                (range.start.saturating_sub(start), range.end.saturating_sub(start).min(part.size()));
            start += part.size();
            (from < to).then(|| part.slice(from..to))
        };
        Self::raw(self.parts.iter().filter_map(overlap).collect())
    }

    pub fn size(&self) -> u64 {
        let (size, per_line) = (self.parts.iter().map(Content::size).sum::<u64>(), BYTES_PER_LINE as u64);
        let lines = |size: u64, count: u64| size.div_ceil(3) * 4 + count;
        match &self.armoured_script {
            Some(script) => 11 + lines(script.len() as u64, 1) + lines(size, size.div_ceil(per_line)) + 66,
            None => size,
        }
    }

    /// The payload in chunks. An error takes the place of the rest, so the host sees it cut short.
    pub fn stream(self) -> mpsc::Receiver<Result<Chunk>> {
        let (sender, chunks) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let send = |chunk: Vec<u8>| {
                let size = chunk.len() as u64;
                let bytes = if self.is_gzipped { gzip::compress(&chunk) } else { chunk }.into();
                sender.blocking_send(Ok(Chunk { bytes, size })).map_err(io::Error::other)
            };
            let mut chunks = Pieces::new(CHUNK, send);
            if let Err(error) = self.write(&mut chunks).and_then(|()| Ok(chunks.finish()?)) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        chunks
    }

    pub fn write(&self, sink: &mut impl Write) -> Result<()> {
        let Some(script) = &self.armoured_script else {
            return self.write_parts(sink);
        };
        write!(sink, "{:010} ", script.len().div_ceil(3) * 4)?;
        let mut hash = Sha256::new();
        let mut write_line = |bytes: Vec<u8>| {
            hash.update(&bytes);
            sink.write_all((BASE64_STANDARD.encode(bytes) + "\n").as_bytes())
        };
        write_line(script.to_vec())?;
        let mut lines = Pieces::new(BYTES_PER_LINE, write_line);
        self.write_parts(&mut lines)?;
        lines.finish()?;
        Ok(writeln!(sink, ".{}", hex::encode(hash.finalize()))?)
    }

    fn write_parts(&self, sink: &mut impl Write) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.write_to(sink))
    }
}

/// Hands on what is written in pieces of one size. A full piece waits until more follows it, so
/// the last byte waits for the last check.
struct Pieces<F> {
    size: usize,
    piece: Vec<u8>,
    hand_on: F,
}

impl<F: FnMut(Vec<u8>) -> io::Result<()>> Pieces<F> {
    fn new(size: usize, hand_on: F) -> Self {
        Self { size, piece: Vec::new(), hand_on }
    }

    fn finish(mut self) -> io::Result<()> {
        if self.piece.is_empty() { Ok(()) } else { (self.hand_on)(self.piece) }
    }
}

impl<F: FnMut(Vec<u8>) -> io::Result<()>> Write for Pieces<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == self.size && !bytes.is_empty() {
            (self.hand_on)(std::mem::replace(&mut self.piece, Vec::with_capacity(self.size)))?;
        }
        self.piece.write(&bytes[..bytes.len().min(self.size - self.piece.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A small text file's content, to be written into a script.
pub fn small_text(content: &Content, largest: u64) -> Option<String> {
    if content.size() > largest {
        return None;
    }
    let mut bytes = Vec::new();
    // A file that cannot be read is left for `stream` to report.
    content.write_to(&mut bytes).ok()?;
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sent(parts: Vec<Content>) -> (usize, Option<String>) {
        let mut chunks = Payload::raw(parts).stream();
        let mut count = 0;
        while let Some(chunk) = chunks.recv().await {
            match chunk {
                Ok(chunk) => count += chunk.bytes.len(),
                Err(error) => return (count, Some(format!("{error:#}"))),
            }
        }
        (count, None)
    }

    #[test]
    fn an_armoured_payload_knows_its_size() {
        for size in [0, 1, 2, 3, BYTES_PER_LINE, BYTES_PER_LINE + 1, 3 * BYTES_PER_LINE - 1] {
            let payload = Payload {
                parts: vec!["x".repeat(size).into()],
                armoured_script: Some("script!".into()),
                is_gzipped: false,
            };
            let mut written = Vec::new();
            payload.write(&mut written).unwrap();
            assert_eq!(written.len() as u64, payload.size());
        }
    }

    #[tokio::test]
    async fn a_file_that_changed_never_completes_the_payload() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let planned_as = |size: usize| {
            std::fs::write(&file, vec![0; size]).unwrap();
            file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
            vec![Content::local(file.path().into(), &file.as_file().metadata().unwrap())]
        };
        assert_eq!(sent(planned_as(2 * CHUNK)).await, (2 * CHUNK, None));
        for planned in [CHUNK, 2 * CHUNK, 3 * CHUNK] {
            let parts = planned_as(planned);
            std::fs::write(&file, vec![1; 2 * CHUNK]).unwrap();
            let (count, error) = sent(parts).await;
            assert!(count < planned && error.unwrap().contains("changed during the run"));
        }
    }
}
