//! The small eigenproblem of the Lanczos method.

/// The lowest eigenvalue and eigenvector of a symmetric tridiagonal matrix, whose rows each have
/// their diagonal element and the one below it.
pub(super) fn lowest(rows: &[[f64; 2]]) -> (f64, Vec<f64>) {
    let size = (rows.as_flattened().iter()).fold(f64::MIN_POSITIVE, |size, x| size.max(x.abs()));
    // The pivots of LDLᵀ are all positive exactly if the shift is below every eigenvalue.
    let pivots = |shift: f64| {
        let mut carried = 0.0;
        rows.iter().map(move |&[diagonal, below]| {
            let pivot = diagonal / size - shift - carried;
            carried = (below / size) * (below / size) / pivot;
            pivot
        })
    };
    // In a graded matrix, a value far below the rounding error of `size` still has its digits.
    let (mut low, mut high) = (-4.0_f64, 4.0_f64);
    while high - low > f64::EPSILON * low.abs().max(f64::EPSILON) {
        let middle = low.midpoint(high);
        match pivots(middle).all(|pivot| pivot > 0.0) {
            true => low = middle,
            false => high = middle,
        }
    }
    let pivots: Vec<f64> = pivots(low - 4.0 * (high - low)).collect();
    let multiplier = |row: usize| rows[row][1] / size / pivots[row];
    // Inverse iteration. This start has the signs of the vector, so it is not orthogonal to it.
    let mut sign = 1.0;
    let signs = rows.iter().map(|[_, below]| {
        let next = -sign * below.signum();
        std::mem::replace(&mut sign, next)
    });
    let mut vector: Vec<f64> = signs.collect();
    for _ in 0..3 {
        for row in 1..rows.len() {
            vector[row] -= multiplier(row - 1) * vector[row - 1];
        }
        for row in (0..rows.len()).rev() {
            let next = vector
                .get(row + 1)
                .map_or(0.0, |next| multiplier(row) * next);
            vector[row] = vector[row] / pivots[row] - next;
        }
        let norm = vector.iter().fold(0.0, |norm: f64, &x| norm.hypot(x));
        vector.iter_mut().for_each(|element| *element /= norm);
    }
    (low * size, vector)
}
