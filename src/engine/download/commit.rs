//! Moves the files of a download that has arrived whole into their places.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::base::os;

/// A file is staged under its place in the list of entries.
pub struct Entry {
    /// Empty for the source itself.
    pub path: PathBuf,
    pub mode: u32,
    pub is_folder: bool,
}

/// Follows the user's own link at the destination, and makes a private folder on the same disk.
pub fn prepare(destination: &Path) -> Result<(PathBuf, TempDir)> {
    let cannot_write = || format!("{} cannot be written on this machine", destination.display());
    let is_link = destination.is_symlink();
    let destination =
        if is_link { destination.canonicalize().with_context(cannot_write)? } else { destination.into() };
    let nearest = destination.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("."));
    let staging = os::private_folder(nearest).with_context(cannot_write)?;
    Ok((destination, staging))
}

/// Changes nothing unless every place can take its entry.
pub fn commit(entries: &[Entry], staging: &Path, destination: &Path, is_private: bool) -> Result<()> {
    let place = |entry: &Entry| destination.iter().chain(&entry.path).collect::<PathBuf>();
    for entry in entries {
        let Ok(old) = place(entry).symlink_metadata() else { continue };
        // A link in a file's place is replaced, and one in a folder's place could lead anywhere.
        let fits = if entry.is_folder { old.is_dir() } else { old.is_file() || old.is_symlink() };
        let kind = if entry.is_folder { "folder" } else { "regular file" };
        ensure!(fits, "{} exists on this machine, and is not a {kind}.", place(entry).display());
    }
    if let Some(parent) = destination.parent() {
        os::create_folders(parent, if is_private { 0o700 } else { 0o777 })
            .with_context(|| format!("The folder {} cannot be made", parent.display()))?;
    }
    for (number, entry) in entries.iter().enumerate() {
        let (staged, place) = (staging.join(number.to_string()), place(entry));
        let placed = match place.symlink_metadata() {
            _ if entry.is_folder => os::create_folders(&place, entry.mode),
            Ok(old) => os::restrict_like(&staged, &old).and_then(|()| fs::rename(&staged, &place)),
            Err(_) => fs::rename(&staged, &place),
        };
        placed.with_context(|| format!("{} cannot be written on this machine", place.display()))?;
    }
    Ok(())
}
