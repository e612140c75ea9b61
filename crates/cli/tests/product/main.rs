//! The engine with its native platform, and the `ocellus` binary, as users meet them.

mod answers;
mod command;
mod conformance;
mod host;
mod loading;
mod real_models;
mod server;
mod support;
