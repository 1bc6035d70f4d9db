//! Gives each kernel, as each of its operands, every kind of view: repeated, reversed, with gaps and transposed.

use crate::case::Source;
use crate::runner;
use crate::sweeps::SAME;

/// The shape of a tensor, and the op that makes a view of `shape` from it. `@` stands for the tensor.
fn views(shape: &[usize]) -> Vec<(Vec<usize>, String)> {
    let mut views = Vec::new();
    for (axis, &length) in shape.iter().enumerate().filter(|(_, length)| **length > 1) {
        let with = |length| [&shape[..axis], &[length], &shape[axis + 1..]].concat();
        let sliced = |start: usize, step: i32| {
            let mut spans: Vec<_> = shape.iter().map(|length| format!("{{length={length}}}")).collect();
            spans[axis] = format!("{{start={start}, length={length}, step={step}}}");
            format!("slice @ spans=[{}]", spans.join(", "))
        };
        let repeated = format!("broadcast @ shape={shape:?}");
        views.push((with(1), repeated.clone()));
        views.push(([&vec![1; axis + 1], &shape[axis + 1..]].concat(), repeated));
        views.push((with(length), sliced(length - 1, -1)));
        views.push((with(length + 1), sliced(1, 1)));
        let (mut stored, mut order) = (shape.to_vec(), Vec::from_iter(0..shape.len()));
        stored.swap(0, axis);
        order.swap(0, axis);
        views.push((stored, format!("transpose @ order={order:?}")));
    }
    views.dedup();
    views
}

/// A case with an output for each view of one operand, which is `$0`, `$1` and so on in the statement.
/// Statements that lead up to it end with a semicolon, and start the names of their results with `@`.
fn case(statement: &str, types: &[&str], chosen: usize, is_constant: bool) -> Source {
    let (dtype, shape) = types[chosen].trim_end_matches(']').split_once('[').unwrap();
    let shape: Vec<usize> = shape.split(", ").map(|length| length.parse().unwrap()).collect();
    let (mut inputs, mut body, mut call) = (String::new(), String::new(), Vec::new());
    let mut input = |name: String, ty: &str| {
        inputs += &format!("input {name}: {ty}\n");
        call.push(format!("{ty}{{random}}"));
        name
    };
    let mut operands: Vec<String> =
        types.iter().zip(0..).map(|(ty, at)| input(format!("%x{at}"), ty)).collect();
    for (number, (stored, op)) in views(&shape).into_iter().enumerate() {
        let ty = format!("{dtype}{stored:?}");
        let source = if is_constant { ty + "{random}" } else { input(format!("%s{number}"), &ty) };
        operands[chosen] = format!("%v{number}");
        let fill = |text: String, (operand, at): (&String, usize)| text.replace(&format!("${at}"), operand);
        let result = operands.iter().zip(0..).fold(statement.to_owned(), fill);
        let result = result.replace('@', &format!("%t{number}")).replace("; ", "\n");
        let (steps, result) = result.rsplit_once('\n').unwrap_or(("", &result));
        let view = op.replace('@', &source);
        body += &format!("%v{number} = {view}\n{steps}\n%y{number} = {result}\noutput %y{number}\n");
    }
    let kind = if is_constant { "constant" } else { "input" };
    Source {
        name: format!("{statement} of {}, with views of {kind} {chosen}", types.join(", ")),
        text: format!("{inputs}{body}call {}\ntolerance 4e-3", call.join(", ")),
    }
}

/// `weights` is the operand that is also tried as a constant, since kernels pack those.
fn check(statements: &[(&str, &[&str])], weights: Option<usize>) {
    let cases = statements.iter().flat_map(|&(statement, types)| {
        let inputs = (0..types.len()).map(move |chosen| case(statement, types, chosen, false));
        inputs.chain(weights.map(|chosen| case(statement, types, chosen, true)))
    });
    runner::check_all(cases, runner::check);
}

#[test]
fn products() {
    check(
        &[
            ("matmul $0, $1, $2", &["f32[2, 3, 5]", "f32[5, 9]", "f32[9]"]),
            ("matmul $0, $1", &["f32[1, 16]", "f32[16, 65]"]),
            ("matmul $0, $1", &["f32[1, 2, 16]", "f32[4, 16, 17]"]),
            ("matmul $0, $1", &["f32[2, 1, 3, 4]", "f32[2, 3, 4, 5]"]),
            ("matmul $0, $1", &["f32[2, 3, 3, 4]", "f32[1, 3, 4, 5]"]),
            ("matmul $0, $1", &["u8[1, 2, 16]", "i8[4, 16, 17]"]),
            ("matmul $0, $1", &["i32[1, 2, 3]", "i32[2, 3, 4]"]),
        ],
        Some(1),
    );
}

