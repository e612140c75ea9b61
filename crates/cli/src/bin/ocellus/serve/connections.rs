//! The HTTP thread: it takes connections, drops those that stall, and ends the process on a signal.

use std::io;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_io_timeout::TimeoutStream;

use super::{Server, routes};

/// For a request's headers, and so for a connection that sends nothing.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// How long a client may take no byte of its answer.
const WRITE_TIME: Duration = Duration::from_secs(30);
/// Bounds what a connection buffers, and with that a request's headers.
const BUFFER_BYTES: usize = 64 << 10;
/// How long a shutdown waits for clients to take their last bytes, and then for the engine.
const GRACE: Duration = Duration::from_secs(2);

/// Starts the thread. The channel closes when the last connection has.
pub fn listen(listener: std::net::TcpListener, server: Arc<Server>) -> io::Result<mpsc::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let (listener, signal) = {
        let _entered = runtime.enter();
        (TcpListener::from_std(listener)?, signal()?)
    };
    let (alive, closed) = mpsc::channel();
    std::thread::spawn(move || {
        runtime.block_on(async {
            let open = accept_until(signal, listener, &server).await;
            server.queue.stop();
            _ = tokio::time::timeout(GRACE, open.shutdown()).await;
        });
        drop(alive);
        // The main thread ends the process, unless it is loading the model, or busy with work that cannot be stopped.
        if server.ready.initialized() {
            std::thread::sleep(GRACE);
        }
        // SAFETY: `_exit` has no precondition. Unlike `exit`, it runs no destructor under the driver's threads.
        unsafe { libc::_exit(0) }
    });
    Ok(closed)
}

#[cfg(unix)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move { _ = select(pin!(interrupt.recv()), pin!(terminate.recv())).await })
}

#[cfg(windows)]
fn signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

/// Returns the connections that are still open.
async fn accept_until(
    signal: impl Future<Output = ()>,
    listener: TcpListener,
    server: &Arc<Server>,
) -> GracefulShutdown {
    let (mut signal, open, mut http) = (pin!(signal), GracefulShutdown::new(), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(BUFFER_BYTES);
    let service = TowerToHyperService::new(routes::router(Arc::clone(server)));
    while let Either::Right((accepted, _)) = select(&mut signal, pin!(listener.accept())).await {
        let Ok((socket, _)) = accepted else {
            // The process has no descriptor left, until a connection ends or is dropped.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        // A stream's events are small, and each is wanted at once.
        _ = socket.set_nodelay(true);
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(WRITE_TIME));
        tokio::spawn(open.watch(http.serve_connection(TokioIo::new(Box::pin(socket)), service.clone())));
    }
    open
}
