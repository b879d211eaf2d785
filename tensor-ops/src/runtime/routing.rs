//! Cuts a step's operands out of the memory of a run, by safe splitting alone.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Result;
use crate::backend::{Backend, Bytes, BytesMut, Plan, RunMemory};
use crate::base::Scalar;
use crate::ir::{Access, Buffer, Step};

/// Bytes of writable memory: of the scratch, or else of the output with this index.
type Piece = (Option<usize>, Range<usize>);

enum Source {
    Input(usize),
    Piece(usize),
}

/// Where one step's operands lie.
pub(super) struct Routing {
    /// Sorted and disjoint. Inputs that overlap share one.
    pieces: SmallVec<[Piece; 4]>,
    inputs: SmallVec<[(Source, Range<usize>); 2]>,
    /// The piece of each output, then that of the workspace.
    written: SmallVec<[usize; 2]>,
}

impl Routing {
    /// `offsets` places the temporaries in the scratch, clear of `workspace`.
    pub(super) fn new(step: &Step, offsets: &[usize], workspace: Range<usize>) -> Self {
        let locate = |Access { buffer, bytes }: &Access| match *buffer {
            Buffer::Input(index) => Err(index),
            Buffer::Output(index) => Ok((Some(index), bytes.clone())),
            Buffer::Temporary(index) => Ok((
                None,
                offsets[index] + bytes.start..offsets[index] + bytes.end,
            )),
        };
        let order = |(region, bytes): &Piece| (*region, bytes.start, bytes.end);

        let mut pieces: SmallVec<[Piece; 4]> = step.inputs.iter().flat_map(locate).collect();
        pieces.sort_unstable_by_key(order);
        pieces.dedup_by(|next, kept| {
            let overlap = next.0 == kept.0 && next.1.start < kept.1.end;
            if overlap {
                kept.1.end = kept.1.end.max(next.1.end);
            }
            overlap
        });
        let outputs = step
            .outputs
            .iter()
            .map(|access| locate(access).expect("no step writes an input"));
        let written: SmallVec<[Piece; 2]> = outputs.chain([(None, workspace)]).collect();
        pieces.extend(written.iter().cloned());
        pieces.sort_unstable_by_key(order);
        assert!(
            pieces
                .windows(2)
                .all(|pair| pair[0].0 != pair[1].0 || pair[0].1.end <= pair[1].1.start),
            "an output of `{}` overlaps another operand",
            step.description
        );

        let holding = |(region, bytes): &Piece| {
            pieces.partition_point(|(other, piece)| {
                (other, piece.start, piece.end) <= (region, bytes.start, usize::MAX)
            }) - 1
        };
        let inputs = step.inputs.iter().map(|access| match locate(access) {
            Err(index) => (Source::Input(index), access.bytes.clone()),
            Ok(place) => {
                let piece = holding(&place);
                let start = place.1.start - pieces[piece].1.start;
                (Source::Piece(piece), start..start + place.1.len())
            }
        });
        Self {
            inputs: inputs.collect(),
            written: written.iter().map(holding).collect(),
            pieces,
        }
    }

    #[inline]
    pub(super) fn execute(
        &self,
        backend: &Backend,
        plan: &Plan,
        memory: &mut RunMemory<'_, '_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        let mut pieces: SmallVec<[Option<BytesMut<'_>>; 6]> = SmallVec::new();
        let (mut outputs, mut passed) = (memory.outputs.iter_mut(), 0);
        let (mut region, mut rest, mut position) = (None, memory.scratch.reborrow(), 0);
        for (wanted, bytes) in &self.pieces {
            if let Some(index) = wanted.filter(|_| *wanted != region) {
                rest = outputs
                    .nth(index - passed)
                    .expect("a run gives every output")
                    .reborrow();
                (region, passed, position) = (*wanted, index + 1, 0);
            }
            let (before, after) = rest.split_at_mut(bytes.end - position);
            pieces.push(Some(
                before.slice(bytes.start - position..bytes.end - position),
            ));
            (rest, position) = (after, bytes.end);
        }

        let mut written: SmallVec<[BytesMut<'_>; 4]> = self
            .written
            .iter()
            .filter_map(|&piece| pieces[piece].take())
            .collect();
        let workspace = written.pop().expect("every step has a workspace");
        let sources = self.inputs.iter().map(|(source, bytes)| match *source {
            Source::Input(index) => (memory.inputs)(index).slice(bytes.clone()),
            Source::Piece(piece) => pieces[piece]
                .as_ref()
                .expect("it is not written")
                .as_bytes()
                .slice(bytes.clone()),
        });
        let sources: SmallVec<[Bytes<'_>; 4]> = sources.collect();
        backend.execute(plan, &sources, &mut written, scalars, workspace)
    }
}
