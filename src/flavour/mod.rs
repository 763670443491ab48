//! The provisioners: each turns its arguments into plans and has a session run them.

pub mod bootstrap;
pub mod chef;
mod options;
pub mod reference;
mod scripts;

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

pub use options::RunOptions;

use crate::engine::{Session, Settings};
use crate::event::Events;
use crate::limits;
use crate::local;
use crate::output::{Excerpts, LogFile, Masker};
use crate::schema::{Arguments, Problem, Review, Value};
use crate::transport::{self, ConnectionBlock, Dialer, Platform};

/// A provisioner, as its decoded arguments.
pub trait Flavour: Arguments + Send + 'static {
    /// The word after `provisioner` in HCL.
    const NAME: &'static str;
    /// What is left to do once everything local has been read and checked.
    type Job: Send;

    fn options(&self) -> &RunOptions;

    /// Whether the job connects to the host at all.
    fn needs_host(&self) -> bool {
        true
    }

    /// The host's platform, where an argument overrides the connection's.
    fn platform(&self) -> Option<Platform> {
        None
    }

    /// Finds the mistakes that show in the known arguments alone. It touches no file.
    fn check(&self, review: &mut Review);

    /// Reads files and renders templates. It is `None` only if there are problems.
    fn prepare(&self, target: &Target, review: &mut Review) -> Option<Self::Job>;

    fn provision(job: Self::Job, session: &mut Session) -> impl Future<Output = Result<()>> + Send;
}

/// What a flavour knows of the host before connecting.
pub struct Target {
    pub platform: Platform,
    /// Whether the login has all the rights that it can get. On Windows there is no sudo.
    pub is_root: bool,
    /// The variables of `secret_environment`.
    pub secret_environment: Vec<(String, String)>,
}

/// A message for the end of a run. Its first line is a summary.
#[derive(Debug, PartialEq)]
pub struct Finding {
    pub is_error: bool,
    pub text: String,
}

impl Finding {
    pub fn error(text: impl fmt::Display) -> Self {
        Self { is_error: true, text: format!("{text:#}") }
    }
}

/// Checks what can be checked while values are unknown and files may not exist yet.
pub fn validate<F: Flavour>(config: &Value) -> Vec<Finding> {
    let mut review = Review::default();
    let flavour = F::decode_fields(config, &mut review);
    flavour.check(&mut review);
    // Terraform shows these with no file and no line.
    let block = format!("\n{}", describe_block(config));
    let warnings = review.warnings.iter().map(|warning| Finding {
        is_error: false,
        text: format!("Check the arguments of provisioner \"{}\"\n  {warning}", F::NAME),
    });
    let findings = warnings.chain(findings::<F>(&review.problems, &review.secrets));
    findings.map(|finding| Finding { text: finding.text + &block, ..finding }).collect()
}

/// Tells a block from others by what is unlikely to be secret: a name or a path, and what it sets.
fn describe_block(config: &Value) -> String {
    let first = |list: &Value| match list {
        Value::List(items) => items.first().cloned().unwrap_or_default(),
        _ => Value::Null,
    };
    let (file, script, entry) =
        (first(config.member("file")), first(config.member("scripts")), first(config.member("inline")));
    let program =
        entry.as_text().and_then(|text| text.split_whitespace().next()).filter(|word| !word.contains('='));
    let landmarks = [
        ("whose node_name is", config.member("node_name").as_text()),
        ("that runs", config.member("script").as_text().or(script.as_text())),
        ("whose inline starts with", program),
        ("that uploads", file.member("destination").as_text()),
    ];
    let landmark = landmarks.into_iter().find_map(|(words, text)| Some(format!("{words} {:?}, and ", text?)));
    let Value::Map(members) = config else {
        return String::new();
    };
    let is_set = |value: &Value| *value != Value::Null && *value != Value::List(Vec::new());
    let set: Vec<&str> =
        members.iter().filter(|(_, value)| is_set(value)).map(|(name, _)| name.as_str()).collect();
    format!("This is the block {}that sets {}.", landmark.unwrap_or_default(), set.join(", "))
}

