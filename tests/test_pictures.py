"""`--image` against Pillow, and pictures and text in files. Needs numpy, onnx, Pillow, Node and cc."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx
import pytest
from numpy.typing import NDArray
from onnx.helper import make_graph, make_model, make_node, make_opsetid
from PIL import Image, ImageOps
from test_numpy import tensmith

Size = tuple[int, int]
FILTERS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
WIDTH, HEIGHT = 36, 20
DIGITS = Path(__file__).parent.parent / "crates/tensmith/demo/digits.onnx"


def identity(folder: Path, dtype: str, *shape: int | str) -> Path:
    """A model that gives back what `--image x` makes."""
    x, y = (models.value(name, dtype, *shape) for name in "xy")
    graph = make_graph([make_node("Identity", ["x"], ["y"])], "model", [x], [y])
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 18)]), folder / "model.onnx")
    return folder / "model.onnx"


def noise(size: Size, channels: int = 3) -> NDArray[np.uint8]:
    """A third of the bytes are 0 and a third 255, so that filters overshoot."""
    levels = np.random.default_rng(size).integers(-255, 511, (size[1], size[0], channels))
    return np.asarray(levels.clip(0, 255), np.uint8)


def sizes(count: int) -> list[Size]:
    """Whole ratios, which make ties, extremes, and others at random."""
    chosen = [(WIDTH, HEIGHT), (72, 40), (54, 30), (18, 10), (1, 1), (1, 90), (90, 1), (3, 400), (1500, 700)]
    sides = np.random.default_rng(0).integers(2, 200, (count, 2)).tolist()
    return (chosen + [(width, height) for width, height in sides])[:count]


def run_all(model: Path, pictures: Sequence[NDArray[np.uint8]], *options: object) -> list[Any]:
    given, results = model.parent / "in", model.parent / "out"
    given.mkdir()
    for number, pixels in enumerate(pictures):
        np.savez(given / f"{number}.npz", x=pixels)
    tensmith("run", model, "--image", "x", "--input", given, "-o", results, *options)
    return [np.load(results / f"{number}.npz") for number in range(len(pictures))]


def stretch(size: Size) -> tuple[Size, Size]:
    """Each of these gives the size to which a picture is scaled, and where its corner then lies."""
    return (WIDTH, HEIGHT), (0, 0)


def letterbox(size: Size) -> tuple[Size, Size]:
    width = min(WIDTH, max(1, round(size[0] * HEIGHT / size[1])))
    height = min(HEIGHT, max(1, round(size[1] * WIDTH / size[0])))
    return (width, height), ((WIDTH - width) // 2, (HEIGHT - height) // 2)


def crop(size: Size, covered: Size = (WIDTH, HEIGHT)) -> tuple[Size, Size]:
    width = max(covered[0], size[0] * covered[1] // size[1])
    height = max(covered[1], size[1] * covered[0] // size[0])
    return (width, height), (-round((width - WIDTH) / 2), -round((height - HEIGHT) / 2))


FITS: dict[str, Callable[[Size], tuple[Size, Size]]] = {
    "stretch": stretch,
    "letterbox": letterbox,
    "crop": crop,
    "crop=41": lambda size: crop(size, (41, 41)),
}
CASES = [("native", name, fit) for name in FILTERS for fit in FITS]
CASES += [("wasm", name, fit) for name, fit in zip(FILTERS, [*FITS, *FITS], strict=False)]
CASES += [("reference", "lanczos", "crop=41"), ("reference", "nearest", "letterbox")]
CASES += [("c", "bicubic", "crop")]


@pytest.mark.parametrize(("target", "name", "fit"), CASES)
def test_resizing_gives_the_bytes_of_pillow(tmp_path: Path, target: str, name: str, fit: str) -> None:
    all_sizes = sizes(8 if target == "reference" else 60)
    pictures = [noise(size, 3 + number % 2) for number, size in enumerate(all_sizes)]
    options = ["--target", target, "--filter", name, "--resize", fit] + ["--pad", 114] * (fit == "letterbox")
    results = run_all(identity(tmp_path, "uint8", 1, HEIGHT, WIDTH, 3), pictures, *options)
    for size, pixels, result in zip(all_sizes, pictures, results, strict=True):
        scaled, corner = FITS[fit](size)
        wanted = Image.new("RGB", (WIDTH, HEIGHT), (114, 114, 114))
        wanted.paste(Image.fromarray(pixels[..., :3]).resize(scaled, Image.Resampling[name.upper()]), corner)
        np.testing.assert_array_equal(result["y"][0], wanted, str(size))
        np.testing.assert_array_equal(result["x_padding"], corner)
        np.testing.assert_allclose(result["x_scale"], np.divide(scaled, size), 1e-6)


def test_channels_are_ordered_and_normalized(tmp_path: Path) -> None:
    pixels, model = noise((100, 70), 4), identity(tmp_path, "float32", "batch", 3, HEIGHT, WIDTH)
    [result] = run_all(model, [pixels], "--channels", "bgr", "--mean", "0.4,0.5,0.6", "--std", "0.2,0.3,0.1")
    resized = np.asarray(Image.fromarray(pixels[..., :3]).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
    wanted = (resized[..., ::-1] / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.1]
    np.testing.assert_allclose(result["y"], wanted.transpose(2, 0, 1)[None], atol=2e-6)


def test_a_grey_input_with_an_open_width_keeps_the_proportions(tmp_path: Path) -> None:
    pictures = [noise(size) for size in sizes(20)]
    results = run_all(identity(tmp_path, "uint8", 1, 1, HEIGHT, "width"), pictures, "--filter", "bicubic")
    for pixels, result in zip(pictures, results, strict=True):
        size = max(1, round(pixels.shape[1] * HEIGHT / pixels.shape[0])), HEIGHT
        np.testing.assert_array_equal(result["y"][0, 0], Image.fromarray(pixels).convert("L").resize(size))


def photo(size: Size = (48, 32)) -> Image.Image:
    """It is smooth, and has no symmetry."""
    return Image.fromarray(noise((3, 2))).resize(size, Image.Resampling.BICUBIC)


def test_files_of_every_kind_are_read_as_pillow_shows_them(tmp_path: Path) -> None:
    folder, rgba = tmp_path / "in", Image.fromarray(noise((9, 7), 4))
    (folder / "turned").mkdir(parents=True)
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        rgba.convert(mode).save(folder / f"{mode}.png")
    rgba.convert("RGB").quantize(4).save(folder / "two bits.png", bits=2)
    for mode in ["L", "RGB", "CMYK"]:
        photo().convert(mode).save(folder / f"{mode}.JPG", quality=95)
    photo().save(folder / "progressive.jpeg", progressive=True, subsampling=0)
    photo().save(folder / "misnamed.jpg", "PNG")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for extension in ["jpg", "png"]:
            photo().save(folder / f"turned/{orientation}.{extension}", exif=exif, subsampling=0)
    wanted = {}
    for file in folder.rglob("*.*"):
        with Image.open(file) as picture:
            wanted[file] = np.asarray(ImageOps.exif_transpose(picture).convert("RGBA"))[..., :3]
    # Pillow would clip these rather than scale them.
    Image.fromarray(noise((9, 7))[..., 0].astype(np.uint16) * 257).save(folder / "deep.png")
    wanted[folder / "deep.png"] = noise((9, 7))[..., [0, 0, 0]]
    (folder / "labels.csv").touch()

    model = identity(tmp_path, "uint8", "h", "w", 3)
    for _ in range(2):
        done = tensmith("run", model, "--image", "x", "--input", folder, "-o", folder / "out")
        assert done.stderr.count("Passing over") == 1
    for file, pixels in wanted.items():
        found = np.load(folder / "out" / f"{file.relative_to(folder)}.npz")["y"]
        assert found.shape == pixels.shape, file
        # JPEG leaves decoders some freedom.
        assert np.abs(found.astype(int) - pixels).max() <= (0 if file.suffix == ".png" else 4), file


def test_a_bad_picture_is_refused(tmp_path: Path) -> None:
    tensmith("compile", DIGITS, "--image", "image", "-o", tmp_path / "digits", "--target", "native")
    for extension in ["jpg", "png", "gif"]:
        photo((200, 200)).save(tmp_path / f"a.{extension}")
    for name in ["a.jpg", "a.png"]:
        whole = (tmp_path / name).read_bytes()
        (tmp_path / f"half {name}").write_bytes(whole[: len(whole) // 2])
    Image.new("1", (12000, 12000)).save(tmp_path / "vast.png")
    for model, name, words in [
        (tmp_path / "digits", "half a.jpg", "half a.jpg: the picture is truncated"),
        (tmp_path / "digits", "half a.png", "cannot be decoded"),
        (tmp_path / "digits", "a.gif", "save it as JPEG or PNG"),
        (tmp_path / "digits", "vast.png", "12000x12000 pixels, and the limit is"),
        (DIGITS, "a.jpg", "hint: --image INPUT"),
        (DIGITS, "", "--image INPUT"),
    ]:
        done = tensmith("run", model, "--input", tmp_path / name, "-o", tmp_path / "out", status=1)
        assert words in done.stderr


def test_pictures_calibrate_as_their_pixels_do(tmp_path: Path) -> None:
    for folder in ["photos/class", "arrays"]:
        (tmp_path / folder).mkdir(parents=True)
    for number, size in enumerate(sizes(6)):
        Image.fromarray(noise(size)).save(tmp_path / f"photos/class/{number}.png")
        np.save(tmp_path / f"arrays/{number}.npy", noise(size))
    options = [DIGITS, "--image", "image", "--quantize", "int8-static", "--calibrate"]
    for samples in ["photos", "arrays"]:
        done = tensmith("compile", *options, tmp_path / samples, "-o", tmp_path / f"of {samples}")
        assert "on 6 of the samples" in done.stderr
    first, second = ((tmp_path / f"of {name}/model.weights").read_bytes() for name in ["photos", "arrays"])
    assert first == second
    assert json.loads(tensmith("debug", *options, tmp_path / "photos", "--json").stdout)["samples"] == 6
    # One picture's rows are not so many samples.
    assert "one more axis" in tensmith("debug", *options, tmp_path / "arrays/0.npy", status=1).stderr

    given = [tmp_path / "of photos", "--input", tmp_path / "photos/class/0.png"]
    assert json.loads(tensmith("bench", *given, "--seconds", 0, "--json").stdout)["runs"] == 5
    tensmith("run", *given, "-o", tmp_path / "scores.npy")
    assert np.load(tmp_path / "scores.npy").shape == (1, 10)


def test_lines_of_text_calibrate(tmp_path: Path) -> None:
    vocabulary = {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "far": 5000}, "unk_token": "?"}
    tokenizer, lines = tmp_path / "tokenizer.json", tmp_path / "lines.txt"
    tokenizer.write_text(json.dumps({"pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}))
    model = models.write("lookup", tmp_path / "model.onnx")
    command = ["compile", model, "-o", tmp_path / "out", "--quantize", "int8-weights", "--calibrate", lines]
    lines.write_bytes(b"\xef\xbb\xbfa b\r\n\r\na a a\r\n")
    assert "on 2 of the samples" in tensmith(*command, "--tokenizer", tokenizer).stderr
    assert "add --tokenizer" in tensmith(*command, status=1).stderr
    lines.write_text("a\n\nfar")
    assert "lines.txt, line 3" in tensmith(*command, "--tokenizer", tokenizer, status=1).stderr
