//! The API against a real API server, under exactly the rights that it declares. No controller runs.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

mod accounts;
mod classes;
mod classroom;
mod client;
mod content;
mod hobbyfarm;
mod limits;
mod permissions;
mod scene;
mod settings;
