//! The engine with its native platform, and the `ocellus` binary, as users meet them.

mod answers;
mod command;
mod conformance;
mod device;
mod families;
mod gguf;
mod host;
mod hub;
mod loading;
mod memory;
mod packs;
mod parsers;
mod real_models;
mod reuse;
mod sampling;
mod server;
mod step_cost;
mod support;
mod tensors;
