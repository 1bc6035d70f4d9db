//! Runs each kernel at the sizes around its tiles.
//!
//! A sweep is a graph in which capital letters stand for sizes. It is compiled with the sizes fixed, and with those
//! left open that no constant depends on. The elements of its inputs are written after their types.

use fastrand::Rng;
use tensmith_ir::{DType, Function, Reduction};

use crate::case::Source;
use crate::{effort, runner};

/// One less than, exactly, one more than, and multiples of tiles of 2, 4, 6, 8 and 16.
const AROUND_TILES: [usize; 18] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 18, 24, 32, 33, 65];

/// The sizes that a letter takes, and whether it is also tried at 0.
fn sizes(letter: char) -> (&'static [usize], bool) {
    match letter {
        'M' | 'K' | 'N' => (&AROUND_TILES, true),
        'P' | 'Q' => (&AROUND_TILES, false),
        'B' => (&[1, 1, 2, 3], true),
        // The sides of images: any, and those that hold a large window.
        'H' | 'W' => (&[1, 2, 3, 4, 5, 6, 7, 9, 13], false),
        'U' | 'V' => (&[7, 8, 9, 12, 17], false),
        // Channels: few, and enough for Winograd's algorithm.
        'C' | 'D' => (&[1, 3, 4, 5, 8, 15, 16, 17], false),
        'I' | 'O' => (&[32, 33, 48], false),
        // Long enough to be cut into blocks or work items.
        'X' => (&[255, 513, 1030, 4099], false),
        _ => panic!("{letter} is no size"),
    }
}

type Row = Vec<(char, usize)>;

/// Sizes for the letters, among which each has all of its own.
fn rows(letters: &[char], random: &mut Rng) -> Vec<Row> {
    let mut rows = vec![Row::new(); letters.iter().map(|&letter| sizes(letter).0.len()).max().unwrap_or(1)];
    for &letter in letters {
        let mut column: Vec<usize> = sizes(letter).0.iter().copied().cycle().take(rows.len()).collect();
        random.shuffle(&mut column);
        rows.iter_mut().zip(column).for_each(|(row, size)| row.push((letter, size)));
    }
    for &empty in letters.iter().filter(|&&letter| sizes(letter).1) {
        rows.push(
            letters
                .iter()
                .map(|&letter| (letter, if letter == empty { 0 } else { sizes(letter).0[2] }))
                .collect(),
        );
    }
    rows
}

fn substitute<'a>(text: &str, sizes: impl IntoIterator<Item = &'a (char, usize)>) -> String {
    sizes.into_iter().fold(text.into(), |text, (letter, size)| text.replace(*letter, &size.to_string()))
}

struct Sweep<'a> {
    inputs: Vec<&'a str>,
    body: &'a str,
}

impl Sweep<'_> {
    /// A case that is compiled with the sizes in `fixed`, and called with the others from each row.
    fn case(&self, fixed: &[(char, usize)], calls: &[&Row]) -> Source {
        let declare =
            |(input, name): (&&str, char)| format!("input %{name}: {}\n", input.split('{').next().unwrap());
        let call =
            |row: &&Row| substitute(&format!("\ncall {}", self.inputs.join(", ")), fixed.iter().chain(*row));
        let graph: String = self.inputs.iter().zip('a'..).map(declare).collect();
        let mut body = self.body.replace("; ", "\n");
        if !body.contains("output %y") {
            body.insert_str(body.find("\ntolerance").unwrap_or(body.len()), "\noutput %y");
        }
        let name = substitute(&format!("{} of {}", self.body, self.inputs.join(", ")), fixed);
        Source {
            name,
            text: substitute(&(graph + &body), fixed) + &calls.iter().map(call).collect::<String>(),
        }
    }

    fn cases(&self, random: &mut Rng) -> Vec<Source> {
        let everything = self.inputs.concat() + self.body;
        let letters: Vec<char> = ('A'..='Z').filter(|&letter| everything.contains(letter)).collect();
        let in_constant = |letter: char| {
            self.body.split("]{").collect::<Vec<_>>().split_last().is_some_and(|(_, heads)| {
                heads.iter().any(|head| head.rsplit('[').next().is_some_and(|shape| shape.contains(letter)))
            })
        };
        let rows = rows(&letters, random);
        let mut cases = Vec::new();
        if !letters.iter().copied().any(in_constant) {
            cases.push(self.case(&[], &rows.iter().collect::<Vec<_>>()));
        }
        for (position, row) in rows.iter().enumerate() {
            let needed: Row = row.iter().copied().filter(|&(letter, _)| in_constant(letter)).collect();
            if !needed.is_empty() && random.bool() {
                cases.push(self.case(&needed, &[row, &rows[(position + 1) % rows.len()]]));
            } else if !needed.is_empty() || position % 6 == 0 {
                cases.push(self.case(row, &[row]));
            }
        }
        cases
    }
}

