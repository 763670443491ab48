//! The provisioner's gRPC service, which translates between protobuf and the phases.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::connection::SshArgument;
use super::{host, lines, messages};
use crate::base::limits;
use crate::flavour::Registration;
use crate::frontend::cty;
use crate::frontend::goplugin::{Context, WORKERS};
use crate::output::{Event, event_channel};
use crate::provision::{self, Checked, Failure, Outcome, Planned};
use crate::schema::{Arguments, Field, Shape, Value};

#[allow(clippy::all, reason = "generated")]
mod wire {
    tonic::include_proto!("tfplugin5");
}

use wire::diagnostic::Severity;
use wire::nested_block::Nesting;
use wire::provisioner_server::ProvisionerServer;

/// Terraform's cost is mostly per message, so lines wait this long for others to join them.
const FLUSH_DELAY: Duration = Duration::from_millis(20);
const MESSAGE_BYTES: usize = 128 * 1024;

type Reply<T> = Result<Response<T>, Status>;

struct Provisioner {
    flavour: &'static Registration,
    /// Cancels every run: Terraform's `Stop` names none.
    stop: CancellationToken,
    runs: TaskTracker,
    /// Terraform 0.13 takes a provisioner's warning for a failure.
    takes_warnings: bool,
}

pub fn routes(flavour: &'static Registration, context: &Context) -> Routes {
    let provisioner = Provisioner {
        flavour,
        stop: context.shutdown.child_token(),
        runs: context.tasks.clone(),
        // The versions that offer only protocol 5 include all that fail on a warning.
        takes_warnings: context.offered_versions.iter().any(|version| version == "6"),
    };
    // Twice our limit, so that it is our message that users see.
    Routes::new(
        ProvisionerServer::new(provisioner).max_decoding_message_size(2 * limits::BLOCK_BYTES as usize),
    )
}

#[tonic::async_trait]
impl wire::provisioner_server::Provisioner for Provisioner {
    type ProvisionResourceStream = BoxStream<'static, Result<wire::ProvisionReply, Status>>;

    async fn get_schema(&self, _: Request<wire::Nothing>) -> Reply<wire::SchemaReply> {
        let fields = [(self.flavour.fields)(), SshArgument::fields()].concat();
        Ok(Response::new(wire::SchemaReply { schema: Some(wire::Schema { block: Some(block(fields)) }) }))
    }

    async fn validate_provisioner_config(
        &self,
        request: Request<wire::ValidateRequest>,
    ) -> Reply<wire::ValidateReply> {
        let diagnostics = match decode(self.flavour, request.into_inner().config) {
            Ok(config) => validate(self.flavour, config),
            Err(failure) => vec![diagnostic(Severity::Error, &messages::error(self.flavour.name, failure))],
        };
        Ok(Response::new(wire::ValidateReply { diagnostics }))
    }

    async fn provision_resource(
        &self,
        request: Request<wire::ProvisionRequest>,
    ) -> Reply<Self::ProvisionResourceStream> {
        let (events, received) = event_channel();
        let cancel = self.stop.child_token();
        // Terraform's end drops the stream, and this guard with it.
        let cancel_on_drop = cancel.clone().drop_guard();
        let run =
            self.runs.spawn_on(run(self.flavour, request.into_inner(), events, cancel), WORKERS.handle());

        let output = stream::unfold(received, |mut received| async {
            let output = next_message(&mut received).await?;
            Some((wire::ProvisionReply { output, diagnostics: Vec::new() }, received))
        });
        let (name, takes_warnings) = (self.flavour.name, self.takes_warnings);
        let verdict = stream::once(async move {
            let outcome = run.await.unwrap_or_else(|panic| Failure::Other(panic.to_string()).into());
            drop(cancel_on_drop);
            stream::iter(last_replies(name, outcome, takes_warnings))
        });
        Ok(Response::new(output.chain(verdict.flatten()).map(Ok).boxed()))
    }

    async fn stop(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        tracing::info!("asked to stop");
        self.stop.cancel();
        Ok(Response::new(wire::Nothing {}))
    }
}

fn check(flavour: &Registration, config: Value) -> (Checked, SshArgument) {
    let mut checked = provision::check(flavour, config);
    let ssh = checked.decode_more();
    (checked, ssh)
}

fn validate(flavour: &Registration, config: Value) -> Vec<wire::Diagnostic> {
    let block = messages::describe_block(&config);
    let (checked, _) = check(flavour, config);
    let warnings = checked
        .warnings()
        .into_iter()
        .map(|problem| (Severity::Warning, messages::warning(flavour.name, &problem)));
    let errors = Some(checked.errors()).filter(|errors| !errors.is_empty());
    let error =
        errors.map(|errors| (Severity::Error, messages::error(flavour.name, Failure::Invalid(errors))));
    warnings.chain(error).map(|(severity, text)| diagnostic(severity, &format!("{text}\n{block}"))).collect()
}

