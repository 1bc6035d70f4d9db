//! Every form, with every register and many immediates in each of its holes, against GNU's disassembler.

use std::collections::BTreeSet;
use std::process::Command;

use super::FORMS;
use crate::aarch64::instruction::{Address, Operand};
use crate::aarch64::operands::{condition, fill, holes};
use crate::aarch64::register::{D, Q, S, W, X, vector};
use crate::native::instruction::{Condition, Extent};
use crate::native::register::{Register, Width};

/// Where the code is taken to be, so that jumps can go back.
const START: i64 = 1 << 28;

/// What a form's holes that take several sizes are given: `R`, `F` and `T`.
const SIZES: [[Width; 3]; 5] = [[W, S, W], [X, D, X], [W, D, S], [X, S, D], [X, D, Q]];

fn bitmasks(size: u32) -> BTreeSet<u64> {
    let elements = [2, 4, 8, 16, 32, 64].into_iter().filter(|&element| element <= size);
    let runs = elements.flat_map(|element| (1..element).map(move |ones| (element, ones)));
    let rotations = |(element, ones): (u32, u32)| {
        (0..element)
            .map(move |turn| (0..size).filter(|bit| (bit + turn) % element < ones).map(|bit| 1 << bit).sum())
    };
    runs.flat_map(rotations).collect()
}

fn registers(hole: &str, is_arranged: bool, sizes: [Width; 3]) -> Vec<(Operand, String)> {
    let kind = &hole[..1];
    let width =
        "RFT".find(kind).map_or_else(|| [W, X, S, D, Q, Q, Q]["WXSDQVL".find(kind).unwrap()], |it| sizes[it]);
    let letter = if is_arranged {
        "v"
    } else {
        ["w", "x", "s", "d", "q"][[W, X, S, D, Q].iter().position(|&it| it == width).unwrap()]
    };
    let (count, register): (u8, fn(u8) -> Register) = match width {
        W | X => (31, Register),
        _ => (if kind == "L" { 16 } else { 32 }, vector),
    };
    (0..count)
        .map(|number| (Operand::Register(register(number), width), format!("{letter}{number}")))
        .collect()
}

fn addresses(hole: &str, bytes: i32) -> Vec<(Operand, String)> {
    let displacements = match hole {
        "base" => vec![0],
        "pair_address" => [0, 1, 63, -1, -64].map(|units| units * bytes).into(),
        _ => vec![0, 1, 255, -1, -256, bytes, 4095 * bytes],
    };
    let mut modes: Vec<_> = displacements.into_iter().map(|it| (None, it, format!(", #{it}"))).collect();
    for (index, scale) in
        [(1, 1), (30, 1), (14, bytes as u8), (17, bytes as u8)].into_iter().filter(|_| hole == "address")
    {
        modes.push((Some((Register(index), scale)), 0, format!(", x{index}, lsl #{}", scale.ilog2())));
    }
    let each = |base: u8| {
        let name = if base == 31 { "sp".into() } else { format!("x{base}") };
        modes.iter().map(move |&(index, displacement, ref rest)| {
            let address = Address { index, ..Address::at(Register(base), displacement) };
            (Operand::Memory(address, Extent::Bytes(bytes as usize)), format!("[{name}{rest}]"))
        })
    };
    (0..32).flat_map(each).collect()
}

/// The operands to try in a hole, and how each is printed. `@` marks a distance from the instruction.
fn samples(text: &str, hole: &str, sizes: [Width; 3]) -> Vec<(Operand, String)> {
    let size = 8 * sizes[0].bytes() as i64;
    let numbers = |values: &mut dyn Iterator<Item = i64>, print: &dyn Fn(i64) -> String| {
        values.map(|value| (Operand::Immediate(value), print(value))).collect()
    };
    let (plain, marked) = (&|value: i64| value.to_string(), &|value: i64| format!("#{value}"));
    let bits = |count: u32| (0..count).map(|bit| 1 << bit).chain([(1 << count) - 1]);
    let distances = |count: u32| bits(count - 1).chain([-1, -1 << (count - 1)]).map(|words| 4 * words);
    match hole {
        "imm12" => numbers(&mut bits(12), marked),
        "pages" => numbers(&mut bits(12).map(|pages| pages << 12), &|value| format!("#{}", value >> 12)),
        "imm16" => numbers(&mut bits(16), marked),
        "quarter" => numbers(&mut (0..size).step_by(16), marked),
        "bitmask" => numbers(&mut bitmasks(size as u32).into_iter().map(u64::cast_signed), marked),
        "shift" | "left" | "right" => numbers(&mut (1..size), marked),
        "lanes_left" | "lanes_right" => numbers(&mut (1..32), marked),
        "pair" => numbers(&mut (0..2), plain),
        "lane" | "factor" => numbers(&mut (0..4), plain),
        "half_factor" => numbers(&mut (0..8), plain),
        "near" => numbers(&mut distances(19), &|value| format!("@{value}")),
        "far" => numbers(&mut distances(26), &|value| format!("@{value}")),
        "cond" | "opposite" | "jump_cond" => {
            let names = "cc cs eq ne ls hi vs vc lt ge le gt".split(' ').map(String::from);
            Condition::ALL.map(condition).into_iter().zip(names).collect()
        }
        "address" | "pair_address" | "base" => {
            let bytes = match (text.split(' ').next().unwrap(), holes(text).next().unwrap()) {
                ("ldrb" | "ldrsb" | "strb", _) => 1,
                ("ldrh" | "ldrsh" | "strh", _) => 2,
                (_, "Tt") => sizes[2].bytes(),
                (_, "Qt") => 16,
                _ => 8,
            };
            addresses(hole, bytes as i32)
        }
        _ => registers(hole, text.contains(&format!("<{hole}>.")), sizes),
    }
}

