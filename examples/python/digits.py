"""Reads handwritten digits in float and in eight bits, and saves the quantized model for a web page."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensmith
from numpy.typing import NDArray


def variations(images: NDArray[np.float32]) -> Iterator[dict[str, NDArray[np.float32]]]:
    """Calibration samples: each image as it is, and moved to either side."""
    for image in images:
        for shift in -1, 0, 1:
            yield {"image": np.roll(image, shift, axis=-1)[np.newaxis]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the folder that `tensmith demo -o` wrote")
    parser.add_argument("output", type=Path, help="the folder for the package")
    arguments = parser.parse_args()
    file, images = arguments.demo / "digits.onnx", np.load(arguments.demo / "input.npz")["image"]

    exact = tensmith.load(file).run({"image": images})["probabilities"]
    print("float:", *exact.argmax(axis=1))

    quantized = tensmith.load(file, quantize="int8-static", calibrate=variations(images))
    rounded = quantized.run({"image": images})["probabilities"]
    print("int8: ", *rounded.argmax(axis=1))
    print(f"The probabilities differ by at most {np.abs(rounded - exact).max():.4f}.")

    package = tensmith.compile(file, target="wasm", quantize="int8", calibrate=variations(images))
    package.save(arguments.output)
    print(package.quantization_summary)


if __name__ == "__main__":
    main()
