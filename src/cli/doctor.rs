//! `tfboot doctor`: which Terraform is found, and which copy of each plugin it would load here.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Program;
use super::plugins::{copies, link_folder, own_program, project_folder, recorded_folders, user_folders};
use crate::base::os::{self, go_platform};
use crate::flavour::FLAVOURS;
use crate::ui::printer::say;
use crate::workspace::{Error, Options, Version, Workspace};

pub async fn examine(program: &Program) -> Result<()> {
    let mut problems = 0;
    let mut problem = |text: String| {
        problems += 1;
        say(format_args!("  Problem: {text}"));
    };
    let mut folders = Vec::new();
    match find(program).await {
        Ok((workspace, version)) => {
            say(format_args!("{version}: {}", workspace.program().display()));
            if version.number[0] < 1 {
                say("  The plugins work with it, but tfboot plan, apply, destroy and inventory need 1.0.");
            }
            folders = searched_by(&workspace, &version)?;
        }
        Err(error) => {
            say("Terraform or OpenTofu:");
            problem(format!("{error}. Install one, or name it with --terraform."));
        }
    }
    if folders.is_empty() {
        folders = [vec![project_folder()], user_folders()?].concat();
    }

    let ours = std::fs::read(own_program()?)?;
    for flavour in &FLAVOURS {
        let plugin = flavour.name;
        let mut found = copies(flavour, &folders);
        // The highest version wins, and among equals the order is not defined.
        found.sort_by_key(|path| std::cmp::Reverse(version_in_name(path)));
        let Some(loaded) = found.first() else {
            say(format_args!("{plugin}: not installed"));
            problem("Terraform cannot load it. Run: tfboot install".into());
            continue;
        };
        say(format_args!("{plugin}: {}", loaded.display()));
        for other in &found[1..] {
            say(format_args!("  Also: {}", other.display()));
        }
        for rival in found.iter().filter(|path| version_in_name(path) == version_in_name(loaded)) {
            if !std::fs::read(rival).is_ok_and(|bytes| bytes == ours) {
                problem(format!(
                    "{} is not the one that came with this tfboot. Remove it, and run: tfboot install",
                    rival.display()
                ));
            } else if !rival.metadata().is_ok_and(|file| os::can_run(&file)) {
                problem(format!("{} is not executable. Run chmod +x on it.", rival.display()));
            }
        }
    }
    ensure!(problems == 0, "found {problems} problem(s)");
    say("All is well.");
    Ok(())
}

async fn find(program: &Program) -> Result<(Workspace, Version), Error> {
    let workspace = program.workspace_here().build()?;
    match workspace.version(Options::default())?.await.result {
        Ok(version) | Err(Error::TooOld(version)) => Ok((workspace, version)),
        Err(error) => Err(error),
    }
}

fn searched_by(workspace: &Workspace, version: &Version) -> Result<Vec<PathBuf>> {
    let folders = recorded_folders(&workspace.data_folder());
    if !folders.is_empty() {
        say(format_args!(
            "  This folder was initialised with -plugin-dir, so only these are searched: {folders:?}\n  \
             After `tfboot install`, copy the plugins into one of them."
        ));
        return Ok(folders);
    }
    let beside = workspace.program().canonicalize()?.with_file_name("");
    let mut folders =
        vec![env::current_dir()?, beside, project_folder(), link_folder(&workspace.data_folder())];
    folders.extend(user_folders()?);
    if let Some(data) = env::var_os("XDG_DATA_HOME").filter(|_| version.is_opentofu) {
        let plugins = Path::new(&data).join("opentofu/plugins");
        folders.extend([plugins.join(go_platform()), plugins]);
    }
    Ok(folders)
}

fn version_in_name(path: &Path) -> Option<semver::Version> {
    let name = path.file_name()?.to_str()?.trim_end_matches(".exe");
    name.split_once("_v")?.1.split('_').next()?.parse().ok()
}
