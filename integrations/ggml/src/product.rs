//! A `MUL_MAT` or a `MUL_MAT_ID` that qgemm can compute.

use std::ptr;

use anyhow::{Result, ensure};
use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Precision, Routing, Weights};

use crate::ggml::{TYPE_F32, TYPE_I32, Tensor};
use crate::siblings;
use crate::stack::Stack;
use crate::store::Matrices;

/// The id of a slot that has no expert, and whose result is zero.
const NO_EXPERT: u32 = u32::MAX;

/// With fewer rows for each matrix, ggml is faster than packing weights on the way.
const FEWEST_BORROWED_ROWS: usize = 8;

const FLOAT: usize = size_of::<f32>();

/// X is f32 with contiguous rows, and Y is contiguous f32.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub weights: Tensor<'a>,
    pub stack: Stack,
    x: Tensor<'a>,
    ids: Option<Tensor<'a>>,
    y: Tensor<'a>,
}

/// The first operand, if `op` is a product of any kind.
pub fn weights_of(op: Tensor<'_>) -> Option<Tensor<'_>> {
    [op.ggml.ops.mul_mat, op.ggml.ops.mul_mat_id].contains(&op.op()).then(|| op.source(0))?
}

impl<'a> Product<'a> {
    pub fn of(y: Tensor<'a>) -> Option<Self> {
        let (weights, x) = (weights_of(y)?, y.source(1)?);
        let ids = if y.op() == y.ggml.ops.mul_mat_id {
            Some(y.source(2).filter(|ids| ids.kind() == TYPE_I32)?)
        } else {
            None
        };
        // A hint names a matrix that ggml has a faster algorithm for.
        let has_hint = ids.is_none() && y.op_params()[1] != 0;
        let has_rows =
            x.strides()[0] == FLOAT && x.strides().iter().all(|bytes| bytes % FLOAT == 0);
        let is_ours =
            [x.kind(), y.kind()] == [TYPE_F32; 2] && has_rows && y.is_contiguous(1, FLOAT);
        (is_ours && !has_hint).then_some(Self { weights, stack: Stack::of(weights)?, x, ids, y })
    }

    /// `None` for the usual one.
    fn precision(&self) -> Option<Precision> {
        /// The graph forbids rounding X to eight bits.
        const F32_TO_F16: std::ops::RangeInclusive<i32> = 10..=20;
        match self.stack.format {
            _ if F32_TO_F16.contains(&self.y.op_params()[3]) => Some(Precision::F32),
            // ggml rounds X to this type too.
            Format::Bf16 => Some(Precision::Bf16),
            _ => None,
        }
    }

    /// Whether it pays to multiply the weights where they lie.
    pub fn is_worth_borrowing(&self) -> bool {
        let rows = self.y.sizes()[1..].iter().product::<usize>();
        rows >= FEWEST_BORROWED_ROWS * self.stack.count
    }

    /// # Safety
    ///
    /// As for [`compute`](Self::compute). The weights must lie at their address as plain bytes.
    pub unsafe fn compute_borrowed(&self, gemm: &Gemm) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.multiply(gemm, &self.stack.borrow(&*elements(self.weights)?)?, None) }
    }

    /// # Safety
    ///
    /// X, the ids and Y must have their data, and nothing else may use Y or write the others.
    pub unsafe fn compute(&self, gemm: &Gemm, matrices: &Matrices) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.multiply(gemm, matrices, Some(matrices)) }
    }

    /// The `matrices` can have siblings only if they are also `shared`.
    ///
    /// # Safety
    ///
    /// As for [`compute`](Self::compute).
    unsafe fn multiply(
        &self,
        gemm: &Gemm,
        matrices: &[Weights<'_>],
        shared: Option<&Matrices>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (x, y) = unsafe { (&*elements(self.x)?, &mut *elements(self.y)?) };
        let (x, n) = (Rows::new(self.x, x), self.stack.n);
        let options = MatmulOptions::new().label(self.weights.name());
        let options = self.precision().into_iter().fold(options, MatmulOptions::precision);
        let mut copies = Vec::new();
        let ids = match self.ids {
            // SAFETY: the caller's promise.
            Some(ids) => read_ids(ids, unsafe { &*elements(ids)? })?,
            None if matrices.len() > 1 => self.matrix_of_each_row()?,
            None => {
                let is_small = x.count() <= siblings::MOST_ROWS && self.x.is_contiguous(1, FLOAT);
                if let Some(shared) = shared.filter(|_| is_small && self.precision().is_none()) {
                    return siblings::multiply(gemm, x.values, shared, y, options);
                }
                let y = MatMut::new(y, x.count(), n)?;
                gemm.matmul_with(x.all(&mut copies)?, &matrices[0], y, options)?;
                return Ok(());
            }
        };

        // A token has one row of X for all its slots, or one for each.
        let (slots, rows_per_token) = self.ids.map_or((1, 1), |ids| (ids.sizes()[0], x.sizes[0]));
        if (rows_per_token == 1 || rows_per_token == slots) && !ids.contains(&NO_EXPERT) {
            let routing = Routing::new(MatRef::new(&ids, ids.len() / slots, slots)?);
            let y = MatMut::new(y, ids.len(), n)?;
            gemm.matmul_experts(x.all(&mut copies)?, matrices, routing, y, options)?;
            return Ok(());
        }

        // Each slot that has an expert becomes a token of its own, and its result is then moved up.
        let used = collect(ids.len(), (0..ids.len()).filter(|&slot| ids[slot] != NO_EXPERT))?;
        let used_ids = collect(used.len(), used.iter().map(|&slot| ids[slot]))?;
        let rows =
            used.iter().map(|slot| slot / slots * rows_per_token + slot % slots % rows_per_token);
        let routing = Routing::new(MatRef::new(&used_ids, used.len(), 1)?);
        let results = MatMut::new(&mut y[..used.len() * n], used.len(), n)?;
        gemm.matmul_experts(x.gather(rows, &mut copies)?, matrices, routing, results, options)?;
        for (place, slot) in used.iter().enumerate().rev() {
            y.copy_within(place * n..(place + 1) * n, slot * n);
        }
        let unused = y.chunks_exact_mut(n).zip(ids).filter(|&(_, id)| id == NO_EXPERT);
        unused.for_each(|(row, _)| row.fill(0.0));
        Ok(())
    }

    /// A batched product is a mixture too, so that its small matrices are shared among the threads.
    /// Each matrix serves as many consecutive batches of X along either outer dimension.
    fn matrix_of_each_row(&self) -> Result<Vec<u32>> {
        let ([.., inner, outer], [_, m, x_inner, x_outer]) = (self.weights.sizes(), self.x.sizes());
        let matrix = |batch: usize| {
            (batch / x_inner / (x_outer / outer) * inner + batch % x_inner / (x_inner / inner))
                as u32
        };
        let rows = m * x_inner * x_outer;
        collect(rows, (0..rows).map(|row| matrix(row / m)))
    }
}

