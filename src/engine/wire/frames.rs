//! What a host says about a session and its spool, around the stream of the run.

use std::ops::Range;

use super::markers::Report;

/// A place in the stream of a run's output and markers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
}

/// What the host has of a payload from earlier sessions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kept {
    /// From the payload's start, over the session's own channel.
    pub size: u64,
    pub from_lanes: Vec<Range<u64>>,
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// The launcher is running, on a system with this boot id.
    Hello(String),
    /// The run has not started, and no earlier session can start it.
    Kept(Kept),
    /// The staging folder exists.
    Stage(String),
    /// More of the payload has arrived.
    Storing,
    /// The launcher has given up, and has removed its folders.
    Failed,
    /// The stream follows from here.
    At(Position),
    /// On Windows, ends a part of the stream.
    Chunk { start: u64, hash: String, size: u64 },
    /// The spool lacks some of the stream.
    Gap,
    /// This session gets no more of the stream.
    Detached,
    /// The stream has ended.
    Drained,
    /// There is no run to follow any more.
    Gone,
    /// Nobody followed the run, so its output was dropped.
    Abandoned,
}

impl Report for Frame {
    const SEPARATOR: &str = ": ";

    fn parse(kind: &str, rest: &str) -> Option<Self> {
        let mut words = rest.split(' ');
        Some(match kind {
            "hello" => Frame::Hello(rest.into()),
            "kept" => Frame::Kept(Kept {
                size: words.next()?.parse().ok()?,
                from_lanes: words.filter_map(parse_range).collect(),
            }),
            "stage" => Frame::Stage(rest.into()),
            "storing" => Frame::Storing,
            "failed" => Frame::Failed,
            "at" => Frame::At(Position {
                segment: words.next()?.parse().ok()?,
                offset: words.next()?.parse().ok()?,
            }),
            "chunk" => Frame::Chunk {
                start: words.next()?.parse().ok()?,
                hash: words.next()?.into(),
                size: words.next()?.parse().ok()?,
            },
            "gap" => Frame::Gap,
            "detached" => Frame::Detached,
            "drained" => Frame::Drained,
            "gone" => Frame::Gone,
            "abandoned" => Frame::Abandoned,
            _ => return None,
        })
    }
}

fn parse_range(word: &str) -> Option<Range<u64>> {
    let (start, end) = word.split_once('-')?;
    Some(start.parse().ok()?..end.parse().ok()?)
}
