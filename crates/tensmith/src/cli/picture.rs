//! The options for inputs that take pictures.

use tensmith_import::{ChannelOrder, Filter, Fit, Picture};

use super::model::one_of;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Taking pictures")]
pub struct Pictures {
    /// Make an input take the RGB or RGBA bytes of a picture of any size, and JPEG or PNG files here
    #[arg(long = "image", value_name = "INPUT")]
    images: Vec<String>,
    /// stretch (the default), letterbox, crop, or crop=N, which first scales the shorter side to N
    #[arg(long, value_name = "HOW", value_parser = parse_fit, requires = "images")]
    resize: Option<Fit>,
    /// Pillow's filter of that name [default: bilinear]
    #[arg(long, value_parser = one_of(&FILTERS, filter_name), requires = "images")]
    filter: Option<Filter>,
    /// The order of the model's channels [default: rgb]
    #[arg(long, value_parser = one_of(&[ChannelOrder::Rgb, ChannelOrder::Bgr], order_name), requires = "images")]
    channels: Option<ChannelOrder>,
    /// The model gets (pixel - MEAN) / STD; one number, or one for each channel [default: 0, but an input of integers takes plain bytes]
    #[arg(long, allow_hyphen_values = true, value_delimiter = ',', value_parser = parse_number, requires = "images")]
    mean: Vec<f32>,
    /// One number, or one for each of the model's channels [default: 1]
    #[arg(long, value_delimiter = ',', value_parser = parse_number, requires = "images")]
    std: Vec<f32>,
    /// What a white pixel is, before the mean and the deviation: often 255 [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_number, requires = "images")]
    pixel_max: Option<f32>,
    /// The grey around a letterbox, from 0 to 255 [default: 0]
    #[arg(long, value_name = "BYTE", requires = "resize")]
    pad: Option<u8>,
}

impl Pictures {
    pub fn all(&self) -> Vec<Picture> {
        let picture = |input: &String| Picture {
            input: input.clone(),
            fit: self.resize.unwrap_or_default(),
            filter: self.filter.unwrap_or_default(),
            order: self.channels.unwrap_or_default(),
            mean: self.mean.clone(),
            std: self.std.clone(),
            pixel_max: self.pixel_max,
            pad: self.pad.unwrap_or_default(),
        };
        self.images.iter().map(picture).collect()
    }
}

const FILTERS: [Filter; 6] =
    [Filter::Nearest, Filter::Box, Filter::Bilinear, Filter::Hamming, Filter::Bicubic, Filter::Lanczos];

fn filter_name(filter: Filter) -> &'static str {
    match filter {
        Filter::Nearest => "nearest",
        Filter::Box => "box",
        Filter::Bilinear => "bilinear",
        Filter::Hamming => "hamming",
        Filter::Bicubic => "bicubic",
        Filter::Lanczos => "lanczos",
    }
}

fn order_name(order: ChannelOrder) -> &'static str {
    match order {
        ChannelOrder::Rgb => "rgb",
        ChannelOrder::Bgr => "bgr",
    }
}

fn parse_fit(text: &str) -> Result<Fit, &'static str> {
    let fit = match text {
        "stretch" => Some(Fit::Stretch),
        "letterbox" => Some(Fit::Letterbox),
        "crop" => Some(Fit::Crop),
        _ => text.strip_prefix("crop=").and_then(|length| length.parse().ok()).map(Fit::CropFrom),
    };
    fit.ok_or("write stretch, letterbox, crop or crop=N, such as crop=256; the size is the input's own")
}

fn parse_number(text: &str) -> Result<f32, &'static str> {
    text.trim().parse().ok().filter(|number: &f32| number.is_finite()).ok_or("write a number, such as 0.5")
}
