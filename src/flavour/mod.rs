//! The kinds of work that can be done on a host. Each turns its arguments into a [`Job`].
//!
//! A [`Flavour`] is a block's decoded arguments. It checks them, and then plans for a [`Target`].
//! Most jobs are simply a [`Plan`]. A job that must also talk to a server between its plans, as
//! Chef's does, implements [`Job`] itself. [`FLAVOURS`] is the one list of flavours: plugins, the
//! installer and the reference are all made from it. A whole flavour looks like this:
//!
//! ```text
//! arguments! {
//!     pub struct Motd {
//!         /// What people see when they log in.
//!         text: String,
//!     }
//!     include { options: RunOptions, }
//! }
//!
//! impl Flavour for Motd {
//!     fn options(&self) -> &RunOptions {
//!         &self.options
//!     }
//!
//!     fn check(&self, diagnostics: &mut Diagnostics) {
//!         self.options.check(diagnostics);
//!     }
//!
//!     fn plan(&self, target: &Target, _: &mut Diagnostics) -> Option<Box<dyn Job>> {
//!         let (path, content) = ("/etc/motd".into(), self.text.clone().into());
//!         let files = vec![File { path, content, access: Access::default() }];
//!         let step = Step::place("motd", "Write the message", Tree { folders: Vec::new(), files });
//!         Some(Box::new(Plan::Steps { elevated: !target.is_root, steps: vec![step] }))
//!     }
//! }
//! ```

mod bootstrap;
mod chef;
mod destination;
mod downloads;
mod options;
mod scripts;
mod template;

use std::borrow::Cow;

use anyhow::Result;
use async_trait::async_trait;

pub use downloads::Fetch;
pub use options::RunOptions;

use crate::base::Platform;
use crate::engine::Session;
use crate::plan::Plan;
use crate::schema::{Arguments, Diagnostics, Field, Value};

pub static FLAVOURS: [Registration; 2] = [
    Registration::of::<bootstrap::Bootstrap>("bootstrap"),
    Registration::of::<chef::ChefClient>("chef-client"),
];

pub struct Registration {
    /// The name that users write.
    pub name: &'static str,
    pub fields: fn() -> Vec<Field>,
    pub decode: fn(&Value, &mut Diagnostics) -> Box<dyn Flavour>,
}

pub trait Flavour: Send {
    fn options(&self) -> &RunOptions;

    /// Whether the job connects to the host at all.
    fn needs_host(&self) -> bool {
        true
    }

    /// Whether the block as a whole works as root, as its downloads then do.
    fn uses_sudo(&self) -> bool {
        true
    }

    /// The host's platform, where an argument overrides the connection's.
    fn platform(&self) -> Option<Platform> {
        None
    }

    /// Finds the mistakes that show in the known arguments alone. It touches no file.
    fn check(&self, diagnostics: &mut Diagnostics);

    /// Reads files and renders templates, and writes nothing. It is `None` only after an error.
    fn plan(&self, target: &Target, diagnostics: &mut Diagnostics) -> Option<Box<dyn Job>>;
}

/// What is left to do once everything local has been read and checked.
#[async_trait]
pub trait Job: Send {
    /// All that a new host would get, apart from what only a server can tell.
    fn plan(&self) -> Cow<'_, Plan>;

    async fn apply(self: Box<Self>, session: &mut Session) -> Result<()>;
}

/// What a flavour knows of the host before connecting.
#[derive(Default)]
pub struct Target {
    pub platform: Platform,
    pub user: String,
    /// Whether the login has all the rights that it can get. On Windows there is no sudo.
    pub is_root: bool,
    /// The variables of `secret_environment`.
    pub secret_environment: Vec<(String, String)>,
}

impl Registration {
    const fn of<F: Flavour + Arguments + 'static>(name: &'static str) -> Self {
        Self {
            name,
            fields: F::fields,
            decode: |value, diagnostics| Box::new(F::decode_fields(value, diagnostics)),
        }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        FLAVOURS.iter().find(|flavour| flavour.name == name)
    }
}

#[async_trait]
impl Job for Plan {
    fn plan(&self) -> Cow<'_, Plan> {
        Cow::Borrowed(self)
    }

    async fn apply(self: Box<Self>, session: &mut Session) -> Result<()> {
        session.run(&self).await.into_result().map(drop)
    }
}

#[cfg(test)]
mod tests;
