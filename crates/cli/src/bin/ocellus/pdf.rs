//! Rendering PDF files in a process of their own.
//!
//! A small file can make a renderer take any amount of memory or time, and only a process can be held to limits.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use ocellus_engine::{ErrorCode, Result};
use ocellus_pdf::{Fault, Outcome, Room};

/// The name of the command that does it.
pub const COMMAND: &str = "render-pdf";
const MOST_BYTES: u64 = 2 << 30;
/// The time for one page. It is a hundred times what a page of text takes.
const PAGE_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    pages: u64,
    pixels: u64,
}

/// Renders standard input, and writes the outcome.
pub fn execute(Arguments { pages, pixels }: Arguments) -> Result<()> {
    // Other systems do not enforce such a limit.
    #[cfg(target_os = "linux")]
    // SAFETY: It is given a valid structure.
    unsafe {
        libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: MOST_BYTES, rlim_max: MOST_BYTES });
    }
    let failed = |error: io::Error| ErrorCode::Io.with(error.to_string());
    let mut file = Vec::new();
    io::stdin().read_to_end(&mut file).map_err(failed)?;

    let (page_begins, pages_begun) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        while pages_begun.recv_timeout(PAGE_TIME).is_ok() {}
        std::process::exit(1);
    });
    let outcome: Outcome = ocellus_pdf::render(file, Room { pages, pixels }, &|| page_begins.send(()).is_ok());
    // The watchdog would end the process before the outcome is written.
    std::mem::forget(page_begins);
    io::stdout()
        .write_all(&rmp_serde::to_vec(&outcome).unwrap_or_default())
        .and_then(|()| io::stdout().flush())
        .map_err(failed)
}

/// Has that command render a file. It blocks.
pub fn render(file: Vec<u8>, room: Room, goes_on: &dyn Fn() -> bool) -> Outcome {
    let output = output_for(file, room, goes_on)
        .map_err(|error| Fault::Unreadable(format!("is a PDF document, and its renderer cannot be run: {error}")))?;
    rmp_serde::from_slice(&output).unwrap_or_else(|_| {
        let limits = format!("{} GiB of memory and {} seconds a page", MOST_BYTES >> 30, PAGE_TIME.as_secs());
        Err(Fault::Unreadable(format!("is a PDF document that is damaged, or cannot be rendered within {limits}")))
    })
}

fn output_for(file: Vec<u8>, room: Room, goes_on: &dyn Fn() -> bool) -> io::Result<Vec<u8>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([COMMAND, &room.pages.to_string(), &room.pixels.to_string()]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut input, mut output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let exchange = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        // If either fails, the output is incomplete, and says so.
        _ = input.write_all(&file);
        drop(input);
        _ = output.read_to_end(&mut bytes);
        bytes
    });
    while !exchange.is_finished() && goes_on() {
        std::thread::sleep(Duration::from_millis(5));
    }
    _ = child.kill();
    child.wait()?;
    Ok(exchange.join().unwrap_or_default())
}
