//! Inputs that take pictures, in the public API.

use tensmith_import::{self as import, Fit, Picture};

/// How a picture gets the size of an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resize {
    /// Each side is scaled to the input's. A side that the input leaves open keeps the proportions.
    #[default]
    Stretch,
    /// The whole picture lies in the middle, as large as it can be, with [`Image::pad`] around it.
    Letterbox,
    /// The picture just covers the input, which takes its middle.
    Crop,
    /// The shorter side is scaled to this length, and the input takes the middle.
    CropFrom(usize),
}

/// Pillow's filters. All but the first are antialiased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest pixel.
    Nearest,
    /// The mean of the pixels that are covered.
    Box,
    /// A triangle.
    #[default]
    Bilinear,
    /// A sinc in a Hamming window.
    Hamming,
    /// Keys's cubic, with the coefficient -0.5.
    Bicubic,
    /// A sinc with three lobes.
    Lanczos,
}

/// The order of a model's channels. A picture is always given as RGB or RGBA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChannelOrder {
    /// Red, green, blue.
    #[default]
    Rgb,
    /// Blue, green, red, as in OpenCV.
    Bgr,
}

/// Makes an input take `u8[height, width, channels]` of any size, with 3 channels or 4.
///
/// The model gets `(byte / 255 * pixel_max - mean) / std` of the resized picture. Two outputs follow its own,
/// `INPUT_scale` and `INPUT_padding`, each with an x and a y: a point of the picture lies at
/// `point * scale + padding` in the model's input.
///
/// ```
/// use tensmith::{CompileOptions, Image, InstanceOptions, LoadOptions, Tensor};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/demo")).unwrap();
/// let mut options = CompileOptions::default();
/// options.images.push(Image::new("image"));
/// let model = tensmith::compile("digits.onnx", &options)?.load(&LoadOptions::default())?;
///
/// // A white stroke down the middle of a black picture.
/// let rgb: Vec<u8> = (0..80 * 80 * 3).map(|at| if (30..50).contains(&(at / 3 % 80)) { 255 } else { 0 }).collect();
/// let mut instance = model.instantiate(&InstanceOptions::default())?;
/// let outputs = instance.run(&[Tensor::new(&[80, 80, 3], &rgb)?])?;
/// assert!(outputs[0].values::<f32>()?[1] > 0.5);
/// assert_eq!(outputs[1].values::<f32>()?[..], [0.1, 0.1]);
/// # Ok::<(), tensmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// The input's name.
    pub input: String,
    /// How the picture gets the input's size.
    pub resize: Resize,
    /// What it is resized with.
    pub filter: Filter,
    /// The order of the model's channels.
    pub channels: ChannelOrder,
    /// One number, or one for each of the model's channels. None stands for 0.
    pub mean: Vec<f32>,
    /// One number, or one for each of the model's channels. None stands for 1.
    pub std: Vec<f32>,
    /// What a white pixel is, before the mean and the deviation. None stands for 1. An input of integers takes the
    /// bytes as they are, unless this or one of those two is given.
    pub pixel_max: Option<f32>,
    /// The grey around a letterbox.
    pub pad: u8,
}

impl Image {
    /// Stretches the picture with the bilinear filter, to RGB from 0 to 1.
    pub fn new(input: impl Into<String>) -> Self {
        let (resize, filter, channels, mean, std, pixel_max, pad) = Default::default();
        Self { input: input.into(), resize, filter, channels, mean, std, pixel_max, pad }
    }

    pub(super) fn settings(&self) -> Picture {
        let Self { input, resize, filter, channels, mean, std, pixel_max, pad } = self.clone();
        let fit = match resize {
            Resize::Stretch => Fit::Stretch,
            Resize::Letterbox => Fit::Letterbox,
            Resize::Crop => Fit::Crop,
            Resize::CropFrom(length) => Fit::CropFrom(length),
        };
        let filter = match filter {
            Filter::Nearest => import::Filter::Nearest,
            Filter::Box => import::Filter::Box,
            Filter::Bilinear => import::Filter::Bilinear,
            Filter::Hamming => import::Filter::Hamming,
            Filter::Bicubic => import::Filter::Bicubic,
            Filter::Lanczos => import::Filter::Lanczos,
        };
        let order = match channels {
            ChannelOrder::Rgb => import::ChannelOrder::Rgb,
            ChannelOrder::Bgr => import::ChannelOrder::Bgr,
        };
        Picture { input, fit, filter, order, mean, std, pixel_max, pad }
    }
}
