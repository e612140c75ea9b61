//! `ocellus serve`. The engine stays on the main thread and takes jobs from the HTTP thread in order.

mod guard;
mod page;
mod pictures;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ocellus::chat::{ChatChunk, ChatCompletion, ChatRequest};
use ocellus::{Cancel, Engine, ErrorCode, Inspection, PromptReport, Result};
use tokio::sync::{SetOnce, mpsc, oneshot};

use crate::{model, terminal};

/// How long a shutdown waits for clients to take their last bytes.
const GRACE: Duration = Duration::from_secs(2);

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
    /// Let web pages of this origin call the server, such as http://localhost:5173, or * for all; repeat for several
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Fetch pictures from private and loopback addresses too
    #[arg(long)]
    allow_private_urls: bool,
    /// Requests that may wait while one is answered
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    max_queue: u16,
    /// The time for fetching a request's pictures
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = 20)]
    max_fetch_seconds: u16,
}

enum Job {
    Chat(ChatRequest, Cancel, mpsc::UnboundedSender<Update>),
    Prompt(ChatRequest, oneshot::Sender<Result<PromptReport>>),
    /// Wakes the main thread for a shutdown.
    Stop,
}

enum Update {
    Chunk(ChatChunk),
    Done(Result<ChatCompletion>),
}

struct Server {
    /// Set once the model is loaded.
    info: SetOnce<Inspection>,
    stopping: SetOnce<()>,
    /// Stops the answer that is being given.
    current: Mutex<Cancel>,
    /// Stops what the engine does while no request waits.
    idle: Mutex<Cancel>,
    jobs: mpsc::Sender<Job>,
    request_limit: usize,
    guard: guard::Guard,
    fetcher: pictures::Fetcher,
}

impl Server {
    /// A place in the queue. It is taken before a body is read, so that the queue also bounds the bodies in memory.
    fn reserve(&self) -> Result<mpsc::Permit<'_, Job>> {
        let place = self.jobs.try_reserve();
        self.end_idle_time();
        place.map_err(|error| match error {
            mpsc::error::TrySendError::Full(()) => {
                ErrorCode::Busy.with("too many requests are waiting; try again later")
            }
            mpsc::error::TrySendError::Closed(()) => routes::shutting_down(),
        })
    }

    fn stop(&self) {
        _ = self.stopping.set(());
        self.current.lock().unwrap_or_else(PoisonError::into_inner).cancel();
        _ = self.jobs.try_send(Job::Stop);
        self.end_idle_time();
    }

    fn end_idle_time(&self) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).cancel();
    }

    /// Waits for a job, and lets the engine tune its kernels meanwhile.
    async fn next_job(&self, engine: &mut Engine, queue: &mut mpsc::Receiver<Job>) -> Option<Job> {
        let idle = Cancel::default();
        *self.idle.lock().unwrap_or_else(PoisonError::into_inner) = idle.clone();
        // A place that was taken before that line has cancelled the previous idle time, and not this one.
        if self.jobs.capacity() == self.jobs.max_capacity() {
            engine.tune(&idle).await;
        }
        queue.recv().await
    }

    async fn work(&self, engine: &mut Engine, mut queue: mpsc::Receiver<Job>) {
        while let Some(job) = self.next_job(engine, &mut queue).await {
            if let Job::Chat(_, cancel, _) = &job {
                *self.current.lock().unwrap_or_else(PoisonError::into_inner) = cancel.clone();
            }
            match job {
                Job::Chat(request, cancel, updates) if !self.stopping.initialized() => {
                    let stream = request.stream == Some(true);
                    let on_chunk = |chunk| _ = stream && updates.send(Update::Chunk(chunk)).is_ok();
                    let outcome = engine.chat(&request, &cancel, on_chunk).await;
                    let explain = |error| if self.stopping.initialized() { routes::shutting_down() } else { error };
                    _ = updates.send(Update::Done(outcome.map_err(explain)));
                }
                Job::Prompt(request, reply) if !self.stopping.initialized() => {
                    _ = reply.send(engine.preview(&request, true).await)
                }
                _ => return,
            }
        }
    }
}

pub async fn serve(arguments: Arguments) -> Result<()> {
    let Arguments { model, port, host, api_key, allow_origin, allow_private_urls, max_queue, max_fetch_seconds } =
        arguments;
    let failed = |error: std::io::Error| {
        ErrorCode::Io.with(format!("cannot listen on {host} port {port}: {error}; choose another --host or --port"))
    };
    // Bound first, so that a port in use is reported before a long download.
    let listener = TcpListener::bind((host.as_str(), port)).map_err(failed)?;
    let (address, limits) = (listener.local_addr().map_err(failed)?, model.options().limits);
    let (jobs, queue) = mpsc::channel(max_queue.into());
    let allows = move |address: SocketAddr| allow_private_urls || pictures::is_public(address.ip());
    let server = Arc::new(Server {
        info: SetOnce::new(),
        stopping: SetOnce::new(),
        current: Mutex::default(),
        idle: Mutex::default(),
        jobs,
        request_limit: limits.request_bytes.try_into().unwrap_or(usize::MAX),
        guard: guard::Guard { loopback: address.ip().is_loopback(), api_key, origins: allow_origin },
        fetcher: pictures::Fetcher::new(allows, limits, Duration::from_secs(max_fetch_seconds.into())),
    });
    let closed = listen(listener, Arc::clone(&server)).map_err(failed)?;

    let mut engine = model.load().await?;
    let stopper = Arc::clone(&server);
    ctrlc::set_handler(move || stopper.stop())
        .map_err(|error| ErrorCode::Io.with(format!("signals cannot be caught: {error}")))?;
    _ = server.info.set(engine.info().clone());
    terminal::note(&format!("Listening on http://{address}/v1\nA page to chat in is at http://{address}/"));
    server.work(&mut engine, queue).await;
    _ = closed.recv_timeout(GRACE);
    Ok(())
}

/// Starts the HTTP thread. The channel closes when it has ended.
fn listen(listener: TcpListener, server: Arc<Server>) -> std::io::Result<std::sync::mpsc::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let (alive, closed) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let router = routes::router(Arc::clone(&server));
        let stopping = async move { *server.stopping.wait().await };
        _ = runtime.block_on(axum::serve(listener, router).with_graceful_shutdown(stopping).into_future());
        drop(alive);
    });
    Ok(closed)
}
