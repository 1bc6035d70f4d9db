// Finds the lines of a file that are nearest in meaning to each query: node search.js FILE QUERY...

import { readFile } from "node:fs/promises";
import process from "node:process";

import { Tokenizer } from "@huggingface/tokenizers";

import { load } from "./package/model.js";

const SHOWN = 3;
/** The model was trained on texts of at most this many tokens. */
const MOST_TOKENS = 256;

const [file, ...queries] = process.argv.slice(2);
if (queries.length === 0) throw new Error("usage: node search.js FILE QUERY...");
const readJson = async (/** @type {string} */ name) =>
  JSON.parse(await readFile(new URL(`minilm/${name}`, import.meta.url), "utf8"));
const tokenizer = new Tokenizer(await readJson("tokenizer.json"), await readJson("tokenizer_config.json"));
const model = await load();

/** @param {number[]} values */
function row(values) {
  const data = BigInt64Array.from(values, BigInt);
  return { type: /** @type {const} */ ("int64"), dims: [1, values.length], data };
}

/**
 * The mean of the tokens' vectors, scaled to length 1. The package takes any count of tokens, so none is padding.
 * @param {string} text
 */
function embed(text) {
  const { ids } = tokenizer.encode(text);
  // The last token marks the end.
  ids.splice(MOST_TOKENS - 1, ids.length - MOST_TOKENS);
  const { last_hidden_state: vectors } = model.runSync({
    input_ids: row(ids),
    attention_mask: row(ids.map(() => 1)),
    token_type_ids: row(ids.map(() => 0)),
  });
  const sum = new Float32Array(vectors.dims[2]);
  vectors.data.forEach((value, at) => (sum[at % sum.length] += value));
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

const lines = (await readFile(file, "utf8")).split(/\r?\n/).filter((line) => line.trim());
const index = lines.map((line) => ({ line, vector: embed(line) }));

for (const query of queries) {
  const wanted = embed(query);
  const matches = index.map(({ line, vector }) => ({
    line,
    cosine: vector.reduce((sum, value, at) => sum + value * wanted[at], 0),
  }));
  console.log(query);
  for (const { line, cosine } of matches.sort((a, b) => b.cosine - a.cosine).slice(0, SHOWN)) {
    console.log(`  ${cosine.toFixed(2).padStart(5)}  ${line}`);
  }
}
model.dispose();
