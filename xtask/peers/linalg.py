"""The peers in `cargo xtask bench linalg`; see tests/src/bin/bench/linalg.rs.

The arguments are IMPLEMENTATION DEVICE DTYPE FOLDER CASE...
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

IMPLEMENTATION, DEVICE, _, FOLDER, *CASES = sys.argv[1:]
LIBRARY = importlib.import_module(IMPLEMENTATION)
IS_TORCH = IMPLEMENTATION == "torch"


def seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    if IMPLEMENTATION == "cupy":
        LIBRARY.cuda.Device().synchronize()
    elif IS_TORCH and DEVICE == "cuda":
        LIBRARY.cuda.synchronize()
    return time.perf_counter() - start


def milliseconds(call: Callable[[], Any]) -> float:
    """The median of three batches, or one call if that is long."""
    count = 1
    while (taken := seconds(call, count)) < 0.02:
        count *= 2
    if taken < 0.2:
        taken = statistics.median(seconds(call, count) for _ in range(3))
    return 1e3 * taken / count


def error(found: Any, exact: Any) -> float:
    exact = exact if exact is not None else found * 0 + identity(found.shape[-1])
    return float(LIBRARY.linalg.norm(found - exact) / LIBRARY.linalg.norm(exact))


def identity(order: int) -> Any:
    return on_device(np.eye(order))


def on_device(array: Any) -> Any:
    return LIBRARY.asarray(array, **({"device": DEVICE} if IS_TORCH else {}))


def adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-1, -2)


def measure(case: str) -> None:
    a = on_device(np.load(f"{FOLDER}/{case.replace('/', '-')}.npy"))
    kind, b = case.removeprefix("batch-").split("/")[0], a.sum(-1)
    calls: dict[str, Callable[[], Any]] = {
        "svd": lambda: LIBRARY.linalg.svd(a, full_matrices=False),
        "qr": lambda: LIBRARY.linalg.qr(a),
        "eigh": lambda: LIBRARY.linalg.eigh(a),
        "solve": lambda: LIBRARY.linalg.solve(a, b),
    }
    parts = calls[kind]()
    if kind == "solve":
        errors = [error(a @ parts, b)]
    elif kind == "qr":
        q, r = parts
        errors = [error(q @ r, a), error(adjoint(q) @ q, None)]
    else:
        u, s, vh = parts if kind == "svd" else (parts[1], parts[0], adjoint(parts[1]))
        errors = [error(u * s[..., None, :] @ vh, a), error(adjoint(u) @ u, None)]
        errors.append(error(vh @ adjoint(vh), None))
    print(f"{case}={milliseconds(calls[kind])} {case}:error={max(errors)}")


if __name__ == "__main__":
    for one in CASES:
        measure(one)
