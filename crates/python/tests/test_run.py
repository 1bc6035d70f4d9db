"""Arrays in and out, state, host ops, threads and signals."""

import gc
import multiprocessing
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import models
import numpy as np
import pytest
import tensmith
from onnx.helper import make_graph, make_node
from tensmith.onnxruntime import RunOptions
from wheel_support import DIGITS, IMAGES, LABELS, as_bytes


def string_identity(shape: Iterable[int | str]) -> bytes:
    """A TensorFlow GraphDef, since the ONNX importer takes no strings. Its axes must be short and fixed."""

    def field(number: int, *parts: bytes) -> bytes:
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    def attribute(name: bytes, value: bytes) -> bytes:
        return field(5, field(1, name), field(2, value))

    string, dims = bytes([6 << 3, 7]), field(7, *(field(2, bytes([1 << 3, int(it)])) for it in shape))
    x = field(1, b"x"), field(2, b"Placeholder"), attribute(b"dtype", string), attribute(b"shape", dims)
    y = field(1, b"y"), field(2, b"Identity"), field(3, b"x"), attribute(b"T", string)
    return field(1, *x) + field(1, *y)


def identity(dtype: str, *shape: int | str) -> tensmith.Model:
    if dtype == "object":
        return tensmith.load(string_identity(shape))
    x, y = (models.value(name, dtype, *shape) for name in "xy")
    return tensmith.load(as_bytes(make_graph([make_node("Identity", ["x"], ["y"])], "model", [x], [y])))


def counter() -> bytes:
    """Counts `rounds` further, one at a time."""
    value = models.value
    body = make_graph(
        [make_node("Constant", [], ["one"], value_int=1), make_node("Add", ["before", "one"], ["after"])],
        "body",
        [value("round", "int64"), value("more", "bool"), value("before", "int64")],
        [value("more", "bool"), value("after", "int64")],
    )
    nodes = [make_node("Loop", ["rounds", "", "count"], ["next"], body=body)]
    nodes.append(make_node("Identity", ["next"], ["total"]))
    inputs, outputs = (
        [value(it, "int64") for it in names] for names in (["rounds", "count"], ["next", "total"])
    )
    return as_bytes(make_graph(nodes, "model", inputs, outputs))


def unaligned(array: Any) -> Any:
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "layout",
    [
        np.copy,
        np.asfortranarray,
        unaligned,
        memoryview,
        lambda it: it[:, ::-2],
        lambda it: it[:0],
        lambda it: np.broadcast_to(it[:1], it.shape),
        lambda it: it.astype(it.dtype.newbyteorder()),
    ],
)
def test_every_type_comes_back_from_any_layout(layout: Callable[[Any], Any]) -> None:
    model = tensmith.load(as_bytes(models.every_type()))
    inputs = {name: layout(np.arange(24).reshape(2, 3, 4).astype(name)) for name in models.TYPES}
    outputs = model.run(inputs)
    for name, given in inputs.items():
        found = outputs[f"{name} out"]
        assert found.dtype == name and found.flags.owndata and np.array_equal(found, given)


def test_a_model_describes_itself_and_its_outputs_last() -> None:
    model = tensmith.load(DIGITS)
    assert model.inputs == (tensmith.TensorInfo("image", np.dtype("float32"), ("batch", 1, 8, 8)),)
    assert "'probabilities': float32[batch, 10]" in repr(model)
    first = model.run({"image": IMAGES})["probabilities"]
    model.run(np.zeros((40_000, 1, 8, 8), np.float32))
    del model
    assert (first.argmax(1) == LABELS).all()


def test_large_outputs_scalars_and_strings() -> None:
    many = np.arange(1 << 19, dtype=np.int32)
    assert np.array_equal(identity("int32", "n").run(many)["y"], many)
    scalar = identity("float16").run(1.5)["y"]
    assert scalar.shape == () and scalar.dtype == np.float16 and scalar == 1.5
    words, model = [["", "é😀"], ["a b", "c"]], identity("object", 2, 2)
    for given in words, np.array(words), np.array(words, object), np.char.encode(words):
        assert model.run(given)["y"].tolist() == words
    assert identity("object").run("one")["y"].item() == "one"


def test_plain_numbers_take_the_inputs_type() -> None:
    assert identity("float32", 2).run([1, 2.5])["y"].tolist() == [1, 2.5]
    assert identity("uint8", 2).run((0, 255))["y"].tolist() == [0, 255]
    assert identity("int32", "n").run([])["y"].shape == (0,)


