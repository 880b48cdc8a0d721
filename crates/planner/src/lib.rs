//! Decides which job runs where and when, with no I/O and no clock.
