//! The HTTP API of labs.
