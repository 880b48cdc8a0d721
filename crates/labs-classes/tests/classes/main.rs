//! The controllers on a real API server, under exactly their rights. No garbage collector runs, so none is relied on.

#![allow(clippy::unwrap_used)]

mod booking;
mod claims;
mod events;
mod scene;
mod sessions;
