"""The same script must give the same answers with onnxruntime's module and with ours."""

from pathlib import Path
from types import ModuleType
from typing import Any

import models
import numpy as np
import onnx
import onnxruntime
import pytest
import tensmith
import tensmith.onnxruntime
from onnx.helper import make_graph, make_node
from wheel_support import DIGITS, IMAGES, LABELS, as_bytes, as_model

METADATA = "producer_name graph_name domain description graph_description version custom_metadata_map"


def described(session: Any) -> list[object]:
    arguments = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    return [
        [(it.name, it.type, it.shape) for it in arguments],
        {name: getattr(session.get_modelmeta(), name) for name in METADATA.split()},
        session.get_providers(),
        session.get_provider_options(),
    ]


def script(ort: ModuleType) -> tuple[list[object], Any]:
    ort.set_default_logger_severity(3)
    assert "CPUExecutionProvider" in ort.get_available_providers() and ort.get_device() == "CPU"
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", len(IMAGES))
    session = ort.InferenceSession(str(DIGITS), sess_options=options, providers=["CPUExecutionProvider"])
    name = session.get_outputs()[0].name
    return described(session), session.run([name], {session.get_inputs()[0].name: IMAGES}, ort.RunOptions())


def test_an_ordinary_script() -> None:
    expected, found = script(onnxruntime), script(tensmith.onnxruntime)
    assert found[0] == expected[0] and isinstance(found[1], list)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5, strict=True)


def mixed() -> onnx.ModelProto:
    shapes: dict[str, tuple[Any, ...]] = dict.fromkeys(models.TYPES, ("n",)) | {
        "uint8": (None, 1),
        "int8": (),
    }
    nodes = [make_node("Identity", [name], [f"{name} out"]) for name in shapes]
    inputs, outputs = ([models.value(it + end, it, *shapes[it]) for it in shapes] for end in ("", " out"))
    model = as_model(make_graph(nodes, "the graph", inputs, outputs, doc_string="about the graph"))
    model.producer_name, model.domain, model.doc_string, model.model_version = "é", "a.b", "about it", 300
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "empty": ""})
    return model


@pytest.mark.parametrize("names", [None, [], ["uint8 out", "bool out", "int8 out"]])
def test_types_lists_and_metadata(tmp_path: Path, names: list[str] | None) -> None:
    onnx.save(mixed(), file := tmp_path / "model.onnx")
    feed: dict[str, Any] = {name: np.array([0, 1], name) for name in models.TYPES}
    feed |= {
        "uint8": np.ones((3, 1), np.uint8),
        "int8": np.array(3, np.int8),
        "float32": [1, 2.5],
        "int64": [1, 2],
    }
    expected = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    # A group, number 100, that a reader must pass over with the field inside it.
    unknown = b"\xa3\x06\x12\x01x\xa4\x06"
    for session in tensmith.InferenceSession(file), tensmith.InferenceSession(file.read_bytes() + unknown):
        assert described(session) == described(expected)
        for ours, theirs in zip(session.run(names, feed), expected.run(names, feed), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_it_takes_onnxruntimes_options_and_our_own(tmp_path: Path) -> None:
    tensmith.compile(DIGITS).save(tmp_path)
    for session in [
        tensmith.InferenceSession(DIGITS, onnxruntime.SessionOptions()),
        tensmith.InferenceSession(DIGITS, quantize="int8", calibrate=IMAGES),
        tensmith.InferenceSession(tmp_path),
    ]:
        assert (session.run(None, {"image": IMAGES})[0].argmax(1) == LABELS).all()


def test_what_it_cannot_do_is_said() -> None:
    file = as_bytes(models.lookup(0))
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = tensmith.InferenceSession(file, providers=[("CUDAExecutionProvider", {"device_id": 0})])
    with pytest.raises(tensmith.InvalidError, match="no output 'y'"):
        session.run(["y"], {"ids": [1]})
    with pytest.raises(tensmith.UnsupportedError, match="enable_profiling"):
        tensmith.InferenceSession(file, tensmith.onnxruntime.SessionOptions(enable_profiling=True))


def test_a_host_that_cannot_run_is_refused_before_compiling(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tensmith._native.can_run", lambda: False)
    for start in tensmith.load, tensmith.InferenceSession:
        with pytest.raises(tensmith.UnsupportedError, match="needs Linux"):
            start("missing.onnx")


def test_a_vector_of_one_element_serves_for_a_scalar() -> None:
    x, y = (models.value(name, "int64") for name in "xy")
    model = as_model(make_graph([make_node("Neg", ["x"], ["y"])], "model", [x], [y])).SerializeToString()
    assert tensmith.InferenceSession(model).run(None, {"x": np.array([16000])}) == [-16000]
