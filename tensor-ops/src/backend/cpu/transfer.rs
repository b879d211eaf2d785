//! Copies a tile between a strided operand and a packed buffer.

use std::marker::PhantomData;

use super::Held;
use super::tiling::{Modes, Tile};
use crate::base::{convert, with_element};
use crate::ir::Strided;
use crate::{BinaryOp, DType, Element, UnaryOp};

/// An operand with bytes that hold all of its elements.
pub(super) struct Located<'a, Borrow> {
    /// The element whose indices are all zero.
    origin: *mut u8,
    pub(super) operand: &'a Strided,
    extents: &'a [usize],
    borrow: PhantomData<Borrow>,
}

pub(super) type Source<'a> = Located<'a, &'a [u8]>;
pub(super) type Sink<'a> = Located<'a, &'a mut [u8]>;

// SAFETY: a source is only read, and a sink is touched only by unsafe code that keeps threads to
// different elements.
unsafe impl<Borrow> Sync for Located<'_, Borrow> {}

impl<'a, Borrow> Located<'a, Borrow> {
    fn checked(start: *mut u8, len: usize, operand: &'a Strided, extents: &'a [usize]) -> Self {
        let size = operand.dtype.size();
        assert!(len == operand.span(extents) * size && start.addr() & (size - 1) == 0);
        let origin = start.wrapping_add(operand.origin(extents) * size);
        Self {
            origin,
            operand,
            extents,
            borrow: PhantomData,
        }
    }

    /// The address of a tile's first element. Panics unless the tile is inside the extents.
    pub(super) fn corner(&self, tile: &Tile) -> *mut u8 {
        let (mut offset, size) = (0, self.operand.dtype.size() as isize);
        for (mode, &stride) in self.operand.strides.iter().enumerate() {
            assert!(
                tile.size[mode] > 0 && tile.start[mode] + tile.size[mode] <= self.extents[mode]
            );
            offset += tile.start[mode] as isize * stride;
        }
        self.origin.wrapping_offset(offset * size)
    }
}

impl<'a> Source<'a> {
    pub(super) fn new(bytes: &'a [u8], operand: &'a Strided, extents: &'a [usize]) -> Self {
        Self::checked(bytes.as_ptr().cast_mut(), bytes.len(), operand, extents)
    }

    /// The tile's values along the distinct modes of `order`, fastest first: in place if they lie
    /// like that, and otherwise copied to the start of `buffer`.
    pub(super) fn load<'b, C: Held>(
        &'b self,
        tile: &Tile,
        order: &[usize],
        buffer: &'b mut [C],
    ) -> &'b [C] {
        let (dtype, conjugate) = (self.operand.dtype, self.operand.conjugate);
        let corner = self.corner(tile).cast_const();
        let walk = LoopNest::new(self.operand, tile, order);
        let buffer = &mut buffer[..walk.len];
        let (from, to) = (corner.cast::<C>(), buffer.as_mut_ptr());
        // SAFETY: the tile is inside the extents, so the walk's memory offsets are those of aligned
        // elements of the borrowed bytes. Its buffer offsets are below `walk.len`.
        unsafe {
            if dtype != C::DTYPE {
                walk.each(move |memory, packed| {
                    let value: C = read(dtype, corner, memory);
                    *to.offset(packed) = if conjugate {
                        C::unary(UnaryOp::Conjugate, value)
                    } else {
                        value
                    };
                });
            } else if C::DTYPE.is_complex() && conjugate {
                walk.each(move |memory, packed| {
                    *to.offset(packed) = C::unary(UnaryOp::Conjugate, *from.offset(memory))
                });
            } else if walk.is_packed() {
                return std::slice::from_raw_parts(from, walk.len);
            } else {
                walk.each(move |memory, packed| *to.offset(packed) = *from.offset(memory));
            }
        }
        buffer
    }
}

impl<'a> Sink<'a> {
    pub(super) fn new(bytes: &'a mut [u8], operand: &'a Strided, extents: &'a [usize]) -> Self {
        Self::checked(bytes.as_mut_ptr(), bytes.len(), operand, extents)
    }

    /// Copies the tile's values along the modes of `order` to the start of `buffer`.
    ///
    /// # Safety
    ///
    /// No other thread may write these elements meanwhile.
    pub(super) unsafe fn copy_out<C: Held>(&self, tile: &Tile, order: &[usize], buffer: &mut [C]) {
        let source = Source {
            origin: self.origin,
            operand: self.operand,
            extents: self.extents,
            borrow: PhantomData,
        };
        let values = source.load(tile, order, buffer);
        let (from, len) = (values.as_ptr(), values.len());
        if from != buffer.as_ptr() {
            // SAFETY: `load` found the values in place, in the output and so outside the buffer.
            buffer[..len].copy_from_slice(unsafe { std::slice::from_raw_parts(from, len) });
        }
    }

