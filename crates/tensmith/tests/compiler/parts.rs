//! Concatenations whose parts are computed in place, and the kernels that read those parts.

use tensmith_ir::text::parse;
use tensmith_lower::{Options, lower};
use tensmith_target::Machine;

use crate::case::Case;
use crate::sweeps::{HALVING, SAME, sweep};

fn conv(image: &str, weights: &str, groups: &str, window: &str) -> String {
    format!("conv {image}, {weights} groups={groups} windows=[{window}, {window}] layout=channels_last")
}

fn pointwise(image: &str, outputs: &str, inputs: &str) -> String {
    conv(image, &format!("f32[{outputs}, {inputs}, 1, 1]{{random -0.1..0.1}}"), "1", "{size=1}")
}

fn winograd(image: &str, channels: &str) -> String {
    conv(image, &format!("f32[{channels}, {channels}, 3, 3]{{random -0.1..0.1}}"), "1", SAME)
}

fn depthwise(image: &str, channels: &str) -> String {
    conv(image, &format!("f32[{channels}, 1, 3, 3]{{random}}"), channels, SAME)
}

fn pool(image: &str) -> String {
    format!("pool {image} reduction=max windows=[{SAME}, {SAME}] layout=channels_last")
}

/// Blocks of well-known networks, for an image `%a` of 16 channels. `width` is that of their parts.
fn blocks(width: usize) -> [String; 4] {
    let (width, twice) = (&width.to_string(), (2 * width).to_string());
    let first = pointwise("%a", width, "16");
    let half = |start: &str| {
        format!(
            "slice %p spans=[{{length=2}}, {{length=9}}, {{length=10}}, {{start={start}, length={width}}}]"
        )
    };
    [
        format!("%p = {first}; %q = {}; %y = concat %p, %q axis=3", depthwise("%p", width),),
        format!(
            "%p = {}; %l = {}; %r = {}; %w = {}; %s = add %w, %r; %y = concat %l, %r, %s axis=3",
            pointwise("%a", &twice, "16"),
            half("0"),
            half(width),
            winograd("%r", width),
        ),
        format!(
            "%p = {first}; %q = {first}; %c = concat %p, %q axis=3; %r = {}; %y = concat %p, %q, %r axis=3",
            pointwise("%c", "9", &twice),
        ),
        format!(
            "%p = {first}; %q = {}; %c = concat %q, %p axis=3; %r = abs %c; %y = concat %r, %c axis=3",
            pool("%a")
        ),
    ]
}

#[test]
fn blocks_are_right() {
    for width in [8, 17, 32] {
        sweep(blocks(width).map(|block| ("f32[2, 9, 10, 16]{random}", block + "; tolerance 1e-4")));
    }
}

#[test]
fn blocks_copy_nothing() {
    for block in blocks(32) {
        let text =
            format!("input %a: f32[2, 9, 10, 16]\n{}\noutput %y\ncall f32{{0}}", block.replace("; ", "\n"));
        let graph =
            tensmith::passes::optimize(parse(&Case::parse(&text).graph).unwrap(), &mut |_, _, _| {}).unwrap();
        let steps = lower(&graph, &Machine::WASM, Options::default()).unwrap().steps;
        let kernels: Vec<&str> = steps.iter().map(|step| step.kernel.as_str()).collect();
        assert!(kernels.contains(&"gemm") && !kernels.contains(&"copy"), "{block}: {kernels:?}");
    }
}

#[test]
fn each_kernel_writes_between_its_neighbours() {
    // The second would overwrite the first, if it wrote past the end of a row.
    let between =
        |part: String| format!("%p = {part}; %q = {part}; %y = concat %q, %p axis=3; tolerance 1e-4");
    let image = "f32[B, H, W, I]{random}";
    sweep([
        (image, between(pointwise("%a", "P", "I"))),
        (image, between(conv("%a", "f32[P, I, 3, 3]{random -0.1..0.1}", "1", HALVING))),
        ("f32[B, H, W, 6]{random}", between(conv("%a", "f32[34, 3, 3, 3]{random}", "2", SAME))),
        (image, between(winograd("%a", "I"))),
        (image, between(depthwise("%a", "I"))),
        ("f32[1, H, W, 17]{random}", between(pool("%a"))),
        ("i8[1, H, W, 17]{random}", between(pool("%a"))),
        ("f32[B, 2, M, K]{random}", between("matmul %a, f32[K, P]{random}".into())),
        ("f32[2, 1, M, K]{random}, f32[2, 3, K, 9]{random}", between("matmul %a, %b".into())),
        ("i64[B, H, W, 9]{random}", between("neg %a".into())),
        ("f32[B, H, W, 17]{random}", between("cast %a to=u8".into())),
        ("f32[B, H, W, 9]{random}", between("softmax %a axis=3".into())),
    ]);
}

#[test]
fn each_kernel_reads_between_its_neighbours() {
    let within = |reader: String| {
        format!(
            "%p = neg %a; %n = abs %a; %c = concat %n, %p axis=3; %y = {reader}; output %y, %c; tolerance 1e-4"
        )
    };
    let readers = [
        pointwise("%p", "5", "17"),
        conv("%p", "f32[5, 17, 1, 1]{random}", "1", "{size=1, stride=2}"),
        winograd("%p", "17"),
        depthwise("%p", "17"),
        pool("%p"),
        "reduce %p reduction=max axes=[1, 2]".into(),
    ];
    sweep(readers.map(|reader| ("f32[B, H, W, 17]{random}", within(reader))));
}

#[test]
fn bytes_are_written_in_place() {
    let codes = |name: &str, columns: &str| {
        format!("%s{name} = matmul %a, i8[K, {columns}]{{random -9..9}}; %{name} = cast %s{name} to=u8")
    };
    sweep([(
        "u8[M, K]{random}",
        format!("{}; {}; %y = concat %p, %q axis=1", codes("p", "P"), codes("q", "Q")),
    )]);
}
