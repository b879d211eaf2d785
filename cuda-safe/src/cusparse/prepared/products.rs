//! SpMV, SpMM and SDDMM.

use std::marker::PhantomData;

use cusparse_sys::{cusparseSpMMAlg_t, cusparseSpMVAlg_t};

use super::algorithm::Route;
use super::plan::{Plan, Recipe};
use super::routine::Routine;
use super::unblocked::Unblocked;
use super::{
    Algorithm, Expected, MatrixOptions, begin, lend, require_batches, require_layouts,
    require_product, require_unconjugated, zeros_layout,
};
use crate::cusparse::library::unsupported;
use crate::cusparse::{
    Dense, DenseLayout, Format, Handle, IndexType, Matrix, Operation, Scalar, Value,
};
use crate::error::require_length;
use crate::{DType, Element, Loans, Result, View, ViewMut};

/// The inner extent of the zeros that replace an empty sum. Older versions mishandle 1.
const ZEROS: usize = 2;

/// Fails unless inputs of one type can give this output: the same type, or f32 from 16 bits.
fn require_types(name: &str, input: DType, output: DType) -> Result<()> {
    if input == output || (input.size() == 2 && output == DType::F32) {
        return Ok(());
    }
    unsupported(format!("{name} from {input} into {output}"))
}

/// `y = alpha · op(A) · x + beta · y`, for CSR, CSC, COO, BSR and Sliced-ELL.
///
/// The three types are equal, or f16 or bf16 inputs give f32, or a real matrix multiplies complex
/// vectors of its precision. Vectors need only their elements' alignment: one that is not aligned
/// to 16 bytes is copied through memory that the operation owns.
#[derive(Debug)]
#[doc(alias = "cusparseSpMV")]
pub struct SpMv<A, X = A, Y = X> {
    expected: Expected,
    shape: [usize; 2],
    plan: Option<Plan>,
    _types: PhantomData<(A, X, Y)>,
}

impl<A: Value, X: Value, Y: Value> SpMv<A, X, Y> {
    /// Prepares the product for every matrix that shares `a`'s structure.
    pub fn new(
        handle: &Handle,
        a: &Matrix<A>,
        operation: Operation,
        algorithm: Algorithm,
    ) -> Result<Self> {
        let _preparing = begin(handle)?;
        a.require_single("SpMV")?;
        let types = [A::DTYPE, X::DTYPE, Y::DTYPE];
        match types {
            [DType::F32, DType::C64, DType::C64] | [DType::F64, DType::C128, DType::C128] => {}
            [a, x, y] if a == x => require_types("SpMV", x, y)?,
            [a, x, _] => return unsupported(format!("SpMV of a {a} matrix and {x} vectors")),
        }
        let shape @ [rows, mut columns] = operation.apply(a.structure().shape());
        let mut plan = None;
        if rows > 0 {
            let on_zeros = a.structure().entries(handle)? == 0;
            let mut route = Route::new(a.structure(), operation, A::DTYPE);
            let mut raw = cusparseSpMVAlg_t::CUSPARSE_SPMV_ALG_DEFAULT;
            if on_zeros {
                columns = ZEROS;
                route = Route::stand_in(handle, [rows, columns], rows)?;
            } else {
                raw = route.for_spmv(handle, algorithm, A::DTYPE != Y::Scalar::DTYPE)?;
            }
            let recipe = Recipe {
                routine: Routine::SpMv(raw),
                operations: [route.operation, Operation::None],
                structure: route.structure,
                batches: 1,
                types,
                layouts: [DenseLayout::column(columns)?, DenseLayout::column(rows)?],
                staging: true,
                on_zeros,
            };
            plan = Some(Plan::new::<Y::Scalar>(handle, recipe, |_, _| Ok(()))?);
        }
        Ok(Self {
            expected: Expected::of(a),
            shape,
            plan,
            _types: PhantomData,
        })
    }