/// Each sweep is its inputs, which are `%a`, `%b` and so on, and the statements that compute `%y`.
pub fn sweep(sweeps: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) {
    let mut cases = Vec::new();
    for (seed, (inputs, body)) in sweeps.into_iter().enumerate() {
        let inputs =
            inputs.as_ref().split_inclusive('}').map(|input| input.trim_start_matches([',', ' '])).collect();
        let (sweep, mut random) = (Sweep { inputs, body: body.as_ref() }, Rng::with_seed(seed as u64));
        (0..effort()).for_each(|_| cases.extend(sweep.cases(&mut random)));
    }
    runner::check_all(cases, runner::check);
}

#[test]
fn matmul() {
    sweep([
        ("f32[M, K]{random}, f32[K, N]{random}", "%y = matmul %a, %b"),
        ("f32[M, K]{special}, f32[K, N]{random}, f32[N]{random}", "%y = matmul %a, %b, %c"),
        ("f32[B, M, K]{random}", "%y = matmul %a, f32[K, N]{random}, f32[N]{random}"),
        (
            "f32[M, K]{random}, f32[M, N]{random}",
            "%p = matmul %a, f32[K, N]{random}; %s = add %p, %b; %y = max %s, f32{0}",
        ),
        ("f32[K, N]{random}", "%y = matmul f32[C, K]{random}, %a"),
        ("f32[M, K]{random}, f32[N, K]{random}", "%t = transpose %b order=[1, 0]; %y = matmul %a, %t"),
        ("f32[B, 1, H, K]{random}, f32[1, 2, K, N]{random}", "%y = matmul %a, %b"),
        ("f32[7, X]{random}", "%y = matmul %a, f32[X, 17]{random}; tolerance 1e-3"),
        ("f32[X, 3]{random}, f32[3, 17]{random}", "%y = matmul %a, %b"),
        ("f32[2, 3]{random}, f32[3, X]{random}", "%y = matmul %a, %b"),
    ]);
}

#[test]
fn matmul_of_other_types() {
    let inputs = |dtype| format!("{dtype}[2, H, K]{{random}}, {dtype}[K, C]{{random}}, {dtype}[C]{{random}}");
    sweep(["f16", "f64", "i32", "i64", "u8"].map(|dtype| (inputs(dtype), "%y = matmul %a, %b, %c")));
}

pub const SAME: &str = "{size=3, before=1, after=1}";
pub const HALVING: &str = "{size=3, stride=2, before=1, after=1}";

fn windowed(op: &str, windows: [&str; 2], layout: &str) -> String {
    format!("%y = {op} windows=[{}] layout=channels_{layout}; tolerance 1e-4", windows.join(", "))
}

