//! Sparse matrices in a graph. Each is a dense value, which holds its entries, and a pattern.

use super::{Graph, Value};
use crate::ir::pattern::Pattern;
use crate::ops::View;
use crate::{Element, Error, Result, SparseMatrix};

impl Graph {
    /// A sparse matrix that each run is given: `like`, or one with its entries at the same places.
    ///
    /// It is an operand for [`matmul`](Self::matmul), [`einsum`](Self::einsum) and their kin. Other
    /// operations take its [`values`](Self::values).
    ///
    /// ```
    /// # use tensor_ops::graph::{Bindings, Graph};
    /// # use tensor_ops::{Device, SparseMatrix, Tensor};
    /// let device = Device::best();
    /// let matrix = SparseMatrix::from_triplets(&device, [1, 2], [(0, 1, 2.0)])?;
    /// let mut graph = Graph::new();
    /// let (a, x) = (graph.sparse_input("a", &matrix)?, graph.input("x", [2])?);
    /// let product = graph.matmul(a, x)?;
    /// let y = graph.output("y", product)?;
    ///
    /// let (vector, mut out) = (Tensor::from_slice(&device, [2], &[1.0, 3.0])?, Tensor::zeros(&device, [1])?);
    /// graph.plan(&device)?.run(Bindings::new().input(a, &matrix).input(x, &vector).output(y, &mut out))?;
    /// assert_eq!(out.to_vec()?, [6.0]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn sparse_input<T: Element>(
        &mut self,
        name: &str,
        like: &SparseMatrix<T>,
    ) -> Result<Value<T>> {
        let value = self.input(name, [like.nnz()])?;
        self.views[value.view].pattern = Some(like.pattern().clone());
        Ok(value)
    }

    /// A dense view of a sparse value's entries, by row and then by column.
    pub fn values<T>(&mut self, sparse: Value<T>) -> Result<Value<T>> {
        self.pattern(sparse)?;
        Ok(self.value_of(View {
            pattern: None,
            ..self.views[sparse.view].clone()
        }))
    }

    /// A sparse value with its entries where `like` has them, and with `values` in them.
    pub fn with_values<T>(&mut self, like: Value<T>, values: Value<T>) -> Result<Value<T>> {
        let (pattern, view) = (self.pattern(like)?.clone(), self.view(values)?.clone());
        if view.shape() != [pattern.len()] {
            let reason = format!("the matrix has {} entries", pattern.len());
            return Err(self.refuse("with_values", &[view], reason));
        }
        Ok(self.value_of(View {
            pattern: Some(pattern),
            ..view
        }))
    }

    fn pattern<T>(&self, value: Value<T>) -> Result<&Pattern> {
        let view = self.any_view(value)?;
        let dense = || Error::Graph(format!("{} is not sparse", self.describe(view)));
        view.pattern.as_ref().ok_or_else(dense)
    }
}
