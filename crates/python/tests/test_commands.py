"""The wheel's command, its completions, and the examples in C and Python."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensmith
from wheel_support import COMMAND, DIGITS, IMAGES, LABELS, ROOT, output_of


def test_the_command_has_its_statuses(tmp_path: Path) -> None:
    assert output_of(COMMAND, "--version") == f"tensmith {tensmith.__version__}\n"
    assert "Examples:" in output_of(sys.executable, "-m", "tensmith", "--help")
    output_of(COMMAND, "compile", status=2)
    output_of(COMMAND, "inspect", tmp_path / "missing", status=1)
    np.save(tmp_path / "in.npy", IMAGES)
    output_of(COMMAND, "run", DIGITS, "--input", "in.npy", "-o", "out.npy", cwd=tmp_path)
    assert (np.load(tmp_path / "out.npy").argmax(1) == LABELS).all()


def test_the_command_needs_no_numpy() -> None:
    assert (
        output_of(sys.executable, "-c", "import sys, tensmith.__main__; print('numpy' in sys.modules)")
        == "False\n"
    )


def test_ctrl_c_ends_the_command(tmp_path: Path) -> None:
    """The notice of a stray file says that the command has begun. It then waits for a reader of its pipe."""
    for folder in "in", "out":
        (tmp_path / folder).mkdir()
    (tmp_path / "in/stray").touch()
    np.savez(tmp_path / "in/0.npz", image=IMAGES)
    os.mkfifo(tmp_path / "out/0.npz")
    with subprocess.Popen(
        [COMMAND, "run", DIGITS, "--input", "in", "-o", "out"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr and b"stray" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT


def test_bash_completes_commands_options_and_values() -> None:
    def completions(line: str) -> list[str]:
        script = f'''source <("{COMMAND}" completions bash); COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
            _tensmith tensmith "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"'''
        return output_of("bash", "-c", script).split()

    assert completions("tensmith insp") == ["inspect"]
    assert completions("tensmith compile m.onnx --quant") == ["--quantize"]
    assert completions("tensmith compile m.onnx --quantize int4") == ["int4-weights"]


def test_the_example_in_c(tmp_path: Path) -> None:
    folder = Path(shutil.copytree(ROOT / "examples/c", tmp_path / "c"))
    output_of("make", "--always-make", f"TENSMITH={COMMAND}", "CC=cc -Werror", cwd=folder)
    seven = (folder / "seven.txt").read_text()
    assert re.fullmatch(r"7 \((9\d|100)\.\d%\)\n", output_of(folder / "classify", given=seven))
    assert output_of(folder / "classify", given="...##...\r\n" * 8).startswith("1 ")
    for wrong in "", seven + ".", seven.replace("+", "\0"):
        output_of(folder / "classify", given=wrong, status=1)


def test_the_example_in_python(tmp_path: Path) -> None:
    output_of(COMMAND, "demo", "-o", "demo", cwd=tmp_path)
    said = output_of(sys.executable, ROOT / "examples/python/digits.py", "demo", "out", cwd=tmp_path)
    digits = " ".join(map(str, LABELS))
    assert said.startswith(f"float: {digits}\nint8:  {digits}\n")
    assert "Cost for wasm" in output_of(COMMAND, "inspect", tmp_path / "out")
