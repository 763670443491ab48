//! Finds every problem that can be known before connecting, and makes the job.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::downloads::Downloads;
use super::{Checked, Failure};
use crate::base::{Platform, limits, local};
use crate::flavour::{Job, Target};
use crate::output::{ErrorOutput, LogFile, Secrets};
use crate::schema::{Interval, Problem, Value};
use crate::{engine, transport};

/// A host, as a front end describes it.
pub struct Host {
    pub platform: Platform,
    pub staging_folder: Option<String>,
    pub transport: transport::Settings,
}

/// A job that is ready for its host.
pub struct Planned {
    pub job: Box<dyn Job>,
    pub warnings: Vec<Problem>,
    pub(super) downloads: Downloads,
    pub(super) transport: transport::Settings,
    pub(super) settings: engine::Settings,
    pub(super) secrets: Secrets,
    pub(super) arguments: Value,
    pub(super) error_output: ErrorOutput,
    pub(super) log_file: Option<PathBuf>,
}

pub fn plan(mut checked: Checked, mut host: Host) -> Result<Planned, Failure> {
    let Checked { flavour, diagnostics, .. } = &mut checked;
    let options = flavour.options();
    let platform = flavour.platform().unwrap_or(host.platform);
    if platform == Platform::Windows && options.pty {
        diagnostics.error("pty", "is not available on Windows");
    }
    if !options.download.is_empty() {
        host.transport.expect_downloads();
    }
    let (user, password) = host.transport.login();
    let target = Target {
        platform,
        user: user.into(),
        is_root: platform == Platform::Windows || user == "root",
        secret_environment: options.secret_environment(diagnostics),
    };
    let job = flavour.plan(&target, diagnostics);
    let downloads = Downloads {
        fetches: options.fetches(platform, diagnostics),
        elevated: flavour.uses_sudo() && !target.is_root,
    };
    let log_file = options.log_file.as_deref().map(local::expand);
    if let Some(path) = &log_file {
        diagnostics.check("log_file", LogFile::check(path));
    }
    let settings = engine::Settings {
        platform,
        has_login_shell: host.transport.has_login_shell(),
        sudo_password: options.sudo_password.as_ref().or(password).cloned(),
        pty: options.pty,
        staging_folder: host.staging_folder,
        run_timeout: limit(options.run_timeout),
        idle_timeout: limit(options.idle_timeout),
    };
    let error_output = options.error_output;

    if diagnostics.secrets.iter().map(|secret| secret.len() as u64).sum::<u64>() > limits::SECRET_BYTES {
        let limit = ByteSize(limits::SECRET_BYTES);
        return Err(Failure::Other(format!("The secrets to mask are larger than the limit of {limit}")));
    }
    let Some(job) = job.filter(|_| diagnostics.errors.is_empty()) else {
        return Err(Failure::Invalid(checked.errors()));
    };
    Ok(Planned {
        job,
        warnings: checked.warnings(),
        downloads,
        transport: host.transport,
        settings,
        secrets: Secrets::new(checked.diagnostics.secrets),
        arguments: checked.arguments,
        error_output,
        log_file,
    })
}

/// Zero turns a limit off.
fn limit(interval: Option<Interval>) -> Option<Duration> {
    interval.map(|Interval(duration)| duration).filter(|duration| !duration.is_zero())
}