fn plan(flavour: &Registration, request: wire::ProvisionRequest) -> Result<Planned, Failure> {
    let (mut checked, ssh) = check(flavour, decode(flavour, request.config)?);
    // Validation has shown these.
    checked.diagnostics.warnings.clear();
    let connection = decode(flavour, request.connection)?;
    let host = host::read(checked.needs_host().then_some(&connection), &ssh, &mut checked.diagnostics);
    provision::plan(checked, host)
}

async fn run(
    flavour: &'static Registration,
    request: wire::ProvisionRequest,
    events: mpsc::Sender<Event>,
    cancel: CancellationToken,
) -> Outcome {
    let planning = tokio::task::spawn_blocking(move || plan(flavour, request));
    let planned = match cancel.run_until_cancelled(planning).await {
        Some(Ok(Ok(planned))) => planned,
        Some(Ok(Err(failure))) => return failure.into(),
        Some(Err(panic)) => return Failure::Other(panic.to_string()).into(),
        None => return Failure::Other("Interrupted".into()).into(),
    };
    let warnings: Vec<String> =
        planned.warnings.iter().map(|problem| messages::warning(flavour.name, problem)).collect();
    let mut outcome = provision::apply(planned, own_folder(), events, cancel).await;
    outcome.warnings.splice(..0, warnings);
    for step in &outcome.steps {
        tracing::debug!(
            "step {}: {:?}, exit code {:?}, {} run(s)",
            step.id,
            step.verdict,
            step.exit_code,
            step.runs
        );
    }
    outcome
}

/// Any diagnostic ends the stream, so they all come together and last.
fn last_replies(provisioner: &str, outcome: Outcome, takes_warnings: bool) -> [wire::ProvisionReply; 2] {
    let (mut output, mut diagnostics) = (String::new(), Vec::new());
    for warning in &outcome.warnings {
        if takes_warnings {
            diagnostics.push(diagnostic(Severity::Warning, warning));
        } else {
            lines::append_warning(warning, &mut output);
        }
    }
    diagnostics.extend(
        outcome.failure.map(|failure| diagnostic(Severity::Error, &messages::error(provisioner, failure))),
    );
    [
        wire::ProvisionReply { output, diagnostics: Vec::new() },
        wire::ProvisionReply { output: String::new(), diagnostics },
    ]
}

/// Under Terraform's data folder, which people keep out of version control.
fn own_folder() -> PathBuf {
    let data_folder = std::env::var_os("TF_DATA_DIR").filter(|folder| !folder.is_empty());
    PathBuf::from(data_folder.unwrap_or(".terraform".into())).join("tfboot")
}

async fn next_message(received: &mut mpsc::Receiver<Event>) -> Option<String> {
    let mut message = String::new();
    lines::append(&received.recv().await?, &mut message);
    let deadline = Instant::now() + FLUSH_DELAY;
    while message.len() < MESSAGE_BYTES
        && let Ok(Some(event)) = timeout_at(deadline, received.recv()).await
    {
        lines::append(&event, &mut message);
    }
    Some(message)
}

fn decode(flavour: &Registration, encoded: Option<wire::Encoded>) -> Result<Value, Failure> {
    let bytes = encoded.unwrap_or_default().msgpack;
    let unreadable = |cause| {
        Failure::Other(format!("Cannot read the arguments of provisioner \"{}\": {cause}", flavour.name))
    };
    let limit = ByteSize(limits::BLOCK_BYTES);
    if bytes.len() as u64 > limit.0 {
        return Err(unreadable(format!(
            "they are larger than the limit of {limit}; upload large files with source"
        )));
    }
    cty::decode(&bytes).map_err(|error| unreadable(format!("{error:#}")))
}

/// The first line of the text is the summary.
fn diagnostic(severity: Severity, text: &str) -> wire::Diagnostic {
    let (summary, detail) = text.split_once('\n').unwrap_or((text, ""));
    wire::Diagnostic { severity: severity.into(), summary: summary.into(), detail: detail.into() }
}

fn block(fields: Vec<Field>) -> wire::Block {
    let mut declared = wire::Block::default();
    for Field { name, required, shape, .. } in fields {
        let (nesting, fields) = match shape {
            Shape::Block(fields) => (Nesting::Single, fields),
            Shape::Blocks(fields) => (Nesting::List, fields),
            Shape::Attribute(kind) => {
                declared.attributes.push(wire::Attribute {
                    name: name.into(),
                    type_json: cty::type_json(&kind).to_string().into(),
                    required,
                    optional: !required,
                    // Without this, OpenTofu refuses ephemeral values.
                    write_only: true,
                });
                continue;
            }
        };
        declared.blocks.push(wire::NestedBlock {
            name: name.into(),
            block: Some(block(fields)),
            nesting: nesting.into(),
        });
    }
    declared
}
