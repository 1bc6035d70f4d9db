"""Reads what an ONNX file says about itself, which is no part of the compiled model."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

Content: TypeAlias = bytes | mmap.mmap

# The numbers of fields in onnx.proto.
PRODUCER, DOMAIN, VERSION, DESCRIPTION, GRAPH, PROPERTY = 2, 4, 5, 6, 7, 14
GRAPH_NAME, GRAPH_DESCRIPTION = 2, 10
KEY, VALUE = 1, 2
# Protobuf's wire types.
VARINT, DELIMITED, GROUP, END_OF_GROUP, FIXED_BYTES = 0, 2, 3, 4, {1: 8, 5: 4}


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def varint(content: Content, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (content[at] & 0x7F) << shift, at + 1
        if content[at - 1] < 0x80:
            return value, at
    raise ValueError("a number has no end")


def fields(content: Content, message: range) -> Iterator[tuple[int, range]]:
    """Each field's number, and where its value lies."""
    at, groups = message.start, 0
    while at < message.stop:
        tag, start = varint(content, at)
        if tag & 7 == VARINT:
            _, at = varint(content, start)
        elif tag & 7 == DELIMITED:
            length, start = varint(content, start)
            at = start + length
        else:
            at = start + FIXED_BYTES.get(tag & 7, 0)
            groups += (tag & 7 == GROUP) - (tag & 7 == END_OF_GROUP)
        if not groups:
            yield tag >> 3, range(start, at)


def parse(content: Content) -> ModelMetadata:
    def text(message: dict[int, range], number: int) -> str:
        place = message.get(number, range(0))
        return bytes(content[place.start : place.stop]).decode(errors="replace")

    every = list(fields(content, range(len(content))))
    model = dict(every)
    graph = dict(fields(content, model[GRAPH]))
    properties = [dict(fields(content, place)) for number, place in every if number == PROPERTY]
    return ModelMetadata(
        text(model, PRODUCER),
        text(graph, GRAPH_NAME),
        text(model, DOMAIN),
        text(model, DESCRIPTION),
        text(graph, GRAPH_DESCRIPTION),
        varint(content, model[VERSION].start)[0] if VERSION in model else ModelMetadata.version,
        {text(entry, KEY): text(entry, VALUE) for entry in properties},
    )


def read(model: Path | bytes) -> ModelMetadata:
    """Of a file that the compiler has taken for ONNX."""
    if not isinstance(model, Path):
        return parse(model)
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return parse(content)
