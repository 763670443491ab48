//! Runs a planned job on its host.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Planned;
use crate::engine::{Session, StepReport};
use crate::output::{Event, Events, Excerpts, LogFile, Secrets};
use crate::plan::{OutputTarget, Plan};
use crate::schema::Problem;

/// In a warning or an error, the first line is a summary.
#[derive(Default)]
pub struct Outcome {
    /// The steps of every plan that the job ran, in order.
    pub steps: Vec<StepReport>,
    pub warnings: Vec<String>,
    pub failure: Option<Failure>,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// These arguments are wrong, and the host was not touched.
    Invalid(Vec<Problem>),
    Other(String),
}

/// `own_folder` takes the output that an error leaves out, and the claims on downloads' destinations.
pub async fn apply(
    planned: Planned,
    own_folder: PathBuf,
    events: mpsc::Sender<Event>,
    cancel: CancellationToken,
) -> Outcome {
    let Planned { job, downloads, transport, settings, secrets, arguments, error_output, log_file, .. } =
        planned;
    if let Err(error) = downloads.claim(&own_folder.join("downloads"), &transport.host_name()) {
        return Failure::Other(secrets.mask(&format!("{error:#}"))).into();
    }
    let opened = open_logs(log_file.as_deref(), &job.plan(), &secrets);
    let log = match opened {
        Ok(log) => log,
        Err(failure) => return failure.into(),
    };
    let events = Events::new(events, secrets.clone());
    if let Some(log) = &log {
        events.notice(format!("Output is copied to {}", log.path().display())).await;
    }
    let excerpts = Excerpts { mode: error_output, arguments, folder: own_folder.join("errors") };
    let mut session = Session::new(transport.into_dialer(), settings, excerpts, log, events.clone(), cancel);
    let result = job.apply(&mut session).await;
    let result = downloads.run_after(result, &mut session).await;
    Outcome {
        steps: session.close().await,
        warnings: events.take_warnings(),
        failure: result.err().map(|error| Failure::Other(secrets.mask(&format!("{error:#}")))),
    }
}

/// Opens every log before the host is touched, and returns that of the whole run.
fn open_logs(whole: Option<&Path>, plan: &Plan, secrets: &Secrets) -> Result<Option<LogFile>, Failure> {
    let open = |path: &Path| LogFile::open(path).map_err(|error| secrets.mask(&format!("{error:#}")));
    for command in plan.commands() {
        if let OutputTarget::LogFile(path) = &command.output {
            open(path).map_err(|cause| Failure::Other(format!("Cannot keep the client's log\n{cause}")))?;
        }
    }
    let invalid = |message| Failure::Invalid(vec![Problem { path: "log_file".into(), message }]);
    whole.map(open).transpose().map_err(invalid)
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}
