//! Sweeps of the kernels for integers and compressed weights.
//!
//! Integers must have the same bits everywhere. So where the passes may merge scales, those are powers of two and
//! the zero points are even.

use crate::sweeps::{HALVING, SAME, sweep};

const CODES: &str = "{random 0..256}";
const WEIGHTS: &str = "{random -128..128}";

/// Takes the sums `%s`, whose last axis has this length, to bytes. The scales are arbitrary.
fn requantized(length: &str, to: &str) -> String {
    format!(
        "%f = cast %s to=f32; %m = mul %f, f32[{length}]{{random 0.0005..0.004}}; \
         %z = add %m, f32[{length}]{{random 0..100}}; %r = round %z; %y = cast %r to={to}"
    )
}

#[test]
fn integer_matmul() {
    let product = format!("%s = matmul %a, i8[K, N]{WEIGHTS}, i32[N]{{random -9000..9000}}");
    sweep([
        (format!("u8[B, M, K]{CODES}"), format!("%y = matmul %a, i8[K, N]{WEIGHTS}, i32[N]{{special}}")),
        (format!("u8[M, K]{CODES}, i8[K, N]{WEIGHTS}"), "%y = matmul %a, %b".into()),
        (format!("u8[B, 1, H, K]{CODES}, i8[1, 2, K, N]{WEIGHTS}"), "%y = matmul %a, %b".into()),
        (
            format!("u8[K, M]{CODES}"),
            format!("%t = transpose %a order=[1, 0]; %y = matmul %t, i8[K, C]{WEIGHTS}"),
        ),
        ("u8[7, X]{255}".into(), "%y = matmul %a, i8[X, 17]{-128}".into()),
        ("u8[H, P]{255}".into(), "%y = matmul %a, i8[P, 9]{127}".into()),
        (format!("u8[X, 5]{CODES}"), format!("%y = matmul %a, i8[5, 17]{WEIGHTS}")),
        (format!("u8[M, K]{CODES}"), format!("{product}; {}", requantized("N", "u8"))),
        (format!("u8[M, K]{CODES}"), format!("{product}; {}", requantized("N", "i8"))),
    ]);
}

#[test]
fn integer_convolution() {
    let conv = |image: &str, filters: &str, groups: &str, windows: [&str; 2]| {
        let outputs = filters.split(',').next().unwrap();
        let sums = format!(
            "%s = conv %a, i8[{filters}]{WEIGHTS}, i32[{outputs}]{{random}} groups={groups} windows=[{}] \
             layout=channels_last",
            windows.join(", ")
        );
        (format!("u8[{image}]{CODES}"), format!("{sums}; {}", requantized(outputs, "u8")))
    };
    let same = format!("groups=1 windows=[{SAME}, {SAME}] layout=channels_first");
    sweep([
        conv("B, H, W, C", "D, C, 1, 1", "1", ["{size=1}"; 2]),
        conv("1, H, W, C", "D, C, 1, 1", "1", ["{size=1, stride=2}"; 2]),
        conv("B, H, W, C", "D, C, 3, 3", "1", [SAME; 2]),
        conv("1, H, W, I", "O, I, 3, 3", "1", [HALVING; 2]),
        conv(
            "1, U, V, C",
            "D, C, 3, 2",
            "1",
            ["{size=3, dilation=2, after=1}", "{size=2, stride=3, before=4}"],
        ),
        conv("1, U, V, 3", "D, 3, 7, 7", "1", ["{size=7, stride=2, before=3, after=3}"; 2]),
        conv("B, H, W, 6", "34, 3, 3, 3", "2", [SAME; 2]),
        conv("1, H, W, C", "C, 1, 3, 3", "C", [SAME; 2]),
        ("u8[1, I, H, W]{255}".into(), format!("%y = conv %a, i8[D, I, 3, 3]{{-128}} {same}")),
        (format!("u8[1, 3, H, W]{CODES}, i8[5, 3, 3, 3]{WEIGHTS}"), format!("%y = conv %a, %b {same}")),
    ]);
}

