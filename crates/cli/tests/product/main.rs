//! The engine with its native platform, and the `ocellus` binary, as users meet them.

mod adapters;
mod answers;
mod caching;
mod checkpoints;
mod command;
mod conformance;
mod device;
mod families;
mod generation;
mod gguf;
mod host;
mod hub;
mod hub_host;
mod large_pictures;
mod loading;
mod memory;
mod packs;
mod parsers;
mod real_models;
mod reuse;
mod sampling;
mod server;
mod server_load;
mod step_cost;
mod support;
mod tensors;
