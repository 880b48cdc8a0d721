//! The runtime against a real API server. Tests that overlap in time share one, each in a namespace of its own.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail the test")]

mod connection;
mod election;
mod reporting;
mod scene;
mod watches;
mod webhooks;
