//! The rules of products, and of the ops that slide a window.

use super::{Results, Site, common_shape, one};
use crate::{Condition, DType, Dim, Error, Layout, Reduction, Result, Type, Window, ensure, limits};

impl<'a> Site<'a> {
    /// Whether the operands are `u8` activations, `i8` weights and perhaps an `i32` bias.
    fn is_integer_product(&self) -> bool {
        self.operands
            .iter()
            .zip([DType::U8, DType::I8, DType::I32])
            .all(|(operand, dtype)| operand.dtype == dtype)
    }

    fn bias(&self, length: &Dim) -> Result<()> {
        if let Some(bias) = self.operands.get(2) {
            ensure!(bias.shape == [length.clone()], "the bias is {bias}, but there are {length} outputs");
        }
        Ok(())
    }

    /// The image's type, after checking that the windows suit it.
    fn image(&self, windows: &[Window]) -> Result<&'a Type> {
        let image = self.first();
        ensure!(
            !windows.is_empty() && image.rank() == windows.len() + 2,
            "a window with {} axes does not suit {image}",
            windows.len()
        );
        for Window { size, stride, dilation, .. } in windows {
            ensure!(
                [size, stride, dilation]
                    .iter()
                    .all(|&&each| (1..=limits::DIMENSION as usize).contains(&each)),
                "a window has size {size}, stride {stride} and dilation {dilation}; each must be a positive int32"
            );
        }
        Ok(image)
    }

    fn slide(&mut self, windows: &[Window], layout: Layout) -> Result<Vec<Dim>> {
        let mut shape = self.image(windows)?.shape.clone();
        for (axis, window) in layout.spatial_axes(shape.len()).zip(windows) {
            self.non_negative("the padding", [&window.before, &window.after]);
            let (extent, padded) = (window.extent(), &shape[axis] + &window.before + &window.after);
            let message =
                "a window of {} does not fit into an axis of {}, padding included; use a larger input";
            self.check(Condition::AtMost(extent.clone(), padded.clone()), message, [&extent, &padded]);
            shape[axis] = window.positions(&shape[axis]);
        }
        Ok(shape)
    }

    /// The two channel counts of a convolution's weights.
    fn filters(&self, windows: &[Window], groups: usize) -> Result<(&'a Dim, &'a Dim)> {
        let weights = self.operands[1];
        let sizes: Vec<Dim> = windows.iter().map(|window| window.size.into()).collect();
        ensure!(
            weights.shape.get(2..) == Some(&sizes),
            "the weights are {weights}, but the window is {sizes:?}"
        );
        if weights.static_shape().is_none() {
            return Err(Error::unsupported(format!(
                "the weights are {weights}; bind their dimensions with --dim"
            )));
        }
        ensure!(
            groups > 0 && weights.shape[0].floor_div(groups) * groups == weights.shape[0],
            "the weights are {weights}, which cannot be split into {groups} groups"
        );
        Ok((&weights.shape[0], &weights.shape[1]))
    }
}

pub fn pool(site: &mut Site<'_>, reduction: &Reduction, windows: &[Window], layout: &Layout) -> Results {
    ensure!(matches!(reduction, Reduction::Sum | Reduction::Max), "pooling cannot take a {reduction}");
    one(site.numeric(1)?, site.slide(windows, *layout)?)
}

pub fn matmul(site: &mut Site<'_>) -> Results {
    let (a, b) = (site.first(), site.operands[1]);
    let dtype = if site.is_integer_product() { DType::I32 } else { site.numeric(3)? };
    let mismatch = || Error::invalid(format!("cannot multiply {a} by {b}"));
    let ([a_batch @ .., rows, depth], [b_batch @ .., b_depth, columns]) = (&a.shape[..], &b.shape[..]) else {
        return Err(mismatch());
    };
    if depth != b_depth || !(b_batch.is_empty() || a_batch.len() == b_batch.len()) {
        return Err(mismatch());
    }
    let batches = [a_batch, b_batch].map(|batch| Type::new(dtype, batch.to_vec()));
    let batch = common_shape(&[&batches[0], &batches[1]]).map_err(|_| mismatch())?;
    site.bias(columns)?;
    one(dtype, [batch, vec![rows.clone(), columns.clone()]].concat())
}

pub fn conv(site: &mut Site<'_>, windows: &[Window], groups: &usize, layout: &Layout) -> Results {
    let mut shape = site.slide(windows, *layout)?;
    let (outputs, inputs) = site.filters(windows, *groups)?;
    let channels = layout.channel_axis(shape.len());
    ensure!(
        shape[channels] == inputs * *groups,
        "{} does not have {} channels",
        site.first(),
        inputs * *groups
    );
    site.bias(outputs)?;
    shape[channels] = outputs.clone();
    one(if site.is_integer_product() { DType::I32 } else { site.float(3)? }, shape)
}

pub fn conv_transpose(site: &mut Site<'_>, windows: &[Window], groups: &usize, layout: &Layout) -> Results {
    let mut shape = site.image(windows)?.shape.clone();
    let (inputs, outputs) = site.filters(windows, *groups)?;
    let channels = layout.channel_axis(shape.len());
    ensure!(shape[channels] == *inputs, "{} does not have {inputs} channels", site.first());
    shape[channels] = outputs * *groups;
    site.bias(&shape[channels])?;
    for (axis, window) in layout.spatial_axes(shape.len()).zip(windows) {
        site.check(Condition::AtMost(Dim::ONE, shape[axis].clone()), "the image is empty", []);
        shape[axis] = (&shape[axis] - 1) * window.stride + window.extent() - &window.before - &window.after;
        site.non_negative("a dimension", [&shape[axis]]);
    }
    one(site.float(3)?, shape)
}

pub fn resample(site: &mut Site<'_>, axis: &usize) -> Results {
    let (data, indices, weights) = (site.first_with_axis(*axis)?, site.operands[1], site.operands[2]);
    ensure!(
        indices.dtype == DType::I64
            && indices.rank() == 2
            && *weights == Type::new(data.dtype, indices.shape.clone()),
        "{indices} and {weights} are not indices and weights for {data}"
    );
    let mut shape = data.shape.clone();
    let length = std::mem::replace(&mut shape[*axis], indices.shape[0].clone());
    site.check(Condition::AtMost(shape[*axis].minimum(1), length), "cannot resize an empty axis", []);
    one(site.float(1)?, shape)
}
