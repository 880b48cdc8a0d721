//! The definitions: their shape, and what a real API server does with them.

mod outline;
mod server;
