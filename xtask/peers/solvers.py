"""The peers in `cargo xtask bench solvers`; see tests/src/bin/bench/solvers.rs.

The arguments are IMPLEMENTATION FILE KIND...
"""

import importlib
import inspect
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

IMPLEMENTATION, FILE, *KINDS = sys.argv[1:]
ON_CARD = IMPLEMENTATION == "cupy"
xp = importlib.import_module("cupy" if ON_CARD else "numpy")
sp = importlib.import_module("cupyx.scipy.sparse" if ON_CARD else "scipy.sparse")
sl = importlib.import_module(sp.__name__ + ".linalg")
a = sp.csr_matrix(scipy.sparse.load_npz(FILE))
b = xp.ones(a.shape[0])


def timed(call: Callable[[int], Any]) -> tuple[float, Any]:
    """It takes the most iterations. On a card, a few come first to warm up."""
    for most in [60, 10_000] if ON_CARD else [10_000]:
        start, result = time.perf_counter(), call(most)
        if ON_CARD:
            xp.cuda.Device().synchronize()
    return 1e3 * (time.perf_counter() - start), result


def solve(kind: str, inverse: Any) -> None:
    relative = "rtol" if "rtol" in inspect.signature(sl.cg).parameters else "tol"
    options = {"M": inverse, "atol": 0.0, relative: 1e-8}
    ms, (x, _) = timed(lambda most: sl.cg(a, b, maxiter=most, **options))
    residual = xp.linalg.norm(b - a @ x) / xp.linalg.norm(b)
    print(f"{kind}={ms} {kind}:check={float(residual)}")


diagonal = 1 / a.diagonal()
if "jacobi-solve" in KINDS:
    jacobi = sl.LinearOperator(a.shape, matvec=lambda r: diagonal * r, dtype=a.dtype)
    solve("jacobi-solve", jacobi)
if "amg-setup" in KINDS or "amg-solve" in KINDS:
    pyamg = importlib.import_module("pyamg")
    ms, levels = timed(lambda _: pyamg.smoothed_aggregation_solver(a))
    print(f"amg-setup={ms} amg-setup:check=0")
    solve("amg-solve", levels.aspreconditioner())
if "eigs" in KINDS:
    # The faster counts, even if it has missed a repeated value. `tol` is absolute.
    block = xp.asarray(np.random.default_rng(0).normal(size=(a.shape[0], 10)))
    lanczos = timed(
        lambda most: sl.eigsh(a, 10, which="SA", tol=1e-10, maxiter=most)[0]
    )
    lobpcg = timed(
        lambda most: sl.lobpcg(
            a, block.copy(), largest=False, tol=1e-10, maxiter=most // 10
        )[0]
    )
    ms, values = min(lanczos, lobpcg, key=lambda pair: pair[0])
    print(f"eigs={ms} eigs:check={float(values.min())}")
