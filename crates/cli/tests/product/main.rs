//! The engine with its native platform, and the `ocellus` binary, as users meet them.

mod answers;
mod command;
mod conformance;
mod families;
mod host;
mod hub;
mod loading;
mod real_models;
mod server;
mod step_cost;
mod support;
mod tensors;
