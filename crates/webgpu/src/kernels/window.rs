//! Windows over an image with its channels last: pooling, depthwise convolution, and the rows of other convolutions.

use tensmith_ir::{DType, Dim, Reduction, Window};
use tensmith_lower::shared::{Conv, Tail, View};

use super::product::Arithmetic;
use super::rows::monoid;
use crate::access::{Source, is_multiple, with_bias};
use crate::formula::{Lanes, register};
use crate::planner::Planner;
use crate::shader::{Shader, repeat};

/// A pixel is one vector: an offset, and a coordinate for each axis.
pub const MOST_AXES: usize = 3;
/// The elements of a pooling window, over which one thread loops.
pub const MOST_POOLED: usize = 1 << 16;

impl Shader<'_, '_> {
    /// Defines `pixel_of(position) -> vec4i`, the corner of the window for a pixel of a result of this shape, and
    /// `tap_of(pixel, tap) -> vec2i`, the offset of one of its elements and 1, or two zeros in the padding.
    pub fn windows(&mut self, image: &Source, windows: &[Window], shape: &[Dim]) {
        let count = windows.len();
        let corners = repeat(count, |turn| {
            let (axis, window) = (count - turn, &windows[count - turn - 1]);
            let length = self.size(&format!("result{axis}"), &shape[axis]);
            let before = self.size(&format!("before{axis}"), &window.before);
            // No coordinate overflows if this fits.
            self.size(&format!("padded{axis}"), &image.view.shape[axis] + &window.before + &window.after);
            format!("pixel[{axis}] = rest % {length} * {} - {before};\nrest /= {length};", window.stride)
        });
        let picture = self.times("rest", "stride0", &image.stride(0));
        let pixel_of = format!(
            "fn pixel_of(position: i32) -> vec4i {{
               var rest = position;
               var pixel = vec4i();
               {corners}
               pixel.x = {picture};
               return pixel;
             }}"
        );
        self.define("pixel_of", pixel_of);
        let taps = repeat(count, |at| {
            let (axis, Window { size, dilation, .. }) = (at + 1, &windows[at]);
            let inner: usize = windows[axis..].iter().map(|window| window.size).product();
            let length = self.size(&format!("image{axis}"), &image.view.shape[axis]);
            let offset = self.times(&format!("c{axis}"), &format!("stride{axis}"), &image.stride(axis));
            format!(
                "let c{axis} = pixel[{axis}] + tap / {inner} % {size} * {dilation};
                 is_inside &= u32(c{axis}) < u32({length});
                 offset += {offset};"
            )
        });
        let tap_of = format!(
            "fn tap_of(pixel: vec4i, tap: i32) -> vec2i {{
               var offset = pixel.x;
               var is_inside = true;
               {taps}
               return select(vec2i(), vec2(offset, 1), is_inside);
             }}"
        );
        self.define("tap_of", tap_of);
    }

    /// Lines that find `channel`, and a loop in which `x` is each element of the window at `at`, or else `padding`.
    fn over_window(
        &mut self,
        image: &View,
        windows: &[Window],
        shape: &[Dim],
        padding: &str,
        body: &str,
    ) -> String {
        let (source, last) = (self.source("image", image), image.rank() - 1);
        self.windows(&source, windows, shape);
        let (channels, lanes) = (self.size("channels", image.columns()), lanes_for(image));
        let at = format!("place.x + {}", self.times("channel", "channel_stride", &source.stride(last)));
        let (value, ty) = (self.run(&source, last, lanes, &at), lanes.of(image.dtype));
        let taps: usize = windows.iter().map(|window| window.size).product();
        format!(
            "let channel = at % {channels};
             let pixel = pixel_of(at / {channels});
             var total = {ty}({padding});
             for (var tap = 0; tap < {taps}; tap++) {{
               let place = tap_of(pixel, tap);
               let x = select({ty}({padding}), {value}, place.y != 0);
               {body}
             }}
             return total;"
        )
    }
}

fn lanes_for(image: &View) -> Lanes {
    Lanes::four_if(is_multiple(image.columns(), 4))
}

impl Planner<'_> {
    pub fn pool(
        &mut self,
        reduction: Reduction,
        image: &View,
        windows: &[Window],
        tail: &Tail,
        result: &View,
    ) {
        let mut shader = self.shader("pool");
        let ((combine, start), ty, lanes) =
            (monoid(reduction, image.dtype), register(image.dtype), lanes_for(image));
        shader.define("combine", format!("fn combine(a: {ty}, b: {ty}) -> {ty} {{ return {combine}; }}"));
        let step = format!("total = {};", lanes.call("combine", &["total", "x"]));
        let body = shader.over_window(image, windows, &result.shape, &start, &step);
        shader.for_each_element(result, lanes, image.dtype, tail, &body);
    }

    pub(super) fn depthwise(&mut self, conv: &Conv<'_>, result: &View) {
        let (filters, lanes) = (self.filters(conv.weights, 1), lanes_for(conv.image));
        let mut shader = self.shader("depthwise");
        shader.right(&filters, &[Dim::ONE], Arithmetic::Float);
        let lane = if lanes == Lanes::One { "[channel & 3]" } else { "" };
        let step = format!("total = fma(x, right_row(columns_of(0, channel & ~3), tap){lane}, total);");
        let body = shader.over_window(conv.image, conv.windows, conv.wanted.shape, "0.0", &step);
        let tail = with_bias(conv.wanted.tail, conv.wanted.bias, result.rank());
        shader.for_each_element(result, lanes, DType::F32, &tail, &body);
    }
}
