//! Reads a profile of `~/.chef/credentials`, as Chef's own tools do.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use crate::base::local;

const CREDENTIALS: &str = "~/.chef/credentials";

#[derive(Default, Deserialize)]
pub struct Profile {
    #[serde(alias = "node_name")]
    pub client_name: Option<String>,
    /// A path from `~/.chef`, or the key itself.
    client_key: Option<String>,
    pub chef_server_url: Option<String>,
}

impl Profile {
    /// An empty profile if none was asked for and there is no file.
    pub fn load(chosen: Option<&str>) -> Result<Self> {
        let from_environment = std::env::var("CHEF_PROFILE").ok().filter(|name| !name.is_empty());
        let chosen = chosen.map(str::to_owned).or(from_environment);
        if chosen.is_none() && !local::expand(CREDENTIALS).exists() {
            return Ok(Self::default());
        }
        let name = chosen.or_else(|| local::read_text("~/.chef/context").ok()).unwrap_or("default".into());
        let text = local::read_text(CREDENTIALS)?;
        // The error's own text quotes the line, which may hold a key.
        let describe = |error: toml::de::Error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            anyhow!("{CREDENTIALS}, line {line}: {}", error.message())
        };
        let mut profiles: BTreeMap<String, Self> = toml::from_str(&text).map_err(describe)?;
        profiles.remove(name.trim()).with_context(|| {
            let known: Vec<&str> = profiles.keys().map(String::as_str).collect();
            format!("{CREDENTIALS} has no profile {:?}, only: {}", name.trim(), known.join(", "))
        })
    }

    pub fn key(&self) -> Result<Option<String>> {
        let read = |key: &String| match key.contains("-----BEGIN") {
            true => Ok(key.clone()),
            false if key.starts_with('~') => local::read_text(key),
            false => local::read_text(&Path::new("~/.chef").join(key).to_string_lossy()),
        };
        self.client_key.as_ref().map(read).transpose()
    }
}
