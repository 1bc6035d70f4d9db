//! Calibration samples that are lines of text.

use std::path::{Path, PathBuf};

use tensmith_ir::{DType, Error, Graph, Memory, Scalar, Tensor, Value};
use tensmith_quant::Samples;
use tokenizers::{Encoding, PaddingParams, PaddingStrategy, Tokenizer, TruncationParams};

use crate::failure::{Failure, Result};
use crate::files;

/// What an input holds for each token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Token,
    Mask,
    Segment,
    Position,
}

impl Role {
    /// By the words that exporters use. The only input of a model holds tokens, whatever its name.
    fn of(name: &str, is_alone: bool) -> Option<Self> {
        let name = name.to_lowercase();
        let roles = [
            (Self::Mask, &["mask"][..]),
            (Self::Segment, &["type", "segment"]),
            (Self::Position, &["position"]),
            (Self::Token, &["ids", "token"]),
        ];
        let found = roles.into_iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
        if is_alone { Some(Self::Token) } else { found.map(|(role, _)| role) }
    }

    fn number(self, encoding: &Encoding, at: usize) -> i64 {
        match self {
            Self::Token => encoding.get_ids()[at].into(),
            Self::Mask => encoding.get_attention_mask()[at].into(),
            Self::Segment => encoding.get_type_ids()[at].into(),
            Self::Position => at as i64,
        }
    }
}

struct Input {
    role: Role,
    dtype: DType,
    has_batch: bool,
    /// The number of tokens, if that is fixed.
    length: Option<usize>,
}

impl Input {
    fn of(graph: &Graph, (name, value): (&str, Value), is_alone: bool) -> Result<Self> {
        let ty = graph.ty(value);
        let refuse = |fault: &str, hint: &str| {
            Failure::refused(format!("a tokenizer cannot fill the input {name:?}, which is {ty}: {fault}"))
                .with_hint(hint)
        };
        let suits = |role: &Role| {
            matches!(ty.rank(), 1 | 2)
                && ty.dtype != DType::Char
                && (*role == Role::Mask || ty.dtype.size() >= 4)
        };
        let role = Role::of(name, is_alone).filter(suits).ok_or_else(|| {
            let hint = "fix it with --const, keep a cache with --state, or give the samples as .npz files";
            refuse("it gives a row of ids, a mask, token types or positions, by the input's name", hint)
        })?;
        if ty.rank() == 2 && ty.shape[0].as_usize().is_some_and(|batch| batch != 1) {
            return Err(refuse(
                "a line is a batch of one",
                "leave the batch open, or give the samples as .npz files",
            ));
        }
        Ok(Self {
            role,
            dtype: ty.dtype,
            has_batch: ty.rank() == 2,
            length: ty.shape[ty.rank() - 1].as_usize(),
        })
    }

    fn tensor(&self, encoding: &Encoding) -> Tensor {
        let shape = self.has_batch.then_some(1).into_iter().chain([encoding.len()]).collect();
        Tensor::from_fn(self.dtype, shape, |at| {
            Scalar::from_f64(self.dtype, self.role.number(encoding, at) as f64)
        })
    }
}

/// Each line is a sample, which starts from the model's initial state.
pub struct Lines {
    file: PathBuf,
    /// With their numbers.
    lines: Vec<(usize, String)>,
    tokenizer: Tokenizer,
    inputs: Vec<Input>,
    graph: Graph,
}

impl Lines {
    pub fn open(file: &Path, tokenizer: &Path, graph: &Graph) -> Result<Self> {
        let is_alone = graph.caller_inputs().count() == 1;
        let inputs: Vec<_> =
            graph.caller_inputs().map(|it| Input::of(graph, it, is_alone)).collect::<Result<_>>()?;
        if inputs.iter().filter(|input| input.role == Role::Token).count() != 1 {
            let failure =
                Failure::refused("a tokenizer needs exactly one input with `ids` or `token` in its name");
            return Err(failure.with_hint("give the samples as .npz files"));
        }
        let tokenizer = &if tokenizer.is_dir() { tokenizer.join("tokenizer.json") } else { tokenizer.into() };
        let (text, settings) = (files::read(file)?, files::read(tokenizer)?);
        let length = inputs.iter().find_map(|input| input.length);
        Ok(Self {
            lines: lines(file, &text).map_err(|failure| failure.in_file(file))?,
            tokenizer: configure(&settings, length).map_err(|failure| failure.in_file(tokenizer))?,
            file: file.into(),
            inputs,
            graph: graph.clone(),
        })
    }
}

