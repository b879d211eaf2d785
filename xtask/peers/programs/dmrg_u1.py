"""The twin of the `dmrg_symmetric` example: dmrg_u1.py DEVICE MODEL SITES BOND SWEEPS.

TeNPy runs on the host, whatever the device. Its model is `heisenberg`.
"""

import sys
import time

from tenpy.algorithms.dmrg import TwoSiteDMRGEngine
from tenpy.models.xxz_chain import XXZChain
from tenpy.networks.mps import MPS

if sys.argv[2] != "heisenberg":
    sys.exit("the twin has only the model heisenberg")
sites, bond, sweeps = map(int, sys.argv[3:6])

start = time.perf_counter()
model = XXZChain({"L": sites, "Jxx": 1.0, "Jz": 1.0, "bc_MPS": "finite"})
neel = ["up", "down"] * sites
state = MPS.from_product_state(
    model.lat.mps_sites(), neel[:sites], unit_cell_width=sites
)
engine = TwoSiteDMRGEngine(
    state,
    model,
    {
        "combine": True,
        "trunc_params": {"chi_max": bond, "svd_min": 1e-14, "trunc_cut": None},
        "lanczos_params": {"N_min": 6, "N_max": 6},
    },
)
for sweep in range(sweeps):
    engine.sweep()
    energy = engine.update_stats["E_total"][-1]
    elapsed = time.perf_counter() - start
    print(f"sweep {sweep + 1}: {energy}, bond {max(state.chi)}, {elapsed:.2f} s")
print(f"dmrg_symmetric seconds={time.perf_counter() - start:.3f} check={energy:.9f}")
