//! Chooses a method for each decomposition by its size and type, and writes it as a script.

use super::library::SolverCall;
use super::script::*;
use crate::backend::cuda::generate::Card;
use crate::ir::decomposition::{Decomposition, Kind};
use crate::{DType, Triangle};

/// Orthonormal columns as reflections, and the phases that follow them.
type Reflections = [DeviceMatrix; 2];

impl LinalgScript {
    pub(in crate::backend::cuda) fn of(problem: &Decomposition, card: &Card) -> Self {
        let mut script = Self::new(problem, card);
        let operands = script.operands();
        let (a, rest) = (operands[0], &operands[1..]);
        match problem.kind {
            Kind::Qr => script.qr(a, rest[0], rest[1]),
            Kind::Svd { .. } => script.svd(a, rest),
            Kind::Eigh { by_magnitude, .. } => script.eigh(a, by_magnitude, rest),
            Kind::Eig => script.eig(a, rest[0], rest[1]),
            Kind::Cholesky => script.cholesky(a, rest[0]),
            Kind::Lu => script.lu(a, [rest[0], rest[1], rest[2]]),
            Kind::Determinant { logarithm } => {
                script.chore(Chore::Scan, &[a]);
                script.stages.push(LinalgStage::Checked);
                let (factors, rows, _) = script.eliminate(a, NONE);
                let chore = if logarithm {
                    Chore::Logarithm
                } else {
                    Chore::Determinant
                };
                script.chore(chore, &[factors, rest[0], rest[rest.len() - 1], rows]);
            }
            Kind::Solve { part, .. } => script.solve(a, part, rest[0], rest[1]),
            Kind::Square { .. } => {
                let [first, second] = [(); 2].map(|()| script.copied(a, script.wide));
                script.multiply(&[first, NONE, second, rest[0]]);
                script.copy(second, rest[1]);
                script.stages.push(LinalgStage::Checked);
            }
            Kind::Truncate { limits, squares } => {
                let numbers = &mut script.chore(Chore::Truncate, &operands).numbers;
                numbers[..4].copy_from_slice(&limits.limits());
                numbers[4..].copy_from_slice(&[limits.renormalize, squares].map(f64::from));
            }
        }
        script
    }

    /// Whether the crate's own kernels suit columns of so many rows. cuSOLVER is faster on one large matrix,
    /// from sizes that were measured on an H200, but it takes a batch one matrix at a time.
    fn holds(&self, rows: usize) -> bool {
        let (
            Decomposition {
                kind,
                batch,
                size: [m, n],
                ..
            },
            real,
        ) = (self.problem, !self.wide.is_complex());
        let largest = match kind {
            Kind::Svd { .. } | Kind::Qr if real => 1024,
            Kind::Svd { .. } => 896,
            Kind::Qr | Kind::Solve { part: Some(_), .. } => 512,
            _ if real => 128,
            _ => 64,
        };
        self.widest_panel(rows) >= 2 && (batch > 2 || m * n <= largest * largest)
    }

    /// The type in which cuSOLVER finds orthonormal factors.
    fn native(&self) -> DType {
        self.problem.dtype.compute()
    }

    /// Householder's QR. `r` may be empty.
    fn reflections(&mut self, a: DeviceMatrix, r: DeviceMatrix) -> Reflections {
        let [m, n] = a.size();
        let (panel, k) = (self.panel(m, n), m.min(n));
        let [vectors, phases] = [m, 1].map(|rows| self.matrix([rows, k]));
        let (phases, blocks) = (phases.transposed(), n.div_ceil(panel.width));
        self.columns(QR, panel, [blocks, 2], &[a, r, vectors, phases]);
        [vectors, phases]
    }

    /// The product of the reflections and `a`, or without that their first columns.
    fn reflect(&mut self, [vectors, phases]: Reflections, a: Option<DeviceMatrix>) -> DeviceMatrix {
        let size @ [m, n] = [vectors.size()[0], a.unwrap_or(vectors).size()[1]];
        let (panel, product) = (self.panel(m, n), self.matrix(size));
        let matrices = [a.unwrap_or(NONE.with(UNIT)), product, vectors, phases];
        self.columns(REFLECT, panel, [n.div_ceil(panel.width), 0], &matrices);
        product
    }

    fn orthonormalized(&mut self, a: DeviceMatrix) -> DeviceMatrix {
        let reflections = self.reflections(a, NONE);
        self.reflect(reflections, None)
    }

    fn qr(&mut self, a: DeviceMatrix, q: DeviceMatrix, r: DeviceMatrix) {
        let a = self.scan(a, BY_COLUMN);
        self.stages.push(LinalgStage::Checked);
        let ([m, n], [_, k]) = (a.size(), q.size());
        if self.holds(m) {
            let (work, upper) = (self.copied(a, self.wide), self.matrix([k, n]));
            let reflections = self.reflections(work, upper);
            self.copy(upper, r.scaled(a));
            let formed = self.reflect(reflections, None);
            return self.copy(formed, q);
        }
        let (work, tau) = (
            self.copied(a, self.native()),
            self.matrix_of([k, 1], self.native()),
        );
        self.stages
            .push(LinalgStage::Library(SolverCall::Qr { a: work, tau }));
        let phases = self.copied(work.diagonal(), self.wide);
        let (upper, r) = (work.with(UPPER), r.scaled(a).with(REAL_DIAGONAL));
        self.chore(
            Chore::CopyPhased,
            &[upper, r, phases.repeated(n).with(CONJUGATE)],
        );
        let work = work.corner([m, k]);
        self.stages
            .push(LinalgStage::Library(SolverCall::FormQ { a: work, tau }));
        self.chore(
            Chore::CopyPhased,
            &[work, q, phases.repeated(m).transposed()],
        );
    }

