//! The examples at the end of each `--help`.

/// From pairs of a purpose and a command line.
macro_rules! examples {
    ($($purpose:literal $line:literal)+) => {
        concat!("Examples:", $("\n  # ", $purpose, "\n  ", $line, "\n",)+)
    };
}

pub const FIRST_STEPS: &str = examples! {
    "Try it on a built-in model, and keep that model in the folder demo"
    "tensmith demo -o demo"
    "Compile it for browsers and Node"
    "tensmith compile demo/digits.onnx -o out"
    "Run it here"
    "tensmith run demo/digits.onnx --input demo/input.npz -o results.npz"
};

pub const COMPILE: &str = examples! {
    "WebAssembly, with a JavaScript module"
    "tensmith compile model.onnx -o out"
    "A native library with a C header, for one input at a time"
    "tensmith compile model.onnx -o out --target x86-64 --dim batch=1"
    "Eight bits, tuned on a folder of typical inputs"
    "tensmith compile model.onnx -o out --quantize int8 --calibrate samples"
    "A classifier of torchvision's that takes the pixels of any picture"
    "tensmith compile model.onnx -o out --image input --resize crop=256 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    "A language model with four-bit weights, which keeps its own cache"
    "tensmith compile decoder.onnx -o out --quantize int4-weights --state 'present.*=past_key_values.*'"
};

pub const RUN: &str = examples! {
    "One call, on arrays that numpy.savez wrote under the inputs' names"
    "tensmith run model.onnx --input input.npz -o results.npz"
    "A call for each file in a folder, with a compiled package"
    "tensmith run out --input calls -o results"
};

pub const BENCH: &str = examples! {
    "Native code on two threads, with the time of each step"
    "tensmith bench model.onnx --input input.npz --threads 2 --profile"
    "WebAssembly in Node, for another program to read"
    "tensmith bench model.onnx --input input.npz --target wasm --json"
};

pub const INSPECT: &str = examples! {
    "What a model takes and gives"
    "tensmith inspect model.onnx"
    "Its work and memory for one size of input"
    "tensmith inspect model.onnx --shape image=1x3x224x224"
};

pub const DEBUG: &str = examples! {
    "Which layers lose most to eight bits"
    "tensmith debug model.onnx --calibrate samples"
    "How the error adds up with four-bit weights, as a page with charts"
    "tensmith debug model.onnx --calibrate samples --quantize int4-weights --mode whole --html error.html"
};

pub const DEMO: &str = examples! {
    "Also write digits.onnx, input.npz and package/ to the folder demo"
    "tensmith demo -o demo"
};

pub const COMPLETIONS: &str = examples! {
    "For bash, in a folder that the package bash-completion reads"
    "tensmith completions bash > ~/.local/share/bash-completion/completions/tensmith"
    "For zsh, in a folder of your fpath"
    "tensmith completions zsh > ~/.zfunc/_tensmith"
    "For fish"
    "tensmith completions fish > ~/.config/fish/completions/tensmith.fish"
};

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Command;

    #[test]
    fn every_command_has_examples_that_parse() {
        let top = Command::command();
        for command in top.get_subcommands().chain([&top]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let lines: Vec<_> = help.lines().filter(|line| line.starts_with("  tensmith ")).collect();
            assert!(lines.iter().any(|line| line.contains(command.get_name())), "{}", command.get_name());
            for line in lines {
                let words = line.split_whitespace().take_while(|&word| word != ">");
                if let Err(error) = Command::try_parse_from(words.map(|word| word.trim_matches('\''))) {
                    panic!("{line}: {error}");
                }
            }
        }
    }
}
