//! The hub and its members: connections, health and copies.