    /// Enqueues the product on `handle`'s stream.
    #[inline]
    pub fn run<'a>(
        &mut self,
        handle: &Handle,
        alpha: Y::Scalar,
        a: &Matrix<A>,
        x: impl Into<View<'a, X>>,
        beta: Y::Scalar,
        y: impl Into<ViewMut<'a, Y>>,
    ) -> Result<()> {
        self.expected.values(a)?;
        self.run_on_values(handle, alpha, a.values(), x.into(), beta, y.into())
    }

    /// As [`run`](Self::run), for values of the prepared structure that lie anywhere, aligned to 16 bytes.
    #[inline]
    pub fn run_on_values(
        &mut self,
        handle: &Handle,
        alpha: Y::Scalar,
        values: View<'_, A>,
        x: View<'_, X>,
        beta: Y::Scalar,
        y: ViewMut<'_, Y>,
    ) -> Result<()> {
        let (values, y) = (self.expected.loose(values)?, y.into_view());
        require_length("x", self.shape[1], x.len())?;
        require_length("y", self.shape[0], y.len())?;
        let Some(plan) = &mut self.plan else {
            return Ok(());
        };
        // SAFETY: the operands are those prepared for, and `y` was lent for writing.
        unsafe {
            plan.run(
                handle,
                [alpha, beta],
                Some(values),
                [x.region(), y.region()],
            )
        }
    }

    lend!(plan);
}

/// What the products with dense matrices share.
#[derive(Debug)]
struct Product {
    expected: Expected,
    layouts: [DenseLayout; 2],
    /// `None` if the output is empty.
    plan: Option<Plan>,
}

impl Product {
    /// Checks the sparse operand's values and the dense layouts, and enqueues the product.
    ///
    /// # Safety
    ///
    /// All have the types that were prepared, and the caller has the only borrow of the output.
    #[inline]
    unsafe fn run<S: Scalar>(
        &mut self,
        handle: &Handle,
        scalars: [S; 2],
        values: View<'_, impl Value>,
        first: Dense<View<'_, impl Value>>,
        second: Dense<View<'_, impl Value>>,
    ) -> Result<()> {
        let values = self.expected.loose(values)?;
        require_layouts(&self.layouts, [first.layout(), second.layout()])?;
        let Some(plan) = &mut self.plan else {
            return Ok(());
        };
        let dense = [
            first.into_storage().region(),
            second.into_storage().region(),
        ];
        // SAFETY: the sizes have just been checked, and the caller vouches for the rest.
        unsafe { plan.run(handle, scalars, Some(values), dense) }
    }
}

/// `C = alpha · op(A) · op(B) + beta · C` with a sparse `A`, for CSR, CSC, COO, BSR and Blocked-ELL.
///
/// The two types are equal, or f16 or bf16 inputs give f32. Either input, or both, may be a batch,
/// whose stride is a multiple of 16 bytes.
#[derive(Debug)]
#[doc(alias = "cusparseSpMM")]
pub struct SpMm<T, C = T> {
    product: Product,
    /// A copy of the matrix, and the product that runs on that instead.
    unblocked: Option<Box<(Unblocked<T>, Self)>>,
    _types: PhantomData<(T, C)>,
}

