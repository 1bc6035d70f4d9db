"""What the wheel's tests share."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).parents[3]
DIGITS = ROOT / "crates/tensmith/demo/digits.onnx"
with np.load(DIGITS.with_name("held-out.npz")) as held_out:
    IMAGES, LABELS = held_out["image"], held_out["label"]
COMMAND = Path(sysconfig.get_path("scripts")) / "tensmith"


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)


def as_bytes(graph: onnx.GraphProto) -> bytes:
    return bytes(as_model(graph).SerializeToString())


def output_of(*words: str | Path, cwd: Path | None = None, given: str = "", status: int = 0) -> str:
    done = subprocess.run(words, cwd=cwd, input=given, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def files_in(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}
