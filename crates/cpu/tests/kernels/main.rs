//! Every kernel against the interpreter, with each instruction set that this processor has.
//!
//! `scripts/test other-processors` runs them on emulated processors too.
#![cfg(not(target_arch = "wasm32"))]

mod attention;
mod batches;
mod case;
mod linear;
mod recurrent;
mod rows;
mod sample;
mod self_test;
mod threads;
