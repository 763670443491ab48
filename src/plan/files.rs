//! Folders and files to put on the host.

use std::fmt::{self, Debug};
use std::fs::Metadata;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Serialize, Serializer, ser};
use sha2::{Digest, Sha256};

const BUFFER_BYTES: u64 = 128 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tree {
    pub folders: Vec<Folder>,
    pub files: Vec<File>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Folder {
    pub path: String,
    /// Applied only if the folder is new.
    pub owner: Option<String>,
    /// Applied only if the folder is new.
    pub mode: Option<u32>,
    /// On Windows, where a new folder would let every user add files, keeps it to administrators.
    pub is_private: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct File {
    /// With `/` between its parts. A relative path starts at the login folder.
    pub path: String,
    pub content: Content,
    pub access: Access,
}

/// Who may use a file. What is unset is kept from the file being replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Access {
    pub mode: Option<u32>,
    pub owner: Option<String>,
    /// Adds execute permission where there is no `mode`.
    pub executable: bool,
}

#[derive(Clone, PartialEq)]
pub enum Content {
    Memory(Bytes),
    /// Read from this machine's disk when it is needed.
    Local {
        path: PathBuf,
        /// What the file must still be once it has been read.
        version: FileVersion,
        range: Range<u64>,
    },
}

/// What changes when a file is written to.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    size: u64,
    modified: Option<SystemTime>,
}

impl File {
    /// The folder and the name.
    pub fn location(&self) -> (&str, &str) {
        match self.path.rsplit_once('/') {
            Some(("", name)) => ("/", name),
            Some(parts) => parts,
            None => (".", &self.path),
        }
    }
}

impl Content {
    pub fn local(path: PathBuf, metadata: &Metadata) -> Self {
        Content::Local { path, version: metadata.into(), range: 0..metadata.len() }
    }

    pub fn size(&self) -> u64 {
        match self {
            Content::Memory(bytes) => bytes.len() as u64,
            Content::Local { range, .. } => range.end - range.start,
        }
    }

    pub fn slice(&self, Range { start, end }: Range<u64>) -> Self {
        match self {
            Content::Memory(bytes) => Content::Memory(bytes.slice(start as usize..end as usize)),
            Content::Local { path, version, range } => Content::Local {
                path: path.clone(),
                version: *version,
                range: range.start + start..range.start + end,
            },
        }
    }

    /// Fails, after the last byte, if a local file has changed since it was planned.
    pub fn write_to(&self, sink: &mut impl Write) -> Result<()> {
        match self {
            Content::Memory(bytes) => Ok(sink.write_all(bytes)?),
            Content::Local { path, version, range } => copy_file(path, *version, range, sink)
                .with_context(|| format!("Cannot upload {}", path.display())),
        }
    }

    pub fn sha256(&self) -> Result<String> {
        let mut hasher = Hasher(Sha256::new());
        self.write_to(&mut hasher)?;
        Ok(hex::encode(hasher.0.finalize()))
    }
}

fn copy_file(path: &Path, version: FileVersion, range: &Range<u64>, sink: &mut impl Write) -> Result<()> {
    let mut file = std::fs::File::open(path)?;
    let length = range.end - range.start;
    file.seek(SeekFrom::Start(range.start))?;
    let mut reader =
        io::BufReader::with_capacity(BUFFER_BYTES.min(length + 1) as usize, (&file).take(length));
    let copied = io::copy(&mut reader, sink)?;
    ensure!(copied == length && version == (&file.metadata()?).into(), "it changed during the run");
    Ok(())
}

struct Hasher(Sha256);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<&Metadata> for FileVersion {
    fn from(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Content::Memory(text.into())
    }
}

/// As its hash, wherever it is kept.
impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.sha256().map_err(|error| ser::Error::custom(format!("{error:#}")))?)
    }
}

impl Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.size())
    }
}
