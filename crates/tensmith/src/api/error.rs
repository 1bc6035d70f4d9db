//! The error of the public API.

use std::fmt;

use crate::failure::Failure;

/// The result of all that can fail in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong. Its text names the node, the shapes or values seen, and often a next step.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model, a package, an option or an input is wrong, or a file cannot be read or written.
    Invalid,
    /// It is valid, but tensmith or this host cannot handle it.
    Unsupported,
    /// It is past a limit, or the system has no more memory or threads.
    Limit,
    /// A bug in tensmith.
    Internal,
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(failure: impl Into<Failure>) -> Self {
        let Failure { kind, message, .. } = failure.into();
        let kind = match kind {
            tensmith_ir::ErrorKind::Invalid => ErrorKind::Invalid,
            tensmith_ir::ErrorKind::Unsupported => ErrorKind::Unsupported,
            tensmith_ir::ErrorKind::Limit => ErrorKind::Limit,
            tensmith_ir::ErrorKind::Internal => ErrorKind::Internal,
        };
        Self { kind, message }
    }

    pub(super) fn unsupported(message: String) -> Self {
        Self { kind: ErrorKind::Unsupported, message }
    }

    pub(super) fn invalid(message: String) -> Self {
        Self { kind: ErrorKind::Invalid, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