/// It is UTF-8, or what a byte-order mark says.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|each| each == '\0' || (is_malformed && each == char::REPLACEMENT_CHARACTER)) {
        Some(at) => {
            let line = 1 + text[..at].matches('\n').count();
            Err(Failure::refused(format!("line {line} is not text in UTF-8"))
                .with_hint("save the file as UTF-8"))
        }
        None => Ok(text),
    }
}

fn lines(file: &Path, bytes: &[u8]) -> Result<Vec<(usize, String)>> {
    let hint =
        "write one text on each line of a .txt file, or two with a tab between them, and no header or label";
    if ["csv", "tsv", "json", "jsonl"].iter().any(|extension| files::has_extension(file, extension)) {
        return Err(Failure::refused("a table does not say which of its columns is the text").with_hint(hint));
    }
    let text = decode(bytes)?;
    let lines = (1..).zip(text.lines().map(|line| line.trim().to_owned()));
    let lines: Vec<_> = lines.filter(|(_, line)| !line.is_empty()).collect();
    match lines.iter().find(|(_, line)| line.matches('\t').count() > 1) {
        Some((number, _)) => {
            Err(Failure::refused(format!("line {number} has more than one tab")).with_hint(hint))
        }
        None if lines.is_empty() => Err(Failure::refused("it holds no samples").with_hint(hint)),
        None => Ok(lines),
    }
}

/// A tokenizer that gives exactly `length` tokens. If that is open it does not pad, since padding is no typical input.
fn configure(settings: &[u8], length: Option<usize>) -> Result<Tokenizer> {
    let refuse = |error| {
        Failure::refused(format!("this is no usable tokenizer: {error}"))
            .with_hint("name the tokenizer.json that Hugging Face's save_pretrained writes")
    };
    let mut tokenizer: Tokenizer = decode(settings)?.parse().map_err(refuse)?;
    let padding = length.map(|length| {
        let usual = || {
            let pad_id =
                ["[PAD]", "<pad>"].iter().find_map(|token| tokenizer.token_to_id(token)).unwrap_or(0);
            PaddingParams { pad_id, ..PaddingParams::default() }
        };
        let own = tokenizer.get_padding().cloned().unwrap_or_else(usual);
        PaddingParams { strategy: PaddingStrategy::Fixed(length), pad_to_multiple_of: None, ..own }
    });
    tokenizer.with_padding(padding);
    let own = tokenizer.get_truncation().cloned();
    if let Some(max_length) = length.or(own.as_ref().map(|own| own.max_length)) {
        let added =
            tokenizer.get_post_processor().map_or(0, |it| tokenizers::PostProcessor::added_tokens(it, true));
        if max_length <= added + 1 {
            return Err(Failure::refused(format!(
                "{max_length} tokens leave no room for text beside the special ones"
            )));
        }
        let truncation = TruncationParams { max_length, stride: 0, ..own.unwrap_or_default() };
        tokenizer.with_truncation(Some(truncation)).map_err(refuse)?;
    }
    Ok(tokenizer)
}

impl Samples for Lines {
    fn count(&self) -> usize {
        self.lines.len()
    }

    fn name(&self, index: usize) -> String {
        format!("{}, line {}", self.file.display(), self.lines[index].0)
    }

    fn read(&self, index: usize) -> tensmith_ir::Result<Vec<Tensor>> {
        let line = self.lines[index].1.as_str();
        let encoding = match line.split_once('\t') {
            Some(pair) => self.tokenizer.encode_fast(pair, true),
            None => self.tokenizer.encode_fast(line, true),
        };
        let encoding = encoding.map_err(|error| Error::invalid(format!("{}: {error}", self.name(index))))?;
        let inputs: Vec<Tensor> = self.inputs.iter().map(|input| input.tensor(&encoding)).collect();
        Memory::default().complete(&self.graph, &inputs)
    }
}

#[cfg(test)]
mod tests;