/// Its sums have 26 bits, which 112 channels of the lowest weights just fit and 116 do not.
#[test]
fn integer_winograd_convolution() {
    let conv = |image: String, filters: String, windows: [&str; 2]| {
        let windows = windows.join(", ");
        (image, format!("%y = conv %a, {filters} groups=1 windows=[{windows}] layout=channels_last"))
    };
    let biased = |inputs, weights| format!("i8[O, {inputs}, 3, 3]{weights}, i32[O]{{special}}");
    sweep([
        conv(format!("u8[B, U, V, I]{CODES}"), biased("I", WEIGHTS), [SAME; 2]),
        conv("u8[1, U, V, 20]{special}".into(), biased("20", "{special}"), ["{size=3}", "{size=3, after=2}"]),
        conv("u8[1, 9, 9, 112]{255}".into(), "i8[16, 112, 3, 3]{-128}".into(), [SAME; 2]),
        conv("u8[1, 9, 9, 116]{255}".into(), "i8[16, 116, 3, 3]{-128}".into(), [SAME; 2]),
        conv(format!("u8[1, 17, 30, 64]{CODES}"), format!("i8[65, 64, 3, 3]{WEIGHTS}"), [SAME; 2]),
    ]);
}

/// The scores are not scaled down, so they are large, and each is off by up to 2e-3.
#[test]
fn rounded_attention() {
    let attention = |extra: &str, scores: &str, weights: &str| {
        format!(
            "%y = attention %a, %b, %c{extra} scores={scores} weights={weights} rounded=true; tolerance 4e-3"
        )
    };
    let (plain, guarded) = ("operand(0)", "[operand(0), select(equal($0, $0), $0, f32{0})]");
    let masked = "select(operand(1), operand(0), f32{-inf})";
    sweep([
        ("f32[B, M, 32]{random}, f32[B, N, 32]{random}, f32[B, N, 64]{random}", attention("", plain, plain)),
        (
            "f32[2, U, 96]{random}, f32[1, P, 96]{random}, f32[1, P, 32]{random}, f32[2, 1, P]{special}",
            attention(", %d", "add(operand(0), operand(1))", plain),
        ),
        (
            "f32[U, 32]{random}, f32[P, 32]{random}, f32[P, 32]{random}, bool[U, P]{random}",
            attention(", %d", masked, guarded),
        ),
        // One key takes most of each row, and the others are each worth less than half a step.
        ("f32[5, 32]{0}, f32[2000, 32]{0}, f32[2000, 32]{1}", 
            "%i = iota length=2000; %e = equal %i, i64{0}; %m = select %e, f32{11.2}, f32{0}; %d = reshape %m shape=[1, 2000]; ".to_owned()
            + &attention(", %d", "add(operand(0), operand(1))", plain)),
        // Equal elements give the largest sums.
        ("f32[U, 32]{0.5}, f32[X, 32]{0.5}, f32[X, 32]{-900}", attention("", plain, plain)),
        ("f32[U, 32]{0}, f32[X, 32]{0}, f32[X, 32]{random}", attention("", plain, plain)),
    ]);
}

