"""Trades tensors with tensor-ops through DLPack, both ways and in both kinds of capsule.

Usage: check_dlpack.py LIBRARY torch|cupy|jax|numpy cuda|cpu

LIBRARY is built from tests/examples/dlpack_library.rs.
"""

import ctypes
import importlib
import itertools
import os
import sys
import time
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p, py_object
from typing import Any

# A capsule keeps a pointer to its name, so these live as long as the program.
VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
USED = {VERSIONED: b"used_dltensor_versioned", LEGACY: b"used_dltensor"}
DEVICE_TYPES = {"cpu": 1, "cuda": 2}
VIEWS: dict[str, Callable[[Any], Any]] = {
    "packed": lambda a: a,
    "transposed": lambda a: a.T,
    "strided": lambda a: a[1::2, 3:700:3],
    "scalar": lambda a: a[5, 7, ...],
    "empty": lambda a: a[:0],
}


def function(library: Any, name: str, result: Any, *parameters: Any) -> Any:
    found = getattr(library, name)
    found.restype, found.argtypes = result, parameters
    return found


new_capsule = function(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
contents = function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
name_of = function(ctypes.pythonapi, "PyCapsule_GetName", c_char_p, py_object)
rename = function(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)


class Result:
    """A tensor of the library's, which one consumer may take."""

    def __init__(self, give: Any, tensor: int, device: tuple[int, int], legacy: bool) -> None:
        self.give, self.tensor, self.device, self.legacy = give, tensor, device, legacy

    def __dlpack__(
        self, *, stream: int | None = None, max_version: object = None, **_: object
    ) -> object:
        legacy = self.legacy or max_version is None
        assert self.tensor, "the tensor was taken twice"
        pointer, self.tensor = self.give(self.tensor, legacy, stream), 0
        assert pointer
        return new_capsule(pointer, LEGACY if legacy else VERSIONED, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


def start(peer: str, device: str) -> Any:
    """Gives the peer's array module. Where it can, it works on a stream of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    arrays = importlib.import_module("jax.numpy" if peer == "jax" else peer)
    if peer == "torch" and device == "cuda":
        arrays.cuda.set_stream(arrays.cuda.Stream())
    if peer == "cupy":
        arrays.cuda.Stream(non_blocking=True).use()
    return arrays


def main(path: str, peer: str, device: str) -> None:
    library, arrays = ctypes.PyDLL(path), start(peer, device)
    square = function(library, "square", c_void_p, c_void_p, c_bool, c_bool)
    give = function(library, "give", c_void_p, c_void_p, c_bool, c_void_p)
    bytes_in_use = function(library, "bytes_in_use", c_size_t)
    read_only, place = peer == "jax", {"device": device} if peer == "torch" else {}

    def fresh() -> Any:
        return arrays.arange(600 * 800, dtype=arrays.float32, **place).reshape(600, 800) % 99

    where = fresh().__dlpack_device__()
    assert int(where[0]) == DEVICE_TYPES[device], f"{peer} is not on {device}"
    assert function(library, "start", c_bool, c_bool)(device == "cuda")
    stream = function(library, "stream", c_void_p)()

    for (name, view), legacy in itertools.product(VIEWS.items(), [False, True]):
        case = f"{peer}, {name}, {legacy=}"
        whole, expected = fresh(), fresh()
        if not read_only:
            view(expected)[...] *= 2
        capsule = view(whole).__dlpack__(stream=stream, max_version=None if legacy else (1, 0))
        kind = name_of(capsule)
        given = contents(capsule, kind)
        rename(capsule, USED[kind])
        tensor = square(given, kind == LEGACY, read_only)
        assert tensor, case
        held = bytes_in_use()
        squares = arrays.from_dlpack(Result(give, tensor, where, legacy))
        assert (whole == expected).all(), f"{case}: the peer's memory is wrong"
        assert squares.shape == view(whole).shape, case
        assert (squares == view(expected) * view(expected)).all(), case
        # On the CPU, JAX copies memory that is less aligned than its own.
        assert bytes_in_use() == held or (peer, device) == ("jax", "cpu"), f"{case}: not held"
        left, deadline = held - squares.nbytes, time.monotonic() + 5
        del squares
        # JAX frees on another thread.
        while bytes_in_use() != left:
            assert time.monotonic() < deadline, f"{case}: our memory was not freed"
            time.sleep(0.01)
    print(f"DLPack agrees with {peer} {sys.modules[peer].__version__} on {device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
