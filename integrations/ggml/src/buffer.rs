//! A buffer of our type, which as a rule holds one model's weights.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{ptr, slice};

use anyhow::{Context, Result};
use qgemm::{Gemm, PackedWeights};

use crate::ggml::{Ggml, Opaque, Tensor};
use crate::messages::say;
use crate::offers::Offers;
use crate::product::Product;
use crate::stack::Stack;
use crate::store::Store;
use crate::system::{self, Source};
use crate::team::Team;

/// The thin parts hand it to ggml in place of a tensor's memory, which must be aligned.
#[repr(align(64))]
pub struct Buffer {
    ggml: &'static Ggml,
    state: Mutex<State>,
    /// If they do not, weights stay as they are.
    packed_weights_fit: bool,
    /// As in [`Offers`].
    other_sizes: BTreeSet<usize>,
    first_use: Once,
    /// Each buffer has its own, so that its scratch goes with the model.
    gemm: Gemm,
}

struct State {
    store: Store,
    locking: Locking,
    /// For when locking starts: tensors that are held as bytes, and the sources of those that are packed.
    plain: Vec<Range<usize>>,
    sources: Vec<Source>,
}

/// llama.cpp's `--mlock` passes over extra buffers. So we lock ours if it has locked the others.
#[derive(Clone, Copy, PartialEq)]
enum Locking {
    /// Until the process has locked more than so many bytes.
    Watching(usize),
    On,
    Off,
}

