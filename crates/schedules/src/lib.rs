//! Runs backups, SQL and Jobs on a calendar, once a slot.
