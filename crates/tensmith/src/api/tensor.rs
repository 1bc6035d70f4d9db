//! The tensors of the public API.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use tensmith_ir::DType;
use tensmith_package::Length;
use tensmith_package::native::loader::TensorView;

use super::{Error, Result};

macro_rules! element_types {
    ($($(#[$doc:meta])+ $name:ident $($rust:ty)?,)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $($(#[$doc])+ $name,)+
            /// Text. See [`Tensor::from_strings`].
            String,
        }

        impl ElementType {
            fn dtype(self) -> DType {
                match self { $(Self::$name => DType::$name,)+ Self::String => DType::Char }
            }

            fn of(dtype: DType) -> Self {
                match dtype { $(DType::$name => Self::$name,)+ DType::Char => Self::String }
            }
        }

        $($(
            impl sealed::Plain for $rust {}
            impl Element for $rust {
                const TYPE: ElementType = ElementType::$name;
            }
        )?)+
    };
}

element_types! {
    /// One byte, which is 0 or 1. See [`Tensor::from_bytes`].
    Bool,
    /// `i8`
    I8 i8,
    /// `i16`
    I16 i16,
    /// `i32`
    I32 i32,
    /// `i64`
    I64 i64,
    /// `u8`
    U8 u8,
    /// `u16`
    U16 u16,
    /// `u32`
    U32 u32,
    /// `u64`
    U64 u64,
    /// IEEE half precision. See [`Tensor::from_bytes`].
    F16,
    /// `f32`
    F32 f32,
    /// `f64`
    F64 f64,
}

/// Shows numpy's name for it, such as `float32`.
impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.dtype().numpy_name())
    }
}

/// Takes numpy's name for it, or `string`.
impl FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || Error::invalid(format!("no tensor has elements of type {name:?}"));
        crate::numpy::dtype_named(name).map(Self::of).ok_or_else(unknown)
    }
}

mod sealed {
    pub trait Plain: bytemuck::Pod {}
}

/// A Rust number that is an element of tensors. It cannot be implemented elsewhere.
pub trait Element: sealed::Plain {
    /// The type that it stands for.
    const TYPE: ElementType;
}

#[derive(Clone)]
enum Data<'a> {
    Borrowed(&'a [u8]),
    /// In words, so that it is aligned for any element; and its length in bytes.
    Owned(Vec<u64>, usize),
}

impl Data<'_> {
    fn copy(bytes: &[u8]) -> Data<'static> {
        let mut words = vec![0; bytes.len().div_ceil(size_of::<u64>())];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Data::Owned(words, bytes.len())
    }
}

/// Elements in row-major order, and their shape. It borrows them where it can, so that a run copies nothing.
///
/// ```
/// use tensmith::{ElementType, Tensor};
///
/// let tensor = Tensor::new(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.element_type(), ElementType::F32);
/// assert_eq!(tensor.values::<f32>()?[3], 4.0);
/// assert!(tensor.values::<i32>().is_err());
/// assert!(Tensor::new(&[2, 3], &[1.0_f32]).is_err());
/// # Ok::<(), tensmith::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor<'a> {
    element_type: ElementType,
    /// For strings, with the axis along which they run.
    shape: Cow<'a, [usize]>,
    data: Data<'a>,
}

impl<'a> Tensor<'a> {
    /// Borrows `values`. It is an error if the shape does not hold exactly that many.
    pub fn new<T: Element>(shape: &[usize], values: &'a [T]) -> Result<Self> {
        Self::from_bytes(T::TYPE, shape, bytemuck::cast_slice(values))
    }

    /// Takes little-endian elements of any type but strings. They are copied only if they are not aligned.
    pub fn from_bytes(element_type: ElementType, shape: &[usize], bytes: &'a [u8]) -> Result<Self> {
        if element_type == ElementType::String {
            return Err(Error::invalid("a tensor of strings is made with from_strings".into()));
        }
        let size = element_type.dtype().size();
        if shape.iter().fold(size, |product, &length| product.saturating_mul(length)) != bytes.len() {
            let length = bytes.len();
            return Err(Error::invalid(format!(
                "{length} bytes are not a tensor of {element_type}{shape:?}"
            )));
        }
        if element_type == ElementType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::invalid("the bytes of a tensor of bool must be 0 or 1".into()));
        }
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(size);
        let data = if is_aligned { Data::Borrowed(bytes) } else { Data::copy(bytes) };
        Ok(Self { element_type, shape: shape.to_vec().into(), data })
    }

    /// Copies strings, none of which may hold U+0000.
    pub fn from_strings(shape: &[usize], strings: &[impl AsRef<str>]) -> Result<Self> {
        let strings: Vec<&str> = strings.iter().map(AsRef::as_ref).collect();
        let padded = tensmith_ir::Tensor::from_strings(shape.into(), &strings).map_err(Error::new)?;
        Ok(Tensor::from_view((&padded).into()).into_owned())
    }

    /// Its elements. It is an error if they are not strings, or not UTF-8.
    pub fn strings(&self) -> Result<Vec<&str>> {
        if self.element_type != ElementType::String {
            return Err(Error::invalid(format!("the tensor holds {}, not strings", self.element_type)));
        }
        let text = |bytes| str::from_utf8(bytes).map_err(|_| Error::invalid("a string is not UTF-8".into()));
        tensmith_ir::strings(&self.shape, self.bytes()).map(text).collect()
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - usize::from(self.element_type == ElementType::String)]
    }

    /// Its elements. It is an error if they are not of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        match self.bytes() {
            _ if T::TYPE != self.element_type => {
                Err(Error::invalid(format!("the tensor holds {}, not {}", self.element_type, T::TYPE)))
            }
            [] => Ok(&[]),
            bytes => Ok(bytemuck::cast_slice(bytes)),
        }
    }

    /// Its elements as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Borrowed(bytes) => bytes,
            Data::Owned(words, length) => &bytemuck::cast_slice(words)[..*length],
        }
    }

    /// A tensor that borrows nothing. An output must become one to outlive the next run, or to be its input.
    pub fn into_owned(self) -> Tensor<'static> {
        let data = match self.data {
            Data::Borrowed(bytes) => Data::copy(bytes),
            Data::Owned(words, length) => Data::Owned(words, length),
        };
        Tensor { element_type: self.element_type, shape: self.shape.into_owned().into(), data }
    }

    pub(super) fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.element_type.dtype(), shape: &self.shape, data: self.bytes() }
    }

    pub(super) fn from_view(TensorView { dtype, shape, data }: TensorView<'a>) -> Self {
        Self { element_type: ElementType::of(dtype), shape: shape.into(), data: Data::Borrowed(data) }
    }
}

/// Shows the type and the shape.
impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.element_type, self.shape())
    }
}

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The model's own name for it.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// The length of each axis, or `None` where it may vary.
    pub shape: Vec<Option<usize>>,
    /// For each axis that may vary, the dimension's name, or an expression over such names.
    pub dim_names: Vec<Option<String>>,
}

impl TensorInfo {
    pub(super) fn all(described: &[tensmith_package::TensorInfo]) -> Result<Vec<Self>> {
        let convert = |tensmith_package::TensorInfo { name, element_type, dims }: &_| {
            let split = |dim: &Length| match dim {
                Length::Fixed(length) => (Some(*length), None),
                Length::Open(name) => (None, Some(name.clone())),
            };
            let (shape, dim_names) = dims.iter().map(split).unzip();
            Ok(Self { name: name.clone(), element_type: element_type.parse()?, shape, dim_names })
        };
        described.iter().map(convert).collect()
    }
}
