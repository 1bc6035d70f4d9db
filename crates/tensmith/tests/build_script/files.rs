//! Small model files. The numbers are those of the fields in `onnx.proto` and TensorFlow's `graph.proto`.

const INT64: u8 = 7;
const STRING: u8 = 8;

fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

/// Up to 16 KiB.
fn nested(field: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    [&[field << 3 | 2, content.len() as u8 | 0x80, (content.len() >> 7) as u8], content].concat()
}

fn value(name: &str, element: u8, dims: &[&str]) -> Vec<u8> {
    let shape: Vec<u8> = dims.iter().flat_map(|name| nested(1, nested(2, name))).collect();
    [nested(1, name), nested(2, nested(1, [number(1, element), nested(2, shape)].concat()))].concat()
}

fn node(operator: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| nested(1, input)).collect();
    nested(1, [inputs, nested(2, output), nested(4, operator)].concat())
}

fn model(graph: &[u8]) -> Vec<u8> {
    [number(1, 8), nested(7, graph), nested(8, number(2, 17))].concat()
}

/// Gives back a vector of each type of number. Inputs have their types' numbers for names, but for an awkward one.
pub fn same() -> Vec<u8> {
    let pair = |element: u8| {
        let input = if element == 1 { "Type\n```\"*/\u{202e}".into() } else { element.to_string() };
        let output = format!("out.{element}");
        let [given, made] = [&input, &output].map(|name| value(name, element, &["n"]));
        [node("Identity", &[&input], &output), nested(11, given), nested(12, made)].concat()
    };
    model(&(1..=13).filter(|&element| element != STRING).flat_map(pair).collect::<Vec<_>>())
}

/// Adds a number in an external file to `count`.
pub fn counter(file: &str) -> Vec<u8> {
    let location = nested(13, [nested(1, "location"), nested(2, file)].concat());
    let parts = [
        node("Add", &["count", "step"], "next"),
        node("Identity", &["next"], "total"),
        nested(5, [number(2, INT64), nested(8, "step"), location, number(14, 1)].concat()),
        nested(11, value("count", INT64, &[])),
        nested(12, value("next", INT64, &[])),
        nested(12, value("total", INT64, &[])),
    ];
    model(&parts.concat())
}

/// Gives back two strings. It is a GraphDef, since the ONNX importer takes none.
pub fn echo() -> Vec<u8> {
    let attribute = |name, value: &[u8]| nested(5, [nested(1, name), nested(2, value)].concat());
    let (string, two) = (number(6, 7), nested(7, nested(2, number(1, 2))));
    let x = [nested(1, "x"), nested(2, "Placeholder"), attribute("dtype", &string), attribute("shape", &two)];
    let y = [nested(1, "y"), nested(2, "Identity"), nested(3, "x"), attribute("T", &string)];
    [nested(1, x.concat()), nested(1, y.concat())].concat()
}
