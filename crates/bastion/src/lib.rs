//! SSH access that expires.
