//! Runs Terraform or OpenTofu in one folder, one operation at a time.
//!
//! A [`Builder`] makes a [`Workspace`]. Each of its commands returns an [`Operation`], which sends an
//! [`Event`] for each thing that happens, can be cancelled, and ends with an [`Outcome`].
//!
//! ```
//! use tfboot::workspace::{Options, Workspace};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::fs::write(folder.path().join("main.tf"), "variable \"name\" {}\nresource \"terraform_data\" \"a\" { input = var.name }")?;
//! # let terraform = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/terraform/bin/terraform");
//! let workspace = Workspace::builder(folder.path())
//!     .program(terraform)
//!     .environment("CHECKPOINT_DISABLE", "1")
//!     .variable("name", "web-1")
//!     .on_event(|event| println!("{}", event.message))
//!     .build()?;
//!
//! workspace.init(Options::default())?.await.result?;
//! let plan = workspace.plan(Options::default())?.await.result?;
//! assert_eq!(plan.changes.add, 1);
//!
//! // The state comes back however the apply ends, so store it before looking at the result.
//! let outcome = workspace.apply(&plan, Options::default())?.await;
//! assert!(outcome.state.is_some());
//! outcome.result?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod builder;
mod commands;
mod error;
mod event;
pub mod inventory;
mod operation;
mod process;
mod state;

use std::sync::{Arc, Mutex};

pub use builder::Builder;
pub use commands::{Import, Plan, Version};
pub use error::Error;
pub use event::{Changes, Diagnostic, Event, EventKind, Level, Phase};
pub(crate) use operation::option_name;
pub use operation::{Canceller, Operation, Options, Outcome, Status};

/// A folder with a Terraform configuration, and the way to run Terraform in it.
///
/// Each method starts an operation on the current Tokio runtime, or fails with [`Error::Busy`].
/// Clones share the one operation at a time.
#[derive(Clone)]
pub struct Workspace(Arc<Shared>);

struct Shared {
    setup: builder::Setup,
    version: tokio::sync::OnceCell<Version>,
    /// The name of the operation that is running.
    running: Mutex<Option<&'static str>>,
}

impl Workspace {
    /// Starts to describe a workspace in `folder`.
    pub fn builder(folder: impl Into<std::path::PathBuf>) -> Builder {
        Builder::new(folder.into())
    }

    /// The `terraform` or `tofu` that runs.
    pub fn program(&self) -> &std::path::Path {
        &self.0.setup.program
    }

    /// Where Terraform keeps its own files for this folder, usually `.terraform`.
    pub fn data_folder(&self) -> std::path::PathBuf {
        self.0.setup.data_folder()
    }
}
