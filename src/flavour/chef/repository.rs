//! A local chef-repo or policy export, for local mode.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::base::local;
use crate::flavour::bootstrap::add_local;
use crate::plan::{Access, Folder, Tree};

/// Only what the client reads is uploaded: a repository's `.chef` folder holds its owner's keys.
const FOLDERS: [&str; 7] =
    ["cookbooks", "roles", "environments", "data_bags", "policies", "policy_groups", "cookbook_artifacts"];
const LEFT_OUT: [&str; 4] = [".git", ".chef", ".kitchen", ".terraform"];

pub struct Repository {
    pub tree: Tree,
    /// The name of the policy, if this is an export.
    pub policy: Option<String>,
}

impl Repository {
    pub fn read(path: &str, destination: &str, access: &Access) -> Result<Self> {
        let root = local::expand(path);
        local::inspect(&root)?;
        let lock = root.join("Policyfile.lock.json");
        let is_export = root.join("cookbook_artifacts").is_dir() && lock.is_file();
        ensure!(
            is_export || root.join("cookbooks").is_dir(),
            "{path} has no cookbooks folder, and is not the output of `chef export`"
        );

        let mut tree = Tree::default();
        let is_wanted = |path: &Path| !LEFT_OUT.iter().any(|name| path.ends_with(name));
        for folder in FOLDERS.into_iter().filter(|folder| root.join(folder).is_dir()) {
            add_local(
                &root.join(folder),
                &format!("{destination}/{folder}"),
                &Folder::default(),
                |_| access.clone(),
                is_wanted,
                &mut tree,
            )?;
        }
        let policy = is_export.then(|| policy_name(&lock)).transpose()?;
        Ok(Self { tree, policy })
    }

    /// The paths to clear first, so that deleted recipes do not linger. Saved nodes stay.
    pub fn replaced_folders(destination: &str) -> Vec<String> {
        FOLDERS.iter().map(|folder| format!("{destination}/{folder}")).collect()
    }
}

fn policy_name(lock: &Path) -> Result<String> {
    let parsed = serde_json::from_str::<serde_json::Value>(&local::read_text(&lock.to_string_lossy())?).ok();
    let name = parsed.and_then(|lock| Some(lock["name"].as_str()?.to_owned()));
    name.with_context(|| format!("{} does not name a policy", lock.display()))
}
