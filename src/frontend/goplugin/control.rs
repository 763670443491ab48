//! The services that go-plugin expects of every plugin.

use futures_util::stream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

#[allow(clippy::all, reason = "generated")]
mod wire {
    tonic::include_proto!("plugin");
}

type Reply<T> = Result<Response<T>, Status>;

pub fn add_to(routes: Routes, shutdown: CancellationToken) -> Routes {
    routes
        .add_service(wire::grpc_stdio_server::GrpcStdioServer::new(Stdio))
        .add_service(wire::grpc_controller_server::GrpcControllerServer::new(Controller { shutdown }))
}

struct Controller {
    shutdown: CancellationToken,
}

#[tonic::async_trait]
impl wire::grpc_controller_server::GrpcController for Controller {
    async fn shutdown(&self, _: Request<wire::Empty>) -> Reply<wire::Empty> {
        self.shutdown.cancel();
        Ok(Response::new(wire::Empty {}))
    }
}

/// Holds a call open, so that Terraform keeps the connection through a long apply.
struct Stdio;

#[tonic::async_trait]
impl wire::grpc_stdio_server::GrpcStdio for Stdio {
    type StreamStdioStream = stream::Pending<Result<wire::Empty, Status>>;

    async fn stream_stdio(&self, _: Request<wire::Empty>) -> Reply<Self::StreamStdioStream> {
        Ok(Response::new(stream::pending()))
    }
}
