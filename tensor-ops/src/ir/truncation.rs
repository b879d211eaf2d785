//! Which singular values or eigenvalues stay.

use ordered_float::OrderedFloat;

use crate::Result;

/// How many values an [`svd`](crate::linalg::svd) or a [`truncated_eigh`](crate::linalg::truncated_eigh)
/// keeps, and what it does with them. A value goes if any limit drops it, but one always stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Truncation {
    pub(crate) max_rank: usize,
    /// The cut-off, the absolute and the relative value, and the width of a multiplet.
    limits: [Option<OrderedFloat<f64>>; 4],
    pub(crate) renormalize: bool,
    pub(crate) absorb: Option<Absorb>,
}

/// Which factors are multiplied by the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Absorb {
    /// `u`
    Left,
    /// `vh`
    Right,
    /// Each, by the square roots of their magnitudes. The sign of an eigenvalue goes to `vh`.
    Both,
}

impl Truncation {
    /// Keeps them all.
    pub const NONE: Self = Self {
        max_rank: usize::MAX,
        limits: [None; 4],
        renormalize: false,
        absorb: None,
    };

    /// Keeps at most this many.
    pub fn max_rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    fn limit(mut self, index: usize, value: f64) -> Self {
        self.limits[index] = Some(value.into());
        self
    }

    /// Drops the smallest for as long as the [discarded weight](crate::linalg::Svd::discarded_weight) is at most this.
    pub fn cutoff(self, cutoff: f64) -> Self {
        self.limit(0, cutoff)
    }

    /// Drops those whose magnitude is at most this.
    pub fn absolute(self, value: f64) -> Self {
        self.limit(1, value)
    }

    /// Drops those whose magnitude is at most this fraction of the largest.
    pub fn relative(self, fraction: f64) -> Self {
        self.limit(2, fraction)
    }

    /// Never cuts between two magnitudes that differ by at most this fraction. It keeps the rest of such a
    /// multiplet if the [largest rank](Self::max_rank) allows, and else drops all of it, unless it is the first.
    pub fn keep_multiplets(self, fraction: f64) -> Self {
        self.limit(3, fraction)
    }

    /// Scales the values that stay to a weight of 1: the sum of their squares, or for eigenvalues of their
    /// magnitudes.
    pub fn renormalize(mut self) -> Self {
        self.renormalize = true;
        self
    }

    /// Multiplies factors by the values, so that `u · vh` is the truncated matrix.
    pub fn absorb(mut self, into: Absorb) -> Self {
        self.absorb = Some(into);
        self
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.max_rank == 0 || !self.limits.iter().flatten().all(|limit| limit.0 >= 0.0) {
            bail!(Decomposition: "{self:?} needs a rank of at least 1 and limits of at least 0");
        }
        Ok(())
    }

    /// Whether the rank depends on the values.
    pub(crate) fn has_limits(self) -> bool {
        self.limits != [None; 4]
    }

    /// Whether it can drop one of this many values.
    pub(crate) fn can_drop(self, values: usize) -> bool {
        self.max_rank < values || self.has_limits()
    }

    /// Each limit, with −1 for one that is not set.
    pub(crate) fn limits(self) -> [f64; 4] {
        self.limits.map(|limit| limit.map_or(-1.0, f64::from))
    }

    /// Cuts `values`, whose magnitudes fall, to those that stay, and gives the discarded weight. That
    /// counts their `squares`, or else their magnitudes. chores.cu does the same.
    pub(crate) fn apply(self, values: &mut Vec<f64>, squares: bool) -> f64 {
        let [cutoff, absolute, relative, multiplet] = self.limits();
        let (size, most) = (
            |at: usize| values[at].abs(),
            self.max_rank.min(values.len()),
        );
        let (unit, mut tails) = (size(0).max(f64::MIN_POSITIVE), vec![0.0; values.len() + 1]);
        for at in (0..values.len()).rev() {
            tails[at] = tails[at + 1] + (size(at) / unit).powi(1 + i32::from(squares));
        }
        let total = tails[0].max(f64::MIN_POSITIVE);
        // A square that underflows is still more than a cut-off of zero.
        let goes = |&at: &usize| {
            size(at) <= absolute
                || (relative >= 0.0 && size(at) <= relative * size(0))
                || (tails[at] / total <= cutoff && (cutoff > 0.0 || size(at) == 0.0))
        };
        let rank = (1..most).find(goes).unwrap_or(most);
        let splits_none = |&cut: &usize| {
            let above = size(cut - 1);
            cut == values.len() || above == 0.0 || above - size(cut) > multiplet * above
        };
        let mut cuts = (rank..=most).chain((1..rank).rev());
        let rank = cuts.find(splits_none).unwrap_or(rank);
        values.truncate(rank);
        let discarded = tails[rank] / total;
        if self.renormalize {
            let kept = total * (1.0 - discarded);
            let norm = if squares { kept.sqrt() } else { kept };
            values
                .iter_mut()
                .for_each(|value| *value = *value / unit / norm);
        }
        discarded
    }
}
