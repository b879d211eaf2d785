//! Decides which candidate tuning compiles next. Each timing corrects the cost model for similar ones.

use super::choose::Choice;

/// The seconds that the cost model expects of a choice.
pub(super) type RatedChoice = (f64, Choice);

pub(super) struct Picker {
    waiting: Vec<Prospect>,
}

struct Prospect {
    candidate: RatedChoice,
    /// How much like it the candidates already started are, and those already timed.
    started: f64,
    timed: f64,
    /// The latter's ln(measured / predicted), weighted by likeness.
    error: f64,
}

impl Picker {
    pub(super) fn new(candidates: Vec<RatedChoice>) -> Self {
        let untried = |candidate| Prospect {
            candidate,
            started: 0.0,
            timed: 0.0,
            error: 0.0,
        };
        Self {
            waiting: candidates.into_iter().map(untried).collect(),
        }
    }

    /// Takes the candidate that could well be fastest, unless none could beat `best` seconds.
    pub(super) fn next(&mut self, best: f64) -> Option<RatedChoice> {
        let hope = |prospect: &Prospect| {
            let expected = prospect.candidate.0.ln() + prospect.error / (prospect.timed + 0.1);
            expected - 0.2 / (1.0 + 2.0 * prospect.started)
        };
        let (index, hope) = self
            .waiting
            .iter()
            .map(hope)
            .enumerate()
            .min_by(|x, y| x.1.total_cmp(&y.1))?;
        let taken = (hope < best.ln()).then(|| self.waiting.swap_remove(index).candidate)?;
        self.near(&taken.1, |prospect, likeness| prospect.started += likeness);
        Some(taken)
    }

    /// Drops the candidates that need several compiles.
    pub(super) fn keep_single_kernels(&mut self) {
        let is_single = |own: &Prospect| matches!(own.candidate.1, Choice::Generated(_));
        self.waiting.retain(is_single);
    }

    pub(super) fn learn(&mut self, candidate: &RatedChoice, seconds: f64) {
        let error = (seconds / candidate.0).ln();
        self.near(&candidate.1, |prospect, likeness| {
            prospect.timed += likeness;
            prospect.error += likeness * error;
        });
    }

    fn near(&mut self, choice: &Choice, mut update: impl FnMut(&mut Prospect, f64)) {
        for prospect in &mut self.waiting {
            let likeness = (-1.5 * distance(&prospect.candidate.1, choice)).exp();
            update(prospect, likeness);
        }
    }
}

fn distance(x: &Choice, y: &Choice) -> f64 {
    match (x, y) {
        (Choice::Generated(x), Choice::Generated(y)) => x.distance(y),
        (
            Choice::Packed { packed, tiling: x },
            Choice::Packed {
                packed: other,
                tiling: y,
            },
        ) if packed == other => x.distance(y),
        _ => f64::INFINITY,
    }
}
