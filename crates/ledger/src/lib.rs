//! The running planner, fed by the fleet.
