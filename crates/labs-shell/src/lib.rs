//! Terminals, web services, desktops and task checks on lab machines.
