//! Chooses the labels to slice so that a path keeps a memory limit.

use super::cuts::{Cutter, Pieces, cut_labels};
use super::{Costs, Network, Objective, Path, Tree};
use crate::Result;

/// A label that each slice takes one range of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cut {
    /// It may be summed or in the output.
    pub(crate) label: usize,
    /// The length of each range, except that the last may be shorter. It is below the extent.
    pub(crate) length: usize,
}

impl Cut {
    /// The number of ranges.
    pub(crate) fn count(&self, extents: &[usize]) -> u64 {
        extents[self.label].div_ceil(self.length) as u64
    }
}

/// A contraction is run once for each combination of the ranges of its cuts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slicing {
    /// Sorted by label.
    pub(crate) cuts: Vec<Cut>,
}

impl Slicing {
    fn new(network: &Network, pieces: &[usize]) -> Self {
        let cuts = cut_labels(pieces).map(|label| Cut {
            label,
            length: network.extents[label].div_ceil(pieces[label]),
        });
        let cuts = cuts.collect();
        Self { cuts }
    }

    /// The number of slices, which [`slice`] keeps below 2⁶³.
    pub(crate) fn count(&self, extents: &[usize]) -> u64 {
        self.cuts.iter().map(|cut| cut.count(extents)).product()
    }

    /// The extents within the first slice. No other slice has larger ones.
    pub(crate) fn narrow(&self, extents: &[usize]) -> Vec<usize> {
        let mut extents = extents.to_vec();
        for cut in &self.cuts {
            extents[cut.label] = cut.length;
        }
        extents
    }
}

/// Whether a memory limit can be kept.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    /// With this slicing, which has no cuts if none are needed.
    Within(Slicing),
    /// Not with any limit below `least` bytes, while that limit can be.
    Impossible { least: usize },
}

/// A slicing for which `peak_bytes` is at most `limit`, and which repeats little work.
///
/// `peak_bytes` gives `usize::MAX` for a slicing whose memory is too large to count. It is called
/// once if nothing needs slicing, and otherwise some tens of times. Its errors are passed on.
pub(crate) fn slice(
    network: &Network,
    path: &Path,
    objective: Objective,
    limit: usize,
    mut peak_bytes: impl FnMut(&Slicing) -> Result<usize>,
) -> Result<Fit> {
    let whole = peak_bytes(&Slicing::default())?;
    if whole <= limit {
        return Ok(Fit::Within(Slicing::default()));
    }
    let tree = Tree::new(network, path, Costs::new(network, objective));
    let cutter = Cutter::new(network, &tree);
    let mut peak = |pieces: &[usize]| peak_bytes(&Slicing::new(network, pieces));

    // Temporaries are held to 2 to the power of a width. The narrowest sets the least memory.
    let uncut = cutter.widest().ceil() as usize;
    let mut best: Pieces = vec![1; network.extents.len()];
    let narrowest = bisect(uncut + 1, 0, |above| {
        let fit = cutter.fit((above - 1) as f64);
        Ok(fit.map(|pieces| best = pieces).is_some())
    })? - 1;
    let least = peak(&best)?;
    if least > limit {
        let least = least.min(whole);
        return Ok(Fit::Impossible { least });
    }

    bisect(narrowest, uncut, |width| {
        let Some(pieces) = cutter.fit(width as f64) else {
            return Ok(false);
        };
        let fits = peak(&pieces)? <= limit;
        if fits {
            best = pieces;
        }
        Ok(fits)
    })?;

    // Spend what memory is left on longer ranges, first where that saves the most.
    let mut labels: Vec<(f64, usize)> = Vec::new();
    for label in cut_labels(&best) {
        let mut without = best.clone();
        without[label] = 1;
        labels.push((cutter.cost(&without), label));
    }
    labels.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (_, label) in labels {
        best[label] = bisect(best[label], 0, |count| {
            best[label] = count;
            Ok(peak(&best)? <= limit)
        })?;
    }
    Ok(Fit::Within(Slicing::new(network, &best)))
}

/// The last value to pass `test` on the way from `good` to `bad`, neither of which is tested.
fn bisect(
    mut good: usize,
    mut bad: usize,
    mut test: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    while good.abs_diff(bad) > 1 {
        let middle = good.midpoint(bad);
        *(if test(middle)? { &mut good } else { &mut bad }) = middle;
    }
    Ok(good)
}
