//! `ocellus serve`. The engine stays on the main thread and takes jobs from the HTTP thread in order.

mod guard;
mod page;
mod routes;

use std::net::TcpListener;
use std::sync::Arc;

use ocellus::chat::{ChatChunk, ChatCompletion, ChatRequest};
use ocellus::{Cancel, ErrorCode, Inspection, PromptReport, Result};
use tokio::sync::{mpsc, oneshot};

use crate::{model, terminal};

/// Requests that may wait while one is answered.
const QUEUE_LENGTH: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// The port; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,
    /// The address to listen on
    #[arg(long, value_name = "H", default_value = "127.0.0.1")]
    host: String,
    /// Require this key as a bearer token
    #[arg(long, value_name = "K", env = "OCELLUS_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
}

enum Job {
    Chat(ChatRequest, Cancel, mpsc::UnboundedSender<Update>),
    Prompt(ChatRequest, oneshot::Sender<Result<PromptReport>>),
}

enum Update {
    Chunk(ChatChunk),
    Done(Result<ChatCompletion>),
}

struct Server {
    info: Inspection,
    jobs: mpsc::Sender<Job>,
    request_limit: usize,
    guard: guard::Guard,
}

impl Server {
    /// A place in the queue. It is taken before a body is read, so that the queue also bounds the bodies in memory.
    fn reserve(&self) -> Result<mpsc::Permit<'_, Job>> {
        self.jobs.try_reserve().map_err(|_| ErrorCode::Busy.with("too many requests are waiting; try again later"))
    }
}

pub async fn serve(arguments: Arguments) -> Result<()> {
    let Arguments { model, port, host, api_key } = arguments;
    let failed = |error: std::io::Error| {
        ErrorCode::Io.with(format!("cannot listen on {host} port {port}: {error}; choose another --host or --port"))
    };
    // Bound first, so that a port in use is reported before a long download.
    let listener = TcpListener::bind((host.as_str(), port)).map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    let mut engine = model.load().await?;

    let (jobs, mut queue) = mpsc::channel(QUEUE_LENGTH);
    let server = Arc::new(Server {
        info: engine.info().clone(),
        jobs,
        request_limit: model.options().limits.request_bytes.try_into().unwrap_or(usize::MAX),
        guard: guard::Guard { loopback: address.ip().is_loopback(), api_key },
    });
    let http = std::thread::spawn(move || {
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes::router(server)).await })
    });
    terminal::note(&format!("Listening on http://{address}/v1"));
    terminal::note(&format!("A page to chat in is at http://{address}/"));

    while let Some(job) = queue.recv().await {
        match job {
            Job::Chat(request, cancel, updates) => {
                let stream = request.stream == Some(true);
                let on_chunk = |chunk| _ = stream && updates.send(Update::Chunk(chunk)).is_ok();
                _ = updates.send(Update::Done(engine.chat(&request, &cancel, on_chunk).await));
            }
            Job::Prompt(request, reply) => _ = reply.send(engine.preview(&request, true).await),
        }
    }
    http.join().unwrap_or_else(|_| Err(std::io::Error::other("the HTTP thread stopped"))).map_err(failed)
}
