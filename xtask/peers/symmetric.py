"""symmray on PyTorch in `cargo xtask bench symmetric`; see its symmetric/mod.rs.

The arguments are DEVICE FILE KIND...
"""

import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import symmray
import torch

DEVICE, FILE, *KINDS = sys.argv[1:]
ARRAYS = np.load(FILE)


def load(name: str) -> Any:
    legs, sectors = ARRAYS[f"{name}/legs"], ARRAYS[f"{name}/sectors"]
    own = [part.tolist() for part in np.split(sectors, np.cumsum(legs[:-1, 1]))]
    values, blocks = torch.asarray(ARRAYS[f"{name}/values"], device=DEVICE), {}
    for start, *numbers in ARRAYS[f"{name}/blocks"]:
        charges, shape = zip(*(leg[number] for leg, number in zip(own, numbers)))
        blocks[charges] = values[start : start + math.prod(shape)].reshape(shape)
    indices = [
        symmray.BlockIndex(dict(leg), dual=bool(direction < 0))
        for leg, direction in zip(own, legs[:, 0])
    ]
    return symmray.U1Array(indices, charge=0, blocks=blocks)


def seconds(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def milliseconds(call: Callable[[], Any]) -> float:
    """The median of three batches, or one call if that is long."""
    count = 1
    while (taken := seconds(call, count)) < 0.02:
        count *= 2
    if taken < 0.2:
        taken = statistics.median(seconds(call, count) for _ in range(3))
    return 1e3 * taken / count


pair, left, w, right = map(load, ["pair", "left", "w", "right"])


def apply(mode: str) -> Any:
    x = symmray.tensordot(left, pair, ((2,), (0,)), mode=mode)
    x = symmray.tensordot(x, w, ((1, 2), (0, 3)), mode=mode)
    x = symmray.tensordot(x, w, ((3, 1), (0, 3)), mode=mode)
    return symmray.tensordot(x, right, ((3, 1), (1, 2)), mode=mode)


def svd() -> Any:
    u, s, vh = symmray.linalg.svd(pair.fuse((0, 1), (2, 3)))
    return u.unfuse(0), s, vh.unfuse(1)


if "apply" in KINDS:
    modes = ["fused", "blockwise"]
    checks = [float(apply(mode).norm()) for mode in modes]
    fastest = min(milliseconds(partial(apply, mode)) for mode in modes)
    print(f"apply={fastest} apply:check={statistics.mean(checks)}")
if "svd" in KINDS:
    check = float(svd()[1].sum())
    print(f"svd={milliseconds(svd)} svd:check={check}")
