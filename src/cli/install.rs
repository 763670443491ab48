//! `tfboot install` and `uninstall`: copies of this program, under the names of the plugins.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::plugins::{copies, own_program, project_folder, user_folders};
use crate::flavour::FLAVOURS;
use crate::frontend::provisioner::file_name;

#[derive(clap::Args)]
pub struct Scope {
    /// Use terraform.d in the current folder, which travels with the configuration to remote runners
    #[arg(long)]
    project: bool,
}

impl Scope {
    /// The folder to install in, then the others of this scope where a copy may lie.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        if self.project {
            return Ok(vec![project_folder()]);
        }
        user_folders()
    }
}

pub fn install(scope: &Scope) -> Result<()> {
    let folders = scope.folders()?;
    let program = own_program()?;
    for flavour in &FLAVOURS {
        let installed = folders[0].join(file_name(flavour, None));
        copy_into_place(&program, &installed)
            .with_context(|| format!("cannot write {}", installed.display()))?;
        println!("Installed {}", installed.display());
    }
    // A copy with a version in its name would win over ours. It goes last, since it may be this program.
    for flavour in &FLAVOURS {
        let installed = folders[0].join(file_name(flavour, None));
        remove(copies(flavour, &folders).into_iter().filter(|copy| *copy != installed))?;
    }
    Ok(())
}

pub fn uninstall(scope: &Scope) -> Result<()> {
    let folders = scope.folders()?;
    let found: Vec<PathBuf> = FLAVOURS.iter().flat_map(|flavour| copies(flavour, &folders)).collect();
    if found.is_empty() {
        println!("Nothing is installed in {}", folders[0].display());
    }
    remove(found)
}

/// By renaming, so that a Terraform that is running never starts half a file.
fn copy_into_place(source: &Path, destination: &Path) -> Result<()> {
    let folder = destination.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let temporary = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    fs::copy(source, &temporary)?;
    Ok(temporary.persist(destination)?)
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    for path in paths {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        println!("Removed {}", path.display());
    }
    Ok(())
}
