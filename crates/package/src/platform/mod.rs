//! All that tensmith asks of its host's system beyond Rust's standard library: to hold signals, and to map code.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod system;

pub use system::{Pages, Signals, import};

/// What pages allow besides reading.
#[derive(Clone, Copy)]
#[cfg_attr(not(unix), expect(dead_code))]
pub enum Permission {
    Read,
    Write,
    Execute,
}