    fn svd(&mut self, a: DeviceMatrix, results: &[DeviceMatrix]) {
        let mut a = self.scan(a, 0);
        self.stages.push(LinalgStage::Checked);
        let values = results[0].scaled(a);
        let mut vectors = (results.len() > 1).then(|| [results[1], results[2].adjoint()]);
        if a.size[0] < a.size[1] {
            a = a.adjoint();
            vectors.iter_mut().for_each(|sides| sides.reverse());
        }
        let size @ [m, n] = a.size();
        if self.holds(m) {
            return self.jacobi_svd(a, values, vectors);
        }
        let (native, work) = (self.native(), self.copied(a, self.native()));
        let s = self.matrix_of([n, 1], native.real());
        let [u, v] = [size, [n, n]].map(|size| self.matrix_of(size, native));
        let finish = |script: &mut Self, v: DeviceMatrix| {
            script.copy(s, values);
            for (from, to) in [u, v].into_iter().zip(vectors.into_iter().flatten()) {
                script.copy(from, to);
            }
        };
        let parts = [work, s, u, v];
        self.stages
            .push(LinalgStage::Library(SolverCall::Svd { parts, polar: true }));
        finish(self, v);
        self.stages.push(LinalgStage::Fallback);
        if self.widest_panel(m) >= 2 {
            return self.jacobi_svd(a, values, vectors);
        }
        self.copy(a, work);
        self.stages.push(LinalgStage::Library(SolverCall::Svd {
            parts,
            polar: false,
        }));
        finish(self, v.adjoint());
    }

    /// The lengths of the columns, and the list that takes them from the longest.
    fn lengths(&mut self, a: DeviceMatrix) -> [DeviceMatrix; 2] {
        let lengths = self.reals(a.size()[1]);
        self.chore(Chore::Lengths, &[a, lengths]);
        [lengths, self.sort(Chore::SortBySize, lengths)]
    }

    /// One-sided Jacobi, after two QRs that nearly grade the columns and so cut its sweeps to six or so.
    ///
    /// No rotation is accumulated. The left vectors come from a QR of the rotated columns, and the right ones
    /// from a QR of `aᴴ · u`. So both are orthonormal to rounding even where the values are zero, and only
    /// those that are kept cost anything.
    fn jacobi_svd(
        &mut self,
        a: DeviceMatrix,
        values: DeviceMatrix,
        vectors: Option<[DeviceMatrix; 2]>,
    ) {
        let (work, [_, n]) = (self.copied(a, self.wide), a.size());
        let [lengths, order] = self.lengths(work);
        let [first, second] = [(); 2].map(|()| self.matrix([n, n]));
        let outer = self.reflections(work.ordered(1, order), first);
        // The transpose serves as well as the adjoint would, and needs no conjugates on the way back.
        self.reflections(first.transposed(), second.transposed());
        let panel = self.panel(n, n.div_ceil(2));
        let pairs = n.div_ceil(2 * panel.width);
        let counters = 2 + 2 * MOST_SWEEPS + 2 * pairs;
        self.columns(
            ORTHOGONALIZE,
            panel,
            [pairs, counters],
            &[second, NONE, NONE, lengths],
        );
        let [lengths, order] = self.lengths(second);
        self.copy(lengths.ordered(0, order), values);
        let Some([u, v]) = vectors else { return };
        let rank = u.size()[1];
        let inner = self.orthonormalized(second.ordered(1, order).corner([n, rank]));
        let (left, images) = (self.reflect(outer, Some(inner)), self.matrix([n, rank]));
        self.copy(left, u);
        self.multiply(&[work.adjoint(), left, images]);
        let right = self.orthonormalized(images);
        self.copy(right, v);
    }

    fn eigh(&mut self, a: DeviceMatrix, by_magnitude: bool, results: &[DeviceMatrix]) {
        let a = self.scan(a.with(HERMITIAN), 0);
        self.stages.push(LinalgStage::Checked);
        let (size @ [n, _], vectors) = (a.size(), results.len() > 1);
        let shared = self.diagonalizing_bytes(n).filter(|_| n <= 48);
        let (mut values, mut found);
        if let Some(shared) = shared {
            let work = self.copied(a, self.wide);
            (found, values) = (self.matrix(size), self.reals(n));
            self.diagonalize(shared, [work, found, values]);
        } else {
            found = self.copied(a, self.native());
            values = self.matrix_of([n, 1], self.native().real());
            self.stages.push(LinalgStage::Library(SolverCall::Eigh {
                a: found,
                values,
                vectors,
            }));
        }
        if by_magnitude || shared.is_some() {
            let order = self.sort(
                if by_magnitude {
                    Chore::SortBySize
                } else {
                    Chore::Sort
                },
                values,
            );
            (values, found) = (values.ordered(0, order), found.ordered(1, order));
        }
        self.copy(values, results[0].scaled(a));
        results[1..].iter().for_each(|&to| self.copy(found, to));
    }

