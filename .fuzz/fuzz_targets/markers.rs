#![no_main]

use tfboot_fuzz::markers::{Marker, Piece, Scanner};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let scan = |size: usize| {
        let mut scanner = Scanner::<Marker>::new("n");
        let pieces = bytes.chunks(size).flat_map(|chunk| scanner.push(chunk));
        let split = |piece| match piece {
            Piece::Text(text) => text.into_iter().map(Ok).collect(),
            Piece::Report(marker) => vec![Err(marker)],
        };
        pieces.flat_map(split).collect::<Vec<_>>()
    };
    assert_eq!(scan(3), scan(usize::MAX));
});
