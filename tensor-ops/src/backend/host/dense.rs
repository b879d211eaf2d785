//! QR, SVD and the Hermitian eigenproblem of a matrix whose largest element is near 1.
//!
//! Two of faer 0.24's algorithms are not used as they come:
//! - Its QR drops what is left of a column below 16 · rows · ε of its norm, which is an error of
//!   1e-8 in a tall matrix. So its reflections are put together here.
//! - Its divide and conquer can invent a value. The secant iteration of `secular_eq_root_finder`
//!   stops as soon as two values of the secular function are within ε of each other, which also
//!   holds on a flat stretch far from the root. So each result is checked, and a wrong one is
//!   replaced by that of the slower QR iteration.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply_sequence,
    apply_block_householder_transpose_on_the_left_in_place_with_conj as apply_transpose,
    make_householder_in_place,
};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::linalg::svd::{self, ComputeSvdVectors::Thin, SvdParams};
use faer::linalg::temp_mat_scratch;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::ComplexField;
use faer::{Accum, Auto, Conj, Mat, MatMut, MatRef, Par, get_global_parallelism as parallelism};
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use super::Attempt;
use crate::base::host_memory::{check_room, host_exhausted};
use crate::ir::fault::Fault;
use crate::{Element, Result};

/// `f64` or `Complex64`.
pub(super) trait Double: Element + ComplexField<Real = f64, Canonical = Self> {}

impl<W: Element + ComplexField<Real = f64, Canonical = W>> Double for W {}

/// `u`, `s` and `v` such that the matrix is `u · diag(s) · vᴴ`.
pub(super) type Spectral<W> = (Mat<W>, Vec<f64>, Mat<W>);

/// As [`Mat::from_fn`], but a lack of memory is an error.
pub(super) fn matrix<W: Double>(
    (height, width): (usize, usize),
    element: impl FnMut(usize, usize) -> W,
) -> Result<Mat<W>> {
    let (mut matrix, bytes) = (Mat::new(), height * width * size_of::<W>());
    check_room(bytes)?;
    (matrix.try_reserve(height, width)).map_err(|_| host_exhausted(bytes))?;
    matrix.resize_with(height, width, element);
    Ok(matrix)
}

/// Scratch memory for work on `a`, if there is still room beside it for faer's own buffers. Each
/// thread that multiplies matrices takes one of twice the processor's cache, or aborts.
pub(super) fn scratch<W>(a: MatRef<'_, W>, request: StackReq) -> Result<MemBuffer> {
    let threads = 1 + (a.ncols() / 64).min(parallelism().degree());
    let (bytes, room) = (request.size_bytes(), threads * (80 << 20));
    check_room(bytes)?;
    let buffer = MemBuffer::try_new(request).map_err(|_| host_exhausted(bytes))?;
    if a.nrows() * a.ncols() > 256 {
        let mut trial = Vec::<u8>::new();
        (trial.try_reserve_exact(room)).map_err(|_| host_exhausted(room))?;
        std::hint::black_box(trial);
    }
    Ok(buffer)
}

/// As many threads as a step with this many multiplications keeps busy for longer than they take
/// to wake.
pub(super) fn threads_for(multiplications: usize) -> Par {
    match (multiplications >> 21).min(parallelism().degree()) {
        0 | 1 => Par::Seq,
        threads => Par::rayon(threads),
    }
}

pub(super) fn product<W: Double>(a: MatRef<'_, W>, b: MatRef<'_, W>) -> Result<Mat<W>> {
    scratch(a, StackReq::EMPTY)?;
    let mut product = matrix((a.nrows(), b.ncols()), |_, _| W::zeroed())?;
    let par = threads_for(a.nrows() * a.ncols() * b.ncols());
    matmul(&mut product, Accum::Replace, a, b, W::one_impl(), par);
    Ok(product)
}

/// The thin `q` and `r`.
pub(super) fn qr<W: Double>(mut a: Mat<W>) -> Result<[Mat<W>; 2]> {
    let (height, width) = a.shape();
    let (rank, block) = (
        height.min(width),
        recommended_block_size::<W>(height, width),
    );
    let unit = |row, column| W::from_f64_impl(f64::from(row == column));
    let mut q = matrix((height, rank), unit)?;
    let mut t = matrix((block, rank), |_, _| W::zeroed())?;
    let mut buffer = scratch(a.rb(), temp_mat_scratch::<W>(block, width))?;
    let stack = MemStack::new(&mut buffer);
    let par = threads_for(height * width * block);
    for first in (0..rank).step_by(block) {
        let count = block.min(rank - first);
        let (mut panel, rest) = a.get_mut(first.., first..).split_at_col_mut(count);
        let mut t = t.submatrix_mut(0, first, count, count);
        reflect(panel.rb_mut(), t.rb_mut(), stack);
        apply_transpose(panel.rb(), t.rb(), Conj::Yes, rest, par, stack);
    }
    apply_sequence(a.get(.., ..rank), t.rb(), Conj::No, q.rb_mut(), par, stack);
    let upper = |row, column| match row <= column {
        true => a[(row, column)],
        false => W::zeroed(),
    };
    Ok([q, matrix((rank, width), upper)?])
}

