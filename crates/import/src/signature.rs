//! Turns a model's declared inputs, and the user's [`Options`], into the inputs and constants of a graph.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tensmith_ir::{Builder, DType, Dim, Error, Location, Result, Tensor, Type, Value, ensure, limits};

use crate::Options;
use crate::picture::{Axes, Picture, Prepared};

pub enum Length {
    Fixed(usize),
    /// Equal names are one dimension.
    Named(String),
}

impl Length {
    /// An open dimension that the model does not name.
    pub fn anonymous(input: &str, axis: usize) -> Self {
        Self::Named(format!("{input}[{axis}]"))
    }
}

/// An input as the model declares it.
pub struct Input<'a> {
    pub name: &'a str,
    pub dtype: DType,
    /// `None` if even the rank is open.
    pub shape: Option<Vec<Length>>,
    /// The scale and the zero point of its codes, if the model declares them.
    pub quantization: Option<(f32, i64)>,
}

pub struct Declared {
    /// What stands for each input.
    pub values: Vec<Value>,
    /// What the options add after the model's own outputs.
    pub outputs: Vec<(String, Value)>,
}

/// The values of the named dimensions: numbers from the options, and then symbols for the rest.
#[derive(Default)]
struct Dimensions<'a>(BTreeMap<&'a str, Option<Dim>>);

/// Makes a value for each input: a constant or a prepared picture if the options say so, and else an input of the graph.
pub fn declare(builder: &mut Builder, inputs: &[Input<'_>], options: &Options) -> Result<Declared> {
    let mut dimensions = Dimensions::default();
    for length in inputs.iter().flat_map(|input| &input.shape).flatten() {
        if let Length::Named(name) = length {
            dimensions.0.insert(name, None);
        }
    }
    let mut shapes: FxHashMap<&str, &[usize]> = FxHashMap::default();
    let mut constants: FxHashMap<&str, &Tensor> = FxHashMap::default();
    let given = options.shapes.iter().map(|(name, shape)| (name, &shape[..]));
    for (name, shape) in
        given.chain(options.constants.iter().map(|(name, tensor)| (name, outer_shape(tensor))))
    {
        dimensions.bind_shape(find(inputs, name)?, shape)?;
        let earlier = shapes.insert(name, shape).unwrap_or(shape);
        ensure!(earlier == shape, "input {name:?} is given the shapes {earlier:?} and {shape:?}");
    }
    let picture_axes = |input: &str| {
        let prefix = if options.pictures.len() > 1 { format!("{input}_") } else { String::new() };
        Picture::AXES.map(|axis| format!("{prefix}{axis}"))
    };
    // A name means a picture's length unless the model still has it open.
    let of_pictures: Vec<String> = options.pictures.iter().flat_map(|it| picture_axes(&it.input)).collect();
    let is_free = |name: &&String| !matches!(dimensions.0.get(name.as_str()), Some(None));
    let mut picture_dimensions =
        Dimensions(of_pictures.iter().filter(is_free).map(|it| (&**it, None)).collect());
    for (name, length) in &options.dims {
        match picture_dimensions.0.contains_key(name.as_str()) {
            true => picture_dimensions.bind(name, *length)?,
            false => dimensions.bind(name, *length)?,
        }
    }
    for (name, tensor) in &options.constants {
        let (declared, found) = (find(inputs, name)?.dtype.numpy_name(), tensor.dtype().numpy_name());
        ensure!(declared == found, "input {name:?} holds {declared}, but its constant holds {found}");
        ensure!(constants.insert(name, tensor).is_none(), "input {name:?} is given two constants");
    }
    let of_picture =
        |name: &str, error: Error| Error::new(error.kind, format!("--image {name}: {}", error.message));
    let mut pictures = FxHashMap::default();
    for picture in &options.pictures {
        let (input, name) = (find(inputs, &picture.input)?, picture.input.as_str());
        ensure!(!constants.contains_key(name), "input {name:?} is given both a constant and a picture");
        let axes = dimensions
            .of_picture(input, shapes.get(name).copied())
            .map_err(|error| of_picture(name, error))?;
        ensure!(pictures.insert(name, (picture, axes)).is_none(), "--image names {name:?} twice");
    }
    let mut outputs = Vec::new();
    let declare = |input: &Input<'_>| {
        if let Some(&(picture, axes)) = pictures.get(input.name) {
            let lengths = picture_axes(input.name).map(|name| {
                let fixed = picture_dimensions.0.get(name.as_str()).cloned().flatten();
                fixed.unwrap_or_else(|| builder.input_symbol(&name))
            });
            builder.set_location(Location::new(input.name));
            let prepared = picture.prepare(builder, input, axes, lengths);
            let Prepared { value, outputs: placement } =
                prepared.map_err(|error| of_picture(input.name, error))?;
            builder.set_location(Location::default());
            outputs.extend(placement);
            return Ok(value);
        }
        if let Some(&tensor) = constants.get(input.name) {
            return builder.constant(tensor.clone());
        }
        let shape = match (shapes.get(input.name), &input.shape) {
            (Some(shape), _) => shape.iter().map(|&length| length.into()).collect(),
            (None, Some(shape)) => shape.iter().map(|length| dimensions.resolve(builder, length)).collect(),
            (None, None) => {
                let name = input.name;
                return Err(Error::unsupported(format!(
                    "input {name:?} has no shape; give one with --shape"
                )));
            }
        };
        let mut ty = Type::new(input.dtype, shape);
        if input.dtype == DType::Char {
            ty.shape.push(builder.input_symbol("width"));
        }
        builder.input(input.name, ty)
    };
    let values = inputs.iter().map(declare).collect::<Result<_>>()?;
    Ok(Declared { values, outputs })
}

