//! A neural network that tensmith has compiled into this program: [`Model::load`], [`Model::instantiate`], and then
//! [`Instance::run`].

use ::std::ffi::{CStr, c_char};
use ::std::{fmt, ptr, slice, str};

/// The C API, as `model.h` describes it.
mod ffi {
    use ::std::ffi::{c_char, c_void};

    pub type Handle = *mut c_void;

    #[repr(C)]
    pub struct Tensor {
        pub code: usize,
        pub rank: usize,
        pub dims: *const usize,
        pub data: *const c_void,
        pub bytes: usize,
    }

    #[repr(C)]
    pub struct InstanceOptions {
        pub size: usize,
        pub threads: usize,
        pub callbacks: [usize; 5],
    }

    pub trait Coded {
        /// The element type's number.
        const CODE: usize;
    }

    #[link(name = "$object", kind = "static", modifiers = "-bundle,+verbatim")]
    unsafe extern "C" {
        #[link_name = "$prefix_status_text"]
        pub fn status_text(status: i32) -> *const c_char;
        #[link_name = "$prefix_load"]
        pub fn load(path: *const c_char, options: *const c_void, weights: *mut Handle) -> i32;
        #[link_name = "$prefix_unload"]
        pub fn unload(weights: Handle);
        #[link_name = "$prefix_create"]
        pub fn create(weights: Handle, options: *const InstanceOptions, instance: *mut Handle) -> i32;
        #[link_name = "$prefix_run"]
        pub fn run(instance: Handle, inputs: *const Tensor, count: usize) -> i32;
        #[link_name = "$prefix_output"]
        pub fn output(instance: Handle, index: usize) -> *const Tensor;
        #[link_name = "$prefix_message"]
        pub fn message(instance: Handle) -> *const c_char;
        #[link_name = "$prefix_reset"]
        pub fn reset(instance: Handle) -> i32;
        #[link_name = "$prefix_save_state"]
        pub fn save_state(instance: Handle, state: *mut *const Tensor) -> i32;
        #[link_name = "$prefix_restore_state"]
        pub fn restore_state(instance: Handle, state: *const Tensor, count: usize) -> i32;
        #[link_name = "$prefix_destroy"]
        pub fn destroy(instance: Handle);
    }
}

/// The bits of a number in IEEE half precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

/// A byte of text. A tensor of strings has one more axis, along which each runs up to a zero or to the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Utf8(pub u8);

impl Utf8 {
    /// The length of that axis for these strings, and the tensor's values. No string may hold U+0000.
    pub fn pad(strings: &[impl AsRef<str>]) -> Result<(usize, Vec<Self>), Error> {
        let strings = || strings.iter().map(AsRef::as_ref);
        if strings().any(|text| text.contains('\0')) {
            return Err(Error("a string holds U+0000".into()));
        }
        let width = strings().map(str::len).fold(1, usize::max);
        let bytes = strings().flat_map(|text| text.bytes().chain(::std::iter::repeat(0)).take(width));
        Ok((width, bytes.map(Self).collect()))
    }
}

macro_rules! codes {
    ($($element:ty = $code:literal),+) => {
        $(impl ffi::Coded for $element {
            const CODE: usize = $code;
        })+
    };
}

codes!(f32 = 1, u8 = 2, i8 = 3, u16 = 4, i16 = 5, i32 = 6, i64 = 7);
codes!(Utf8 = 8, bool = 9, F16 = 10, f64 = 11, u32 = 12, u64 = 13);

/// Borrowed elements and their shape. A run checks that the two agree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tensor<'a, T, const RANK: usize> {
    /// The length of each axis.
    pub shape: [usize; RANK],
    /// The elements, in row-major order.
    pub values: &'a [T],
}

impl<T: ffi::Coded, const RANK: usize> Tensor<'_, T, RANK> {
    fn raw(&self) -> ffi::Tensor {
        let (data, bytes) = (self.values.as_ptr().cast(), size_of_val(self.values));
        ffi::Tensor { code: T::CODE, rank: RANK, dims: self.shape.as_ptr(), data, bytes }
    }

    /// The library must have filled `raw` with this type and rank, and must leave it alone while the result lasts.
    unsafe fn read(raw: *const ffi::Tensor) -> Self {
        // SAFETY: such a tensor has its dims, and aligned data unless it is empty.
        unsafe {
            let ffi::Tensor { dims, data, bytes, .. } = *raw;
            let values =
                if bytes == 0 { &[] } else { slice::from_raw_parts(data.cast(), bytes / size_of::<T>()) };
            Self { shape: ::std::array::from_fn(|axis| *dims.add(axis)), values }
        }
    }
}

