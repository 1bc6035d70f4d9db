//! A program with several generated modules. They must cause no warning, whichever lints are on.

#![deny(warnings, missing_docs, unsafe_code, unreachable_pub, rust_2018_idioms)]

include!(concat!(env!("OUT_DIR"), "/digits.rs"));
include!(concat!(env!("OUT_DIR"), "/same.rs"));
include!(concat!(env!("OUT_DIR"), "/echo.rs"));
include!(concat!(env!("OUT_DIR"), "/counter.rs"));

fn threads_share_a_model() {
    let model = digits::Model::load().unwrap();
    let pixels: Vec<f32> = (0..3 * 64).map(|at| f32::from(matches!(at % 8, 3 | 4))).collect();
    let read = |threads| {
        let mut instance = model.instantiate(threads).unwrap();
        let inputs = |shape| digits::Inputs { image: digits::Tensor { shape, values: &pixels } };
        for wrong in [[2, 1, 8, 8], [3, 1, 4, 16], [usize::MAX, 1, 8, 8]] {
            assert!(instance.run(inputs(wrong)).unwrap_err().to_string().contains("image"));
        }
        let probabilities = instance.run(inputs([3, 1, 8, 8])).unwrap().probabilities;
        assert!(probabilities.shape == [3, 10] && probabilities.values[21] > 0.5);
        probabilities.values.to_vec()
    };
    std::thread::scope(|scope| assert_eq!(scope.spawn(|| read(2)).join().unwrap(), read(1)));
    assert!(model.instantiate(5000).is_err());
}

fn every_type_comes_back() {
    use same::{F16, Tensor};
    let mut instance = same::Model::load().unwrap().instantiate(1).unwrap();
    macro_rules! check {
        ($($input:ident $output:ident $values:expr;)+) => {
            for length in [2, 0] {
                let inputs = same::Inputs {
                    $($input: Tensor { shape: [length], values: &$values[..length] },)+
                };
                let outputs = instance.run(inputs).unwrap();
                $(assert_eq!(outputs.$output, inputs.$input);)+
            }
        };
    }
    check! {
        type_ out_1 [1.5, f32::MIN];
        input_2 out_2 [1, u8::MAX];
        input_3 out_3 [1, i8::MIN];
        input_4 out_4 [1, u16::MAX];
        input_5 out_5 [1, i16::MIN];
        input_6 out_6 [1, i32::MIN];
        input_7 out_7 [1, i64::MIN];
        input_9 out_9 [true, false];
        input_10 out_10 [F16(0x3c00), F16(0xc000)];
        input_11 out_11 [1.5, f64::MIN];
        input_12 out_12 [1, u32::MAX];
        input_13 out_13 [1, u64::MAX];
    }
}

fn strings_come_back() {
    let mut instance = echo::Model::load().unwrap().instantiate(1).unwrap();
    let (width, text) = echo::Utf8::pad(&["", "é😀"]).unwrap();
    let outputs = instance.run(echo::Inputs { x: echo::Tensor { shape: [2, width], values: &text } });
    assert_eq!(outputs.unwrap().y.strings().unwrap(), ["", "é😀"]);
    assert!(echo::Utf8::pad(&["\0"]).is_err());
}

fn counts() -> [i64; 4] {
    let next = |it: &mut counter::Instance| it.run(Default::default()).unwrap().total.values[0];
    let mut instance = counter::Model::load().unwrap().instantiate(1).unwrap();
    let (first, second) = (next(&mut instance), next(&mut instance));
    assert_eq!(instance.save_state().unwrap().count.values, [second]);
    instance.reset();
    let third = next(&mut instance);
    instance.restore_state(counter::State { count: counter::Tensor { shape: [], values: &[100] } }).unwrap();
    [first, second, third, next(&mut instance)]
}

fn main() {
    threads_share_a_model();
    every_type_comes_back();
    strings_come_back();
    println!("{:?}", counts());
}
