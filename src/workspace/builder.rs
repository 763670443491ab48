//! What holds for every operation of a workspace.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use super::{Error, Event, Shared, Workspace};
use crate::output::{Masker, values_inside};

type Listener = Box<dyn Fn(Event) + Send + Sync>;

/// Describes a [`Workspace`].
#[must_use]
pub struct Builder {
    folder: PathBuf,
    program: Option<PathBuf>,
    environment: BTreeMap<OsString, OsString>,
    variables: Map<String, Value>,
    secrets: Vec<String>,
    grace: Duration,
    listener: Listener,
}

pub(super) struct Setup {
    pub folder: PathBuf,
    pub program: PathBuf,
    pub environment: BTreeMap<OsString, OsString>,
    pub variables: Option<NamedTempFile>,
    pub secrets: Vec<String>,
    pub masker: Masker,
    pub grace: Duration,
    pub listener: Listener,
}

impl Builder {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            program: None,
            environment: BTreeMap::new(),
            variables: Map::new(),
            secrets: Vec::new(),
            grace: Duration::from_secs(60),
            listener: Box::new(drop),
        }
    }

    /// The program's name or path. Unless set, `terraform` on the `PATH`, or else `tofu`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Sets an input variable. It reaches Terraform in a private file.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Adds to the environment that Terraform inherits.
    pub fn environment(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// Masks this text in events, errors, a shown plan and an inventory.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        let secret = secret.into();
        let in_quotes = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        // `jsonencode` escapes for HTML too.
        let encoded =
            in_quotes(&secret).replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e");
        // A plan shows JSON value by value.
        for text in values_inside(&secret)
            .into_iter()
            .filter(|value| in_quotes(value) != *value || value.contains('{'))
            .chain([secret, encoded])
        {
            let escaped = in_quotes(&text);
            self.secrets.extend([escaped.replace("${", "$${").replace("%{", "%%{"), escaped, text]);
        }
        self
    }

    /// A folder, which must exist, where providers are kept for other workspaces too.
    pub fn plugin_cache(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.environment("TF_PLUGIN_CACHE_DIR", std::path::absolute(&folder).unwrap_or(folder))
    }

    /// Providers that are running already, as the object that `TF_REATTACH_PROVIDERS` takes.
    pub fn reattach_providers(self, providers: &Value) -> Self {
        self.environment("TF_REATTACH_PROVIDERS", providers.to_string())
    }

    /// How long an interrupted Terraform has to save its state before it is killed: a minute
    /// unless set.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Calls `listener` with each event as it happens. Terraform waits while it runs, and a panic
    /// in it cancels the operation.
    pub fn on_event(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// Finds the program and the folder. It runs nothing.
    pub fn build(self) -> Result<Workspace, Error> {
        let Self { folder, program, environment, variables, secrets, grace, listener } = self;
        let is_folder = std::fs::read_dir(&folder).and_then(|_| std::path::absolute(&folder));
        let folder = is_folder.map_err(Error::io(format!("cannot open {}", folder.display())))?;
        let names = program.map_or(vec!["terraform".into(), "tofu".into()], |program| vec![program]);
        let program = names.iter().find_map(|name| std::path::absolute(which::which(name).ok()?).ok());
        let program = program.ok_or_else(|| {
            Error::NotFound(names.iter().map(|name| name.to_string_lossy()).collect::<Vec<_>>().join(" or "))
        })?;
        let write = || {
            let mut file = tempfile::Builder::new().prefix("tfboot-").suffix(".tfvars.json").tempfile()?;
            file.write_all(Value::Object(variables.clone()).to_string().as_bytes()).map(|()| file)
        };
        let variables = (!variables.is_empty())
            .then(write)
            .transpose()
            .map_err(Error::io("cannot write the variables"))?;
        let setup = Setup {
            folder,
            program,
            environment,
            variables,
            masker: Masker::new(&secrets),
            secrets,
            grace,
            listener,
        };
        Ok(Workspace(Shared { setup, version: Default::default(), running: Default::default() }.into()))
    }
}

impl Setup {
    /// A variable of the environment that Terraform gets.
    pub fn inherited(&self, name: &str) -> Option<OsString> {
        self.environment
            .get(OsStr::new(name))
            .cloned()
            .or_else(|| std::env::var_os(name))
            .filter(|value| !value.is_empty())
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.join(self.inherited("TF_DATA_DIR").unwrap_or(".terraform".into()))
    }

    pub fn variables_argument(&self) -> Option<OsString> {
        self.variables.as_ref().map(|file| path_argument("-var-file=", file.path()))
    }
}

pub(super) fn path_argument(flag: &str, path: &std::path::Path) -> OsString {
    [OsStr::new(flag), path.as_os_str()].into_iter().collect()
}
