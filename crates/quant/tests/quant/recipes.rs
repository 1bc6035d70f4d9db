//! Storing, editing and refusing recipes.

use tensmith_ir::Result;
use tensmith_quant::{Recipe, Treatment};

use super::*;

fn model(seed: u64) -> Model {
    let source =
        "input %x: f32[m, 32]\n%a = matmul %x, @ at \"one\"\n%y = matmul %a, @ at \"two\"\noutput %y \"y\"";
    Model::new(source, &[random(seed, &[32, 32]), random(2, &[32, 8])])
}

fn calibrated(mode: Mode) -> Recipe {
    model(1)
        .quantize(mode, &samples(8, |seed| shaped(seed, &[16, 32], |at, x| x * (at % 32 + 1) as f32)))
        .recipe
}

fn edited(recipe: &Recipe, from: &str, to: &str) -> Result<Recipe> {
    let layers = model(1).layers;
    let (text, data) = recipe.encode(&layers);
    assert!(text.contains(from), "{text}");
    Recipe::decode(&layers, text.replacen(from, to, 1).as_bytes(), || Ok(data.unwrap()))
}

#[test]
fn every_recipe_comes_back_as_it_was() {
    for recipe in
        Mode::ALL.map(calibrated).into_iter().chain([model(1).quantize(DYNAMIC, &Vec::new()).recipe])
    {
        assert!(edited(&recipe, "", "").unwrap() == recipe);
    }
}

#[test]
fn an_edited_layer_loses_its_tuning_and_the_others_keep_theirs() {
    let recipe = calibrated(STATIC);
    let (range, second) = (recipe.treatments[0].range, &recipe.treatments[1]);
    let changed = edited(&recipe, "int8-static", "int4-weights").unwrap().treatments;
    assert!(changed[0] == Treatment::plain(Scheme::Int4Weights, range) && changed[1] == *second);
    let changed = edited(&recipe, "\"range\":[-", "\"range\":[-1").unwrap().treatments;
    assert!(
        changed[0].range != range && changed[0] == Treatment::plain(Scheme::Int8Static, changed[0].range)
    );
}

#[test]
fn faults_in_a_recipe_are_named() {
    let recipe = calibrated(STATIC);
    let faults = [
        ("\"format_version\": 1", "\"format_version\": 2", "version 2"),
        ("tensmith-recipe", "tensmith-package", "no recipe"),
        ("\"one\"", "\"three\"", "no layer \"three\""),
        ("\"one\"", "\"two\"", "listed twice"),
        ("int8-static", "int3", "unknown variant `int3`"),
        ("\"range\":[-", "\"range\":[9", "ascend"),
        ("\"range\"", "\"rang\"", "unknown field `rang`"),
        ("\"data\": \"", "\"data\": \"0", "damaged"),
        ("{", "", "not a valid recipe"),
    ];
    for (from, to, words) in faults {
        let message = edited(&recipe, from, to).err().unwrap().message;
        assert!(message.contains(words), "{message}");
    }
    let rangeless = model(1).quantize(DYNAMIC, &Vec::new()).recipe;
    assert!(
        edited(&rangeless, "int8-dynamic", "int8-static")
            .err()
            .unwrap()
            .message
            .contains("needs a \"range\"")
    );
    let (text, data) = recipe.encode(&model(1).layers);
    let foreign = Recipe::decode(&model(3).layers, text.as_bytes(), || Ok(data.unwrap()));
    assert!(foreign.err().unwrap().message.contains("another model"));
}

#[test]
fn a_recipe_serves_a_model_that_has_lost_layers_or_regained_them() {
    let (recipe, layers) = (calibrated(STATIC), model(1).layers);
    let (text, data) = recipe.encode(&layers);
    let part = Recipe::decode(&layers[1..], text.as_bytes(), || Ok(data.unwrap())).unwrap();
    assert!(part.treatments == recipe.treatments[1..]);
    assert!(Recipe::decode(&[], text.as_bytes(), || unreachable!()).is_err());

    let (text, data) = part.encode(&layers[1..]);
    let whole = Recipe::decode(&layers, text.as_bytes(), || Ok(data.unwrap())).unwrap();
    assert!(whole.treatments == [Treatment::default(), recipe.treatments[1].clone()]);
}

#[test]
fn a_line_without_a_fingerprint_fits_any_weights_and_takes_no_tuning_to_them() {
    let recipe = calibrated(STATIC);
    let (text, data) = recipe.encode(&model(1).layers);
    let start = text.find(",\"fingerprint\"").unwrap();
    let text = [&text[..start], &text[start + text[start..].find('}').unwrap()..]].concat();
    let taken = Recipe::decode(&model(3).layers, text.as_bytes(), || Ok(data.unwrap())).unwrap().treatments;
    assert!(taken[0] == Treatment::plain(Scheme::Int8Static, recipe.treatments[0].range));

    let misspelt = r#"{"format": "tensmith-recipe", "format_version": 1,
        "layers": [{"name": "one", "scheme": "float"}, {"name": "too", "scheme": "float"}]}"#;
    let error = Recipe::decode(&model(1).layers[..1], misspelt.as_bytes(), || unreachable!()).err().unwrap();
    assert!(error.message.contains("no layer \"too\""), "{}", error.message);
}
