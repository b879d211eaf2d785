//! Work on many blocks of unequal size, which one launch does from lists.
//!
//! A job writes one strided block of the output, as the sum of its terms. A term is a block of the first
//! input, times one of the second if there is one, summed over its depth. Jobs do not overlap.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use crate::DType;

/// The tile of a matrix product, and the elements of other work, that keep a group of threads busy.
const TILE: usize = 64;
const RUN: usize = 1024;
/// Long sums are cut until there is work for about this many groups.
const PIECES: usize = 512;

/// Jobs and terms as words, which grouped.cuh reads.
#[derive(Debug)]
pub(crate) struct JobList {
    /// The modes of each job, and the summed modes of each term.
    pub(crate) kept: usize,
    pub(crate) summed: usize,
    /// Whether every term is a product of matrices: the kept modes are the first input's rows and the
    /// second's columns, and one mode is summed.
    pub(crate) matrices: bool,
    /// The first term, the end of the terms and an offset; then each mode's extent and stride.
    pub(crate) jobs: Vec<usize>,
    /// Two offsets and a range of the depth; each kept mode's two strides; each summed mode's extent and
    /// two strides. The last summed mode is the fastest in the depth.
    pub(crate) terms: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct BlockJob<'a> {
    list: &'a JobList,
    pub(crate) offset: usize,
    /// Each extent and stride.
    pub(crate) modes: &'a [[usize; 2]],
    words: &'a [usize],
}

pub(crate) struct BlockTerm<'a> {
    pub(crate) offsets: [usize; 2],
    pub(crate) depth: Range<usize>,
    pub(crate) strides: &'a [[usize; 2]],
    /// Each extent, and its strides.
    pub(crate) summed: &'a [[usize; 3]],
}

impl<'a> BlockJob<'a> {
    pub(crate) fn terms(self) -> impl Iterator<Item = BlockTerm<'a>> {
        self.words.chunks(self.list.term_words()).map(move |words| {
            let (strides, summed) = words[4..].split_at(2 * self.list.kept);
            BlockTerm {
                offsets: [words[0], words[1]],
                depth: words[2]..words[3],
                strides: bytemuck::cast_slice(strides),
                summed: bytemuck::cast_slice(summed),
            }
        })
    }

    pub(crate) fn len(self) -> usize {
        self.modes.iter().map(|mode| mode[0]).product()
    }

    /// The products that each element sums.
    pub(crate) fn depth(self) -> usize {
        self.terms().map(|term| term.depth.len()).sum()
    }

    /// From its lowest element to its highest.
    pub(crate) fn reach(self) -> Range<usize> {
        let last: usize = self
            .modes
            .iter()
            .map(|[extent, stride]| (extent - 1) * stride)
            .sum();
        self.offset..self.offset + last + 1
    }
}

impl JobList {
    /// At least one mode is kept.
    pub(crate) fn new(kept: usize, summed: usize) -> Self {
        Self {
            kept,
            summed,
            matrices: false,
            jobs: Vec::new(),
            terms: Vec::new(),
        }
    }

    fn term_words(&self) -> usize {
        4 + 2 * self.kept + 3 * self.summed
    }

