//! Runs gRPC services as a go-plugin plugin: the handshake, mutual TLS, and the end of the process.
//!
//! [`main`] gives a [`Context`] to a front end, which returns its services. It adds the [`control`]
//! services, and serves them all to the one client that [`tls`] admits.

mod control;
mod tls;

use std::env;
use std::io::Write;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::*;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::base::os;
use crate::net::Stream;

/// A public constant, by which a plugin knows that Terraform started it.
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// Terraform connects at once, unless it died first.
const CONNECT_DEADLINE: Duration = Duration::from_secs(120);
/// How long runs get to stop their hosts when the plugin must end.
const EXIT_GRACE: Duration = Duration::from_secs(25);
const WORKER_THREADS: usize = 2;

/// The threads for long work. Most starts only fetch the schema, and so never create them.
pub static WORKERS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()
        .expect("threads can start")
});

/// What a plugin's services are given.
pub struct Context {
    /// Cancelled when the plugin must end.
    pub shutdown: CancellationToken,
    /// The work that gets time to stop before the plugin ends.
    pub tasks: TaskTracker,
    /// The protocol versions that the caller offers. We speak 5.
    pub offered_versions: Vec<String>,
}

/// The whole of a plugin's `main`. `name` tells a person who starts it what it is.
pub fn main(name: &str, services: impl FnOnce(&Context) -> Routes) -> ExitCode {
    if env::var("TF_PLUGIN_MAGIC_COOKIE").as_deref() != Ok(MAGIC_COOKIE) {
        eprintln!(
            "This is the {name} plugin of tfboot {}. Terraform and OpenTofu start it.\n\
             To install it, run: tfboot install",
            env!("CARGO_PKG_VERSION"),
        );
        return ExitCode::FAILURE;
    }
    start_trace();
    let runtime = Builder::new_current_thread().enable_all().build();
    let served = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(serve(name, services)));
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Terraform shows what it gets in place of the handshake.
            println!("tfboot: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Terraform puts a plugin's stderr in its own log.
fn start_trace() {
    if ["TF_LOG", "TF_LOG_PROVIDER", "TF_LOG_CORE"]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|level| !level.is_empty()))
    {
        // Ours only: the libraries trace packets, and those hold secrets.
        let ours = Targets::new().with_target("tfboot", Level::TRACE);
        let lines = tracing_subscriber::fmt::layer().without_time().with_writer(std::io::stderr);
        tracing_subscriber::registry().with(lines).with(ours).init();
    }
}

async fn serve(name: &str, services: impl FnOnce(&Context) -> Routes) -> Result<()> {
    let versions = env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default();
    let offered_versions: Vec<String> = versions.split(',').map(str::to_owned).collect();
    ensure!(
        offered_versions.iter().any(|version| version == "5"),
        "Terraform 0.12 or later, or OpenTofu, is needed"
    );
    // Ctrl-C reaches the whole process group. Terraform then calls Stop.
    let _ignored = os::interrupts()?;

    let listener = os::Listener::bind().await?;
    let client = env::var("PLUGIN_CLIENT_CERT").ok().filter(|pem| !pem.is_empty());
    let (acceptor, certificate) = client.as_deref().map(tls::acceptor).transpose()?.unzip();
    let certificate = certificate.map(|der| BASE64_STANDARD_NO_PAD.encode(der)).unwrap_or_default();
    writeln!(std::io::stdout(), "1|5|{}|grpc|{certificate}", listener.address)?;
    tracing::debug!("serving the {name} plugin");

    let context = Context { shutdown: CancellationToken::new(), tasks: TaskTracker::new(), offered_versions };
    let routes = control::add_to(services(&context), context.shutdown.clone());
    let Context { shutdown, tasks, .. } = context;

    // The plugin lives as long as Terraform's one connection.
    let serve_terraform = async {
        let stream = tokio::time::timeout(CONNECT_DEADLINE, accept(&listener, acceptor)).await??;
        let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        // Each run is a stream, and -parallelism has no upper bound.
        server.max_concurrent_streams(None);
        let _ = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
        anyhow::Ok(())
    };
    tokio::select! {
        served = serve_terraform => served?,
        signalled = os::terminated() => signalled?,
        () = shutdown.cancelled() => {}
    }
    shutdown.cancel();
    tasks.close();
    let _ = tokio::time::timeout(EXIT_GRACE, tasks.wait()).await;
    Ok(())
}

/// Waits for the client that holds Terraform's key. Others can neither get in nor keep it out.
async fn accept(listener: &os::Listener, acceptor: Option<TlsAcceptor>) -> Result<Stream> {
    let Some(acceptor) = acceptor else {
        return Ok(Box::new(listener.accept().await?));
    };
    let mut handshakes = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            socket = listener.accept() => drop(handshakes.spawn(acceptor.accept(socket?))),
            Some(handshake) = handshakes.join_next() => match handshake? {
                Ok(stream) => return Ok(Box::new(stream)),
                Err(error) => tracing::warn!("refused a client: {error}"),
            },
        }
    }
}
