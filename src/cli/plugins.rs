//! Where Terraform and OpenTofu look for plugins, and the links that let one run find ours.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::base::os::{self, go_platform};
use crate::flavour::{FLAVOURS, Registration};
use crate::frontend::provisioner::{file_name, flavour_of_file};

/// This program, which is also every plugin.
pub fn own_program() -> Result<PathBuf> {
    env::current_exe().and_then(fs::canonicalize).context("cannot find tfboot's own file")
}

pub fn project_folder() -> PathBuf {
    Path::new("terraform.d/plugins").join(go_platform())
}

pub fn user_folders() -> Result<Vec<PathBuf>> {
    let plugins = os::settings_folder("terraform.d")
        .context("cannot find the home folder; try --project")?
        .join("plugins");
    Ok(vec![plugins.clone(), plugins.join(go_platform())])
}

/// The files in `folders` that Terraform takes for this flavour's plugin.
pub fn copies(flavour: &Registration, folders: &[PathBuf]) -> Vec<PathBuf> {
    let is_copy = |path: &PathBuf| {
        flavour_of_file(path).is_some_and(|found| found.name == flavour.name) && !path.is_dir()
    };
    let entries = folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    entries.map(|entry| entry.path()).filter(is_copy).collect()
}

pub fn link_folder(data_folder: &Path) -> PathBuf {
    data_folder.join("plugins").join(go_platform())
}

/// What `init -plugin-dir` has recorded, which replaces the usual folders.
pub fn recorded_folders(data_folder: &Path) -> Vec<PathBuf> {
    serde_json::from_slice(&fs::read(data_folder.join("plugin_path")).unwrap_or_default()).unwrap_or_default()
}

/// Passing ours as a further `-plugin-dir` would also change where providers are installed from.
pub fn join_recorded_folders(data_folder: &Path) -> Result<()> {
    let (mut folders, ours) = (recorded_folders(data_folder), link_folder(data_folder));
    let ours = ours.strip_prefix(std::env::current_dir()?).unwrap_or(&ours).to_owned();
    if folders.is_empty() || folders.contains(&ours) {
        return Ok(());
    }
    folders.push(ours);
    let record = data_folder.join("plugin_path");
    fs::write(&record, serde_json::to_vec(&folders)?)
        .with_context(|| format!("cannot write {}", record.display()))
}

/// Makes the plugins findable for as long as it is kept.
pub struct PluginLinks {
    folder: PathBuf,
    /// Shared by the runs in one folder. The last to end removes the links.
    lock: fs::File,
}

impl PluginLinks {
    /// Links them into Terraform's data folder. The version in their names wins over installed copies.
    pub fn new(data_folder: &Path) -> Result<Self> {
        let folder = link_folder(data_folder);
        let open =
            || fs::create_dir_all(&folder).and_then(|()| fs::File::create(data_folder.join("tfboot.lock")));
        let links = Self {
            lock: open().with_context(|| format!("cannot write in {}", data_folder.display()))?,
            folder,
        };
        // Those of a run that was killed may lead to another build.
        links.remove_unless_in_use();
        links.lock.lock_shared()?;
        for flavour in &FLAVOURS {
            let link = links.folder.join(file_name(flavour, Some(env!("CARGO_PKG_VERSION"))));
            if !link.exists() {
                os::link_program(&own_program()?, &link)
                    .with_context(|| format!("cannot create {}", link.display()))?;
            }
        }
        Ok(links)
    }

    fn remove_unless_in_use(&self) {
        let _ = self.lock.unlock();
        if self.lock.try_lock().is_ok() {
            for link in
                FLAVOURS.iter().flat_map(|flavour| copies(flavour, std::slice::from_ref(&self.folder)))
            {
                let _ = fs::remove_file(link);
            }
            let _ = self.lock.unlock();
        }
    }
}

impl Drop for PluginLinks {
    fn drop(&mut self) {
        self.remove_unless_in_use();
    }
}
