"""PyTorch in `cargo xtask bench eager`, which tests/src/bin/bench/eager.rs describes.

The arguments are IMPLEMENTATION WORKLOAD DEVICE.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable

import torch

IMPLEMENTATION, WORKLOAD, DEVICE = sys.argv[1:4]
SHAPES, SAMPLES = 20, 8


def shapes(call: int) -> list[list[int]]:
    return {
        "small-einsum": [[16 + call, 16, 16], [16, 16]],
        "large-einsum": [[237 + call, 256, 256], [24, 256]],
        "softmax": [[256, 1005 + call]],
        "normalise": [[100_000 + 1000 * call]],
        "random": [[0]],
    }[WORKLOAD]


def softmax(x: torch.Tensor) -> torch.Tensor:
    e = (x - x.amax(1, keepdim=True)).exp()
    return e / e.sum(1, keepdim=True)


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.einsum("abc,db->dca", a, b).contiguous()


CALLS: dict[str, Callable[..., torch.Tensor]] = {
    "softmax": softmax if IMPLEMENTATION == "torch" else lambda x: x.softmax(1),
    "normalise": lambda x: x / torch.linalg.vector_norm(x),
    "random": lambda _: torch.randn(1 << 26, device=DEVICE),
}
CALL = CALLS.get(WORKLOAD, product)


def seconds(operands: list[torch.Tensor], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        CALL(*operands)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    dtype = torch.float64 if "einsum" in WORKLOAD else torch.float32
    places = torch.arange(math.prod(shapes(SHAPES - 1)[0]))
    values = ((places * 7919 % 1021) / 512 - 1).to(dtype).to(DEVICE)
    calls = [
        [values[: math.prod(shape)].view(shape) for shape in shapes(call)]
        for call in range(SHAPES)
    ]
    seconds([], 0)
    print(f"new={1e3 * statistics.mean(seconds(operands, 1) for operands in calls)}")
    count = 1
    while seconds(calls[-1], count) < 0.02:
        count *= 2
    median = statistics.median(seconds(calls[-1], count) for _ in range(3))
    print(f"seen={1e3 * median / count}")

    result = CALL(*calls[-1]).reshape(-1)
    for sample in range(SAMPLES):
        if WORKLOAD == "random":
            value = (result ** (1 + sample % 2)).mean()
        else:
            value = result[sample * 2_654_435_761 % len(result)]
        print(f"sample{sample}={value.item()}")


if __name__ == "__main__":
    main()