#[test]
fn convolution() {
    let dense =
        |height, width| format!("conv %a, f32[D, C, {height}, {width}]{{random}}, f32[D]{{random}} groups=1");
    let dilated = "{size=3, dilation=2, after=1}";
    sweep([
        ("f32[B, H, W, C]{random}", windowed(&dense(1, 1), ["{size=1}"; 2], "last")),
        ("f32[1, C, H, W]{random}", windowed(&dense(1, 1), ["{size=1, stride=2}"; 2], "first")),
        ("f32[B, H, W, C]{random}", windowed(&dense(3, 3), [SAME; 2], "last")),
        ("f32[1, C, H, W]{random}", windowed(&dense(3, 3), [HALVING; 2], "first")),
        ("f32[1, U, V, C]{special}", windowed(&dense(3, 2), [dilated, "{size=2, stride=3, before=4}"], "last")),
        ("f32[1, 3, U, V]{random}", windowed("conv %a, f32[D, 3, 7, 7]{random} groups=1", ["{size=7, stride=2, before=3, after=3}"; 2], "first")),
        ("f32[B, H, W, 6]{random}", windowed("conv %a, f32[34, 3, 3, 3]{random} groups=2", [SAME; 2], "last")),
        ("f32[1, C, H, W]{random}, f32[5, 1, 3, 3]{random}", format!("%r = reshape %a shape=[C, 1, H, W]; {}", windowed("conv %r, %b groups=1", [SAME; 2], "first"))),
        ("f32[B, C, P]{random}", "%y = conv %a, f32[D, C, 5]{random} windows=[{size=5, before=2, after=2}] groups=1 layout=channels_first".into()),
        ("f32[1, 2, 3, H, W]{random}", windowed("conv %a, f32[5, 2, 2, 3, 3]{random} groups=1", [&format!("{{size=2}}, {SAME}"), HALVING], "first")),
        ("f16[1, 2, H, W]{random}", format!("%y = conv %a, f16[3, 2, 3, 3]{{random}} windows=[{SAME}, {SAME}] groups=1 layout=channels_first")),
    ]);
}

#[test]
fn winograd_convolution() {
    let conv = "conv %a, f32[O, I, 3, 3]{random -0.1..0.1}, f32[O]{random} groups=1";
    let residual = format!(
        "%c = conv %a, f32[I, I, 3, 3]{{random -0.1..0.1}} groups=1 windows=[{SAME}, {SAME}] layout=channels_first"
    );
    sweep([
        ("f32[B, H, W, I]{random}", windowed(conv, [SAME; 2], "last")),
        ("f32[1, U, V, I]{random}", windowed(conv, ["{size=3}", "{size=3, after=2}"], "last")),
        ("f32[1, I, U, V]{random}", residual + "; %s = add %c, %a; %y = max %s, f32{0}; tolerance 1e-4"),
    ]);
}

#[test]
fn depthwise_convolution() {
    let conv = |size| format!("conv %a, f32[P, 1, {size}, {size}]{{random}}, f32[P]{{random}} groups=P");
    sweep([
        ("f32[B, H, W, P]{random}", windowed(&conv(3), [SAME; 2], "last")),
        ("f32[1, P, H, W]{special}", windowed(&conv(3), [HALVING; 2], "first")),
        (
            "f32[1, H, W, P]{random}",
            windowed(&conv(5), ["{size=5, before=2, after=2}", "{size=5, dilation=2, before=8}"], "last"),
        ),
        (
            "f32[1, H, W, 9]{random}",
            windowed("conv %a, f32[18, 1, 3, 3]{random} groups=9", [SAME; 2], "last"),
        ),
    ]);
}

#[test]
fn transposed_convolution() {
    let conv =
        |size| format!("conv_transpose %a, f32[C, D, {size}, {size}]{{random}}, f32[D]{{random}} groups=1");
    sweep([
        ("f32[B, C, H, W]{random}", windowed(&conv(2), ["{size=2, stride=2}"; 2], "first")),
        (
            "f32[1, H, W, C]{random}",
            windowed(&conv(3), [HALVING, "{size=3, stride=3, dilation=2, before=-1, after=2}"], "last"),
        ),
        (
            "f32[1, 4, H, W]{random}",
            windowed("conv_transpose %a, f32[4, 3, 3, 3]{random} groups=2", [SAME, HALVING], "first"),
        ),
    ]);
}

