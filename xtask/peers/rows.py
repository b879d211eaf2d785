"""PyTorch in the cases that tests/src/bin/bench/rows.rs describes.

The arguments are DEVICE ROWS COLUMNS.
"""

import sys
from collections.abc import Callable

import torch
from torch.utils.benchmark import Timer

rows, columns = map(int, sys.argv[2:4])
x = torch.rand(rows, columns, device=sys.argv[1])
order = ((torch.arange(rows, device=x.device) + 1) * 7919 - 1) % rows
CALLS: dict[str, Callable[[], object]] = {
    "softmax": lambda: x.softmax(1),
    "argmax": lambda: x.argmax(1),
    "cumsum": lambda: x.cumsum(1),
    "gather": lambda: x.index_select(0, order),
    "sort": lambda: x.sort(dim=1, stable=True),
}
for name, call in CALLS.items():
    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    print(f"rows/{name}={1e3 * timer.blocked_autorange().median}")
