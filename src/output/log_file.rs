//! A private local file that output is appended to.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

#[derive(Clone)]
pub struct LogFile {
    path: PathBuf,
    file: Arc<File>,
}

impl LogFile {
    /// Creates the file and its folder. Earlier attempts stay in it.
    pub fn open(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let file = open_private(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, file: file.into() })
    }

    /// Finds what would keep [`Self::open`] from working, as far as that shows without writing.
    pub fn check(path: &Path) -> Result<()> {
        let check = || {
            let path = std::path::absolute(path)?;
            let nearest = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
            if nearest == path {
                ensure!(path.is_file(), "it is not a regular file");
            } else {
                ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
            }
            Ok(())
        };
        check().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&self, text: &str) -> Result<()> {
        let written = self.file.as_ref().write_all(text.as_bytes());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn open_private(path: &Path) -> Result<File> {
    let is_special = fs::metadata(path).is_ok_and(|found| !found.is_file());
    ensure!(!is_special, "it is not a regular file");
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    Ok(crate::base::os::open_private(OpenOptions::new().create(true).append(true), path)?)
}
