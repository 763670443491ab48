//! Receives a file or folder from a host that is not trusted.
//!
//! The [`Receiver`] reads the host's records, and writes each file under a number in a private
//! folder. Only once all has arrived and matches its hash does [`commit`] give the files their names.

mod commit;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::wire::{Piece, Report, Scanner};
use crate::base::{limits, os};
use crate::plan::Download;
use commit::Entry;

/// Far above any system's limit on a path.
const LONGEST_NAME: usize = 64 * 1024;

enum Record {
    /// The mode that stands for all the folders above the source.
    Parent(u32),
    /// The next entry's path within the source follows.
    Name,
    Folder(u32),
    /// Its content follows.
    File(u32),
    /// A link, a device or the like.
    Other,
    End,
}

impl Report for Record {
    fn parse(kind: &str, rest: &str) -> Option<Self> {
        let mode = u32::from_str_radix(rest, 8).ok();
        Some(match kind {
            "parent" => Record::Parent(mode?),
            "name" => Record::Name,
            "folder" => Record::Folder(mode?),
            "file" => Record::File(mode?),
            "other" => Record::Other,
            "end" => Record::End,
            _ => return None,
        })
    }
}

/// What the next bytes are.
enum Reading {
    Nothing,
    Name(Vec<u8>),
    Content(BufWriter<File>),
    Ended,
}

pub struct Receiver {
    download: Download,
    scanner: Scanner<Record>,
    hash: Sha256,
    reading: Reading,
    /// Whether every user of the host may enter the folder that holds the source.
    is_reachable: bool,
    /// For each path so far that is a folder, whether every user may enter it.
    paths: HashMap<PathBuf, Option<bool>>,
    entries: Vec<Entry>,
    /// The destination, and a private folder on its disk. The first entry decides both.
    places: Option<(PathBuf, TempDir)>,
    left_out: usize,
}

impl Receiver {
    pub fn new(download: Download, tag: &str) -> Self {
        Self {
            download,
            scanner: Scanner::new(tag),
            hash: Sha256::new(),
            reading: Reading::Nothing,
            is_reachable: false,
            paths: HashMap::new(),
            entries: Vec::new(),
            places: None,
            left_out: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        for piece in self.scanner.push(bytes) {
            match (piece, &mut self.reading) {
                (Piece::Text(bytes), Reading::Content(file)) => {
                    file.write_all(&bytes).context(CANNOT_WRITE)?
                }
                (Piece::Text(bytes), Reading::Name(name)) if name.len() < LONGEST_NAME => name.extend(bytes),
                (Piece::Text(_), _) => bail!(DAMAGED),
                (Piece::Report(record), _) => self.read_record(record)?,
            }
        }
        Ok(())
    }

    /// Puts everything in its place, if the host's hash is that of what has arrived. Says what it saved.
    pub fn finish(self, hosts_hash: &str) -> Result<String> {
        let is_whole = matches!(self.reading, Reading::Ended)
            && hex::encode(self.hash.finalize()).eq_ignore_ascii_case(hosts_hash);
        let (destination, staging) = self.places.filter(|_| is_whole).context(DAMAGED)?;
        commit::commit(&self.entries, staging.path(), &destination, self.download.is_private)?;
        let files = self.entries.iter().filter(|entry| !entry.is_folder).count();
        let mut summary =
            format!("Saved {files} file{} as {}", if files == 1 { "" } else { "s" }, destination.display());
        if self.left_out > 0 {
            summary += &format!(", and left out links and special files: {}", self.left_out);
        }
        Ok(summary)
    }

    fn read_record(&mut self, record: Record) -> Result<()> {
        let mut before = std::mem::replace(&mut self.reading, Reading::Nothing);
        if let Reading::Content(file) = &mut before {
            file.flush().context(CANNOT_WRITE)?;
        }
        match (before, record) {
            (Reading::Name(name), Record::Folder(mode)) => self.add(&name, mode, true)?,
            (Reading::Name(name), Record::File(mode)) => self.add(&name, mode, false)?,
            (Reading::Name(_), Record::Other) => self.left_out += 1,
            (Reading::Name(_) | Reading::Ended, _) => bail!(DAMAGED),
            (_, Record::Parent(mode)) => self.is_reachable = mode & 0o011 == 0o011,
            (_, Record::Name) => self.reading = Reading::Name(Vec::new()),
            (_, Record::End) => self.reading = Reading::Ended,
            _ => bail!(DAMAGED),
        }
        Ok(())
    }

    fn add(&mut self, name: &[u8], mode: u32, is_folder: bool) -> Result<()> {
        let limit = limits::SOURCE_ENTRIES;
        ensure!(self.entries.len() < limit, "The source holds more than the limit of {limit} files.");
        let path = local_path(name)?;
        let is_reachable = match path.parent() {
            Some(parent) => self.paths.get(parent).copied().flatten().context(DAMAGED)?,
            None => self.is_reachable && !self.download.is_private,
        };
        let is_open = is_reachable && mode & 0o011 == 0o011;
        ensure!(self.paths.insert(path.clone(), is_folder.then_some(is_open)).is_none(), DAMAGED);

        // The host's groups are not ours, so only what everyone may read stays readable for others.
        let is_public = is_reachable && mode & 0o044 == 0o044;
        let mode = mode & if is_public { 0o755 } else { 0o700 } | if is_folder { 0o700 } else { 0o400 };
        let (_, staging) = match &mut self.places {
            Some(places) => places,
            empty => {
                let Download { file_destination, folder_destination, .. } = &self.download;
                let destination = if is_folder { folder_destination } else { file_destination };
                empty.insert(commit::prepare(destination)?)
            }
        };
        if !is_folder {
            let file = os::create_file(&staging.path().join(self.entries.len().to_string()), mode);
            self.reading = Reading::Content(BufWriter::new(file.context(CANNOT_WRITE)?));
        }
        self.entries.push(Entry { path, mode, is_folder });
        Ok(())
    }
}

const DAMAGED: &str = "It did not arrive whole, so nothing was saved.";
const CANNOT_WRITE: &str = "It cannot be written on this machine";

/// A path from the host, as one that cannot lead out of the folder at which it starts.
fn local_path(name: &[u8]) -> Result<PathBuf> {
    let parts = name.split(|byte| *byte == b'/').filter(|part| !part.is_empty());
    let local = |part| os::file_name(part).filter(|part| Path::new(part).file_name() == Some(part));
    let path: Option<PathBuf> = parts.map(local).collect();
    path.filter(|_| !name.contains(&0)).with_context(|| {
        format!("The host's name {:?} cannot be used on this machine.", String::from_utf8_lossy(name))
    })
}