/// The rows of X, which ggml may have scattered over three dimensions.
struct Rows<'a> {
    values: &'a [f32],
    k: usize,
    sizes: [usize; 3],
    /// In elements.
    strides: [usize; 3],
}

impl<'a> Rows<'a> {
    fn new(x: Tensor<'_>, values: &'a [f32]) -> Self {
        let ([k, sizes @ ..], [_, strides @ ..]) = (x.sizes(), x.strides());
        Self { values, k, sizes, strides: strides.map(|bytes| bytes / FLOAT) }
    }

    fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// They are copied only if they are not evenly spaced, or overlap.
    fn all(&self, copies: &'a mut Vec<f32>) -> Result<MatRef<'a, f32>> {
        let mut axes = self.sizes.into_iter().zip(self.strides).filter(|&(size, _)| size > 1);
        let first = axes.clone().next().map_or(self.k, |(_, stride)| stride);
        let next = |expected, (size, stride)| (stride == expected).then(|| size * stride);
        if first >= self.k && axes.try_fold(first, next).is_some() {
            return Ok(MatRef::with_stride(self.values, self.count(), self.k, first)?);
        }
        self.gather(0..self.count(), copies)
    }

    fn gather(
        &self,
        rows: impl ExactSizeIterator<Item = usize>,
        copies: &'a mut Vec<f32>,
    ) -> Result<MatRef<'a, f32>> {
        let (count, [m, inner, _]) = (rows.len(), self.sizes);
        copies.try_reserve_exact(count * self.k)?;
        for row in rows {
            let indices = [row % m, row / m % inner, row / m / inner];
            let start: usize =
                indices.iter().zip(self.strides).map(|(at, stride)| at * stride).sum();
            copies.extend(&self.values[start..][..self.k]);
        }
        Ok(MatRef::new(copies, count, self.k)?)
    }
}

/// From a tensor's first element to its last.
pub fn elements<T>(tensor: Tensor<'_>) -> Result<*mut [T]> {
    let start = ptr::with_exposed_provenance_mut::<T>(tensor.address());
    ensure!(!start.is_null() && start.is_aligned(), "a tensor is not aligned");
    Ok(ptr::slice_from_raw_parts_mut(start, tensor.bytes() / size_of::<T>()))
}

fn read_ids(ids: Tensor<'_>, bytes: &[u8]) -> Result<Vec<u32>> {
    let ([slots, tokens, ..], [step, stride, ..]) = (ids.sizes(), ids.strides());
    let id = |index: usize| {
        let start = index / slots * stride + index % slots * step;
        bytemuck::pod_read_unaligned(&bytes[start..][..size_of::<u32>()])
    };
    collect(slots * tokens, (0..slots * tokens).map(id))
}

/// At `most` so many items, or an error if memory runs out.
pub fn collect<T>(most: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(most)?;
    all.extend(items);
    Ok(all)
}