    fn eig(&mut self, a: DeviceMatrix, to_values: DeviceMatrix, to_vectors: DeviceMatrix) {
        let (a, size @ [n, _]) = (self.scan(a, 0), a.size());
        self.stages.push(LinalgStage::Checked);
        let work = self.copied(a, self.wide);
        let (values, vectors) = (self.matrix_of([n, 1], DType::C128), self.matrix(size));
        self.stages.push(LinalgStage::Library(SolverCall::Eig {
            parts: [work, values, vectors],
        }));
        self.copy(values, to_values.scaled(a));
        let chore = if self.wide.is_complex() {
            Chore::Copy
        } else {
            Chore::CopyPaired
        };
        self.chore(
            chore,
            &[vectors, to_vectors, values.repeated(n).transposed()],
        );
    }

    fn cholesky(&mut self, a: DeviceMatrix, l: DeviceMatrix) {
        let (a, [n, _]) = (a.with(LOWER | HERMITIAN), a.size());
        self.chore(Chore::Scan, &[a]);
        let work = self.copied(a, self.wide);
        if self.holds(n) {
            let panel = self.panel(n, n);
            self.columns(CHOLESKY, panel, [n.div_ceil(panel.width), 2], &[work]);
            self.stages.push(LinalgStage::Checked);
        } else {
            self.stages.extend([
                LinalgStage::Checked,
                LinalgStage::Library(SolverCall::Cholesky { a: work }),
            ]);
        }
        self.copy(work.with(LOWER), l);
    }

    /// The LU factors of `a`, the list of its rows in their order, and `b` in that order. The crate's own
    /// kernel has also applied `l⁻¹` to that.
    fn eliminate(
        &mut self,
        a: DeviceMatrix,
        b: DeviceMatrix,
    ) -> (DeviceMatrix, DeviceMatrix, DeviceMatrix) {
        let ([m, n], [_, columns]) = (a.size(), b.size());
        let (mut work, mut rows, mut sides) = (self.copied(a, self.wide), self.list(), b);
        if self.holds(m) {
            if columns > 0 {
                sides = self.copied(b, self.wide);
            }
            let (panel, steps) = (self.panel(m, n.max(columns)), self.zeros(m));
            let blocks = n.div_ceil(panel.width) + columns.div_ceil(panel.width);
            self.columns(LU, panel, [blocks, 2], &[work, sides, steps, rows]);
            if m > n {
                rows = self.sort(Chore::Sort, steps);
            }
            work = self.copied(work.ordered(0, rows), self.wide);
        } else {
            self.stages.extend([
                LinalgStage::Checked,
                LinalgStage::Library(SolverCall::Lu { a: work, rows }),
            ]);
        }
        (work, rows, sides.ordered(0, rows))
    }

    fn lu(&mut self, a: DeviceMatrix, [p, l, u]: [DeviceMatrix; 3]) {
        self.chore(Chore::Scan, &[a]);
        self.stages.push(LinalgStage::Checked);
        let (factors, rows, _) = self.eliminate(a, NONE);
        let identity = self.copied(p.with(UPPER | LOWER | UNIT), DType::F32);
        self.copy(identity.ordered(1, rows), p);
        self.copy(factors.with(LOWER | UNIT), l);
        self.copy(factors.with(UPPER), u);
    }

    fn solve(
        &mut self,
        mut a: DeviceMatrix,
        part: Option<Triangle>,
        mut b: DeviceMatrix,
        mut x: DeviceMatrix,
    ) {
        // From its last row and column, a lower triangle is an upper one.
        if part.is_some_and(Triangle::is_lower) {
            (a, b, x) = (a.reversed(0).reversed(1), b.reversed(0), x.reversed(0));
        }
        let flags = part.map_or(0, |part| if part.is_unit() { UPPER | UNIT } else { UPPER });
        let (a, [n, columns]) = (a.with(flags), b.size());
        self.chore(Chore::Scan, &[a]);
        self.chore(Chore::Scan, &[b]);
        let (factors, _, b) = match part {
            None => self.eliminate(a, b),
            _ => (self.copied(a, self.wide), NONE, b),
        };
        self.chore(Chore::Pivots, &[factors]);
        self.stages.push(LinalgStage::Checked);
        let sides = self.copied(b, self.wide);
        if self.holds(n) {
            let panel = self.panel(n, n);
            self.columns(
                SUBSTITUTE,
                panel,
                [columns.div_ceil(panel.width), 0],
                &[factors, sides],
            );
        } else {
            self.stages
                .push(LinalgStage::Library(SolverCall::LuSolve { factors, sides }));
        }
        self.copy(sides, x);
    }
}
