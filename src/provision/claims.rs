//! Keeps two hosts from writing one local destination in an apply.
//!
//! Each plugin is a process of its own, which lives as long as the apply. It keeps its claims in a
//! folder that counts for as long as the process holds the lock in it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use crate::base::random_name;

const LOCK: &str = "lock";

/// This process's folder, and its lock.
static OWN: Mutex<Option<(PathBuf, File)>> = Mutex::new(None);

pub fn claim(folder: &Path, destination: &Path, host: &str) -> Result<()> {
    let shown = destination.display();
    let rival = record(folder, destination, host)
        .with_context(|| format!("Cannot note the download to {shown} in {}", folder.display()))?;
    if let Some(rival) = rival {
        bail!(
            "Two hosts download to {shown}\nThey are {rival} and {host}. Give each host a destination of its \
             own, such as one with count.index in it."
        );
    }
    Ok(())
}

/// Returns the other host that has this destination, if there is one.
fn record(folder: &Path, destination: &Path, host: &str) -> io::Result<Option<String>> {
    let mut own = OWN.lock().expect("no holder panics");
    fs::create_dir_all(folder)?;
    let turn = File::create(folder.join(LOCK))?;
    turn.lock()?;
    let (own_folder, _) = match &mut *own {
        Some(own) => own,
        empty => {
            let path = folder.join(random_name());
            fs::create_dir(&path)?;
            let lock = File::create(path.join(LOCK))?;
            lock.lock()?;
            empty.insert((path, lock))
        }
    };

    let name = hex::encode(Sha256::digest(resolve(destination)?.as_os_str().as_encoded_bytes()));
    for claims in fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
        if claims != *own_folder && File::create(claims.join(LOCK))?.try_lock().is_ok() {
            fs::remove_dir_all(claims)?;
        } else if let Some(rival) = fs::read_to_string(claims.join(&name)).ok().filter(|rival| rival != host)
        {
            return Ok(Some(rival));
        }
    }
    fs::write(own_folder.join(name), host).map(|()| None)
}

/// One spelling for a path, whose end need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
    let rest = path.strip_prefix(existing).unwrap_or(&path);
    Ok(existing.canonicalize()?.iter().chain(rest).collect())
}
