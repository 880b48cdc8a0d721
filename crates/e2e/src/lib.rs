//! Tests and benchmarks of the whole product on a sandbox.