impl<'a, const RANK: usize> Tensor<'a, Utf8, RANK> {
    /// Its strings, in row-major order. It is an error if one is not UTF-8.
    pub fn strings(&self) -> Result<Vec<&'a str>, Error> {
        // SAFETY: `Utf8` is a transparent byte.
        let bytes: &[u8] = unsafe { slice::from_raw_parts(self.values.as_ptr().cast(), self.values.len()) };
        let text = |padded: &'a [u8]| {
            let end = padded.iter().position(|&byte| byte == 0).unwrap_or(padded.len());
            str::from_utf8(&padded[..end]).map_err(|_| Error("a string is not UTF-8".into()))
        };
        match self.shape.split_last() {
            Some((0, outer)) => Ok(vec![""; outer.iter().product()]),
            last => bytes.chunks(last.map_or(1, |(&width, _)| width)).map(text).collect(),
        }
    }
}

/// Why a call failed, for people.
#[derive(Clone, Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl ::std::error::Error for Error {}

/// `reason` must give a C string.
unsafe fn check(status: i32, reason: impl FnOnce(i32) -> *const c_char) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        // SAFETY: by the contract.
        _ => Err(Error(unsafe { CStr::from_ptr(reason(status)) }.to_string_lossy().into())),
    }
}

/// The weights, ready to be shared by any instances on any threads.
#[derive(Debug)]
pub struct Model(ffi::Handle);

// SAFETY: the C API lets any threads use loaded weights at once, and free them.
unsafe impl Send for Model {}
// SAFETY: as above.
unsafe impl Sync for Model {}

impl Model {
    /// Chooses the best code for this processor, and computes the weights that are made at load.
    pub fn load() -> Result<Self, Error> {
        let mut weights = ptr::null_mut();
        // SAFETY: a null path means the weights in the object, and the options may be null.
        unsafe { check(ffi::load(ptr::null(), ptr::null(), &mut weights), |it| ffi::status_text(it)) }?;
        Ok(Self(weights))
    }

    /// Makes an instance, whose runs are shared among 1 to 1024 threads. The results do not depend on how many.
    pub fn instantiate(&self, threads: usize) -> Result<Instance, Error> {
        let options =
            ffi::InstanceOptions { size: size_of::<ffi::InstanceOptions>(), threads, callbacks: [0; 5] };
        let mut instance = ptr::null_mut();
        // SAFETY: the weights are loaded, and both addresses are valid for the call.
        unsafe { check(ffi::create(self.0, &options, &mut instance), |it| ffi::status_text(it)) }?;
        Ok(Instance(instance))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: the weights are loaded. The library keeps them until the last instance is gone.
        unsafe { ffi::unload(self.0) }
    }
}

/// The state, memory and threads for one run at a time. A run that fails leaves it usable, and its state as it was.
#[derive(Debug)]
pub struct Instance(ffi::Handle);

// SAFETY: the C API lets any thread use an instance, one at a time.
unsafe impl Send for Instance {}
// SAFETY: a shared reference allows nothing.
unsafe impl Sync for Instance {}

impl Instance {
    /// Reads the inputs in place. The outputs borrow the instance's memory.
    pub fn run(&mut self, inputs: Inputs<'_>) -> Result<Outputs<'_>, Error> {
        let (instance, inputs) = (self.0, inputs.raw());
        // SAFETY: the inputs last for the call, and the outputs until `self` can be used again.
        unsafe {
            check(ffi::run(instance, inputs.as_ptr(), inputs.len()), |_| ffi::message(instance))?;
            Ok(Outputs::read(|index| ffi::output(instance, index)))
        }
    }

    /// Gives the state its initial value.
    pub fn reset(&mut self) {
        // SAFETY: the instance is live.
        unsafe { ffi::reset(self.0) };
    }

    /// A copy of the state, which borrows the instance's memory.
    pub fn save_state(&mut self) -> Result<State<'_>, Error> {
        let mut tensors = ptr::null();
        // SAFETY: this gives a tensor for each field, which lasts until `self` can be used again.
        unsafe {
            check(ffi::save_state(self.0, &mut tensors), |_| ffi::message(self.0))?;
            Ok(State::read(|index| tensors.add(index)))
        }
    }

    /// Replaces the whole state, or after an error none of it.
    pub fn restore_state(&mut self, state: State<'_>) -> Result<(), Error> {
        let tensors = state.raw();
        // SAFETY: the tensors are read only during the call.
        unsafe {
            check(ffi::restore_state(self.0, tensors.as_ptr(), tensors.len()), |_| ffi::message(self.0))
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the instance is live, and is not used again.
        unsafe { ffi::destroy(self.0) }
    }
}
