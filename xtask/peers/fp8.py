"""The peer in `cargo xtask bench fp8`; see tests/src/bin/bench/fp8.rs."""

import statistics
import time

import torch

a, b = (torch.randn(8192, 8192, device="cuda").to(torch.float8_e4m3fn) for _ in "ab")
one = torch.ones((), device="cuda")


def batch() -> float:
    """The milliseconds of a product, whose sums go into f32 as ours do."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(6):
        torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / 6


batch()
print(f"plain={statistics.median(batch() for _ in range(3))}")
