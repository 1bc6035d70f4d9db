//! `--image`. Its resizing is compared with Pillow itself in the repository's `tests` folder.

use super::*;
use crate::{ChannelOrder, Fit, Picture};

/// Two pixels side by side.
const PAIR: &str = "u8[1,2,4]{10,20,30,0,40,50,60,99}";
const IN_PLACE: [&str; 2] = ["f32[2]{1}", "f32[2]{0}"];

fn bytes() -> Picture {
    Picture { input: "x".into(), pixel_max: Some(255.0), ..Picture::default() }
}

fn taking(ty: &str, picture: Picture) -> Result<Graph> {
    let options = Options { pictures: vec![picture], ..Options::default() };
    import_with(18, &graph(&format!("x:{ty}"), &["y = Identity x"], "y"), &options)
}

#[test]
fn the_shape_and_type_of_the_input_say_what_it_wants() {
    let plain = Picture { pixel_max: None, ..bytes() };
    let scaled = Picture { order: ChannelOrder::Bgr, mean: vec![10.0, 0.0, 0.0], std: vec![2.0], ..bytes() };
    for (ty, picture, wanted) in [
        ("f32[n,3,1,2]", bytes(), "f32[1,3,1,2]{10,40,20,50,30,60}"),
        ("f16[1,1,2,3]", bytes(), "f16[1,1,2,3]{10,20,30,40,50,60}"),
        ("f64[3,h,w]", scaled.clone(), "f64[3,1,2]{10,25,10,25,5,20}"),
        ("f32[h,w,3]", scaled, "f32[1,2,3]{10,10,5,25,25,20}"),
        ("f32[1,1,1,2]", bytes(), "f32[1,1,1,2]{18,48}"),
        ("f32[n,h,2]", bytes(), "f32[1,1,2]{18,48}"),
        ("i32[h,w]", plain.clone(), "i32[1,2]{18,48}"),
        ("i8[h,w]", plain, "i8[1,2]{-110,-80}"),
    ] {
        assert_runs(&taking(ty, picture).unwrap(), &[PAIR], &[wanted, IN_PLACE[0], IN_PLACE[1]]);
    }
    let batch = taking("f32[2,1,1,1]", bytes()).unwrap();
    assert_runs(&batch, &["u8[2,1,1,3]{7,7,7,9,9,9}"], &["f32[2,1,1,1]{7,9}", IN_PLACE[0], IN_PLACE[1]]);
}

#[test]
fn the_scale_and_padding_place_the_picture() {
    let boxed = taking("f32[4,2]", Picture { fit: Fit::Letterbox, pad: 5, ..bytes() }).unwrap();
    assert_runs(&boxed, &["u8[2,4,3]{9}"], &["f32[4,2]{5,5,9,9,5,5,5,5}", "f32[2]{0.5}", "f32[2]{0,1}"]);
    let cropped = taking("f32[2,2]", Picture { fit: Fit::Crop, ..bytes() }).unwrap();
    assert_runs(&cropped, &["u8[1,3,3]{9}"], &["f32[2,2]{9}", "f32[2]{2}", "f32[2]{-2,0}"]);
}

#[test]
fn a_pictures_lengths_can_be_fixed_unless_their_names_are_the_models() {
    let declared = |ty: &str, shapes| {
        let dims = [("height", 1), ("width", 2), ("channels", 4)].map(|(name, length)| (name.into(), length));
        let options = Options { pictures: vec![bytes()], dims: dims.into(), shapes, ..Options::default() };
        let graph = import_with(18, &graph(&format!("x:{ty}"), &["y = Identity x"], "y"), &options).unwrap();
        let ty = graph.ty(graph.main().parameters[0]).to_string();
        (graph, ty)
    };
    let (graph, ty) = declared("f32[1,3,1,2]", vec![]);
    assert_eq!(ty, "uint8[1, 2, 4]");
    assert_runs(&graph, &[PAIR], &["f32[1,3,1,2]{10,40,20,50,30,60}", IN_PLACE[0], IN_PLACE[1]]);
    assert_eq!(declared("f32[1,3,height,8]", vec![]).1, "uint8[height, 2, 4]");
    assert_eq!(declared("f32[1,3,height,8]", vec![("x".into(), vec![1, 3, 8, 8])]).1, "uint8[1, 2, 4]");
}

#[test]
fn a_wrong_picture_is_named() {
    let graph = taking("f32[1,3,4,4]", bytes()).unwrap();
    assert_fails(run(&graph, &["u8[3,8,8]{0}"]), "3 channels for RGB or 4 for RGBA, and not [3, 8, 8]");
    assert_fails(run(&graph, &["u8[8,8,1]{0}"]), "not [8, 8, 1]");
    assert_fails(run(&graph, &["u8[0,8,3]{}"]), "the picture is empty");
}

#[test]
fn wrong_settings_are_named() {
    for (ty, picture, words) in [
        ("f32[1,3,4,4]", Picture { input: "z".into(), ..bytes() }, "no input \"z\""),
        ("f32", bytes(), "--image x: it has no shape"),
        ("f32[8]", bytes(), "two to four axes"),
        ("f32[n,c,4,4]", bytes(), "[?, ?, 4, 4], which has not 1 or 3 channels"),
        ("f32[3,4,3]", bytes(), "first or last"),
        ("f32[n,784]", bytes(), "could be a batch"),
        ("f32[1,784]", bytes(), "could be a batch"),
        ("f32[1,784,1]", bytes(), "could be a batch"),
        ("bool[4,4]", bytes(), "not numbers"),
        ("u8[4,4]", bytes(), "takes bytes"),
        ("f32[4,4]", Picture { order: ChannelOrder::Bgr, ..bytes() }, "it is grey"),
        ("f32[4,4]", Picture { mean: vec![1.0; 3], ..bytes() }, "--mean has 3 numbers"),
        ("f32[4,4]", Picture { mean: vec![127.5], pixel_max: None, ..bytes() }, "add --pixel-max 255"),
        ("f32[4,4]", Picture { std: vec![0.0], ..bytes() }, "--std must be above 0"),
        ("f32[4,4]", Picture { pixel_max: Some(f32::NAN), ..bytes() }, "must be above 0"),
        ("f32[4,4]", Picture { pad: 1, ..bytes() }, "--pad is for"),
        ("f32[4,4]", Picture { fit: Fit::CropFrom(3), ..bytes() }, "from 4"),
        ("f32[4,4]", Picture { fit: Fit::CropFrom(usize::MAX), ..bytes() }, "from 4"),
        ("f32[4,w]", Picture { fit: Fit::Letterbox, ..bytes() }, "fix them with --shape"),
    ] {
        assert_fails(taking(ty, picture), words);
    }
}
