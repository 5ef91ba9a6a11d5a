//! Our extra buffer type in one ggml: which weights it takes, and which operations.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use qgemm::{Gemm, in_default_float_mode};

use crate::attention::Attention;
use crate::buffer::Buffer;
use crate::ggml::{Ggml, Opaque, Place, Tensor};
use crate::messages::say;
use crate::offers::{ONLY_PROMPTS, Offers};
use crate::product::{Product, weights_of};
use crate::team::{self, Team, Thread};
use crate::{system, trace};

pub struct Extension {
    ggml: Ggml,
    offers: Mutex<Option<Offers>>,
    /// Taking weights is reported when they get their buffer. Taking none waits for a graph.
    owes_report: AtomicBool,
}

impl Extension {
    fn offers(&self) -> MutexGuard<'_, Option<Offers>> {
        self.offers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn takes(&self, op: Tensor<'_>, offered: Tensor<'_>) -> bool {
        if gemm().is_none() {
            return false;
        }
        let is_weights = weights_of(op).is_some_and(|weights| weights.raw() == offered.raw());
        let is_known = is_weights && Product::of(op).is_some();
        // SAFETY: the operation is an offer, which is what that function expects.
        let is_for_gpu =
            is_known && unsafe { (self.ggml.would_run_on_gpu)(self.ggml.buffer_type, op.raw()) };
        let mut offers = self.offers();
        let offers = offers.get_or_insert_with(Offers::start);
        if !is_weights {
            offers.other_sizes.insert(offered.bytes());
            return false;
        }
        let is_taken = offers.consider(offered, is_known, is_for_gpu);
        self.owes_report.store(offers.taken == 0, Relaxed);
        is_taken
    }

    fn report_taking_none(&self) {
        if self.owes_report.swap(false, Relaxed) && gemm().is_some() {
            self.offers().take().unwrap_or_default().report();
        }
    }
}

/// What attention and borrowed weights run on. If qgemm cannot run here, it says why, once. The first call may ask the
/// system for AMX.
fn gemm() -> Option<&'static Gemm> {
    static GEMM: OnceLock<Option<Gemm>> = OnceLock::new();
    #[cfg(target_arch = "x86_64")]
    let has_vectors = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_vectors = false;
    let start = || {
        let obstacle = match Gemm::builder().executor(Team).build() {
            Ok(gemm) if has_vectors => {
                trace::start();
                return Some(gemm);
            }
            Ok(_) => "without AVX2, ggml is faster".into(),
            Err(error) => error.to_string(),
        };
        say(format_args!("not used: {obstacle}"));
        None
    };
    GEMM.get_or_init(start).as_ref()
}

/// A product with our weights, or one that is worth running on a model's weights where they lie.
fn our_product(op: Tensor<'_>) -> Option<Product<'_>> {
    let weights = weights_of(op)?;
    match weights.place() {
        Place::Ours(buffer) => Product::of(op).filter(|product| buffer.wants(product)),
        Place::Elsewhere if weights.is_weights() && weights.is_plain() => {
            Product::of(op).filter(|product| product.is_worth_borrowing() && gemm().is_some())
        }
        _ => None,
    }
}

fn sources(op: Tensor<'_>) -> impl Iterator<Item = Tensor<'_>> {
    (0..op.ggml.most_sources as usize).filter_map(move |index| op.source(index))
}

// What a thin part calls. Each `op` is a tensor of the ggml that it described.

/// The extension lives as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_ggml_new(ggml: &Ggml) -> &'static Extension {
    let owes_report = AtomicBool::new(true);
    Box::leak(Box::new(Extension { ggml: *ggml, offers: Mutex::default(), owes_report }))
}

/// `supports_op`, which ggml asks if an operand is in a buffer of our type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_supports(extension: &Extension, op: Opaque) -> bool {
    // SAFETY: the caller's promise.
    let Some(op) = (unsafe { Tensor::new(&extension.ggml, op) }) else { return false };
    for source in sources(op) {
        match source.place() {
            Place::Offered => return extension.takes(op, source),
            Place::DryRun => *extension.offers() = None,
            Place::Ours(buffer) => buffer.note_use(),
            Place::Elsewhere => {}
        }
    }
    // Whatever else is done with our tensors, ggml can do on their bytes.
    true
}

/// Null if there are no addresses for it.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_ggml_allocate(extension: &'static Extension, bytes: usize) -> *mut Buffer {
    extension.owes_report.store(false, Relaxed);
    let offers = extension.offers().take().unwrap_or_else(Offers::start);
    let (needed, available) = (offers.memory_needed(bytes), system::available_memory());
    if needed > available {
        let [needed, available] = [needed, available].map(|bytes| bytes >> 20);
        say(format_args!(
            "{ONLY_PROMPTS}: packing would need {needed} MiB, and {available} are available"
        ));
    } else if offers.taken > 0 {
        offers.report();
    }
    trace::start();
    match Buffer::new(&extension.ggml, bytes, offers, needed <= available) {
        Ok(buffer) => Box::into_raw(Box::new(buffer)),
        Err(error) => {
            say(format_args!("{error:#}"));
            ptr::null_mut()
        }
    }
}

/// Whether the operation is ours. ggml asks about every one: when it plans a graph, and then on each
/// thread. Our tensors that it is going to use by itself are unpacked here, and stay so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_claims(extension: &Extension, op: Opaque) -> bool {
    // SAFETY: the caller's promise.
    let Some(op) = (unsafe { Tensor::new(&extension.ggml, op) }) else { return false };
    if extension.ggml.ops.views.contains(&op.op()) {
        return false;
    }
    if extension.owes_report.load(Relaxed) && weights_of(op).is_some_and(Tensor::is_weights) {
        extension.report_taking_none();
    }
    let is_ours = our_product(op).is_some();
    for tensor in sources(op).skip(is_ours.into()).chain([op]) {
        if let Place::Ours(buffer) = tensor.place() {
            // SAFETY: it is that buffer's, and the operation is in a graph.
            unsafe { buffer.give_to_ggml(tensor) };
        }
    }
    is_ours || Attention::of(op).is_some() && gemm().is_some()
}

/// `compute_forward`, which all of ggml's threads call. If it returns false, ggml does the work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_ggml_compute(
    extension: &Extension,
    op: Opaque,
    thread: &Thread,
    wants_reference: bool,
) -> bool {
    // SAFETY: the caller's promise.
    let Some(op) = (unsafe { Tensor::new(&extension.ggml, op) }) else { return false };
    // SAFETY: ggml has a barrier after each operation.
    let together = |lead: &dyn Fn() -> bool| unsafe {
        team::run(thread, extension.ggml.barrier, op.spare_bytes(), lead)
    };
    // SAFETY: ggml is computing it, and gives a result memory that no operand has.
    unsafe {
        if let (Some(attention), Some(gemm)) = (Attention::of(op), gemm()) {
            // Tests ask for ggml's plainest code, to check other code against.
            return !wants_reference
                && together(&|| in_default_float_mode(|| attention.compute(gemm)).is_ok());
        }
        let Some(product) = our_product(op) else { return false };
        let Place::Ours(buffer) = product.weights.place() else {
            let compute = || gemm().is_some_and(|gemm| product.compute_borrowed(gemm).is_ok());
            return !wants_reference && together(&compute);
        };
        let is_done = together(&|| buffer.compute(&product));
        if !is_done {
            buffer.give_to_ggml(product.weights);
        }
        is_done
    }
}
