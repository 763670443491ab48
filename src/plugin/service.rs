//! The gRPC services, which translate between protobuf and the flavours.

use std::fmt::Write;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status};

use super::msgpack;
use crate::event::{Event, Events};
use crate::flavour::{self, Finding, Flavour};
use crate::limits;
use crate::schema::{Field, Shape, Type, Value};

#[allow(clippy::all, reason = "generated")]
pub mod wire {
    tonic::include_proto!("tfplugin5");
    tonic::include_proto!("plugin");
}

use wire::diagnostic::Severity;
use wire::nested_block::Nesting;

/// Terraform's cost is mostly per message, so lines wait this long for company.
const FLUSH_DELAY: Duration = Duration::from_millis(20);
const MESSAGE_BYTES: usize = 128 * 1024;

type Reply<T> = Result<Response<T>, Status>;

pub struct Provisioner<F> {
    /// Cancels every run: Terraform's `Stop` names none.
    pub stop: CancellationToken,
    pub runs: TaskTracker,
    /// Terraform 0.13 takes a provisioner's warning for a failure.
    pub takes_warnings: bool,
    pub flavour: PhantomData<fn() -> F>,
}

#[tonic::async_trait]
impl<F: Flavour> wire::provisioner_server::Provisioner for Provisioner<F> {
    type ProvisionResourceStream = BoxStream<'static, Result<wire::ProvisionReply, Status>>;

    async fn get_schema(&self, _: Request<wire::Nothing>) -> Reply<wire::SchemaReply> {
        let schema = Some(wire::Schema { block: Some(block(F::fields())) });
        Ok(Response::new(wire::SchemaReply { schema }))
    }

    async fn validate_provisioner_config(
        &self,
        request: Request<wire::ValidateRequest>,
    ) -> Reply<wire::ValidateReply> {
        let findings = match decode::<F>(request.into_inner().config) {
            Ok(config) => flavour::validate::<F>(&config),
            Err(error) => vec![Finding::error(error)],
        };
        Ok(Response::new(wire::ValidateReply { diagnostics: diagnostics(findings) }))
    }

    async fn provision_resource(
        &self,
        request: Request<wire::ProvisionRequest>,
    ) -> Reply<Self::ProvisionResourceStream> {
        let wire::ProvisionRequest { config, connection } = request.into_inner();
        let (events, received) = Events::channel();
        let cancel = self.stop.child_token();
        // Terraform's end drops the stream, and this guard with it.
        let cancel_on_drop = cancel.clone().drop_guard();
        let run = self.runs.spawn(async move {
            match (decode::<F>(config), decode::<F>(connection)) {
                (Ok(config), Ok(connection)) => {
                    flavour::provision::<F>(config, connection, error_folder(), events, cancel).await
                }
                (Err(error), _) | (_, Err(error)) => vec![Finding::error(error)],
            }
        });

        let output = stream::unfold(received, |mut received| async {
            let output = next_message(&mut received).await?;
            Some((wire::ProvisionReply { output, diagnostics: Vec::new() }, received))
        });
        // Any diagnostic ends the stream, so they all come together and last.
        let takes_warnings = self.takes_warnings;
        let verdict = stream::once(async move {
            let mut findings = run.await.unwrap_or_else(|panic| vec![Finding::error(panic)]);
            drop(cancel_on_drop);
            let printed = findings.extract_if(.., |finding| !finding.is_error && !takes_warnings);
            let lines = printed.map(|warning| {
                Event::Notice(format!("Warning: {}", warning.text.replace('\n', ". "))).to_string()
            });
            let lines = wire::ProvisionReply { output: lines.collect(), diagnostics: Vec::new() };
            stream::iter([
                lines,
                wire::ProvisionReply { output: String::new(), diagnostics: diagnostics(findings) },
            ])
        });
        Ok(Response::new(output.chain(verdict.flatten()).map(Ok).boxed()))
    }

    async fn stop(&self, _: Request<wire::Nothing>) -> Reply<wire::Nothing> {
        tracing::info!("asked to stop");
        self.stop.cancel();
        Ok(Response::new(wire::Nothing {}))
    }
}

pub struct Controller {
    pub shutdown: CancellationToken,
}

#[tonic::async_trait]
impl wire::grpc_controller_server::GrpcController for Controller {
    async fn shutdown(&self, _: Request<wire::Empty>) -> Reply<wire::Empty> {
        self.shutdown.cancel();
        Ok(Response::new(wire::Empty {}))
    }
}

/// Holds a call open, so that Terraform keeps the connection through a long apply.
pub struct Stdio;

#[tonic::async_trait]
impl wire::grpc_stdio_server::GrpcStdio for Stdio {
    type StreamStdioStream = stream::Pending<Result<wire::Empty, Status>>;

    async fn stream_stdio(&self, _: Request<wire::Empty>) -> Reply<Self::StreamStdioStream> {
        Ok(Response::new(stream::pending()))
    }
}

/// Under Terraform's data folder, which people keep out of version control.
fn error_folder() -> PathBuf {
    let data_folder = std::env::var_os("TF_DATA_DIR").filter(|folder| !folder.is_empty());
    PathBuf::from(data_folder.unwrap_or(".terraform".into())).join("tfboot").join("errors")
}

async fn next_message(received: &mut mpsc::Receiver<Event>) -> Option<String> {
    let mut message = received.recv().await?.to_string();
    let deadline = Instant::now() + FLUSH_DELAY;
    while message.len() < MESSAGE_BYTES
        && let Ok(Some(event)) = timeout_at(deadline, received.recv()).await
    {
        write!(message, "{event}").expect("a String grows");
    }
    Some(message)
}

fn decode<F: Flavour>(encoded: Option<wire::Encoded>) -> Result<Value> {
    let bytes = encoded.unwrap_or_default().msgpack;
    let decode = || {
        let limit = ByteSize(limits::BLOCK_BYTES);
        ensure!(
            bytes.len() as u64 <= limit.0,
            "they are larger than the limit of {limit}; upload large files with source"
        );
        msgpack::decode(&bytes)
    };
    decode().with_context(|| format!("Cannot read the arguments of provisioner \"{}\"", F::NAME))
}

fn diagnostics(findings: Vec<Finding>) -> Vec<wire::Diagnostic> {
    let diagnostic = |Finding { is_error, text }| {
        let (summary, detail) = text.split_once('\n').unwrap_or((&text, ""));
        let severity = if is_error { Severity::Error } else { Severity::Warning };
        wire::Diagnostic { severity: severity.into(), summary: summary.into(), detail: detail.into() }
    };
    findings.into_iter().map(diagnostic).collect()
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
                    type_json: type_json(&kind).to_string().into(),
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

fn type_json(kind: &Type) -> serde_json::Value {
    match kind {
        Type::Bool => json!("bool"),
        Type::Number => json!("number"),
        Type::String => json!("string"),
        Type::Any => json!("dynamic"),
        Type::List(element) => json!(["list", type_json(element)]),
        Type::Map(element) => json!(["map", type_json(element)]),
    }
}
