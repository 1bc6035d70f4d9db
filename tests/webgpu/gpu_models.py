"""ONNX models for the tests in this folder. `python gpu_models.py FOLDER` writes them all."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
RANDOM = np.random.default_rng(1)


def weights(name: str, *shape: int) -> onnx.TensorProto:
    scale = np.prod(shape[1:]) ** -0.5
    return from_array((scale * RANDOM.standard_normal(shape)).astype(np.float32), name)


def detector() -> onnx.GraphProto:
    """A backbone that is worth a GPU, heads for boxes and scores, and non-maximum suppression."""
    nodes = [
        make_node("Conv", ["image", "w1"], ["a"], "stem", strides=[2, 2], pads=[2] * 4),
        make_node("Relu", ["a"], ["b"]),
        make_node("Conv", ["b", "w2"], ["c"], "body", strides=[2, 2], pads=[2] * 4),
        make_node("Relu", ["c"], ["d"]),
        make_node("Conv", ["d", "w3"], ["e"], "box head"),
        make_node("Reshape", ["e", "box shape"], ["f"]),
        make_node("Transpose", ["f"], ["boxes"], perm=[0, 2, 1]),
        make_node("Conv", ["d", "w4"], ["g"], "score head"),
        make_node("Sigmoid", ["g"], ["h"]),
        make_node("Reshape", ["h", "score shape"], ["scores"]),
        make_node("NonMaxSuppression", ["boxes", "scores", "most", "overlap"], ["kept"], "nms"),
        make_node("Gather", ["kept", "two"], ["numbers"], axis=1),
        make_node("Gather", ["boxes", "numbers"], ["found"], "pick", axis=1),
    ]
    numbers = {"box shape": [1, 4, -1], "score shape": [1, 2, -1], "most": [5], "two": 2}
    constants = [from_array(np.array(value, np.int64), name) for name, value in numbers.items()]
    constants += [from_array(np.array([0.3], np.float32), "overlap"), weights("w1", 32, 3, 5, 5)]
    constants += [weights("w2", 64, 32, 5, 5), weights("w3", 4, 64, 1, 1), weights("w4", 2, 64, 1, 1)]
    image = make_tensor_value_info("image", FLOAT, [1, 3, 128, 128])
    kept = make_tensor_value_info("kept", INT64, ["n", 3])
    found = make_tensor_value_info("found", FLOAT, [1, "n", 4])
    return make_graph(nodes, "model", [image], [kept, found], constants)


def encoder(middle: str) -> onnx.GraphProto:
    """An embedding table of 128 kB and two layers, with an op between them."""
    nodes = [
        make_node("Gather", ["table", "ids"], ["a"], "layer 0"),
        make_node("MatMul", ["a", "w"], ["b"], "layer 1"),
        make_node(middle, ["b"], ["c"], "middle"),
        make_node("MatMul", ["c", "w"], ["y"], "layer 2"),
    ]
    ids, y = make_tensor_value_info("ids", INT64, ["n"]), make_tensor_value_info("y", FLOAT, ["n", 32])
    return make_graph(nodes, "model", [ids], [y], [weights("table", 1000, 32), weights("w", 32, 32)])


if __name__ == "__main__":
    graphs = {"detector": detector(), "encoder": encoder("Tanh"), "calling": encoder("Watch")}
    for name, graph in graphs.items():
        model = make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=8)
        onnx.save(model, Path(sys.argv[1]) / f"{name}.onnx")