/// Provisions one host, and returns the warnings and errors with every secret masked. The output
/// that an error leaves out is saved in `error_folder`.
pub async fn provision<F: Flavour>(
    config: Value,
    connection: Value,
    error_folder: PathBuf,
    events: Events,
    cancel: CancellationToken,
) -> Vec<Finding> {
    let preparing = tokio::task::spawn_blocking(move || prepare::<F>(config, &connection, error_folder));
    let Prepared { job, dialer, settings, masker, excerpts, warnings } =
        match cancel.run_until_cancelled(preparing).await {
            Some(Ok(Ok(prepared))) => prepared,
            Some(Ok(Err(problems))) => return problems,
            Some(Err(panic)) => return vec![Finding::error(panic)],
            None => return vec![Finding::error("Interrupted")],
        };
    let events = events.masked_by(masker.clone());
    for warning in warnings {
        events.warn(format!("Check the arguments of provisioner \"{}\"\n  {warning}", F::NAME));
    }
    if let Some(log) = &settings.log {
        events.notice(format!("Output is copied to {}", log.path().display())).await;
    }
    let mut session = Session::new(dialer, settings, masker.clone(), excerpts, events.clone(), cancel);
    let result = F::provision(job, &mut session).await;
    session.close().await;

    let warnings = events.take_warnings().into_iter().map(|text| Finding { is_error: false, text });
    let findings = warnings.chain(result.err().map(Finding::error));
    findings.map(|finding| Finding { text: masker.mask(&finding.text).into(), ..finding }).collect()
}

struct Prepared<Job> {
    job: Job,
    dialer: Dialer,
    settings: Settings,
    masker: Masker,
    excerpts: Excerpts,
    warnings: Vec<Problem>,
}

/// Finds every problem that can be known before connecting.
fn prepare<F: Flavour>(
    config: Value,
    connection: &Value,
    error_folder: PathBuf,
) -> Result<Prepared<F::Job>, Vec<Finding>> {
    let mut review = Review::default();
    let flavour = F::decode_fields(&config, &mut review);
    flavour.check(&mut review);
    // Validation has shown these.
    review.warnings.clear();
    let options = flavour.options();
    let block = match connection {
        _ if !flavour.needs_host() => ConnectionBlock::default(),
        Value::Null => {
            review.report(
                "connection",
                "is missing; add a connection block to the resource or the provisioner",
            );
            ConnectionBlock::default()
        }
        _ => review.within("connection", |review| ConnectionBlock::decode_fields(connection, review)),
    };
    let dialer = transport::prepare(&block, &options.ssh, &mut review);
    let platform = flavour.platform().unwrap_or(block.platform());
    if platform == Platform::Windows && options.pty {
        review.report("pty", "is not available on Windows");
    }
    let target = Target {
        platform,
        is_root: platform == Platform::Windows || block.login_user() == "root",
        secret_environment: options.secret_environment(&mut review),
    };
    let job = flavour.prepare(&target, &mut review);
    let settings = Settings {
        platform: target.platform,
        has_login_shell: block.is_ssh(),
        sudo_password: options.sudo_password.clone().or(block.password.clone()),
        pty: options.pty,
        staging_folder: block.staging_folder(),
        run_timeout: options.run_timeout.map(|limit| limit.0).filter(|limit| !limit.is_zero()),
        idle_timeout: options.idle_timeout.map(|limit| limit.0).filter(|limit| !limit.is_zero()),
        log: options
            .log_file
            .as_ref()
            .and_then(|path| review.check("log_file", LogFile::open(&local::expand(path)))),
    };
    if review.secrets.iter().map(|secret| secret.len() as u64).sum::<u64>() > limits::SECRET_BYTES {
        let limit = ByteSize(limits::SECRET_BYTES);
        return Err(vec![Finding::error(format!(
            "The secrets to mask are larger than the limit of {limit}"
        ))]);
    }
    match job.filter(|_| review.problems.is_empty()) {
        Some(job) => {
            let excerpts = Excerpts { mode: options.error_output, arguments: config, folder: error_folder };
            let masker = Masker::new(&review.secrets);
            Ok(Prepared { job, dialer, settings, masker, excerpts, warnings: review.warnings })
        }
        None => Err(findings::<F>(&review.problems, &review.secrets)),
    }
}

/// One finding for all the problems, since Terraform joins a provisioner's errors into one.
fn findings<F: Flavour>(problems: &[Problem], secrets: &[String]) -> Vec<Finding> {
    if problems.is_empty() {
        return Vec::new();
    }
    let lines: String = problems.iter().map(|problem| format!("\n  {problem}")).collect();
    let text = format!("Invalid arguments for provisioner \"{}\"{lines}", F::NAME);
    vec![Finding::error(Masker::new(secrets).mask(&text))]
}