impl<T: Value, C: Value> SpMm<T, C> {
    /// Prepares the product for every matrix that shares `a`'s structure, and these two layouts.
    pub fn new(
        handle: &Handle,
        a: &Matrix<T>,
        b: DenseLayout,
        c: DenseLayout,
        algorithm: Algorithm,
        options: MatrixOptions,
    ) -> Result<Self> {
        let _preparing = begin(handle)?;
        require_types("SpMM", T::DTYPE, C::DTYPE)?;
        require_product(
            handle,
            options.first.apply(a.structure().shape()),
            options.second.apply(b.shape()),
            c.shape(),
        )?;
        require_batches([a.batches(), b.batches()], c.batches())?;
        if a.batches().max(b.batches()) != c.batches() {
            return unsupported("SpMM into a batch from single matrices");
        }
        if !a.structure().format().is_plain() {
            require_unconjugated("SpMM on blocks", options.second, T::DTYPE)?;
        }
        let [rows, columns] = c.shape();
        let (mut plan, mut unblocked) = (None, None);
        if let Format::BlockedEll { block, width } = a.structure().format()
            && (T::DTYPE, algorithm, a.structure().index_type())
                == (DType::F32, Algorithm::Default, IndexType::I32)
            && (options.first.on(T::DTYPE), c.batches()) == (Operation::None, 1)
        {
            let copy = Unblocked::new(handle, a, block, width)?;
            let product = Self::new(handle, &copy.matrix, b, c, algorithm, options)?;
            unblocked = Some(Box::new((copy, product)));
        } else if c.reach() > 0 {
            let on_zeros = a.structure().entries(handle)? == 0;
            let (route, raw, second, b, batches) = if on_zeros {
                let raw = cusparseSpMMAlg_t::CUSPARSE_SPMM_ALG_DEFAULT;
                let zeros = zeros_layout([ZEROS, columns], c)?;
                let dense = c.padded_reach().max(zeros.padded_reach());
                let route = Route::stand_in(handle, [rows, ZEROS], dense)?;
                (route, raw, Operation::None, zeros, 1)
            } else {
                let mut route = Route::new(a.structure(), options.first, T::DTYPE);
                let raw = route.for_spmm(handle, algorithm, C::DTYPE, columns, c.batches())?;
                (route, raw, options.second.on(T::DTYPE), b, a.batches())
            };
            let recipe = Recipe {
                routine: Routine::SpMm(raw),
                operations: [route.operation, second],
                structure: route.structure,
                batches,
                types: [T::DTYPE, T::DTYPE, C::DTYPE],
                layouts: [b, c],
                staging: options.staging,
                on_zeros,
            };
            plan = Some(Plan::new::<C::Scalar>(handle, recipe, |_, _| Ok(()))?);
        }
        Ok(Self {
            product: Product {
                expected: Expected::of(a),
                layouts: [b, c],
                plan,
            },
            unblocked,
            _types: PhantomData,
        })
    }

    /// Enqueues the product on `handle`'s stream.
    #[inline]
    pub fn run(
        &mut self,
        handle: &Handle,
        alpha: C::Scalar,
        a: &Matrix<T>,
        b: Dense<View<'_, T>>,
        beta: C::Scalar,
        c: Dense<ViewMut<'_, C>>,
    ) -> Result<()> {
        self.product.expected.values(a)?;
        self.run_on_values(handle, alpha, a.values(), b, beta, c)
    }

    /// As [`run`](Self::run), for values of the prepared structure that lie anywhere, aligned to 16 bytes.
    #[inline]
    pub fn run_on_values(
        &mut self,
        handle: &Handle,
        alpha: C::Scalar,
        values: View<'_, T>,
        b: Dense<View<'_, T>>,
        beta: C::Scalar,
        c: Dense<ViewMut<'_, C>>,
    ) -> Result<()> {
        if let Some((copy, product)) = self.unblocked.as_deref_mut() {
            self.product.expected.loose(values)?;
            let values = copy.gather(handle, values)?;
            return product.run_on_values(handle, alpha, values, b, beta, c);
        }
        // SAFETY: the types are those prepared for, and `c` was lent for writing.
        unsafe {
            self.product
                .run(handle, [alpha, beta], values, b, c.into_view())
        }
    }

    /// Adds the operation's own memory to the loans of a graph that has captured it.
    ///
    /// Its operands are lent as usual. A graph that has outlived the operation needs no such loan.
    pub fn lend<'a>(&'a mut self, loans: Loans<'a>) -> Loans<'a> {
        match self.unblocked.as_deref_mut() {
            Some((copy, product)) => product.lend(copy.lend(loans)),
            None => super::plan::lend(&mut self.product.plan, loans),
        }
    }
}

/// `C = alpha · op(A) · op(B) + beta · C` at the entries of a sparse `C`, for CSR and BSR.
///
/// The two types are equal, or f16 or bf16 inputs give f32; bf16 needs BSR. A block's side is a
/// power of two from 2 to 128 that divides the inner extent. Complex inputs can be transposed, but
/// not conjugated. If `C` is a batch, so may either input be. Results are repeatable.
#[derive(Debug)]
#[doc(alias = "cusparseSDDMM")]
pub struct Sddmm<T, C = T> {
    product: Product,
    _types: PhantomData<(T, C)>,
}

