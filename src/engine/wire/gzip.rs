//! Compresses uploads where that saves time.
//!
//! SSH's own compression would hold for a whole connection, output and packages included, and run
//! on one thread.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::payload::Payload;

/// Level 1 has only fixed codes, and gains little on hexadecimal or base64.
const LEVEL: u32 = 2;
const SAMPLES: u64 = 8;
const SAMPLE_BYTES: u64 = 8 * 1024;

/// One gzip member. `gzip -d` takes several in a row as one stream.
pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(LEVEL));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a Vec grows")
}

/// Whether samples from all over the payload shrink by a third.
pub fn is_worthwhile(payload: &Payload) -> bool {
    let (stride, mut samples) = (payload.size() / SAMPLES, Vec::new());
    for start in (0..SAMPLES).map(|index| index * stride) {
        // A file that cannot be read is left for the upload to report.
        let _ = payload.slice(start..start + SAMPLE_BYTES.min(stride)).write(&mut samples);
    }
    compress(&samples).len() < samples.len() * 2 / 3
}
