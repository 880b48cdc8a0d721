//! The custom resources that Roadstead serves.
