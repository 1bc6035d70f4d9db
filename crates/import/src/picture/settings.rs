//! What the user says about a picture input.

use tensmith_ir::{Result, ensure};

/// How a picture gets the size of an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fit {
    /// Each side is scaled to the input's. A side that the input leaves open keeps the proportions.
    #[default]
    Stretch,
    /// The whole picture lies in the middle, as large as it can be.
    Letterbox,
    /// The picture just covers the input, which takes its middle.
    Crop,
    /// The shorter side gets this length, and the input takes the middle.
    CropFrom(usize),
}

/// Pillow's filters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    Nearest,
    Box,
    #[default]
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelOrder {
    #[default]
    Rgb,
    Bgr,
}

/// An input that takes a picture. Its value is `(byte / 255 * pixel_max - mean) / std`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picture {
    pub input: String,
    pub fit: Fit,
    pub filter: Filter,
    pub order: ChannelOrder,
    /// One number, or one for each of the model's channels. None stands for 0.
    pub mean: Vec<f32>,
    /// Likewise. None stands for 1.
    pub std: Vec<f32>,
    /// None stands for 1.
    pub pixel_max: Option<f32>,
    /// The byte around a letterbox.
    pub pad: u8,
}

impl Picture {
    /// The names of a picture input's lengths. With several such inputs, they only end in these.
    pub const AXES: [&str; 3] = ["height", "width", "channels"];

    /// The outputs that give the scale and the padding of an input's picture.
    pub fn outputs(input: &str) -> [String; 2] {
        ["scale", "padding"].map(|part| format!("{input}_{part}"))
    }

    /// Whether the user has said what numbers the bytes stand for.
    pub(super) fn has_levels(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty() || self.pixel_max.is_some()
    }

    /// For each channel, the factor and the addend that make its value of a byte.
    pub(super) fn levels(&self, channels: usize) -> Result<Vec<[f64; 2]>> {
        let white = self.pixel_max.unwrap_or(1.0);
        ensure!(white.is_finite() && white > 0.0, "--pixel-max is {white}, and must be above 0");
        for (name, numbers) in [("mean", &self.mean), ("std", &self.std)] {
            ensure!(
                [0, 1, channels].contains(&numbers.len()),
                "--{name} has {} numbers; give one, or one for each channel, of which there are {channels}",
                numbers.len()
            );
            ensure!(numbers.iter().all(|number| number.is_finite()), "--{name} must be finite");
            ensure!(
                self.pixel_max.is_some() || numbers.iter().all(|number| number.abs() <= 2.0),
                "--{name} is {numbers:?}, but is for pixels from 0 to 1; for 0 to 255, add --pixel-max 255"
            );
        }
        ensure!(self.std.iter().all(|&std| std > 0.0), "--std must be above 0");
        let level = |channel: usize| {
            let pick = |numbers: &[f32]| numbers.get(channel).or(numbers.first()).copied().map(f64::from);
            let (mean, std) = (pick(&self.mean).unwrap_or(0.0), pick(&self.std).unwrap_or(1.0));
            [f64::from(white) / 255.0 / std, -mean / std]
        };
        Ok((0..channels).map(level).collect())
    }
}
