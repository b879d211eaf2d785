"""The twin of the `train` example: train.py DEVICE BATCH INPUTS HIDDEN CLASSES."""

import math
import sys
import time

import torch
import torch.nn.functional as F

device = torch.device(sys.argv[1])
batch, inputs, hidden, classes = map(int, sys.argv[2:6])
torch.zeros(1, device=device).item()
torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its lazy imports are not timed


def hashed(rows: int, columns: int, seed: int) -> torch.Tensor:
    x = (torch.arange(rows * columns, device=device) + seed * 10000019) & 0xFFFFFFFF
    for _ in range(2):
        x = ((x ^ (x >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return ((x >> 8).float() / 8388608.0 - 1.0).reshape(rows, columns)


start = time.perf_counter()
labels = torch.arange(8 * batch, device=device) % classes
data = (
    hashed(8 * batch, inputs, 1) + 0.1 * hashed(classes, inputs, 20)[labels]
).reshape(8, batch, inputs)
labels, sizes = labels.reshape(8, batch), [inputs, hidden, hidden, classes]
w = [
    (
        hashed(sizes[i], sizes[i + 1], 30 + 10 * i) * math.sqrt(3 / sizes[i])
    ).requires_grad_()
    for i in range(3)
]
b = [torch.zeros(o, device=device).requires_grad_() for o in sizes[1:]]
adam = torch.optim.Adam(w + b, lr=1e-4)
data[0, 0, 0].item()
setup = time.perf_counter() - start
for step in range(200):
    h = F.relu(F.relu(data[step % 8] @ w[0] + b[0]) @ w[1] + b[1])
    loss = F.cross_entropy(h @ w[2] + b[2], labels[step % 8])
    adam.zero_grad()
    loss.backward()
    adam.step()
check = loss.item()
print(f"train seconds={time.perf_counter() - start:.3f} check={check:.5e}")
print(f"setup={setup:.3f}", file=sys.stderr)
