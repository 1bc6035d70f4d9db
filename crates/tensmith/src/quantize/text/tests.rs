use std::fs;

use serde_json::json;
use tensmith_ir::text::{parse, parse_tensor};

use super::*;

const BERT: &str =
    "input %input_ids: i64[b, n]\ninput %attention_mask: f32[b, n]\ninput %token_type_ids: i32[b, n]";

/// Its own settings pad to 16 tokens, and cut at 7.
fn tokenizer() -> String {
    json!({
        "version": "1.0",
        "truncation": { "max_length": 7, "strategy": "LongestFirst", "stride": 0 },
        "padding": { "strategy": { "Fixed": 16 }, "direction": "Right", "pad_id": 9, "pad_type_id": 0, "pad_token": "_" },
        "pre_tokenizer": { "type": "Split", "pattern": { "String": " " }, "behavior": "Removed", "invert": false },
        "post_processor": { "type": "BertProcessing", "cls": ["[", 1], "sep": ["]", 2] },
        "model": { "type": "WordLevel", "vocab": { "?": 0, "[": 1, "]": 2, "a": 3, "café": 4, "_": 9 }, "unk_token": "?" },
    })
    .to_string()
}

fn open(inputs: &str, name: &str, text: &[u8]) -> Result<Lines> {
    let folder = tempfile::tempdir().unwrap();
    let [file, settings] = [name, "tokenizer.json"].map(|name| folder.path().join(name));
    fs::write(&file, text).and_then(|()| fs::write(&settings, tokenizer())).unwrap();
    let graph = parse(&format!("{inputs}\n%y = constant f32{{0}}\noutput %y")).unwrap();
    Lines::open(&file, &settings, &graph)
}

#[track_caller]
fn assert_samples(inputs: &str, text: &[u8], wanted: &[&str]) {
    let lines = open(inputs, "lines.txt", text).unwrap();
    let tensors =
        |list: &&str| list.split(' ').map(|literal| parse_tensor(literal).unwrap()).collect::<Vec<_>>();
    let found: Vec<_> = (0..lines.count()).map(|index| lines.read(index).unwrap()).collect();
    assert_eq!(found, wanted.iter().map(tensors).collect::<Vec<_>>(), "{text:?}");
}

#[test]
fn any_line_ends_and_byte_order_mark_give_the_same_samples() {
    for text in ["a café\na\n", "\u{feff}a café\r\na", "a café\ra\r", "\n a café \t\r\r\n\na\n\n"] {
        let units = || "\u{feff}".encode_utf16().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        let wide =
            [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| units().flat_map(bytes).collect::<Vec<_>>());
        for bytes in [text.as_bytes(), &wide[0], &wide[1]] {
            assert_samples("input %x: i32[n]", bytes, &["i32[4]{1,3,4,2}", "i32[3]{1,3,2}"]);
        }
    }
}

#[test]
fn inputs_are_filled_by_their_names() {
    let pair = "i64[1,5]{1,3,2,0,2} f32[1,5]{1} i32[1,5]{0,0,0,1,1}";
    assert_samples(BERT, b"a\tb\na a a a a a a", &[pair, "i64[1,7]{1,3,3,3,3,3,2} f32[1,7]{1} i32[1,7]{0}"]);
    assert_samples("input %position_ids: i64[n]\ninput %ids: i64[n]", b"a", &["i64[3]{0,1,2} i64[3]{1,3,2}"]);
}

#[test]
fn a_fixed_length_pads_and_cuts() {
    let wanted = [
        "i64[1,5]{1,3,2,9,9} f32[1,5]{1,1,1,0,0} i32[1,5]{0}",
        "i64[1,5]{1,3,3,3,2} f32[1,5]{1} i32[1,5]{0}",
    ];
    assert_samples(&BERT.replace("n]", "5]"), b"a\na a a a", &wanted);
}

#[test]
fn mistakes_are_named() {
    for (inputs, name, text, words) in [
        (BERT, "a.txt", &b"a\r\ncaf\xe9"[..], "a.txt: line 2 is not text in UTF-8"),
        (BERT, "a.txt", b"a\0\n\0", "line 1 is not text"),
        (BERT, "a.txt", b"a\n\na\ta\t1", "line 3 has more than one tab"),
        (BERT, "a.txt", b" \n", "holds no samples"),
        (BERT, "a.tsv", b"text\tlabel", "which of its columns"),
        (&BERT.replace("[b", "[8"), "a.txt", b"a", "a batch of one"),
        (&BERT.replace("n]", "2]"), "a.txt", b"a", "no room for text"),
        ("input %x: i64[n]\ninput %ids: i64[n]", "a.txt", b"a", "cannot fill the input \"x\""),
        ("input %a_ids: i64[n]\ninput %b_ids: i64[n]", "a.txt", b"a", "exactly one input"),
    ] {
        let message = open(inputs, name, text).err().expect(words).message;
        assert!(message.contains(words), "{message}");
    }
}
