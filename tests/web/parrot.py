"""Writes a chat model that repeats the question, with its tokenizer: python parrot.py FOLDER

It has a language model's inputs and outputs, and finds the question in its cache. So it is right only if
the cache, the mask and the positions are.
"""

import json
import sys
from pathlib import Path

import onnx.parser

SPECIAL = ["<|im_start|>", "<|im_end|>"]
WORDS = [*SPECIAL, "[UNK]", "user", "assistant", "one", "two", "three"]

# The question starts at 2, after `<|im_start|>user`, and the answer after `assistant`.
MODEL = f"""
<ir_version: 8, opset_import: ["": 17]>
parrot (int64[1, new] input_ids, int64[1, total] attention_mask, int64[1, new] position_ids,
        int64[1, past] before) => (float[1, new, {len(WORDS)}] logits, int64[1, total] after)
<int64 two = {{2}}, int64 assistant = {{{WORDS.index("assistant")}}},
 int64 words = {{{len(WORDS)}}}, float[2] scores = {{0, 1}}>
{{
    after = Concat<axis = 1>(before, input_ids)
    seen = Mul(after, attention_mask)
    is_turn = Equal(seen, assistant)
    marks = Cast<to = 7>(is_turn)
    turn = ArgMax<axis = 1>(marks)
    answered = Sub(position_ids, turn)
    wanted = Add(answered, two)
    places = Min(wanted, position_ids)
    tokens = GatherElements<axis = 1>(seen, places)
    logits = OneHot(tokens, words, scores)
}}
"""

TOKENIZER = {
    "added_tokens": [{"id": WORDS.index(word), "content": word, "special": True} for word in SPECIAL],
    "normalizer": None,
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "vocab": {word: at for at, word in enumerate(WORDS)},
    },
    "post_processor": None,
    "decoder": {"type": "WordPiece", "prefix": "##"},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (folder / "tokenizer_config.json").write_text("{}")
