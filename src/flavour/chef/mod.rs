//! The `chef-client` flavour: installs, registers and runs Chef or Cinc.
//!
//! The arguments become [`Steps`] for the [`Host`]. In local mode those are the whole job. With a
//! [`server`], an [`Enrolment`] runs them in parts and registers the node in between, and a
//! [`Deregistration`] undoes that without the host.

mod access;
mod arguments;
mod check;
mod configuration;
mod deregistration;
mod enrolment;
mod host;
mod install;
mod profile;
mod repository;
mod server;
mod steps;

pub use arguments::ChefClient;
use arguments::{Goal, OsType};
use deregistration::Deregistration;
use enrolment::Enrolment;
use host::Host;
use repository::Repository;
use steps::Steps;

use super::{Flavour, Job, RunOptions, Target, scripts};
use crate::base::Platform;
use crate::plan::{Command, Folder, Step, Tree};
use crate::schema::Diagnostics;

impl Flavour for ChefClient {
    fn options(&self) -> &RunOptions {
        &self.options
    }

    fn needs_host(&self) -> bool {
        self.action != Goal::Deregister
    }

    fn uses_sudo(&self) -> bool {
        !self.prevent_sudo
    }

    fn platform(&self) -> Option<Platform> {
        self.os_type.map(|system| match system {
            OsType::Linux => Platform::Unix,
            OsType::Windows => Platform::Windows,
        })
    }

    fn check(&self, diagnostics: &mut Diagnostics) {
        check::check(self, diagnostics);
    }

    fn plan(&self, target: &Target, diagnostics: &mut Diagnostics) -> Option<Box<dyn Job>> {
        if self.action == Goal::Deregister {
            let access = self.access(diagnostics)?;
            let (name, user) = (self.node_name.clone(), access.user?);
            return Some(Box::new(Deregistration {
                server: access.server,
                user,
                name,
                vaults: access.vaults,
            }));
        }
        let host = Host::new(self, target.platform, target.is_root || !self.prevent_sudo);
        let (access, repository) = match &self.chef_repo {
            Some(path) => (
                None,
                diagnostics.check("chef_repo", Repository::read(path, &host.path("repo"), &host.private())),
            ),
            None => (self.access(diagnostics), None),
        };
        let node =
            self.node(repository.as_ref().and_then(|repository| repository.policy.as_deref()), diagnostics);
        let environment = self.environment(target, diagnostics);

        let folder = Folder { path: host.folder().into(), owner: None, mode: None, is_private: true };
        let mut files =
            Tree { folders: vec![folder], files: self.files(&host, &node, access.as_ref(), diagnostics) };
        let trusted =
            access.as_ref().map_or_else(|| self.trusted(false, diagnostics), |access| access.trusted.clone());
        files.files.extend(host.certificate_files(&trusted));
        let upload = repository.map(|Repository { tree, .. }| {
            let script = host.remove(&Repository::replaced_folders(&host.path("repo")));
            [
                Step::run(
                    "clear_repository",
                    "Clear the last repository",
                    Command { script, ..Command::default() },
                ),
                Step::place("repository", "Upload the repository", tree),
            ]
        });
        match target.platform {
            Platform::Unix => check::check_ready_command(self, scripts::check_syntax, diagnostics),
            Platform::Windows => check::check_for_windows(self, diagnostics),
        }
        let steps = Steps {
            elevated: !target.is_root && !self.prevent_sudo,
            ready: self.options.ready_steps(|test| Command {
                script: host.user_command(test),
                environment: environment.clone(),
                ..Command::default()
            }),
            install: self.install_steps(&host, &environment, target, diagnostics),
            files,
            converge: upload
                .into_iter()
                .flatten()
                .chain([self.run_step(&host, &node, access.as_ref(), environment, diagnostics)])
                .collect(),
        };
        if self.chef_repo.is_some() {
            return Some(Box::new(steps));
        }
        Some(Box::new(Enrolment::new(self, access?, host, node, steps)))
    }
}