#[test]
fn squares_are_turned_in_registers() {
    sweep([
        ("f32[I, B, P]{special}", "%y = transpose %a order=[2, 1, 0]"),
        ("i32[X, 17]{random}", "%y = transpose %a order=[1, 0]"),
        ("f32[17, X]{random}", "%y = transpose %a order=[1, 0]"),
        ("f32[P, I]{random}, f32[I, P]{random}", "%t = transpose %a order=[1, 0]; %y = max %t, %b"),
        ("f32[P, 20]{random}", "%t = transpose %a order=[1, 0]; %y = concat %t, %t axis=1"),
    ]);
}

#[test]
fn pooling() {
    let lopsided = ["{size=2, dilation=2, before=3}", "{size=4, stride=3, after=3}"];
    sweep(["pool %a reduction=max", "pool %a reduction=sum"].into_iter().flat_map(|pool| {
        [
            ("f32[B, H, W, N]{special}", windowed(pool, [HALVING; 2], "last")),
            ("f32[1, C, U, V]{random}", windowed(pool, ["{size=2, stride=2}"; 2], "first")),
            ("f32[1, H, W, C]{random}", windowed(pool, lopsided, "last")),
            ("i8[1, C, H, W]{special}", windowed(pool, lopsided, "first")),
        ]
    }));
}

#[test]
fn attention() {
    let attention =
        |extra, scores| format!("%y = attention %a, %b, %c{extra} scores={scores} weights=operand(0)");
    let spelled = "%t = transpose %b order=[0, 2, 1]; %p = matmul %a, %t; %s = mul %p, f32{0.25}; %w = softmax %s axis=2";
    sweep([
        (
            "f32[B, M, C]{random}, f32[B, N, C]{random}, f32[B, N, K]{random}",
            attention("", "mul(operand(0), f32{0.25})"),
        ),
        (
            "f32[2, H, 16]{random}, f32[1, P, 16]{random}, f32[1, P, 16]{random}, f32[2, 1, P]{special}",
            attention(", %d", "add(operand(0), operand(1))"),
        ),
        (
            "f32[M, 8]{random}, f32[P, 8]{random}, f32[P, 8]{random}, bool[M, P]{random}",
            attention(", %d", "select(operand(1), operand(0), f32{-inf})")
                .replace("weights=operand(0)", "weights=[operand(0), select(equal($0, $0), $0, f32{0})]"),
        ),
        (
            "f32[2, M, 12]{random}, f32[2, P, 12]{random}, f32[2, P, 12]{random}",
            format!("{spelled}; %y = matmul %w, %c"),
        ),
        ("f32[3, 4]{random}, f32[X, 4]{random}, f32[X, 5]{random}", attention("", "operand(0)")),
    ]);
}

#[test]
fn normalization() {
    sweep([
        ("f32[B, N]{special}", "%y = softmax %a axis=1"),
        ("f32[H, P]{random -200..200}", "%y = softmax %a axis=1"),
        ("f32[B, M, N]{random}", "%y = softmax %a axis=1"),
        ("f32[2, X]{random}", "%y = softmax %a axis=1"),
        ("f64[B, P]{random}", "%y = softmax %a axis=1"),
        ("f16[B, P]{random}", "%y = softmax %a axis=1"),
        (
            "f32[M, N]{special}, f32[N]{random}, f32[N]{random}",
            "%y = layer_norm %a, %b, %c epsilon=1e-3; tolerance 1e-4",
        ),
        (
            "f32[2, X]{random 99..101}",
            "%y = layer_norm %a, f32[X]{random}, f32[X]{random} epsilon=1e-5; tolerance 2e-3",
        ),
    ]);
}

