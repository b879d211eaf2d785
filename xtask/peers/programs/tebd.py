"""The twin of the `tebd` example: tebd.py DEVICE SITES BOND STEPS."""

import sys
import time

import torch

device = torch.device(sys.argv[1])
sites, bond, steps = map(int, sys.argv[2:5])
torch.zeros(1, device=device).sum().item()
start = time.perf_counter()
h = torch.tensor(
    [[0.25, 0, 0, 0], [0, -0.25, 0.5, 0], [0, 0.5, -0.25, 0], [0, 0, 0, 0.25]],
    dtype=torch.complex128,
    device=device,
)
half, full = (
    torch.linalg.matrix_exp(-1j * dt * h).reshape(2, 2, 2, 2) for dt in (0.05, 0.1)
)
spins = torch.eye(2, dtype=torch.complex128, device=device)
b = [spins[i % 2].reshape(1, 2, 1) for i in range(sites)]
s = [torch.ones(1, dtype=torch.float64, device=device) for _ in range(sites)]
for _ in range(steps):
    for first, u in ((0, half), (1, full), (0, half)):
        for i in range(first, sites - 1, 2):
            pair = torch.einsum("asb,btc,pqst->apqc", b[i], b[i + 1], u)
            theta = (pair * s[i][:, None, None, None]).reshape(2 * len(s[i]), -1)
            _, sv, vh = torch.linalg.svd(theta, full_matrices=False)
            tail = torch.cumsum(torch.flip(sv**2, [0]), 0)
            k = min(bond, int((tail > 1e-14 * tail[-1]).sum()))
            length = torch.linalg.norm(sv[:k])
            b[i + 1] = vh[:k].reshape(k, 2, -1)
            b[i] = torch.einsum("apqc,kqc->apk", pair, b[i + 1].conj()) / length
            s[i + 1] = sv[:k] / length
check = 0.0
for i in range(sites):
    p = (abs(b[i] * s[i][:, None, None]) ** 2).sum((0, 2)).tolist()
    check += 0.5 * (p[i % 2] - p[1 - i % 2]) / sites
print(f"tebd seconds={time.perf_counter() - start:.3f} check={check:.10f}")
