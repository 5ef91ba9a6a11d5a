//! Runs the products of a graph.

use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result};
use qgemm::{
    Executor, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Precision, Routing, Target,
};

use crate::abi::Tensor;
use crate::buffer::store_of;
use crate::rows::{Rows, zeroed};
use crate::support::Product;

/// The id of a slot that has no expert, and whose result is zero.
const NO_EXPERT: u32 = u32::MAX;

pub struct Computer {
    gemm: Gemm,
    float_gemm: Gemm,
    gathered: Vec<u32>,
    ids: Vec<u32>,
}

impl Computer {
    pub fn new(executor: Arc<dyn Executor>) -> Result<Self> {
        let builder = Gemm::builder().executor(executor);
        let (gemm, float_gemm) =
            (builder.clone().build()?, builder.precision(Precision::F32).build()?);
        Ok(Self { gemm, float_gemm, gathered: Vec::new(), ids: Vec::new() })
    }

    /// Computes one product, or several that [`can_join`].
    ///
    /// # Safety
    ///
    /// Every tensor must have its data. The results must not be empty, nor used by anything else.
    pub unsafe fn run(&mut self, products: &[Product<'_>]) -> Result<()> {
        let first = &products[0];
        // SAFETY: the caller's promise. ggml gives each result memory that no operand has.
        let done = unsafe {
            match first.ids {
                Some(ids) => self.mix(first, ids),
                None => self.multiply(products),
            }
        };
        done.with_context(|| format!("cannot multiply by {:?}", first.weights.name()))
    }

    unsafe fn multiply(&mut self, products: &[Product<'_>]) -> Result<()> {
        let first @ Product { x, x_view, view, .. } = &products[0];
        let gemm = if first.needs_floats() { &self.float_gemm } else { &self.gemm };
        // SAFETY: as in `run`.
        let all =
            products.iter().map(|product| unsafe { Ok((matrices(product)?, result(product.y))) });
        let mut all = all.collect::<Result<Vec<_>>>()?;
        // SAFETY: as in `run`.
        let rows = Rows::all(x_view, unsafe { bytes(x, x_view.end) }, &mut self.gathered)?;

        // Each matrix serves as many consecutive batches of X along either outer dimension.
        let ([inner, outer], batches) = (view.counts, x_view.counts);
        let runs = if inner * outer == 1 { 1 } else { inner * batches[1] };
        let m = x_view.rows() / runs;
        for run in 0..runs {
            let matrix = run / inner / (batches[1] / outer) * inner + run % inner;
            let targets = all.iter_mut().zip(products).map(|((matrices, y), product)| {
                let n = product.view.n;
                let target = Target::new(
                    &matrices[matrix],
                    MatMut::new(&mut y[run * m * n..][..m * n], m, n)?,
                );
                Ok(target.with(MatmulOptions::new().label(product.weights.name())))
            });
            let x = rows.slice(run * m..(run + 1) * m)?;
            gemm.matmul_many(x, &mut targets.collect::<Result<Vec<_>>>()?)?;
        }
        Ok(())
    }

    unsafe fn mix(&mut self, product: &Product<'_>, ids: &Tensor) -> Result<()> {
        let Product { x, x_view, view, weights, .. } = product;
        let gemm = if product.needs_floats() { &self.float_gemm } else { &self.gemm };
        // SAFETY: as in `run`.
        let (experts, y, x) =
            unsafe { (matrices(product)?, result(product.y), bytes(x, x_view.end)) };
        let [slots, tokens, ..] = ids.sizes;
        // SAFETY: as in `run`.
        let ids = read_ids(ids, unsafe { bytes(ids, ids_end(ids)) }, &mut self.ids)?;
        let (n, options) = (view.n, MatmulOptions::new().label(weights.name()));

        if (x_view.n == 1 || x_view.n == slots) && !ids.contains(&NO_EXPERT) {
            let x = Rows::all(x_view, x, &mut self.gathered)?.slice(0..x_view.rows())?;
            let routing = Routing::new(MatRef::new(ids, tokens, slots)?);
            gemm.matmul_experts(x, &experts, routing, MatMut::new(y, ids.len(), n)?, options)?;
            return Ok(());
        }

        // Each slot that has an expert becomes a token of its own, and its result is then moved up.
        let used: Vec<_> = (0..ids.len()).filter(|&slot| ids[slot] != NO_EXPERT).collect();
        let used_ids: Vec<_> = used.iter().map(|&slot| ids[slot]).collect();
        let rows = used.iter().map(|slot| slot / slots * x_view.n + slot % slots % x_view.n);
        let x = Rows::gather(x_view, x, rows, &mut self.gathered)?.slice(0..used.len())?;
        let routing = Routing::new(MatRef::new(&used_ids, used.len(), 1)?);
        let results = MatMut::new(&mut y[..used.len() * n], used.len(), n)?;
        gemm.matmul_experts(x, &experts, routing, results, options)?;
        for (place, slot) in used.iter().enumerate().rev() {
            y.copy_within(place * n..(place + 1) * n, slot * n);
        }
        let unused = y.chunks_exact_mut(n).zip(ids).filter(|&(_, &id)| id == NO_EXPERT);
        unused.for_each(|(row, _)| row.fill(0.0));
        Ok(())
    }
}

/// Whether two products can be one call, which prepares X once.
pub fn can_join(a: &Product<'_>, b: &Product<'_>) -> bool {
    std::ptr::eq(a.x, b.x)
        && a.ids.or(b.ids).is_none()
        && a.view.counts == b.view.counts
        && a.needs_floats() == b.needs_floats()
        // Weights that are a result might be that of the first.
        && b.weights.root().source(0).is_none()
}

/// # Safety
///
/// The weights must have their data.
unsafe fn matrices(product: &Product<'_>) -> Result<Arc<[PackedWeights]>> {
    match store_of(product.weights) {
        Some(mut store) => store.matrices(product.view),
        // They had no buffer yet when they were accepted, and may change at any time.
        // SAFETY: the caller's promise.
        None => product.view.pack(unsafe { bytes(product.weights, product.view.end) }),
    }
}

/// # Safety
///
/// The tensor's data must end at the address `end`, and not change while it is borrowed.
unsafe fn bytes(tensor: &Tensor, end: usize) -> &[u8] {
    let addresses = tensor.data.addr()..end;
    if addresses.is_empty() {
        return &[];
    }
    if let Some(mut store) = store_of(tensor) {
        store.read(addresses.clone());
    }
    // SAFETY: the caller's promise. If the bytes were only packed, they have been brought back.
    unsafe { slice::from_raw_parts(tensor.data, addresses.len()) }
}

/// # Safety
///
/// The tensor must be dense f32, not empty, and used by nothing else while it is borrowed.
#[expect(clippy::mut_from_ref, reason = "the data is not part of the structure")]
unsafe fn result(tensor: &Tensor) -> &mut [f32] {
    if let Some(mut store) = store_of(tensor) {
        store.overwrite(tensor.extent(tensor.sizes[0] * size_of::<f32>()));
    }
    // SAFETY: the caller's promise. ggml aligns tensors.
    unsafe { slice::from_raw_parts_mut(tensor.data.cast(), tensor.sizes.iter().product()) }
}

fn ids_end(ids: &Tensor) -> usize {
    ids.extent((ids.sizes[0] - 1) * ids.strides[0] + size_of::<u32>()).end
}

fn read_ids<'a>(ids: &Tensor, bytes: &[u8], scratch: &'a mut Vec<u32>) -> Result<&'a [u32]> {
    let [slots, tokens, ..] = ids.sizes;
    let values = zeroed(scratch, slots * tokens)?;
    for (index, id) in values.iter_mut().enumerate() {
        let start = index / slots * ids.strides[1] + index % slots * ids.strides[0];
        *id = bytemuck::pod_read_unaligned(&bytes[start..][..size_of::<u32>()]);
    }
    Ok(values)
}