@pytest.mark.parametrize(
    ("dtype", "given", "words"),
    [
        ("float32", np.zeros(2), "float64"),
        ("float32", np.zeros(3, np.float32), "3"),
        ("float32", np.zeros((2, 1), np.float32), "x"),
        ("float32", np.zeros(2, complex), "'x': no model takes complex128"),
        ("float32", [1e300, 0], "'x': overflow"),
        ("float32", [[1], []], "'x': "),
        ("float32", {"x": None}, "'x': .*NoneType"),
        ("float32", {}, r"input 'x' is missing; the model takes {'x': float32\[2\]}"),
        ("float32", {"x": [1, 2], "z": 1}, "no input 'z'"),
        ("int64", [1.5, 2], "float64"),
        ("uint8", [256, 0], "do not fit in uint8"),
        ("uint64", [-1, 0], "do not fit in uint64"),
        ("bool", np.array([2, 0], np.uint8).view(bool), "0 or 1"),
        ("object", ["a\0b", ""], "U\\+0000"),
        ("object", ["\ud800", ""], "'x': "),
        ("object", [1, 2], "must hold strings"),
    ],
)
def test_a_wrong_input_is_refused(dtype: str, given: Any, words: str) -> None:
    model = identity(dtype, 2)
    with pytest.raises(tensmith.InvalidError, match=words):
        model.run(given)
    right = np.array(["a", "b"] if dtype == "object" else [1, 0], dtype)
    assert np.array_equal(model.run(right)["y"], right)


def test_an_index_out_of_range_names_its_node() -> None:
    with pytest.raises(tensmith.InvalidError, match="embedding"):
        tensmith.load(as_bytes(models.lookup(0))).run([1000])


def test_each_instance_has_its_state() -> None:
    model = tensmith.load(counter(), state={"next": "count"})
    assert [model.run(2)["total"] for _ in range(3)] == [2, 4, 6]
    saved, other = model.save_state(), model.instantiate()
    assert saved == {"count": 6} and other.run(1)["total"] == 1
    other.restore_state(saved)
    with pytest.raises(tensmith.InvalidError, match="state 'count' is missing"):
        other.restore_state({})
    model.reset()
    assert model.run(1)["total"] == 1 and other.run(1)["total"] == 7


def test_threads_share_a_model() -> None:
    model, stateful = tensmith.load(DIGITS, threads=2), tensmith.load(counter(), state={"next": "count"})
    batches = [np.roll(np.tile(IMAGES, (8, 1, 1, 1)), shift, axis=0) for shift in range(32)]
    expected = [model.run(batch)["probabilities"] for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda it: model.run(it)["probabilities"], batches)), expected)
        totals = pool.map(lambda _: int(stateful.run(1000)["total"]), range(32))
        assert sorted(totals) == list(range(1000, 33000, 1000))


def test_other_threads_go_on_during_a_run_and_can_end_it() -> None:
    """The run would take years, so only one that has given up the GIL lets the timer end it."""
    session, options = tensmith.InferenceSession(counter()), RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(tensmith.Error, match="terminate"):
        session.run(None, {"rounds": 2**62, "count": 0}, options)


def test_ctrl_c_ends_a_run_and_leaves_the_state() -> None:
    model = tensmith.load(counter(), state={"next": "count"})
    model.run(5)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        model.run(2**62)
    signal.signal(signal.SIGINT, earlier)
    assert model.run(1)["total"] == 6


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_process_makes_its_own_threads() -> None:
    held = [tensmith.load(DIGITS, threads=3), tensmith.load(counter(), state={"next": "count"}, threads=3)]

    def child() -> None:
        assert (held[0].run(IMAGES)["probabilities"].argmax(1) == LABELS).all()
        with pytest.raises(tensmith.UnsupportedError, match="instantiate"):
            held[1].run(1)
        assert held[1].instantiate().run(1)["total"] == 1
        held.clear()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


class Application:
    def __init__(self) -> None:
        self.log: list[list[str]] = []
        self.scale: Callable[[Any, float], Any] = lambda x, by: x * by
        self.model = tensmith.load(
            as_bytes(models.program()),
            host_op={"Scale": "in0", "Spell": "string[in0.0]", "my.Log": ()},
            state={"all": "seen"},
            host_ops={
                "Scale": lambda call: self.scale(call.operands[0], call.attributes["by"]),
                "Spell": lambda call: ([f"{it:g}" for it in call.operands[0]],),
                "my.Log": lambda call: self.log.append(call.operands[0].tolist()),
            },
        )

    def run(self) -> object:
        return self.model.run({"x": [2], "rounds": 3})["words"].tolist()


def test_host_ops_are_functions() -> None:
    application = Application()
    assert application.run() == ["12.5"] and application.log == [["12.5"]]
    right = application.scale
    for wrong, kind in [
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda *_: np.zeros(1), tensmith.InvalidError),
        (lambda *_: None, tensmith.InvalidError),
        (lambda *_, again=application.run: again(), RuntimeError),
    ]:
        application.scale = wrong
        with pytest.raises(kind):
            application.run()
    application.scale = right
    assert application.run() == ["12.5", "12.5"]


def test_a_cycle_through_a_host_op_is_collected() -> None:
    application = Application()
    application.run()
    watched = weakref.ref(application)
    del application
    gc.collect()
    assert watched() is None
