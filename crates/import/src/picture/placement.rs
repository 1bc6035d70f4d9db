//! Where a picture lies in an input, as expressions of the picture's size.

use tensmith_ir::{Dim, Error, Result, ensure, limits};

use super::Fit;

/// What happens to a picture's height, or to its width.
pub struct Placement {
    /// The picture's own length, and that to which it is scaled.
    pub from: Dim,
    pub to: Dim,
    /// The part of the scaled length that the input takes.
    pub skipped: Dim,
    pub kept: Dim,
    /// The padding before that part, and the input's length.
    pub before: Dim,
    pub length: Dim,
}

/// The nearest integer to a quotient. Ties go to the even one, as in Python.
fn rounded(dividend: &Dim, divisor: &Dim) -> Dim {
    let (twice, divisor, fourfold) = (dividend * 2, divisor.clone(), divisor * 4);
    (&twice + &divisor).floor_div(&fourfold) + (twice + divisor * 3 - 1).floor_div(fourfold)
}

/// `picture` and `input` are heights and widths.
pub fn place(fit: Fit, picture: &[Dim; 2], input: [Option<usize>; 2]) -> Result<[Placement; 2]> {
    // What one side becomes, before rounding, if the other is scaled to a length.
    let following = |axis: usize, other: usize| (&picture[axis] * other, &picture[1 - axis]);
    let nearest = |axis: usize, other: usize| {
        let (dividend, divisor) = following(axis, other);
        rounded(&dividend, divisor).maximum(1)
    };
    let covering = |axis: usize, own: usize, other: usize| {
        let (dividend, divisor) = following(axis, other);
        dividend.floor_div(divisor).maximum(own)
    };
    let scaled = |axis: usize| {
        Ok(match (fit, input[axis], input[1 - axis]) {
            (Fit::Stretch, Some(own), _) => own.into(),
            (Fit::Stretch, None, Some(other)) => nearest(axis, other),
            (Fit::Stretch, None, None) => picture[axis].clone(),
            (Fit::Letterbox, Some(own), Some(other)) => nearest(axis, other).minimum(own),
            (Fit::Crop, Some(own), Some(other)) => covering(axis, own, other),
            (Fit::CropFrom(short), own, _) => {
                let (least, most) = (own.unwrap_or(1), limits::DIMENSION as usize);
                ensure!(
                    (least..=most).contains(&short),
                    "the shorter side is to be {short}, but must be from {least}, to cover the input, to {most}"
                );
                covering(axis, short, short)
            }
            (Fit::Letterbox | Fit::Crop, ..) => {
                return Err(Error::invalid(
                    "a letterbox or a crop needs its height and width; fix them with --shape",
                ));
            }
        })
    };
    let placement = |axis: usize| {
        let (from, to): (Dim, Dim) = (picture[axis].clone(), scaled(axis)?);
        let length = input[axis].map_or_else(|| to.clone(), Dim::from);
        let (skipped, kept, before) = match fit {
            Fit::Letterbox => (Dim::ZERO, to.clone(), (&length - &to).floor_div(2)),
            _ => (rounded(&(&to - &length), &2.into()), length.clone(), Dim::ZERO),
        };
        Ok::<_, Error>(Placement { from, to, skipped, kept, before, length })
    };
    Ok([placement(0)?, placement(1)?])
}
