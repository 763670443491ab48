//! The operations, and the command lines behind them.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::builder::path_argument;
use super::inventory::Inventory;
use super::process::{Ran, Runner, Stdout};
use super::{Changes, Error, Operation, Options, Workspace};

/// The version of the program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// Whether it is OpenTofu, and not Terraform.
    pub is_opentofu: bool,
    /// Major, minor and patch.
    pub number: [u64; 3],
}

impl Version {
    fn is_at_least(&self, terraform: u64, opentofu: u64) -> bool {
        self.number >= [1, if self.is_opentofu { opentofu } else { terraform }, 0]
    }

    /// Whether `init`, `show` and `graph` take variables, which modules and back ends may then use.
    pub fn loads_with_variables(&self) -> bool {
        self.is_at_least(15, 8)
    }

    /// Whether an apply of a saved plan takes variables, as it must for ephemeral ones.
    pub fn applies_with_variables(&self) -> bool {
        self.is_at_least(10, 11)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.number;
        write!(f, "{} {major}.{minor}.{patch}", if self.is_opentofu { "OpenTofu" } else { "Terraform" })
    }
}

/// A saved plan. Its private file is removed with the last clone.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it does to resources.
    pub changes: Changes,
    /// Whether applying it changes anything, outputs and moves included.
    pub has_changes: bool,
    path: PathBuf,
    _folder: Arc<tempfile::TempDir>,
}

impl Plan {
    /// The plan's file, which holds the variables' values.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// What an import found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Import {
    /// The object is now in the state.
    Imported,
    /// The provider knows no object with that id.
    NoSuchObject,
}

impl Workspace {
    /// Asks for the version, and fails if it is too old. Every other operation checks this too.
    pub fn version(&self, options: Options) -> Result<Operation<Version>, Error> {
        self.start("version", options, |runner| async move { runner.version().await.cloned() })
    }

    /// Installs the providers and modules, and sets the back end up.
    pub fn init(&self, options: Options) -> Result<Operation<()>, Error> {
        // Only after init is it known who is in charge of the state.
        self.start_before_state("init", options, |runner| async move {
            let format = if runner.version().await?.is_at_least(9, 7) { "-json" } else { "-no-color" };
            let init = || async {
                runner
                    .report(&["init", format], runner.variables_for_loading().await?)
                    .await?
                    .success()
                    .map(drop)
            };
            init().await?;
            // A state may need providers that the configuration no longer does.
            if runner.store_state()? { init().await } else { Ok(()) }
        })
    }

    /// Makes and saves a plan. With the argument `-destroy`, it is a plan to destroy.
    pub fn plan(&self, options: Options) -> Result<Operation<Plan>, Error> {
        self.start("plan", options, |runner| async move {
            let folder = crate::base::os::private_folder(&std::env::temp_dir())
                .map_err(Error::io("cannot make a folder for the plan"))?;
            let path = folder.path().join("plan");
            let more = runner
                .workspace
                .setup
                .variables_argument()
                .into_iter()
                .chain([path_argument("-out=", &path)]);
            let ran = runner.report(&["plan", "-json", "-detailed-exitcode"], more).await?;
            let has_changes = ran.exit_code == Some(2) && path.exists();
            let changes = if has_changes { ran.changes } else { ran.success()?.changes };
            Ok(Plan { changes, has_changes, path, _folder: folder.into() })
        })
    }

    /// Applies exactly this plan. Terraform refuses one that the state has moved on from.
    pub fn apply(&self, plan: &Plan, options: Options) -> Result<Operation<Changes>, Error> {
        let plan = plan.clone();
        self.start("apply", options, |runner| async move {
            let repeats_variables = runner.version().await?.applies_with_variables();
            let variables = runner.workspace.setup.variables_argument().filter(|_| repeats_variables);
            let more = variables.into_iter().chain([plan.path().into()]);
            Ok(runner.report(&["apply", "-json"], more).await?.success()?.changes)
        })
    }

    /// Destroys everything in the state, without a saved plan.
    pub fn destroy(&self, options: Options) -> Result<Operation<Changes>, Error> {
        self.start("destroy", options, |runner| async move {
            Ok(runner.apply_unplanned("-destroy").await?.changes)
        })
    }

    /// Brings the state up to date with the real objects, and changes none of them.
    pub fn refresh(&self, options: Options) -> Result<Operation<()>, Error> {
        self.start("refresh", options, |runner| async move {
            runner.apply_unplanned("-refresh-only").await.map(drop)
        })
    }

