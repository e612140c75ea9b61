//! `ocellus serve`. The engines stay on the main thread, and take jobs from the HTTP thread.

mod answers;
mod bodies;
mod budget;
mod catalog;
mod connections;
mod guard;
mod log;
mod page;
mod queue;
mod residents;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use ocellus_engine::chat::{Detail, Responses};
use ocellus_engine::{ErrorCode, Result, parse_size};
use tokio::sync::{Mutex, SetOnce};

use crate::fetcher::{Fetcher, is_public};
use crate::question::DetailArgument;
use crate::{model, terminal};

#[derive(clap::Args)]
#[command(after_help = "NAME=MODEL gives a model its name. --memory-budget is for all models together.")]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// Further models. With several, a request's `model` chooses, and each is loaded on its first use
    #[arg(value_name = "MODELS")]
    others: Vec<String>,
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
    /// Let clients call a loopback address by this name too, such as host.docker.internal; repeat for several
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    #[command(flatten)]
    detail: DetailArgument,
    /// Fetch pictures from private and loopback addresses too
    #[arg(long)]
    allow_private_urls: bool,
    /// Requests that may wait while others are answered
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    max_queue: u16,
    /// Memory for all that waits: bodies, requests, their pictures, and answers that are not yet read
    #[arg(long, value_name = "SIZE", help_heading = "Limits", value_parser = parse_size, default_value = "512MiB")]
    max_waiting_bytes: u64,
    /// The time for fetching a request's pictures
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = 20)]
    max_fetch_seconds: u16,
}

struct Server {
    catalog: catalog::Catalog,
    /// Set once a lone model is loaded, and at once if there are several.
    ready: SetOnce<()>,
    /// One prompt at a time is shown beside a busy engine.
    spare: Arc<Mutex<()>>,
    log: log::Log,
    queue: queue::Queue,
    budget: budget::Budget,
    request_limit: usize,
    guard: guard::Guard,
    fetcher: Fetcher,
    /// For pictures that name none.
    detail: Detail,
    responses: Responses,
}

pub async fn serve(arguments: Arguments) -> Result<()> {
    let Arguments { model, port, host, api_key, allow_origin, allow_host, allow_private_urls, .. } = arguments;
    let failed = |error: std::io::Error| {
        ErrorCode::Io.with(format!("cannot listen on {host} port {port}: {error}; choose another --host or --port"))
    };
    // Bound first, so that a port in use is reported before a long download.
    let listener = TcpListener::bind((host.as_str(), port)).map_err(failed)?;
    let (address, limits) = (listener.local_addr().map_err(failed)?, model.options().limits);
    let (queue, jobs) = queue::Queue::new(arguments.max_queue.into());
    let allows = move |address: SocketAddr| allow_private_urls || is_public(address.ip());
    let server = Arc::new(Server {
        catalog: catalog::Catalog::new(&model, &arguments.others)?,
        ready: SetOnce::new(),
        spare: Arc::default(),
        log: log::Log::start(),
        queue,
        budget: budget::Budget::new(arguments.max_waiting_bytes.try_into().unwrap_or(usize::MAX)),
        request_limit: limits.request_bytes.try_into().unwrap_or(usize::MAX),
        guard: guard::Guard { loopback: address.ip().is_loopback(), api_key, origins: allow_origin, hosts: allow_host },
        detail: arguments.detail.get(),
        responses: Responses::default(),
        fetcher: Fetcher::new(allows, limits, Duration::from_secs(arguments.max_fetch_seconds.into())),
    });
    let closed = connections::listen(listener, Arc::clone(&server)).map_err(failed)?;

    let residents = residents::Residents::new(&server.catalog);
    if arguments.others.is_empty() {
        residents.engine(0).await?;
    }
    _ = server.ready.set(());
    terminal::note(&format!("Listening on http://{address}/v1\nA page to chat in is at http://{address}/"));
    server.queue.work(&residents, jobs).await;
    _ = closed.recv();
    Ok(())
}
