//! Between numpy's arrays and tensors. Inputs are read in place, and outputs are copied once.

#![allow(unsafe_code)]

use std::{ptr, slice};

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;
use tensmith::{ElementType, Tensor};

use crate::errors::exception;

/// Giving up the GIL can cost a wait for another thread's turn, which a smaller copy is not worth.
const LARGE_COPY_BYTES: usize = 1 << 20;

/// An array as `_arrays.py` hands it over: the name of its type, its shape, and its elements in one axis.
pub struct Given {
    element_type: ElementType,
    shape: Vec<usize>,
    elements: Elements,
}

enum Elements {
    Numbers(PyUntypedBuffer),
    Strings(Vec<PyBackedStr>),
}

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (name, shape, elements): (PyBackedStr, _, Bound<'_, PyAny>) = object.extract()?;
        let element_type = name.parse().map_err(exception)?;
        let elements = match element_type {
            ElementType::String => Elements::Strings(elements.extract()?),
            _ => Elements::Numbers(contiguous(&elements)?),
        };
        Ok(Self { element_type, shape, elements })
    }
}

impl Given {
    fn tensor(&self) -> tensmith::Result<Tensor<'_>> {
        let buffer = match &self.elements {
            Elements::Numbers(buffer) => buffer,
            Elements::Strings(strings) => return Tensor::from_strings(&self.shape, strings),
        };
        let bytes = match buffer.len_bytes() {
            0 => &[],
            // SAFETY: the buffer is contiguous, and its owner keeps it in place until it is released. That no other
            // thread writes to it meanwhile is the caller's duty, as with any function of numpy's that drops the GIL.
            length => unsafe { slice::from_raw_parts(buffer.buf_ptr().cast(), length) },
        };
        Tensor::from_bytes(self.element_type, &self.shape, bytes)
    }
}

fn contiguous(array: &Bound<'_, PyAny>) -> PyResult<PyUntypedBuffer> {
    let buffer = PyUntypedBuffer::get(array)?;
    if buffer.is_c_contiguous() { Ok(buffer) } else { Err(PyBufferError::new_err("it is not contiguous")) }
}

pub fn tensors(arrays: &[Given]) -> PyResult<Vec<Tensor<'_>>> {
    arrays.iter().map(|array| array.tensor().map_err(exception)).collect()
}

pub fn arrays<'py>(py: Python<'py>, tensors: &[Tensor<'_>]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    tensors.iter().map(|tensor| array(py, tensor)).collect()
}

fn array<'py>(py: Python<'py>, tensor: &Tensor<'_>) -> PyResult<Bound<'py, PyAny>> {
    static ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (shape, bytes) = (tensor.shape(), tensor.bytes());
    if tensor.element_type() == ElementType::String {
        let strings = tensor.strings().map_err(exception)?;
        return ARRAY.import(py, "numpy", "array")?.call1((strings, "O"))?.call_method1("reshape", (shape,));
    }
    let array = EMPTY.import(py, "numpy", "empty")?.call1((shape, tensor.element_type().to_string()))?;
    // A buffer must have an axis.
    let buffer =
        if shape.is_empty() { contiguous(&array.call_method0("ravel")?) } else { contiguous(&array) }?;
    if buffer.readonly() || buffer.len_bytes() != bytes.len() {
        return Err(PyBufferError::new_err("numpy.empty has given an array that does not fit"));
    }
    // SAFETY: the buffer is writable, contiguous and of this length, and nothing else knows of its array yet.
    let copy = || unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.buf_ptr().cast(), bytes.len()) };
    if bytes.len() < LARGE_COPY_BYTES {
        copy()
    } else {
        py.detach(copy)
    }
    Ok(array)
}
