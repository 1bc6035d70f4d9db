//! Why a request failed, in terms of both protocols.

use hyper::StatusCode;

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Invalid,
    NotFound,
    WrongMethod,
    SlowUpload,
    Conflict,
    TooLarge,
    UnknownEncoding,
    Busy,
    Internal,
    Unavailable,
    Deadline,
}

impl Code {
    /// Its name in metrics, its status in HTTP, and its code in gRPC.
    pub fn describe(self) -> (&'static str, StatusCode, u16) {
        match self {
            Self::Invalid => ("invalid", StatusCode::BAD_REQUEST, 3),
            Self::NotFound => ("not_found", StatusCode::NOT_FOUND, 5),
            Self::WrongMethod => ("invalid", StatusCode::METHOD_NOT_ALLOWED, 12),
            Self::SlowUpload => ("deadline", StatusCode::REQUEST_TIMEOUT, 4),
            Self::Conflict => ("conflict", StatusCode::CONFLICT, 6),
            Self::TooLarge => ("too_large", StatusCode::PAYLOAD_TOO_LARGE, 8),
            Self::UnknownEncoding => ("invalid", StatusCode::UNSUPPORTED_MEDIA_TYPE, 12),
            Self::Busy => ("busy", StatusCode::TOO_MANY_REQUESTS, 8),
            Self::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR, 13),
            Self::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE, 14),
            Self::Deadline => ("deadline", StatusCode::GATEWAY_TIMEOUT, 4),
        }
    }

    pub fn because(self, message: impl Into<String>) -> Fault {
        // It may quote the request, and gRPC carries it in a header.
        const LONGEST: usize = 1000;
        let mut message = message.into();
        if message.len() > LONGEST {
            message = format!("{}...", &message[..message.floor_char_boundary(LONGEST)]);
        }
        Fault { code: self, message }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

impl Fault {
    pub fn of_input(self, name: &str) -> Self {
        self.code.because(format!("input {name:?}: {}", self.message))
    }
}

impl From<tensmith::Error> for Fault {
    fn from(error: tensmith::Error) -> Self {
        let code = match error.kind() {
            tensmith::ErrorKind::Invalid | tensmith::ErrorKind::Unsupported => Code::Invalid,
            tensmith::ErrorKind::Limit => Code::TooLarge,
            _ => Code::Internal,
        };
        code.because(error.to_string())
    }
}

/// Returns a [`Fault`] with this code and message.
macro_rules! refuse {
    ($code:ident, $($text:tt)*) => {
        return Err($crate::fault::Code::$code.because(format!($($text)*)))
    };
}
pub(crate) use refuse;
