//! Holds whole jobs until they fit, then runs them on a cluster with room.