/// Words of one form, and their texts.
fn instances(bits: u32, text: &str, sizes: [Width; 3]) -> Vec<(u32, String)> {
    let filled = holes(text).filter(|&hole| hole != "linked");
    let samples: Vec<_> = filled.map(|hole| (hole, samples(text, hole, sizes))).collect();
    let instance = |round: usize| {
        let (mut operands, mut printed) = (Vec::new(), text.replace("<linked>", "@0"));
        for (position, (hole, samples)) in samples.iter().enumerate() {
            let (operand, name) = &samples[(round + 5 * position) % samples.len()];
            operands.push(*operand);
            printed = printed.replace(&format!("<{hole}>"), name);
        }
        (bits | fill(text, &operands).unwrap_or_else(|| panic!("no encoding for {printed}")), printed)
    };
    (0..samples.iter().map(|hole| hole.1.len()).max().unwrap_or(1)).map(instance).collect()
}

/// Its words, with numbers in decimal, and without what a disassembler may leave out or spell otherwise.
fn normalized(text: &str, address: i64) -> String {
    let address = if text.starts_with("adrp") { address & !0xfff } else { address };
    let word = |word: &str| match (word.strip_prefix('@'), word.trim_start_matches('#').strip_prefix("0x")) {
        (Some(distance), _) => (address + distance.parse::<i64>().unwrap()).to_string(),
        (_, Some(digits)) => u64::from_str_radix(digits, 16).unwrap().cast_signed().to_string(),
        _ => word
            .trim_start_matches('#')
            .replace("ldur", "ldr")
            .replace("stur", "str")
            .replace("prfum", "prfm"),
    };
    let text = text.split("//").next().unwrap().replace(", lsl #0", "").replace(", #0]", "]");
    text.split([' ', '\t', ',']).filter(|it| !it.is_empty()).map(word).collect::<Vec<_>>().join(" ")
}

fn disassemble(words: &[u32], options: &[&str]) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
        .unwrap();
    let mut command = Command::new("aarch64-linux-gnu-objdump");
    command
        .args(["-Dz", "-bbinary", "-maarch64", &format!("--adjust-vma={START}")])
        .args(options)
        .arg(file.path());
    let listing = String::from_utf8(command.output().expect("objdump runs").stdout).unwrap();
    let lines: Vec<_> =
        listing.lines().filter_map(|line| Some(normalized(line.splitn(3, '\t').nth(2)?, 0))).collect();
    assert_eq!(lines.len(), words.len());
    lines
}

#[test]
#[ignore = "needs aarch64-linux-gnu-objdump"]
fn every_form_is_what_a_disassembler_reads() {
    let forms = FORMS.iter().copied().flatten();
    let all = forms
        .clone()
        .flat_map(|&(bits, text)| SIZES.into_iter().flat_map(move |sizes| instances(bits, text, sizes)));
    let (words, texts): (Vec<_>, Vec<_>) = all.collect::<BTreeSet<_>>().into_iter().unzip();
    let [usual, literal] = [&[][..], &["-Mno-aliases"]].map(|options| disassemble(&words, options));
    let mut wrong = Vec::new();
    for (number, text) in texts.iter().enumerate() {
        let expected = normalized(text, START + 4 * number as i64);
        if expected != usual[number] && expected != literal[number] {
            wrong.push(format!("{:08x} is `{}`, not `{expected}`", words[number], usual[number]));
        }
    }
    assert!(wrong.is_empty(), "{} are wrong:\n{}", wrong.len(), wrong[..wrong.len().min(40)].join("\n"));
    println!("{} instructions of {} forms are right", words.len(), forms.count());
}

#[test]
fn only_a_bitmask_is_taken_for_one() {
    for (width, size) in [(W, 32), (X, 64)] {
        let valid = bitmasks(size);
        let near = valid.iter().flat_map(|&mask| [0, 1, 1 << 9, 1 << (size - 1)].map(|bit| mask ^ bit));
        for value in near.chain([0, u64::MAX >> (64 - size)]) {
            let operands = [Operand::Register(Register(0), width), Operand::Immediate(value.cast_signed())];
            assert_eq!(fill("<Rd>, <bitmask>", &operands).is_some(), valid.contains(&value), "{value:#x}");
        }
    }
}
