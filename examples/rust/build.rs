fn main() -> tensmith::Result<()> {
    let options = tensmith::CompileOptions::default();
    tensmith::build_module("digits", "../../crates/tensmith/demo/digits.onnx", &options)
}
