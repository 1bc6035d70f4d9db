"""A loaded model."""

import json
import operator
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Array, Given, Input, TensorInfo, arrange, describe, hand_over, listed
from ._errors import InvalidError, UnsupportedError


@dataclass(frozen=True)
class HostCall:
    """A call to an op that the model was compiled to leave to the application."""

    op: str
    node: str
    attributes: dict[str, Any]
    operands: list[Array]


HostOps: TypeAlias = Mapping[str, Callable[[HostCall], ArrayLike | None]]
"""Each function gives its op's one result, a tuple of several, or None."""


def serve(host_ops: HostOps, op: str, node: str, attributes: str, operands: list[Array]) -> list[Given]:
    if op not in host_ops:
        raise InvalidError(f"node {node!r}: host op {op!r}: `host_ops` has no function for it")
    returned = host_ops[op](HostCall(op, node, json.loads(attributes), operands))
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    try:
        return [hand_over(np.asarray(result)) for result in results]
    except ValueError as error:
        raise InvalidError(f"node {node!r}: host op {op!r}: {error}") from None


class Model:
    """A model's code and weights in this process, with a state of its own. `tensmith.load` makes one.

    Any threads may call it. Calls run side by side, unless the model has state: then they take turns.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    state: tuple[TensorInfo, ...]
    """What it keeps between runs."""
    cpu: str
    """The variant of the code that was chosen, such as `avx2`."""

    def __init__(self, loaded: _native.Model, threads: int, host_ops: HostOps | None) -> None:
        if operator.index(threads) < 1:
            raise InvalidError(f"a model runs on at least one thread, not {threads}")
        self.inputs, self.outputs, self.state = (
            tuple(describe(*tensor) for tensor in tensors) for tensors in loaded.tensors()
        )
        self.cpu = loaded.cpu()
        self._loaded, self._threads, self._host_ops = loaded, threads, dict(host_ops or {})
        self._handler = partial(serve, self._host_ops) if host_ops else None
        self._output_names = [output.name for output in self.outputs]
        # Idle instances: the one with the model's threads and state, and those for calls that overlap it.
        self._main = [loaded.instantiate(threads)]
        self._spares: list[_native.Instance] = []
        # A host op that calls its own model must fail, and not wait for itself.
        self._turn = threading.RLock()
        self._process = os.getpid()

    def run(self, inputs: Mapping[str, Input] | Input, /) -> dict[str, Array]:
        """Takes an array for each input's name, or just the array if there is one input. Gives new arrays.

        The GIL is released meanwhile, and no other thread may write to the inputs. A run that fails, or
        that Ctrl-C ends, leaves the model usable and its state as it was.
        """
        return dict(zip(self._output_names, self._run(inputs, None), strict=True))

    def instantiate(self, *, threads: int | None = None) -> "Model":
        """Another model over the same weights, with the initial state. It is cheap."""
        return Model(self._loaded, self._threads if threads is None else threads, self._host_ops)

    def reset(self) -> None:
        """Gives the state its initial value."""
        if self.state:
            with self._turn:
                self._stateful().reset()

    def save_state(self) -> dict[str, Array]:
        """A copy of the state, which any instance of this model can restore."""
        if not self.state:
            return {}
        with self._turn:
            arrays = self._stateful().save_state()
        return {tensor.name: array for tensor, array in zip(self.state, arrays, strict=True)}

    def restore_state(self, state: Mapping[str, Input]) -> None:
        """Replaces the whole state, or after an exception none of it."""
        if given := arrange("state", self.state, state):
            with self._turn:
                self._stateful().restore_state(given)

    def __repr__(self) -> str:
        return f"<tensmith.Model {listed(self.inputs)} -> {listed(self.outputs)}>"

    def _run(self, inputs: Mapping[str, Input] | Input, poll: Callable[[], object] | None) -> list[Array]:
        if not isinstance(inputs, Mapping):
            if len(self.inputs) != 1:
                raise InvalidError(f"give the inputs in a dict; the model takes {listed(self.inputs)}")
            inputs = {self.inputs[0].name: inputs}
        given = arrange("input", self.inputs, inputs)
        if self.state:
            with self._turn:
                return self._stateful().run(given, self._handler, poll)
        return self._run_stateless(given, poll)

    def _stateful(self) -> _native.Instance:
        if self._threads > 1 and self._process != os.getpid():
            raise UnsupportedError(
                "the threads of a model with state do not survive os.fork; call instantiate() in the child"
            )
        return self._main[0]

    def _run_stateless(self, given: list[Given], poll: Callable[[], object] | None) -> list[Array]:
        """Only one call at a time has the model's threads. Those that overlap it have just their own."""
        if self._process != os.getpid():
            self._main, self._process = [self._loaded.instantiate(self._threads)], os.getpid()
        for idle in self._main, self._spares:
            try:
                instance = idle.pop()
                break
            except IndexError:
                continue
        else:
            instance = self._loaded.instantiate(1)
        try:
            return instance.run(given, self._handler, poll)
        finally:
            idle.append(instance)
