"""Writes one small matrix in each of SciPy's formats, with a different type each."""

from pathlib import Path

import numpy as np
from scipy import sparse

DENSE = np.array([[1, 0, 2, 0], [0, 3, 0, 4]])
MATRICES = {
    "csr": sparse.csr_array(DENSE.astype(np.float64)),
    "csc": sparse.csc_matrix(DENSE.astype(np.complex64)),
    "coo": sparse.coo_array(DENSE.astype(np.int16)),
    "bsr": sparse.bsr_array(DENSE.astype(np.float32), blocksize=(1, 2)),
    "dia": sparse.dia_array(DENSE.astype(np.float64)),
}

for name, matrix in MATRICES.items():
    sparse.save_npz(Path(__file__).with_name(name), matrix, compressed=name != "coo")

THIRD = DENSE.astype(np.longdouble)
THIRD[1, 3] /= 3
OTHERS = {
    "vector_csr": sparse.csr_array(DENSE[0]),
    "vector_coo": sparse.coo_array(DENSE[0]),
    "cube": sparse.coo_array(DENSE.reshape(2, 1, 4)),
    "zeros": sparse.coo_array((1, 2, 1)),
    "huge": sparse.coo_array(([1.0], ([0], [0], [0])), shape=(1000, 1000, 1000)),
    "x86_exact": sparse.csr_array(DENSE.astype(np.clongdouble)),
    "x86_third": sparse.csc_array(THIRD),
}

for name, array in OTHERS.items():
    sparse.save_npz(Path(__file__).with_name(name), array)
