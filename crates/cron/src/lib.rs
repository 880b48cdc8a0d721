//! Calendar expressions, and the times at which they fire.