    /// `tile = alpha · values + beta · tile`, with `values` packed along the distinct modes of
    /// `order`. A factor that is `None` is left out, with its term in the case of beta.
    ///
    /// # Safety
    ///
    /// No other thread may touch these elements meanwhile.
    pub(super) unsafe fn store<C: Held>(
        &self,
        tile: &Tile,
        order: &[usize],
        values: &[C],
        [alpha, beta]: [Option<C>; 2],
    ) {
        let dtype = self.operand.dtype;
        let corner = self.corner(tile);
        let walk = LoopNest::new(self.operand, tile, order);
        let (from, to) = (values[..walk.len].as_ptr(), corner.cast::<C>());
        let scaled = move |value: C| alpha.map_or(value, |alpha| C::scale(alpha, value));
        // SAFETY: the offsets are valid as in `load`, and the caller excludes other threads.
        unsafe {
            if dtype != C::DTYPE {
                walk.each(move |memory, packed| {
                    let mut value = scaled(*from.offset(packed));
                    if let Some(beta) = beta {
                        value = C::binary(
                            BinaryOp::Add,
                            value,
                            C::scale(beta, read(dtype, corner, memory)),
                        );
                    }
                    write(dtype, corner, memory, value);
                });
            } else if let Some(beta) = beta {
                walk.each(move |memory, packed| {
                    *to.offset(memory) = C::binary(
                        BinaryOp::Add,
                        scaled(*from.offset(packed)),
                        C::scale(beta, *to.offset(memory)),
                    )
                });
            } else if let Some(alpha) = alpha {
                walk.each(move |memory, packed| {
                    *to.offset(memory) = C::scale(alpha, *from.offset(packed))
                });
            } else {
                walk.each(move |memory, packed| *to.offset(memory) = *from.offset(packed));
            }
        }
    }
}

/// # Safety
///
/// Element `offset` from `base` must be readable as a `dtype`.
#[inline]
unsafe fn read<C: Held>(dtype: DType, base: *const u8, offset: isize) -> C {
    // SAFETY: the caller's promise.
    unsafe {
        with_element!(dtype, T => {
            let stored = base.cast::<<T as Element>::Bits>().offset(offset).read();
            if dtype == DType::Bool { convert(convert::<_, bool>(stored)) } else { convert(stored) }
        })
    }
}

/// # Safety
///
/// Element `offset` from `base` must be writable as a `dtype`.
#[inline]
unsafe fn write<C: Held>(dtype: DType, base: *mut u8, offset: isize, value: C) {
    // SAFETY: the caller's promise.
    unsafe { with_element!(dtype, T => base.cast::<T>().offset(offset).write(convert(value))) }
}

/// One loop of a walk, with its steps in the operand's memory and in the packed buffer.
#[derive(Clone, Copy)]
struct Loop {
    count: isize,
    memory: isize,
    packed: isize,
}

/// Loops that visit each element of a tile once, in an order that suits the cache.
struct LoopNest {
    /// The innermost comes first, and there are at least two.
    loops: Modes<Loop>,
    len: usize,
}

/// A transposition follows this many lines of memory at a time.
const STRIP: isize = 4;

impl LoopNest {
    fn new(operand: &Strided, tile: &Tile, order: &[usize]) -> Self {
        let mut loops: Modes<Loop> = Modes::new();
        let mut len = 1;
        for &mode in order.iter().filter(|&&mode| tile.size[mode] > 1) {
            let (count, memory) = (tile.size[mode] as isize, operand.strides[mode]);
            match loops.last_mut() {
                Some(last) if last.memory * last.count == memory => last.count *= count,
                _ => loops.push(Loop {
                    count,
                    memory,
                    packed: len,
                }),
            }
            len *= count;
        }

        if loops.len() > 1 {
            // Memory is followed in order, but repeating a value is cheapest along the buffer.
            loops.sort_unstable_by_key(|step| match (step.memory, step.packed) {
                (0, 1) => 0,
                (0, _) => usize::MAX,
                (memory, _) => memory.unsigned_abs(),
            });
            // The buffer's own fastest loop completes a transposition.
            if let Some(fastest @ 2..) = loops.iter().position(|step| step.packed == 1) {
                loops[1..=fastest].rotate_right(1);
            }
            if loops[0].count < STRIP && loops[1].count > loops[0].count {
                loops.swap(0, 1);
            }
        }
        while loops.len() < 2 {
            loops.push(Loop {
                count: 1,
                memory: 1,
                packed: 1,
            });
        }
        Self {
            loops,
            len: len as usize,
        }
    }

    /// Whether memory already is in the buffer's order.
    fn is_packed(&self) -> bool {
        self.loops.iter().all(|step| step.memory == step.packed)
    }

    /// Calls `visit` with the offsets of each element in memory and in the buffer.
    #[inline]
    fn each(&self, visit: impl Fn(isize, isize) + Copy) {
        let (inner, outer) = (self.loops[0], self.loops[1]);
        repeat(&self.loops[2..], 0, 0, &|memory, packed| {
            plane(inner, outer, memory, packed, visit)
        });
    }
}

fn repeat(loops: &[Loop], memory: isize, packed: isize, body: &dyn Fn(isize, isize)) {
    let Some((last, rest)) = loops.split_last() else {
        return body(memory, packed);
    };
    for i in 0..last.count {
        let (memory, packed) = (memory + i * last.memory, packed + i * last.packed);
        match rest {
            [] => body(memory, packed),
            _ => repeat(rest, memory, packed, body),
        }
    }
}

/// The two innermost loops, with the common steps as constants so that they are vectorised.
#[inline]
fn plane(inner: Loop, outer: Loop, memory: isize, packed: isize, visit: impl Fn(isize, isize)) {
    let mut done = 0;
    if inner.memory == 1 && outer.packed == 1 {
        while done + STRIP <= outer.count {
            let (memory, packed) = (memory + done * outer.memory, packed + done);
            for i in 0..inner.count {
                let (memory, packed) = (memory + i, packed + i * inner.packed);
                (0..STRIP).for_each(|line| visit(memory + line * outer.memory, packed + line));
            }
            done += STRIP;
        }
    }
    for line in done..outer.count {
        let (memory, packed) = (memory + line * outer.memory, packed + line * outer.packed);
        match (inner.memory, inner.packed) {
            (1, 1) => (0..inner.count).for_each(|i| visit(memory + i, packed + i)),
            (0, 1) => (0..inner.count).for_each(|i| visit(memory, packed + i)),
            _ => (0..inner.count)
                .for_each(|i| visit(memory + i * inner.memory, packed + i * inner.packed)),
        }
    }
}
