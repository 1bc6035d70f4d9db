//! JPEG and PNG files.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use tensmith_ir::{DType, Error, Tensor};

use crate::failure::{Failure, Result};
use crate::files;

pub const EXTENSIONS: [&str; 3] = ["jpg", "jpeg", "png"];
const MOST_PIXELS: u64 = 1 << 27;

/// Whether the file starts as a picture does, in any format that is known.
pub fn is_one(path: &Path) -> bool {
    let mut head = Vec::new();
    // Opening a pipe might never end.
    path.is_file()
        && File::open(path).and_then(|file| file.take(32).read_to_end(&mut head)).is_ok()
        && image::guess_format(&head).is_ok()
}

/// The picture as it is shown, as `u8[height, width, 3]`. Alpha is dropped.
pub fn read(path: &Path) -> Result<Tensor> {
    let file = files::read(path)?;
    let damaged = |error: ImageError| Failure::refused(format!("the picture cannot be decoded: {error}"));
    let format = image::guess_format(&file).map_err(damaged)?;
    if !matches!(format, ImageFormat::Jpeg | ImageFormat::Png) {
        return Err(Error::unsupported(format!(
            "the picture is in the format {format:?}; save it as JPEG or PNG"
        ))
        .into());
    }
    if format == ImageFormat::Jpeg && !has_its_end(&file) {
        return Err(Failure::refused("the picture is truncated"));
    }
    let mut decoder = ImageReader::with_format(Cursor::new(&file), format).into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MOST_PIXELS {
        return Err(Error::limit(format!(
            "the picture has {width}x{height} pixels, and the limit is {MOST_PIXELS}"
        ))
        .into());
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    picture.apply_orientation(orientation);
    let shape = vec![picture.height() as usize, picture.width() as usize, 3];
    Ok(Tensor::from_bytes(DType::U8, shape, picture.into_rgb8().into_raw())?)
}

/// Whether a JPEG file has the marker that ends it. The decoder would make up what is missing.
fn has_its_end(file: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = &file[2..];
    // The segments before the pixels may hold a thumbnail, with an end of its own.
    while let [0xff, marker @ 0xc0..=0xfe, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).rev().any(|pair| pair == [0xff, 0xd9])
}