#[test]
fn dequantized_products() {
    let image = "%x = dequantize %a, f32{0.125}, u8{90}";
    let requantize = "%t = max %s, f32{0}; %y = quantize %t, f32{4}, u8{0}";
    let layer = |op: &str, filters: &str, zero_point: i8, attributes: &str| {
        format!(
            "{image}; %w = dequantize i8[{filters}]{{random}}, f32{{0.25}}, i8{{{zero_point}}}; \
             %s = {op} %x, %w {attributes} layout=channels_first; {requantize}"
        )
    };
    let doubling = "{size=4, stride=2, before=1, after=1}";
    sweep([
        (
            format!("u8[B, M, K]{CODES}, f32[B, M, 1]{{random 0.01..0.02}}, u8[B, M, 1]{CODES}"),
            format!(
                "%x = dequantize %a, %b, %c; %w = dequantize u8[K, N]{CODES}, f32[N]{{random 0.001..0.01}}, \
                 u8[N]{CODES}; %y = matmul %x, %w, f32[N]{{random}}; tolerance 1e-4"
            ),
        ),
        (
            format!("u8[M, K]{CODES}, u8[M, N]{CODES}"),
            format!(
                "{image}; %w = dequantize i8[K, N]{{random}}, f32{{0.25}}, i8{{0}}; %p = matmul %x, %w; \
                 %r = dequantize %b, f32{{2}}, u8{{31}}; %s = add %p, %r; {requantize}"
            ),
        ),
        (
            format!("u8[B, 5, H, W]{CODES}"),
            layer("conv", "D, 5, 3, 3", 0, &format!("groups=1 windows=[{SAME}, {HALVING}]")),
        ),
        (format!("u8[1, C, P]{CODES}"), layer("conv", "D, C, 3", 3, &format!("groups=1 windows=[{SAME}]"))),
        (
            format!("u8[1, C, H, W]{CODES}"),
            layer("conv", "C, 1, 3, 3", 0, &format!("groups=C windows=[{SAME}, {SAME}]")),
        ),
        (
            format!("u8[1, C, H, W]{CODES}"),
            layer("conv_transpose", "C, 5, 4, 4", 0, &format!("groups=1 windows=[{doubling}, {doubling}]")),
        ),
    ]);
}

#[test]
fn maps_and_pools_of_bytes() {
    let pool = |window: &str| {
        format!("%y = pool %a reduction=max windows=[{window}, {window}] layout=channels_last")
    };
    sweep([
        ("f32[H, P]{special}".into(), "%y = quantize %a, f32[P]{random 0.005..0.02}, u8{77}".into()),
        (
            "f32[H, P]{special}, f32[H, 1]{random}, i8[H, 1]{special}".into(),
            "%y = quantize %a, %b, %c".into(),
        ),
        ("i8[H, P]{special}".into(), "%y = dequantize %a, f32[P]{random}, i8[P]{special}".into()),
        (
            "u8[P, Q]{special}".into(),
            "%t = transpose %a order=[1, 0]; %y = dequantize %t, f32{0.3}, u8{9}".into(),
        ),
        (
            "u8[X]{special}".into(),
            "%d = dequantize %a, f32{0.3}, u8{9}; %y = quantize %d, f32{0.7}, u16{5}".into(),
        ),
        (
            "u8[H, P]{special}, i8[P]{special}".into(),
            "%c = cast %b to=u8; %d = sub %a, %c; %e = mul %d, %a; %f = max %e, u8{9}; %y = cast %f to=i8"
                .into(),
        ),
        (format!("u8[B, H, W, P]{CODES}"), pool(HALVING)),
        (format!("i8[1, U, V, P]{WEIGHTS}"), pool("{size=2, stride=2}")),
        (
            "f32[1, H, W, P]{random}".into(),
            pool(SAME).replace("%y", "%p") + "; %y = quantize %p, f32{0.013}, u8{100}",
        ),
    ]);
}

#[test]
fn compressed_weights() {
    let scales = "{random 0.001..0.01}";
    let bytes =
        |shape: &str, blocks: &str| format!("i8[{shape}]{WEIGHTS}, f32[{blocks}]{scales} four_bits=false");
    let nibbles = |shape: &str, blocks: &str| {
        format!("i8[{shape}]{{random -8..8}}, f32[{blocks}]{scales} four_bits=true")
    };
    let conv =
        |window: &str| format!("conv %a, %w groups=1 windows=[{window}, {window}] layout=channels_last");
    let matmul = || String::from("matmul %a, %w");
    let layers = [
        ("H, P", bytes("P, C", "1, C"), matmul()),
        ("H, 96", nibbles("96, C", "3, C"), matmul()),
        ("H, C", "f16[C, D]{random}, f32[1, 1]{1} four_bits=false".into(), matmul()),
        ("1, H, W, C", bytes("D, C, 3, 3", "D, 1, 1, 1"), conv(HALVING)),
        ("1, U, V, 32", bytes("32, 32, 3, 3", "32, 1, 1, 1"), conv(SAME)),
        ("1, H, W, 64", nibbles("D, 64, 1, 1", "D, 2, 1, 1"), conv("{size=1}")),
        ("1, 5, 6, 64", nibbles("D, 64, 3, 3", "D, 2, 3, 3"), conv(SAME)),
    ];
    sweep(layers.iter().flat_map(|(input, weights, op)| {
        let body = |at_load| format!("%w = decode {weights} at_load={at_load}; %y = {op}; tolerance 3e-4");
        [false, true].map(|at_load| (format!("f32[{input}]{{random}}"), body(at_load)))
    }));
}