#[test]
fn reductions() {
    let mut sweeps = Vec::new();
    for reduction in Reduction::ALL {
        for (input, axes) in [
            ("f32[H, N]{special}", "1"),
            ("f32[B, M, N]{random -1.1..1.1}", "1"),
            ("f32[H, C, W]{random -1.1..1.1}", "0, 2"),
            ("f32[X, 3]{random 0.999..1.001}", "0, 1"),
            ("i32[H, N]{special}", "1"),
            ("u8[N, H]{special}", "0"),
            ("i64[H, W]{special}", "0, 1"),
        ] {
            sweeps
                .push((input, format!("%y = reduce %a reduction={reduction} axes=[{axes}]; tolerance 1e-4")));
        }
    }
    for (reduction, last) in [("max", false), ("max", true), ("min", false), ("min", true)] {
        for input in ["f32[B, P]{special}", "i32[B, P, C]{random}"] {
            sweeps.push((input, format!("%y = arg_reduce %a reduction={reduction} axis=1 last={last}")));
        }
    }
    sweep(sweeps);
}

#[test]
fn maps() {
    sweep([
        ("f32[M, N]{special}, f32[M, N]{special}", "%y = add %a, %b"),
        ("f32[M, 1]{special}, f32[1, N]{special}", "%y = max %a, %b"),
        ("f32[B, 1, N]{random}, f32[H, 1]{random}, f32[]{random}", "%p = mul %a, %b; %y = sub %p, %c"),
        (
            "bool[H, N]{random}, f32[N]{special}, i32[H, 1]{random}",
            "%f = cast %c to=f32; %y = select %a, %b, %f",
        ),
        ("f32[X]{random -9..9}", "%y = gelu %a approximate=false"),
        ("f32[N]{special}", "%y = gelu %a approximate=true"),
        ("f32[N]{random -5..5}", "%y = hard_swish %a"),
    ]);
}

/// A graph with an output for each of the ops that `statement` gives for `%a`, `%b` and `%c`.
fn all_at_once(dtype: DType, recipe: &str, ops: impl Iterator<Item = String>) -> Source {
    let statement = |(op, at): (String, usize)| format!("%y{at} = {op}\noutput %y{at}\n");
    let call = |length| {
        format!(
            "\ncall {dtype}[{length}]{{{recipe}}}, {dtype}[{length}]{{{recipe}}}, bool[{length}]{{random}}"
        )
    };
    let graph = format!("input %a: {dtype}[n]\ninput %b: {dtype}[n]\ninput %c: bool[n]\n");
    let text = graph
        + &ops.zip(0..).map(statement).collect::<String>()
        + &[0, 3, 17, 300 * effort()].map(call).concat();
    Source { name: format!("{dtype}, {recipe}"), text }
}

#[test]
fn every_function_of_every_type() {
    let case = |dtype: DType, recipe| {
        let statement = move |&function: &Function| {
            let (operands, dtypes) = match function.arity() {
                1 => ("%a", vec![dtype]),
                2 => ("%a, %b", vec![dtype; 2]),
                _ => ("%c, %a, %b", vec![DType::Bool, dtype, dtype]),
            };
            function.result(&dtypes).ok().map(|_| format!("{function} {operands}"))
        };
        all_at_once(dtype, recipe, Function::ALL.iter().filter_map(statement))
    };
    let cases = DType::PLAIN
        .iter()
        .flat_map(|&dtype| ["special", "random -100..100"].map(|recipe| case(dtype, recipe)));
    runner::check_all(cases, runner::check);
}

#[test]
fn every_cast() {
    let case = |dtype, recipe| {
        let source = all_at_once(dtype, recipe, DType::PLAIN.iter().map(|to| format!("cast %a to={to}")));
        Source { text: source.text + "\ntolerance 0", ..source }
    };
    let recipes = ["special", "random -70000..70000", "random -2e19..2e19"];
    runner::check_all(
        DType::PLAIN.iter().flat_map(|&dtype| recipes.map(|recipe| case(dtype, recipe))),
        runner::check,
    );
}

