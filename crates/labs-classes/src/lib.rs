//! The controllers of events, sessions, claims and sets.