impl<T: Value, C: Value> Sddmm<T, C> {
    /// Prepares the product for these two layouts, and every matrix that shares `c`'s structure.
    pub fn new(
        handle: &Handle,
        a: DenseLayout,
        b: DenseLayout,
        c: &Matrix<C>,
        options: MatrixOptions,
    ) -> Result<Self> {
        let _preparing = begin(handle)?;
        let structure = c.structure();
        require_types("SDDMM", T::DTYPE, C::DTYPE)?;
        require_product(
            handle,
            options.first.apply(a.shape()),
            options.second.apply(b.shape()),
            structure.shape(),
        )?;
        require_batches([a.batches(), b.batches()], c.batches())?;
        for operation in [options.first, options.second] {
            require_unconjugated("SDDMM", operation, T::DTYPE)?;
        }
        match structure.format() {
            Format::Csr if T::DTYPE == DType::Bf16 => {
                return unsupported("SDDMM on CSR with bf16");
            }
            Format::Csr => {}
            Format::Bsr {
                block: block @ 2..=128,
                ..
            } if block.is_power_of_two() => {
                let [_, inner] = options.first.apply(a.shape());
                if inner % block != 0 {
                    return unsupported(format!(
                        "SDDMM on BSR whose inner extent {inner} is not a multiple of the block's side {block}"
                    ));
                }
                let count = c.values().len().max(a.padded_reach()).max(b.padded_reach());
                if count as u64 > IndexType::I32.limit() {
                    return unsupported(format!(
                        "SDDMM on BSR with an operand of {count} elements"
                    ));
                }
            }
            format => return unsupported(format!("SDDMM on {format:?}")),
        }
        let mut plan = None;
        if structure.value_count() > 0 {
            let [rows, columns] = structure.shape();
            let on_zeros = a.reach() == 0;
            let (operations, layouts) = if on_zeros {
                let inner = structure.format().block().max(ZEROS);
                (
                    [Operation::None; 2],
                    [
                        zeros_layout([rows, inner], a)?,
                        zeros_layout([inner, columns], b)?,
                    ],
                )
            } else {
                (
                    [options.first, options.second].map(|operation| operation.on(T::DTYPE)),
                    [a, b],
                )
            };
            let recipe = Recipe {
                routine: Routine::Sddmm,
                operations,
                structure: structure.clone(),
                batches: c.batches(),
                types: [C::DTYPE, T::DTYPE, T::DTYPE],
                layouts,
                staging: options.staging,
                on_zeros,
            };
            plan = Some(Plan::new::<C::Scalar>(handle, recipe, |_, _| Ok(()))?);
        }
        Ok(Self {
            product: Product {
                expected: Expected::of(c),
                layouts: [a, b],
                plan,
            },
            _types: PhantomData,
        })
    }

    /// Enqueues the product on `handle`'s stream.
    #[inline]
    pub fn run(
        &mut self,
        handle: &Handle,
        alpha: C::Scalar,
        a: Dense<View<'_, T>>,
        b: Dense<View<'_, T>>,
        beta: C::Scalar,
        c: &mut Matrix<C>,
    ) -> Result<()> {
        self.product.expected.values(c)?;
        self.run_on_values(handle, alpha, a, b, beta, c.values_mut())
    }

    /// As [`run`](Self::run), for values of the prepared structure that lie anywhere, aligned to 16 bytes.
    #[inline]
    pub fn run_on_values(
        &mut self,
        handle: &Handle,
        alpha: C::Scalar,
        a: Dense<View<'_, T>>,
        b: Dense<View<'_, T>>,
        beta: C::Scalar,
        values: ViewMut<'_, C>,
    ) -> Result<()> {
        // SAFETY: the types are those prepared for, and `values` was lent for writing.
        unsafe {
            self.product
                .run(handle, [alpha, beta], values.into_view(), a, b)
        }
    }

    lend!(product.plan);
}
