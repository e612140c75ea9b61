//! The CPU's kernels as a WebAssembly module. Each thread has an instance, and all share one memory.
//!
//! `scripts/build-kernels` builds it, and `npm/src/cpu` runs it. Of the standard library it uses only what a panic needs,
//! since that is built without atomics.
#![cfg(target_arch = "wasm32")]

use std::sync::atomic::AtomicU32;

use ocellus_cpu_kernels::{Board, Job, Parking};

static BOARD: Board = Board::new();

// The instructions that wait and wake are not stable in Rust.
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    safe fn wait(word: &AtomicU32, seen: u32);
    safe fn wake(word: &AtomicU32);
    safe fn now() -> f64;
}

struct Atomics;

impl Parking for Atomics {
    // WebAssembly has no instruction that pauses, so a look takes about two nanoseconds.
    const SPINS: u32 = 150_000;

    fn wait(word: &AtomicU32, seen: u32) {
        wait(word, seen);
    }

    fn wake(word: &AtomicU32) {
        wake(word);
    }
}

/// Gives how many tiles are done by the deadline, or -1 if a helper has failed.
///
/// # Safety
/// As for [`Board::lead`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lead(job: &Job, deadline: f64) -> f64 {
    // SAFETY: The caller promises the same.
    unsafe { BOARD.lead::<Atomics>(*job, &mut || now() < deadline) }.map_or(-1.0, |tiles| tiles as f64)
}

/// Returns once the helpers are dismissed.
///
/// # Safety
/// As for [`Board::help`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn help(number: usize) {
    // SAFETY: The caller promises the same.
    unsafe { BOARD.help::<Atomics>(number) }
}

/// Follows a trap in [`help`].
#[unsafe(export_name = "giveUp")]
pub extern "C" fn give_up() {
    BOARD.give_up::<Atomics>();
}

/// Ends the helpers.
#[unsafe(no_mangle)]
pub extern "C" fn dismiss() {
    BOARD.dismiss::<Atomics>();
}
