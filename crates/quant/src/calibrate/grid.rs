//! Finds out whether a channel was made from bytes, as the pixels of a picture are, and so can be bytes again
//! without any error.

use std::collections::BTreeSet;

/// Fewer different values than this could lie on a grid by chance, or on a small part of a wider one.
const FEWEST_VALUES: usize = 192;

/// In steps. It allows for the rounding of whatever scaled the bytes.
const TOLERANCE: f64 = 0.01;

/// The values `low + step * byte`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub low: f32,
    pub step: f32,
}

/// The different values of a channel, for as long as they are few.
#[derive(Clone, Default)]
pub struct Values(BTreeSet<u32>);

impl Values {
    pub fn add(&mut self, values: impl Iterator<Item = f32>) {
        for value in values {
            if self.0.len() > 256 {
                return;
            }
            self.0.insert((value + 0.0).to_bits());
        }
    }

    /// The bytes that no sample had are shared between the two ends.
    pub fn grid(&self) -> Option<Grid> {
        let mut values: Vec<f64> = self.0.iter().map(|&bits| f32::from_bits(bits).into()).collect();
        if !(FEWEST_VALUES..=256).contains(&values.len()) {
            return None;
        }
        values.sort_by(f64::total_cmp);
        let (low, width) = (values[0], values[values.len() - 1] - values[0]);
        let mut gaps: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(f64::total_cmp);
        let steps = (width / gaps[gaps.len() / 2]).round();
        let step = width / steps;
        let is_near =
            |value: &f64| ((value - low) / step - ((value - low) / step).round()).abs() <= TOLERANCE;
        let low = low - step * ((255.0 - steps) / 2.0).floor();
        (steps <= 255.0 && values.iter().all(is_near)).then_some(Grid { low: low as f32, step: step as f32 })
    }
}
