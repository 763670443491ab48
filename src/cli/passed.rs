//! The user's arguments for Terraform, which each of its several runs gets a share of.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tempfile::NamedTempFile;

use crate::base::limits;
use crate::workspace::{Options, option_name};

/// Terraform would add these to commands of ours that the user never meant.
pub const TAKEN_OVER: [&str; 2] = ["TF_CLI_ARGS", "TF_CLI_ARGS_apply"];

pub struct Passed {
    /// Each option with its value.
    groups: Vec<Vec<String>>,
    _copies: Vec<NamedTempFile>,
}

impl Passed {
    /// Takes the words of the command's own variable and of `TF_CLI_ARGS`, and then what was typed.
    pub fn new(own_variable: Option<&str>, typed: &[String]) -> Result<Self> {
        let mut words = Vec::new();
        for name in own_variable.into_iter().chain(["TF_CLI_ARGS"]) {
            let text = std::env::var(name).unwrap_or_default();
            let split = shlex::split(&text).with_context(|| format!("{name} has an unclosed quote"))?;
            words.extend(split.into_iter().filter(|word| option_name(word) != "auto-approve"));
        }
        words.extend_from_slice(typed);
        let mut groups: Vec<Vec<String>> =
            words.chunk_by(|_, next| !next.starts_with('-')).map(<[String]>::to_vec).collect();

        let mut copies = Vec::new();
        for group in &mut groups {
            let name = option_name(&group[0]);
            let path = group[0].split_once('=').map(|(_, path)| path).or(group.get(1).map(String::as_str));
            if let Some(path) =
                path.filter(|path| ["var-file", "backend-config"].contains(&name) && is_stream(path))
            {
                let copy = copy_stream(path).with_context(|| format!("cannot read {path}"))?;
                *group = vec![format!("-{name}={}", copy.path().display())];
                copies.push(copy);
            }
        }
        Ok(Self { groups, _copies: copies })
    }

    pub fn options(&self, is_wanted: impl Fn(&str) -> bool) -> Options {
        let wanted = self.groups.iter().filter(|group| is_wanted(option_name(&group[0])));
        Options { arguments: wanted.flatten().cloned().collect(), ..Options::default() }
    }
}

/// Whether a second reader, or one with another stdin, would find it empty.
fn is_stream(path: &str) -> bool {
    let is_pipe = Path::new(path).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    is_pipe || path == "/dev/stdin" || path.starts_with("/dev/fd/")
}

fn copy_stream(path: &str) -> Result<NamedTempFile> {
    let suffix = if path.ends_with(".json") { ".tfvars.json" } else { ".tfvars" };
    let mut copy = tempfile::Builder::new().prefix("tfboot-").suffix(suffix).tempfile()?;
    let size = std::io::copy(&mut File::open(path)?.take(limits::READ_BYTES + 1), &mut copy)?;
    ensure!(size <= limits::READ_BYTES, "it is larger than the limit of {}", ByteSize(limits::READ_BYTES));
    Ok(copy)
}