/// Without the axis along which strings run.
fn outer_shape(tensor: &Tensor) -> &[usize] {
    &tensor.shape()[..tensor.shape().len() - usize::from(tensor.dtype() == DType::Char)]
}

fn find<'a>(inputs: &'a [Input<'a>], name: &str) -> Result<&'a Input<'a>> {
    inputs.iter().find(|input| input.name == name).ok_or_else(|| {
        let names = list(inputs.iter().map(|input| input.name));
        Error::invalid(format!("the model has no input {name:?}; its inputs are: {names}"))
    })
}

pub fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<String> = names.map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl Dimensions<'_> {
    fn bind(&mut self, name: &str, length: usize) -> Result<()> {
        let Some(slot) = self.0.get_mut(name) else {
            let names = list(self.0.keys().copied());
            return Err(Error::invalid(format!(
                "the model has no dimension {name:?}; its open dimensions are: {names}"
            )));
        };
        if length > limits::DIMENSION as usize {
            let limit = limits::DIMENSION;
            return Err(Error::limit(format!("dimension {name:?} is {length}, and the limit is {limit}")));
        }
        let bound = slot.get_or_insert(length.into());
        ensure!(*bound == length.into(), "dimension {name:?} is bound to both {bound} and {length}");
        Ok(())
    }

    fn bind_shape(&mut self, input: &Input<'_>, shape: &[usize]) -> Result<()> {
        let Some(declared) = &input.shape else { return Ok(()) };
        let fits =
            |(declared, &length): (&Length, &usize)| !matches!(declared, Length::Fixed(n) if *n != length);
        let show = |length: &Length| match length {
            Length::Fixed(length) => length.to_string(),
            Length::Named(name) => name.clone(),
        };
        ensure!(
            declared.len() == shape.len() && declared.iter().zip(shape).all(fits),
            "input {:?} has the shape [{}], and cannot be bound to {shape:?}",
            input.name,
            declared.iter().map(show).collect::<Vec<_>>().join(", ")
        );
        for (declared, &length) in declared.iter().zip(shape) {
            if let Length::Named(name) = declared {
                self.bind(name, length)?;
            }
        }
        Ok(())
    }

    /// The axes of an input that takes a picture. An open number of pictures becomes 1.
    fn of_picture(&mut self, input: &Input<'_>, given: Option<&[usize]>) -> Result<Axes> {
        let known = |length: &Length| match length {
            Length::Fixed(length) => Some(*length),
            Length::Named(name) => self.0[name.as_str()].as_ref().and_then(Dim::as_usize),
        };
        let shape: Vec<_> = match (given, &input.shape) {
            (Some(shape), _) => shape.iter().copied().map(Some).collect(),
            (None, Some(shape)) => shape.iter().map(known).collect(),
            (None, None) => return Err(Error::unsupported("it has no shape; give one with --shape")),
        };
        let axes = Axes::of(&shape)?;
        if let Some([Length::Named(name), ..]) = input.shape.as_deref().filter(|_| axes.has_batch) {
            self.bind(name, axes.batch)?;
        }
        Ok(axes)
    }

    fn resolve(&mut self, builder: &mut Builder, length: &Length) -> Dim {
        match length {
            Length::Fixed(length) => (*length).into(),
            Length::Named(name) => {
                let slot = self.0.get_mut(name.as_str()).expect("every declared name was entered");
                slot.get_or_insert_with(|| builder.input_symbol(name)).clone()
            }
        }
    }
}