/// Scales that can be stored in two bytes.
const SHORT: &str = "{0.0078125, -0.015625, 0.01171875, 0.03125, -0.0234375, 0.005859375}";

#[test]
fn four_bit_weights_times_rounded_blocks() {
    let product = |depth: usize, columns: &str, parameters: &str| {
        format!(
            "%w = decode i8[{depth}, {columns}]{{random -8..8}}, {parameters} four_bits=true at_load=false; \
             %r = round_blocks %a; %s = matmul %r, %w, f32[{columns}]{{random}}; %y = max %s, f32{{-1}}; \
             tolerance 1e-4"
        )
    };
    let scales = |shape: &str| format!("f32[{shape}]{{random -0.1..0.1}}");
    let extreme = |code: i8| {
        format!(
            "%w = decode i8[32, 17]{{{code}}}, f32[1, 17]{{1}} four_bits=true at_load=false; \
             %r = round_blocks %a; %y = matmul %r, %w; tolerance 0"
        )
    };
    sweep([
        ("f32[B, 3, 64]{random}", product(64, "C", &scales("2, C"))),
        ("f32[35, 32]{random}", product(32, "17", &scales("1, 17"))),
        ("f32[H, 96]{random}", product(96, "2", &format!("f32[3, 2]{SHORT}"))),
        ("f32[H, 128]{random}", product(128, "9", &(scales("2, 9") + ", f32[2, 9]{random -8..7}"))),
        (
            "f32[H, 64]{random}",
            product(64, "3", &format!("f32[2, 3]{SHORT}, f32[2, 3]{{-8, 7, 0, 1, -3, 4}}")),
        ),
        ("f32[B, 32]{random}", product(32, "150", &scales("1, 150"))),
        // The kernel takes no blocks of 16, so these are rounded by the op's definition.
        ("f32[H, 32]{random}", product(32, "5", &scales("2, 5"))),
        ("f32[5, 32]{127}", extreme(7)),
        ("f32[5, 32]{-127}", extreme(7)),
        ("f32[5, 32]{-127}", extreme(-8)),
    ]);
}

#[test]
fn lone_rows_and_gathered_columns() {
    let weights = [
        (40, "i8[40, C]{random}, f32[1, C]{random 0.001..0.01} four_bits=false".to_string()),
        (24, "i8[24, 17]{random}, f32[2, 17]{random 0.001..0.01}, f32[2, 17]{random} four_bits=false".into()),
        (96, format!("i8[96, 2]{{random -8..8}}, f32[3, 2]{SHORT}, f32[3, 2]{{3}} four_bits=true")),
        (16, "i8[16, 150]{random -8..8}, f32[2, 150]{random} four_bits=true".into()),
        (18, "f16[18, 33]{random}, f32[1, 1]{1} four_bits=false".into()),
        (4, "f16[4, 33]{special}, f32[1, 1]{1} four_bits=false".into()),
        (2, "f16[2, 2]{65504, -0.00000006, 0, 0.00003}, f32[1, 1]{100000} four_bits=false".into()),
    ];
    sweep(weights.iter().flat_map(|(depth, weights)| {
        let decode = format!("%w = decode {weights} at_load=false");
        [
            (format!("f32[B, {depth}]{{random}}"), format!("{decode}; %y = matmul %a, %w; tolerance 1e-4")),
            ("i64[B, 3]{random -1..1}".into(), format!("{decode}; %y = gather %w, %a axis=1")),
        ]
    }));
}
