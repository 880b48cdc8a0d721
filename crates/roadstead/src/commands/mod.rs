//! The commands, one a module. Each has its arguments and a `run`, and none calls another.

pub mod cancel;
pub mod cluster;
pub mod compat;
pub mod crds;
#[cfg(feature = "sandbox")]
pub mod demo;
pub mod jobs;
pub mod logs;
pub mod quota;
pub mod rbac;
#[cfg(feature = "sandbox")]
pub mod sandbox;
pub mod submit;
pub mod why;

/// Reads the value of a flag such as `--env KEY=VALUE`.
fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
