//! tensmith's errors, as Python's exceptions.

use pyo3::{PyErr, import_exception};
use tensmith::ErrorKind;

import_exception!(tensmith._errors, InvalidError);
import_exception!(tensmith._errors, UnsupportedError);
import_exception!(tensmith._errors, LimitError);
import_exception!(tensmith._errors, InternalError);

pub fn exception(error: tensmith::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Invalid => InvalidError::new_err(message),
        ErrorKind::Unsupported => UnsupportedError::new_err(message),
        ErrorKind::Limit => LimitError::new_err(message),
        _ => InternalError::new_err(message),
    }
}
