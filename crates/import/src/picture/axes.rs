//! Finds which of an input's axes are a picture's.

use tensmith_ir::{Error, Result};

/// The lengths of an input, of which those that are `None` are open, by what they mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axes {
    pub rank: usize,
    /// Whether the first axis counts pictures.
    pub has_batch: bool,
    /// How many there are. An open number is taken for one.
    pub batch: usize,
    /// The height and the width.
    pub size: [Option<usize>; 2],
    pub channels: usize,
    pub channel_axis: Option<usize>,
}

impl Axes {
    pub fn of(shape: &[Option<usize>]) -> Result<Self> {
        let refuse = |fault: &str| {
            let lengths = shape.iter().map(|length| length.map_or("?".into(), |length| length.to_string()));
            Error::invalid(format!("its shape is [{}], {fault}", lengths.collect::<Vec<_>>().join(", ")))
        };
        let rank = shape.len();
        if !(2..=4).contains(&rank) || shape.contains(&Some(0)) {
            return Err(refuse("but a picture has two to four axes, and none is empty"));
        }
        let places = if rank > 2 { vec![rank - 1, rank - 3] } else { Vec::new() };
        let with = |channels| places.iter().copied().filter(move |&axis| shape[axis] == Some(channels));
        if with(3).count() > 1 {
            return Err(refuse("so its channels could be first or last"));
        }
        let channel_axis = with(3).chain(with(1)).next();
        if channel_axis.is_none() && rank == 4 {
            return Err(refuse("which has not 1 or 3 channels first or last; --shape fixes open lengths"));
        }
        let others: Vec<_> =
            (0..rank).filter(|&axis| Some(axis) != channel_axis).map(|axis| shape[axis]).collect();
        let (batch, &size) = others.split_last_chunk().expect("two axes are left");
        // Taken for a picture, a batch of flattened ones would give wrong results of the right shape.
        if batch.is_empty() && channel_axis != Some(0) && matches!(size, [Some(1), _] | [None, Some(_)]) {
            return Err(refuse("whose first axis could be a batch; a picture needs a height and a width"));
        }
        Ok(Self {
            rank,
            has_batch: !batch.is_empty(),
            batch: batch.first().copied().flatten().unwrap_or(1),
            size,
            channels: channel_axis.and_then(|axis| shape[axis]).unwrap_or(1),
            channel_axis,
        })
    }

    pub fn has_channels_first(&self) -> bool {
        self.channel_axis.is_some_and(|axis| axis + 1 < self.rank)
    }
}
