use tensmith_kernel::{Module, verify};
use tensmith_target::Machine;

const EXAMPLE: &str = r#"machine index_bytes 8 lanes 8 registers 16 fused_multiply_add true masked_memory true bf16_dot false byte_dot false signed_dot false lane_operands false heap libc
globals 16
data 00ff10

function @0 "a %22name%22; 100%25 é" (v0: f64) {
  v2: f64 = max v0, -inf:f64
  v4: f64 = add v2, 0x7ff8000000000001:f64
  yield v4
}

function @1 "main" (v0: index, v1: i32) {
  v2: index = data+1
  v3: index = globals
  v10: index, v11: f32xN = loop v0, -0.0:f32xN (v5: index, v6: f32xN) {
    v7: f32xN = load.partial+32 v2, v5
    v8: bool = less_unsigned v5, v3
    v9: f32xN = load.lanes.6.2 v2, v7
    yield v8, v3, v9
  }
  switch v1 {} {
    v13: f64 = call@0 1e-300:f64  ; "a %22name%22; 100%25 é"
    return_if 1:bool
  } {
    v15: f32 = across.max v11
    store+4 v10, v15
  }
}

export "run" @1
"#;

#[test]
fn text_round_trips() {
    let module: Module = EXAMPLE.parse().unwrap();
    verify(&module).unwrap();
    assert_eq!(module.to_string(), EXAMPLE);
}

#[test]
fn bad_text_is_refused_with_its_line() {
    let cases = [
        ("function @1 \"f\" {}", "line 2: expected \"@0\", not \"@1\""),
        ("function @0 \"f\" {\n x: f16 = globals\n}", "line 3: expected a type, not \"f16\""),
        ("function @0 \"f\" {\n\n jump\n}", "line 4: expected an op, not \"jump\""),
        ("function @0 \"f\" { prefetch x\n}", "line 2: x is neither a value nor a constant of its type"),
        ("function @0 \"f\" (x: i32, x: i32) {}", "line 2: x is defined twice"),
        ("data abc", "line 2: expected hexadecimal bytes, not \"abc\""),
        (&format!("function @0 \"f\" {}", "{ loop ".repeat(100_000)), "line 2: blocks are nested too deeply"),
    ];
    for (text, message) in cases {
        let error = format!("{}{text}", Module::new(Machine::WASM)).parse::<Module>().unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}

#[test]
fn damaged_text_is_refused_or_still_round_trips() {
    let mut refused = 0;
    for (position, character) in EXAMPLE.char_indices() {
        let (before, after) = (&EXAMPLE[..position], &EXAMPLE[position + character.len_utf8()..]);
        for text in [before.to_string(), format!("{before}{after}"), format!("{before}9{after}")] {
            match text.parse::<Module>().and_then(|module| verify(&module).map(|()| module)) {
                Ok(module) => assert_eq!(module.to_string().parse(), Ok(module)),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > EXAMPLE.len());
}