/// Makes a panel triangular by the block reflection `I − v · t⁻¹ · vᴴ`, and leaves `v` below the
/// diagonal.
fn reflect<W: Double>(panel: MatMut<'_, W>, mut t: MatMut<'_, W>, stack: &mut MemStack) {
    let (count, half) = (panel.ncols(), panel.ncols() / 2);
    let par = threads_for(panel.nrows() * half * half);
    if count == 1 {
        let (head, tail) = panel.col_mut(0).split_at_row_mut(1);
        t[(0, 0)] = W::from_f64_impl(make_householder_in_place(head.get_mut(0), tail).tau);
        return;
    }
    let (mut left, mut right) = panel.split_at_col_mut(half);
    let (mut t_left, mut corner, _, t_right) = t.split_at_mut(half, half);
    reflect(left.rb_mut(), t_left.rb_mut(), stack);
    let rest = right.rb_mut();
    apply_transpose(left.rb(), t_left.rb(), Conj::Yes, rest, par, stack);
    reflect(right.rb_mut().get_mut(half.., ..), t_right, stack);
    // Above its diagonal, `t` is `vᴴ · v`.
    let (left, right, one) = (left.rb(), right.rb(), W::one_impl());
    triangular::matmul(
        corner.rb_mut(),
        BlockStructure::Rectangular,
        Accum::Replace,
        left.get(half..count, ..).adjoint(),
        BlockStructure::Rectangular,
        right.get(half..count, ..),
        BlockStructure::UnitTriangularLower,
        one,
        par,
    );
    let [left, right] = [left, right].map(|side| side.get(count.., ..));
    matmul(corner, Accum::Add, left.adjoint(), right, one, par);
}

/// The thin SVD of a matrix that is at least as high as it is wide.
pub(super) fn svd<W: Double>(a: Mat<W>) -> Attempt<Spectral<W>> {
    let ((height, width), par) = (a.shape(), parallelism());
    if height >= 2 * width {
        let [q, r] = qr(a)?;
        let (small, s, v) = svd(r)?;
        return Ok((product(q.rb(), small.rb())?, s, v));
    }
    checked(a, |a, recursion_threshold, u, s, v| {
        let params = SvdParams {
            recursion_threshold,
            qr_ratio_threshold: f64::INFINITY,
            ..Auto::<W>::auto()
        };
        let request = svd::svd_scratch::<W>(height, width, Thin, Thin, par, params.into());
        let mut buffer = scratch(a.rb(), request)?;
        let (s, stack) = (s.as_mut(), MemStack::new(&mut buffer));
        Ok(svd::svd(a.rb(), s, Some(u), Some(v), par, stack, params.into()).is_ok())
    })
}

/// The eigenvectors and eigenvalues of a Hermitian matrix.
pub(super) fn eigh<W: Double>(a: Mat<W>) -> Attempt<Spectral<W>> {
    checked(a, |a, recursion_threshold, mut u, s, mut v| {
        let params = SelfAdjointEvdParams {
            recursion_threshold,
            ..Auto::<W>::auto()
        };
        let (vectors, par) = (ComputeEigenvectors::Yes, parallelism());
        let request = evd::self_adjoint_evd_scratch::<W>(a.nrows(), vectors, par, params.into());
        let mut buffer = scratch(a.rb(), request)?;
        let (s, stack) = (s.as_mut(), MemStack::new(&mut buffer));
        let done = evd::self_adjoint_evd(a.rb(), s, Some(u.rb_mut()), par, stack, params.into());
        v.copy_from(u);
        Ok(done.is_ok())
    })
}

/// Calls `decompose` with the size from which to divide and conquer, until its result is right.
fn checked<W: Double>(
    mut a: Mat<W>,
    decompose: impl Fn(MatRef<'_, W>, usize, MatMut<'_, W>, &mut Diag<W>, MatMut<'_, W>) -> Result<bool>,
) -> Attempt<Spectral<W>> {
    let ((height, width), size) = (a.shape(), a.norm_l2());
    let rounding = f64::EPSILON * (64.0 + 8.0 * (width as f64).sqrt());
    let mut random = ChaCha12Rng::seed_from_u64(0x5eed);
    let mut draw = || random.random::<f64>();
    let mut noise = |deviation: f64| W::from_f64_impl((draw() - 0.5) * 12_f64.sqrt() * deviation);
    for (threshold, tolerance) in [(128, rounding), (usize::MAX, 16.0 * rounding)] {
        let zeros = |height| matrix((height, width), |_, _| W::zeroed());
        let (mut u, mut s, mut v) = (zeros(height)?, Diag::zeros(width), zeros(width)?);
        let is_done = decompose(a.rb(), threshold, u.rb_mut(), &mut s, v.rb_mut())?;
        // Products with a few random vectors estimate the Frobenius norms of the errors.
        let x = Mat::from_fn(width, 4, |_, _| noise(0.5));
        let product = (&a * &x - &u * (&s * (v.adjoint() * &x))).norm_l2();
        let skew = |q: &Mat<W>| (q.adjoint() * (q * &x) - &x).norm_l2() / x.norm_l2();
        if is_done && product <= tolerance * size && skew(&u) <= tolerance && skew(&v) <= tolerance
        {
            let values = s.column_vector().iter().map(W::real_part_impl).collect();
            return Ok((u, values, v));
        }
        // Noise as large as rounding keeps a rank-deficient remainder from underflowing.
        let deviation = f64::EPSILON * size / ((height * width) as f64).sqrt();
        for element in a.col_iter_mut().flat_map(|column| column.iter_mut()) {
            *element = W::from_complex(element.to_complex() + noise(deviation).to_complex());
        }
    }
    Err(Fault::NotConverged.into())
}