    pub(crate) fn jobs(&self) -> impl ExactSizeIterator<Item = BlockJob<'_>> + Clone {
        self.jobs.chunks(3 + 2 * self.kept).map(|words| BlockJob {
            list: self,
            offset: words[2],
            modes: bytemuck::cast_slice(&words[3..]),
            words: &self.terms[words[0]..words[1]],
        })
    }

    /// Starts a job, which writes zeros until it has a term. No extent is zero.
    pub(crate) fn job(&mut self, offset: usize, modes: impl IntoIterator<Item = [usize; 2]>) {
        self.jobs
            .extend([self.terms.len(), self.terms.len(), offset]);
        self.jobs.extend(modes.into_iter().flatten());
    }

    /// Adds a term to the last job.
    pub(crate) fn term(
        &mut self,
        offsets: [usize; 2],
        strides: impl IntoIterator<Item = [usize; 2]>,
        summed: &[[usize; 3]],
    ) {
        let depth = 0..summed.iter().map(|mode| mode[0]).product();
        self.part_of_term(offsets, depth, strides, summed);
    }

    fn part_of_term(
        &mut self,
        [a, b]: [usize; 2],
        depth: Range<usize>,
        strides: impl IntoIterator<Item = [usize; 2]>,
        summed: &[[usize; 3]],
    ) {
        self.terms.extend([a, b, depth.start, depth.end]);
        self.terms.extend(strides.into_iter().flatten());
        self.terms.extend_from_slice(summed.as_flattened());
        let end = self.jobs.len() - 2 * self.kept - 2;
        self.jobs[end] = self.terms.len();
    }

    /// Adds a job that copies a block. Each place is an offset and strides.
    pub(crate) fn copy(&mut self, shape: &[usize], from: (usize, &[usize]), to: (usize, &[usize])) {
        // A scalar has one mode too.
        let padded = |own: &[usize], mode: usize| own.get(mode).copied().unwrap_or(1);
        self.job(
            to.0,
            (0..self.kept).map(|mode| [padded(shape, mode), padded(to.1, mode)]),
        );
        self.term(
            [from.0, 0],
            (0..self.kept).map(|mode| [padded(from.1, mode), 0]),
            &[],
        );
    }

    /// If few jobs have long sums: the number of parts, and a list that computes each part of every sum.
    /// The jobs cover `len` elements, and the parts follow each other that far apart.
    pub(crate) fn in_parts(&self, len: usize) -> Option<(usize, Self)> {
        let pieces = |job: BlockJob<'_>| match self.matrices {
            true => job
                .modes
                .iter()
                .map(|mode| mode[0].div_ceil(TILE))
                .product(),
            false => job.len().div_ceil(RUN),
        };
        let longest = self.jobs().map(BlockJob::depth).max()?;
        let parts = (PIECES / self.jobs().map(pieces).sum::<usize>()).min(longest / 128);
        if parts < 3 {
            return None;
        }
        let mut list = Self {
            matrices: self.matrices,
            ..Self::new(self.kept, self.summed)
        };
        let length = longest.div_ceil(parts).next_multiple_of(16);
        for (part, job) in (0..parts).flat_map(|part| self.jobs().map(move |job| (part, job))) {
            list.job(part * len + job.offset, job.modes.iter().copied());
            let (mut passed, first) = (0, part * length);
            for term in job.terms() {
                let [start, end] =
                    [first, first + length].map(|at| at.saturating_sub(passed).min(term.depth.end));
                if start < end {
                    list.part_of_term(
                        term.offsets,
                        start..end,
                        term.strides.iter().copied(),
                        term.summed,
                    );
                }
                passed += term.depth.end;
            }
        }
        Some((parts, list))
    }
}

/// A checked [`JobList`]. Clones share it, and only they are equal.
#[derive(Clone)]
pub(crate) struct Grouped(Arc<CheckedJobs>);

pub(crate) struct CheckedJobs {
    pub(crate) list: JobList,
    pub(crate) dtype: DType,
    /// The elements of each input, and then of the output.
    pub(crate) lens: Vec<usize>,
    pub(crate) flops: f64,
    /// What the one device that runs it keeps, such as its copy of the lists.
    #[cfg(feature = "cuda")]
    pub(crate) resident: std::sync::OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
}

impl Grouped {
    /// Back ends rely on the bounds that this asserts.
    pub(crate) fn new(list: JobList, dtype: DType, inputs: &[usize], output: usize) -> Self {
        let mut products = 0.0;
        assert!(!list.matrices || (list.kept, list.summed, inputs.len()) == (2, 1, 2));
        for job in list.jobs() {
            assert!(
                (1..1 << 31).contains(&job.len()) && job.reach().end <= output,
                "a job is out of bounds"
            );
            for term in job.terms() {
                let depth: usize = term.summed.iter().map(|mode| mode[0]).product();
                assert!(!term.depth.is_empty() && term.depth.end <= depth && depth < 1 << 31);
                for (side, &len) in inputs.iter().enumerate() {
                    let kept = job
                        .modes
                        .iter()
                        .zip(term.strides)
                        .map(|(mode, strides)| (mode[0] - 1) * strides[side]);
                    let summed = term
                        .summed
                        .iter()
                        .map(|mode| (mode[0] - 1) * mode[1 + side]);
                    assert!(
                        term.offsets[side] + kept.chain(summed).sum::<usize>() < len,
                        "a term is out of bounds"
                    );
                }
                products += job.len() as f64 * term.depth.len() as f64;
            }
        }
        let each = match inputs {
            [_, _] if dtype.is_complex() => 8.0,
            [_, _] => 2.0,
            _ => f64::from(list.summed > 0),
        };
        Self(Arc::new(CheckedJobs {
            list,
            dtype,
            lens: [inputs, &[output]].concat(),
            flops: each * products,
            #[cfg(feature = "cuda")]
            resident: std::sync::OnceLock::new(),
        }))
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.lens.iter().sum::<usize>() as f64 * self.dtype.size() as f64
    }

    pub(crate) fn host_bytes(&self) -> usize {
        size_of_val(&self.list.jobs[..]) + size_of_val(&self.list.terms[..])
    }
}

impl std::ops::Deref for Grouped {
    type Target = CheckedJobs;

    fn deref(&self) -> &CheckedJobs {
        &self.0
    }
}

impl PartialEq for Grouped {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Grouped {}

impl Hash for Grouped {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl std::fmt::Debug for Grouped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} blocks of {}", self.list.jobs().len(), self.dtype)
    }
}