#[test]
fn fused_operands() {
    let conv = "conv $0, f32[9, 1, 2]{random} groups=9 windows=[{size=2, after=1}] layout=channels_last";
    check(
        &[
            ("@p = matmul $0, f32[4, 9]{random}; sub @p, $1", &["f32[2, 3, 4]", "f32[2, 3, 9]"]),
            ("@p = matmul $0, f32[4, 9]{random}; sub @p, $1", &["f32[1, 3, 4]", "f32[2, 3, 9]"]),
            (&format!("@p = {conv}; sub @p, $1"), &["f32[2, 3, 9]", "f32[2, 3, 9]"]),
        ],
        None,
    );
}

#[test]
fn narrow_arithmetic() {
    let blocks = "@w = decode i8[32, 17]{-7}, f32[1, 17]{random} four_bits=true at_load=false; \
                  @r = round_blocks $0; matmul @r, @w";
    let rounded = "attention $0, $1, $1 scores=mul(operand(0), f32{0.1}) weights=operand(0) rounded=true";
    check(&[(blocks, &["f32[3, 32]"]), (rounded, &["f32[2, 5, 32]", "f32[2, 6, 32]"])], None);
}

#[test]
fn convolutions() {
    let conv = |groups: usize, window: &str| {
        format!("conv $0, $1 groups={groups} windows=[{window}, {window}] layout=channels_last")
    };
    let valid = "{size=2}";
    check(
        &[
            (&conv(1, "{size=1}"), &["f32[2, 2, 3, 4]", "f32[5, 4, 1, 1]"]),
            (&conv(2, valid), &["f32[2, 3, 3, 4]", "f32[6, 2, 2, 2]"]),
            (&conv(5, SAME), &["f32[2, 2, 3, 5]", "f32[5, 1, 3, 3]"]),
            (&conv(1, valid), &["u8[2, 3, 3, 4]", "i8[5, 4, 2, 2]"]),
        ],
        Some(1),
    );
    let winograd = conv(1, SAME).replace("$1", "f32[16, 16, 3, 3]{0.25}");
    check(&[(&winograd, &["f32[1, 5, 9, 16]"])], None);
}

#[test]
fn attention() {
    let masked = "attention $0, $1, $2, $3 scores=add(operand(0), operand(1)) weights=operand(0)";
    check(
        &[
            (masked, &["f32[2, 5, 3]", "f32[2, 6, 3]", "f32[2, 6, 4]", "f32[2, 5, 6]"]),
            (masked, &["f32[2, 2, 3]", "f32[2, 6, 3]", "f32[2, 6, 4]", "f32[2, 1, 6]"]),
            (masked, &["f32[2, 2, 2, 3]", "f32[2, 1, 6, 3]", "f32[2, 1, 6, 4]", "f32[1, 2, 1, 6]"]),
        ],
        None,
    );
}

#[test]
fn other_kernels() {
    let cube = "f32[2, 3, 9]";
    check(
        &[
            ("pool $0 reduction=max windows=[{size=2, before=1}] layout=channels_last", &[cube]),
            ("softmax $0 axis=2", &[cube]),
            ("softmax $0 axis=1", &[cube]),
            ("layer_norm $0, $1, $1 epsilon=0.5", &[cube, "f32[9]"]),
            ("rms_norm $0, $1 epsilon=0.5", &[cube, "f32[9]"]),
            ("reduce $0 reduction=sum axes=[0, 2]", &[cube]),
            ("arg_reduce $0 reduction=max axis=1 last=true", &[cube]),
            ("scan $0 axis=1 combine=add(operand(0), operand(1))", &[cube]),
            ("sort $0 descending=true count=4", &[cube]),
            ("gather $0, i64[2]{2, 0} axis=1", &[cube]),
            ("scatter $0, i64[2]{2, 0}, $1 axis=1 combine=operand(1)", &[cube, "f32[2, 2, 9]"]),
            ("resample $0, i64[2, 2]{0, 1, 2, 1}, $1 axis=1", &[cube, "f32[2, 2]"]),
            ("resample_pixels $0, i64[2]{0, 1}, i32[2, 2]{2000000} axis=1", &["u8[3, 4, 4]"]),
            ("resample_pixels $0, i64[2]{0, 1}, i32[2, 2]{2000000} axis=0", &["u8[3, 4, 3]"]),
            ("concat $0, $0 axis=1", &[cube]),
            ("pad $0 before=[0, 1, 2] after=[1, 0, 0] value= f32{7}", &[cube]),
            ("reshape $0 shape=[3, 2, 3, 3]", &[cube]),
            ("sub $0, $1", &[cube, "f32[2, 1, 9]"]),
            ("nonzero $0", &["bool[2, 3]"]),
        ],
        None,
    );
}