#[test]
fn movement() {
    let sweeps = ["f32", "u8", "i16", "i64"].into_iter().flat_map(|dtype| {
        [
            ("t[M, N]{random}", "%y = transpose %a order=[1, 0]"),
            ("t[B, H, W, N]{random}", "%y = transpose %a order=[0, 2, 1, 3]"),
            (
                "t[H, P]{random}",
                "%y = slice %a spans=[{start=H - 1, length=H, step=-1}, {length=div(P + 1, 2), step=2}]",
            ),
            ("t[H, M]{random}, t[H, N]{random}", "%y = concat %a, %b, %a axis=1"),
            ("t[B, N]{random}", "%y = pad %a before=[1, 2] after=[0, B] value=t{7}"),
            ("t[H, 1, N]{random}", "%y = broadcast %a shape=[H, 3, N]"),
            ("t[B, 5, N]{random}, i64[M]{random -5..5}", "%y = gather %a, %b axis=1"),
            ("t[B, M, H]{random -1..2}", "%y = nonzero %a"),
        ]
        .map(|(inputs, body)| {
            (inputs.replace("t[", &format!("{dtype}[")), body.replace("t{", &format!("{dtype}{{")))
        })
    });
    sweep(sweeps);
}

#[test]
fn lookups() {
    sweep([
        ("i32[B, H]{random -40..40}", "%y = gather f32[40, N]{random}, %a axis=0"),
        (
            "i64[H]{random 0..9}",
            "%w = constant f32[9, C]{random}; %e = gather %w, %a axis=0; %t = transpose %w order=[1, 0]; %y = matmul %e, %t",
        ),
        (
            "f32[B, H, N]{special}, i64[M, 2]{random -2..15}, f32[M, 2]{random}",
            "%y = resample %a, %b, %c axis=1",
        ),
        ("f32[H, P]{random}, i64[N, 4]{random -2..20}, f32[N, 4]{random}", "%y = resample %a, %b, %c axis=1"),
        ("f32[H, W, C]{random}", "%y = resample %a, i64[9, 1]{random 0..9}, f32[9, 1]{1} axis=0"),
        ("f64[H, W]{random}", "%y = resample %a, i64[5, 3]{random 0..9}, f64[5, 3]{random} axis=1"),
    ]);
}

#[test]
fn pixels() {
    let filter = "i64[M]{random -2..20}, i32[M, 3]{random -2000000..3000000}";
    let lines = |channels| {
        (format!("u8[B, P, U, {channels}]{{random}}, {filter}"), "%y = resample_pixels %a, %b, %c axis=2")
    };
    let columns = |channels| {
        (format!("u8[B, U, N, {channels}]{{random}}, {filter}"), "%y = resample_pixels %a, %b, %c axis=1")
    };
    let others = [
        // Several tiles, in any order, and sums that wrap.
        (
            "u8[1, 5, X, 3]{random}, i64[40]{random -9..600}, i32[40, H]{special}",
            "%y = resample_pixels %a, %b, %c axis=2",
        ),
        (
            "u8[1, U, V, 4]{random}, i64[5]{random 0..9}, i32[5, 2]{random 0..3000000}",
            "%r = slice %a spans=[{length=1}, {length=U}, {start=6, length=7, step=-1}, {start=1, length=3}]; \
             %s = resample_pixels %r, %b, %c axis=2; %y = resample_pixels %s, %b, %c axis=1",
        ),
    ];
    let others = others.map(|(inputs, body)| (inputs.to_owned(), body));
    sweep([1, 2, 3, 4, 5].map(lines).into_iter().chain([1, 3].map(columns)).chain(others));
}

#[test]
fn hundreds_of_buffers_alive_at_once() {
    let forward = |at: usize| format!("%v{} = gather %v{at}, %order axis=0\n", at + 1);
    let backward = |at: usize| format!("%w{at} = sub %v{at}, %w{}\n", at + 1);
    let text = format!(
        "input %v0: i32[n]\ninput %order: i32[n]\n{}%w300 = neg %v300\n{}output %w0\n\
         call i32[7]{{special}}, i32[7]{{1, 2, 3, 4, 5, 6, 0}}",
        (0..300).map(forward).collect::<String>(),
        (0..300).rev().map(backward).collect::<String>()
    );
    runner::check_all([Source { name: "a crowd".into(), text }], runner::check);
}
