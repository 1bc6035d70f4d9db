//! A summary of one tensor over all samples.

use tensmith_ir::Tensor;

use super::Histogram;
use super::grid::{Grid, Values};
use crate::Range;

/// Values beyond this would overflow their squares' sums.
const LARGEST: f32 = 1e15;

/// A tensor with more is not taken for a picture.
const MOST_COLOURS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Channel {
    /// Over all samples, with 0 included.
    pub range: Range,
    /// The same without the most extreme sample at each end. It shows how far an unseen sample may reach.
    pub runner_up: Range,
    sum: f64,
    squares: f64,
    nonzero: f64,
}

pub struct Activation {
    pub histogram: Histogram,
    pub(crate) channels: Vec<Channel>,
    /// Of each channel, or of none.
    values: Vec<Values>,
    /// Over all samples.
    pub(crate) rows: f64,
    /// The sum over the samples of the square of their ranges' widths.
    spans: f64,
    samples: f64,
}

impl Activation {
    pub(super) fn new(channels: usize) -> Self {
        let values = vec![Values::default(); if channels <= MOST_COLOURS { channels } else { 0 }];
        let channels = vec![Channel::default(); channels];
        Self { histogram: Histogram::default(), channels, values, rows: 0.0, spans: 0.0, samples: 0.0 }
    }

    /// Adds one sample's tensor, whose channels are last.
    pub(super) fn add(&mut self, tensor: &Tensor) {
        if tensor.is_empty() {
            return;
        }
        let (values, count) = (tensor.values::<f32>(), self.channels.len());
        let [mut low, mut high, mut sum, mut squares, mut nonzero] = [(); 5].map(|()| vec![0f32; count]);
        for row in values.chunks_exact(count) {
            for channel in 0..count {
                let x = row[channel];
                low[channel] = if x < low[channel] { x } else { low[channel] };
                high[channel] = if x > high[channel] { x } else { high[channel] };
                sum[channel] += x;
                squares[channel] += x * x;
                nonzero[channel] += f32::from(x != 0.0);
            }
        }
        let mut whole = Range::default();
        for (index, channel) in self.channels.iter_mut().enumerate() {
            let seen = Range { low: low[index], high: high[index] };
            let inner =
                Range { low: seen.low.max(channel.range.low), high: seen.high.min(channel.range.high) };
            channel.runner_up = channel.runner_up.union(inner);
            channel.range = channel.range.union(seen);
            channel.sum += f64::from(sum[index]);
            channel.squares += f64::from(squares[index]);
            channel.nonzero += f64::from(nonzero[index]);
            whole = whole.union(seen);
        }
        for (channel, seen) in self.values.iter_mut().enumerate() {
            seen.add(values[channel..].iter().copied().step_by(count));
        }
        self.histogram.add(&values);
        self.rows += (values.len() / count) as f64;
        self.spans += f64::from(whole.width()).powi(2);
        self.samples += 1.0;
    }

    pub(super) fn is_usable(&self) -> bool {
        let is_finite = self.channels.iter().all(|channel| channel.squares.is_finite());
        self.rows > 0.0 && is_finite && self.range().width() < LARGEST
    }

    /// From the lowest value to the highest, with 0 included.
    pub fn range(&self) -> Range {
        self.channels.iter().fold(Range::default(), |range, channel| range.union(channel.range))
    }

    /// Each channel's, if all were made from bytes.
    pub(crate) fn grids(&self) -> Option<Vec<Grid>> {
        self.values.iter().map(Values::grid).collect::<Option<Vec<_>>>().filter(|grids| !grids.is_empty())
    }

    pub(crate) fn rows_per_sample(&self) -> f64 {
        self.rows / self.samples
    }

    /// The root of the mean square of a sample's range's width.
    pub(crate) fn typical_width(&self) -> f32 {
        (self.spans / self.samples).sqrt() as f32
    }

    pub(crate) fn mean(&self, channel: usize) -> f32 {
        (self.channels[channel].sum / self.rows) as f32
    }

    pub(crate) fn mean_square(&self, channel: usize) -> f32 {
        (self.channels[channel].squares / self.rows) as f32
    }

    pub(crate) fn variance(&self, channel: usize) -> f32 {
        let Channel { sum, squares, .. } = self.channels[channel];
        (squares / self.rows - (sum / self.rows).powi(2)).max(0.0) as f32
    }

    /// The mean square error of rounding a channel to multiples of `step`. Zeros stay exact.
    pub(crate) fn rounding_error(&self, channel: usize, step: f32) -> f32 {
        let share = (self.channels[channel].nonzero / self.rows) as f32;
        (share * step * step / 12.0).min(self.mean_square(channel))
    }
}
