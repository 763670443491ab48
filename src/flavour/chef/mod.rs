//! `provisioner "chef-client"`: installs, registers and runs Chef or Cinc.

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
mod steps;

use anyhow::Result;

pub use arguments::ChefClient;
use arguments::{Action, OsType};
use deregistration::Deregistration;
use enrolment::Enrolment;
use host::Host;
use repository::Repository;
use steps::Steps;

use super::{Flavour, RunOptions, Target, scripts};
use crate::engine::Session;
use crate::plan::{Command, Folder, Step, Tree};
use crate::schema::Review;
use crate::transport::Platform;

pub enum Job {
    /// Local mode, with no server.
    Converge(Box<Steps>),
    Enrol(Box<Enrolment>),
    Deregister(Box<Deregistration>),
}

impl Flavour for ChefClient {
    const NAME: &'static str = "chef-client";
    type Job = Job;

    fn options(&self) -> &RunOptions {
        &self.options
    }

    fn needs_host(&self) -> bool {
        self.action != Action::Deregister
    }

    fn platform(&self) -> Option<Platform> {
        self.os_type.map(|system| match system {
            OsType::Linux => Platform::Unix,
            OsType::Windows => Platform::Windows,
        })
    }

    fn check(&self, review: &mut Review) {
        check::check(self, review);
    }

    fn prepare(&self, target: &Target, review: &mut Review) -> Option<Job> {
        if self.action == Action::Deregister {
            let access = self.access(review)?;
            let (name, user) = (self.node_name.clone(), access.user?);
            return Some(Job::Deregister(
                Deregistration { server: access.server, user, name, vaults: access.vaults }.into(),
            ));
        }
        let host = Host::new(self, target.platform, target.is_root || !self.prevent_sudo);
        let (access, repository) = match &self.chef_repo {
            Some(path) => {
                (None, review.check("chef_repo", Repository::read(path, &host.path("repo"), &host.private())))
            }
            None => (self.access(review), None),
        };
        let node = self.node(repository.as_ref().and_then(|repository| repository.policy.as_deref()), review);
        let environment = self.environment(target, review);

        let folder = Folder { path: host.folder().into(), owner: None, mode: None, is_private: true };
        let mut files =
            Tree { folders: vec![folder], files: self.files(&host, &node, access.as_ref(), review) };
        let trusted =
            access.as_ref().map_or_else(|| self.trusted(false, review), |access| access.trusted.clone());
        files.files.extend(host.certificate_files(&trusted));
        let upload = repository.map(|Repository { tree, .. }| {
            let script = host.remove(&Repository::replaced_folders(&host.path("repo")));
            [
                Step::run("Clear the last repository", Command { script, ..Command::default() }),
                Step::place("Upload the repository", tree),
            ]
        });
        match target.platform {
            Platform::Unix => check::check_ready_command(self, scripts::check_syntax, review),
            Platform::Windows => check::check_for_windows(self, review),
        }
        let steps = Steps {
            elevated: !target.is_root && !self.prevent_sudo,
            ready: self.options.ready_steps(|test| Command {
                script: host.user_command(test),
                environment: environment.clone(),
                ..Command::default()
            }),
            install: self.install_steps(&host, &environment, target, review),
            files,
            converge: upload
                .into_iter()
                .flatten()
                .chain([self.run_step(&host, &node, access.as_ref(), environment, review)])
                .collect(),
        };
        if self.chef_repo.is_some() {
            return Some(Job::Converge(steps.into()));
        }
        Some(Job::Enrol(Enrolment::new(self, access?, host, node, steps).into()))
    }

    async fn provision(job: Job, session: &mut Session) -> Result<()> {
        match job {
            Job::Converge(steps) => steps.run_all(session).await,
            Job::Enrol(enrolment) => enrolment.run(session).await,
            Job::Deregister(deregistration) => session.stop.guard(deregistration.run(&session.events)).await,
        }
    }
}