    /// Puts the object with this id in the state, as the configuration's resource at `address`.
    pub fn import(&self, address: &str, id: &str, options: Options) -> Result<Operation<Import>, Error> {
        let operands: [OsString; 3] = ["--".into(), address.into(), id.into()];
        self.start("import", options, |runner| async move {
            // This command has no -json, so its events are log lines.
            let more = runner.workspace.setup.variables_argument().into_iter().chain(operands);
            let ran = runner.report(&["import", "-no-color"], more).await?;
            if ran.complains("Cannot import non-existent remote object") {
                Ok(Import::NoSuchObject)
            } else {
                ran.success().map(|_| Import::Imported)
            }
        })
    }

    /// The plan as Terraform words it for people, with colours.
    pub fn show(&self, plan: &Plan, options: Options) -> Result<Operation<String>, Error> {
        let plan = plan.clone();
        self.start("show", options, |runner| async move {
            let text = runner.inspect(&["show"], Some(&plan)).await?;
            Ok(runner.workspace.setup.masker.mask_coloured(&text))
        })
    }

    /// The resources as they will be after `plan`, or as they are in the state.
    pub fn inventory(&self, plan: Option<&Plan>, options: Options) -> Result<Operation<Inventory>, Error> {
        let plan = plan.cloned();
        self.start("inventory", options, |runner| async move {
            // One after the other, since both lock the state.
            let values = runner.inspect(&["show", "-json"], plan.as_ref()).await?;
            let graph = runner.inspect(&["graph", "-type=plan"], None).await?;
            Inventory::new(&values, &graph, &runner.workspace.setup.secrets)
        })
    }
}

impl Runner {
    async fn version(&self) -> Result<&Version, Error> {
        let ask = || async {
            let answer = self.ask(vec!["version".into(), "-json".into()]).await?;
            let json = answer
                .find('{')
                .and_then(|start| serde_json::from_str::<serde_json::Value>(&answer[start..]).ok())
                .unwrap_or_default();
            // Before 0.13 the answer is "Terraform v0.12.31", whatever is asked.
            let text = json["terraform_version"]
                .as_str()
                .or_else(|| answer.strip_prefix("Terraform v"))
                .unwrap_or_default();
            let numbers: Vec<u64> =
                text.split(['.', '-', '\n']).map_while(|part| part.parse().ok()).collect();
            let program = &self.workspace.setup.program;
            let number = *numbers
                .first_chunk()
                .ok_or_else(|| Error::NotFound(format!("Terraform or OpenTofu at {}", program.display())))?;
            Ok::<_, Error>(Version {
                is_opentofu: json.get("terraform_outdated").is_none() && number >= [1, 6, 0],
                number,
            })
        };
        let version = self.workspace.version.get_or_try_init(ask).await?;
        if version.is_at_least(0, 0) { Ok(version) } else { Err(Error::TooOld(version.clone())) }
    }

    async fn variables_for_loading(&self) -> Result<Option<OsString>, Error> {
        let is_taken = self.version().await?.loads_with_variables();
        Ok(self.workspace.setup.variables_argument().filter(|_| is_taken))
    }

    /// Runs a command that loads the configuration, for its answer.
    async fn inspect(&self, command: &[&str], plan: Option<&Plan>) -> Result<String, Error> {
        let given = self.arguments.iter().cloned().chain(self.variables_for_loading().await?);
        self.ask(
            command
                .iter()
                .map(OsString::from)
                .chain(given)
                .chain(plan.map(|plan| plan.path().into()))
                .collect(),
        )
        .await
    }

    /// Runs a command for its answer.
    async fn ask(&self, arguments: Vec<OsString>) -> Result<String, Error> {
        Ok(self.run(arguments, Stdout::Captured).await?.success()?.captured)
    }

    /// Runs a command for its events, with the caller's arguments after `command`.
    async fn report(&self, command: &[&str], last: impl IntoIterator<Item = OsString>) -> Result<Ran, Error> {
        let fixed = command.iter().chain(&["-input=false"]).map(OsString::from);
        let arguments = fixed.chain(self.arguments.clone()).chain(last).collect();
        self.version().await?;
        self.run(arguments, Stdout::Events).await
    }

    async fn apply_unplanned(&self, mode: &str) -> Result<Ran, Error> {
        self.report(&["apply", "-json", "-auto-approve", mode], self.workspace.setup.variables_argument())
            .await?
            .success()
    }
}