impl Buffer {
    pub fn new(ggml: &'static Ggml, bytes: usize, offers: Offers, fit: bool) -> Result<Self> {
        let store = Store::new(bytes).with_context(|| format!("cannot reserve {bytes} bytes"))?;
        Ok(Self {
            ggml,
            state: Mutex::new(State {
                store,
                locking: Locking::Watching(offers.locked_before),
                plain: Vec::new(),
                sources: Vec::new(),
            }),
            packed_weights_fit: fit,
            other_sizes: offers.other_sizes,
            first_use: Once::new(),
            gemm: Gemm::builder().executor(Team).build()?,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The program has finished loading.
    pub fn note_use(&self) {
        self.first_use.call_once(|| self.state().follow_locking());
    }

    /// Puts a tensor's bytes where ggml's own operations expect them.
    ///
    /// # Safety
    ///
    /// The tensor must be in this buffer, and about to be used by a graph.
    pub unsafe fn give_to_ggml(&self, tensor: Tensor<'_>) {
        let mut state = self.state();
        state.store.unpack(&tensor.root().addresses());
        // SAFETY: only a view's changes, when its graph is planned. That is done on one thread.
        unsafe { tensor.set_address(tensor.address()) };
    }

    /// Returns whether it did.
    ///
    /// # Safety
    ///
    /// As for [`Product::compute`].
    pub unsafe fn compute(&self, product: &Product<'_>) -> bool {
        let matrices = self.state().store.matrices(&product.stack).cloned();
        // SAFETY: the caller's promise. Weights that are borrowed have been unpacked.
        unsafe {
            match matrices {
                Some(matrices) => product.compute(&self.gemm, &matrices).is_ok(),
                None if product.is_worth_borrowing() => {
                    self.give_to_ggml(product.weights);
                    product.compute_borrowed(&self.gemm).is_ok()
                }
                None => false,
            }
        }
    }

    /// Whether it has a product to compute. Mapped weights are left to ggml for few rows.
    pub fn wants(&self, product: &Product<'_>) -> bool {
        self.packed_weights_fit || product.is_worth_borrowing()
    }

    /// # Safety
    ///
    /// The tensor must be in this buffer, and no graph may be using it.
    unsafe fn set(&self, tensor: Tensor<'_>, offset: usize, data: &[u8]) {
        let (mut state, weights) = (self.state(), Stack::of(tensor));
        let is_whole = data.len() == tensor.bytes();
        if !self.packed_weights_fit
            && is_whole
            && weights.is_some()
            && let Some(address) = state.store.map_again(data)
        {
            // SAFETY: the caller's promise. The mapping lives as long as the buffer.
            return unsafe { tensor.set_address(address) };
        }
        state.follow_locking();
        let weights = weights.filter(|_| self.packed_weights_fit);
        state.store.write(tensor.address() + offset, data, weights);

        // llama.cpp maps the whole model before it hands out the first tensor. Unless that is released,
        // the process holds the weights twice. But an embedding that is tied to the output matrix is
        // still read from there, and so stays locked.
        let (source, is_tied) = (Source::of(data), self.other_sizes.contains(&data.len()));
        source.iter().for_each(|source| source.release(state.locking == Locking::On && !is_tied));
        if offset + data.len() < tensor.bytes() {
            return;
        }
        let matrices = weights.and_then(|stack| state.store.matrices(&stack)).cloned();
        let plain = matrices.is_none().then(|| tensor.addresses());
        match state.locking {
            Locking::On => state.locking = lock(matrices.iter().flat_map(|all| all.iter()), plain),
            Locking::Watching(_) if !self.first_use.is_completed() => {
                state.plain.extend(plain);
                state.sources.extend(source.filter(|_| !is_tied));
            }
            _ => {}
        }
    }
}

impl State {
    fn follow_locking(&mut self) {
        if matches!(self.locking, Locking::Watching(before) if system::locked_memory() > before) {
            // Locking its file has brought these back.
            self.sources.drain(..).for_each(|source| source.release(true));
            self.locking = lock(self.store.all_matrices(), self.plain.drain(..));
        }
    }
}

fn lock<'a>(
    matrices: impl Iterator<Item = &'a PackedWeights>,
    plain: impl IntoIterator<Item = Range<usize>>,
) -> Locking {
    let plain = plain
        .into_iter()
        .map(|all| ptr::without_provenance(all.start)..ptr::without_provenance(all.end));
    let locked = matrices.map(PackedWeights::as_ptr_range).chain(plain).try_for_each(system::lock);
    let warn = |error: &_| say(format_args!("cannot lock the weights (see `ulimit -l`): {error}"));
    locked.inspect_err(warn).map_or(Locking::Off, |()| Locking::On)
}

// The calls of a `ggml_backend_buffer`. ggml checks that the bytes are some of the tensor's, and
// passes only tensors of this buffer.

#[unsafe(no_mangle)]
pub extern "C" fn qgemm_ggml_free(buffer: Box<Buffer>) {
    let state = buffer.state();
    if !matches!(state.locking, Locking::Watching(_)) {
        state.store.all_matrices().for_each(|matrix| system::unlock(matrix.as_ptr_range()));
    }
    drop(state);
    drop(buffer);
    system::trim_heap();
}

#[unsafe(no_mangle)]
pub extern "C" fn qgemm_ggml_base(buffer: &Buffer) -> *mut u8 {
    buffer.state().store.base()
}

#[unsafe(no_mangle)]
pub extern "C" fn qgemm_ggml_clear(buffer: &Buffer, value: u8) {
    buffer.state().store.clear(value);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_fill(
    buffer: &Buffer,
    tensor: Opaque,
    value: u8,
    offset: usize,
    size: usize,
) {
    // SAFETY: ggml passes a tensor.
    let Some(tensor) = (unsafe { Tensor::new(buffer.ggml, tensor) }) else { return };
    let start = tensor.address() + offset;
    buffer.state().store.overwrite(start..start + size).fill(value);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_set(
    buffer: &Buffer,
    tensor: Opaque,
    data: *const u8,
    offset: usize,
    size: usize,
) {
    // SAFETY: ggml passes a tensor, and `size` bytes that are not its own.
    unsafe {
        let Some(tensor) = Tensor::new(buffer.ggml, tensor) else { return };
        buffer.set(tensor, offset, slice::from_raw_parts(data, size));
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_get(
    buffer: &Buffer,
    tensor: Opaque,
    out: *mut u8,
    offset: usize,
    size: usize,
) {
    // SAFETY: ggml passes a tensor, and room for `size` bytes, which are initialized here.
    unsafe {
        let Some(tensor) = Tensor::new(buffer.ggml, tensor) else { return };
        out.write_bytes(0, size);
        buffer.state().store.read(tensor.address() + offset, slice::from_raw_parts_mut(out, size));
    }
}
