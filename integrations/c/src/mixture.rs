//! Mixtures whose experts lie anywhere, and whole feed-forward layers of them.

use std::ffi::c_void;

use qgemm::PackedWeights;
use smallvec::SmallVec;

use crate::context::qgemm_context;
use crate::matrix::{addresses, check_apart, qgemm_input, qgemm_output, with_type};
use crate::pointers::{check_no_next, optional, required, slice};
use crate::product::{Used, activations, list_for, note, options_of, qgemm_options, qgemm_routing};
use crate::status::{Result, guard, invalid, qgemm_status};
use crate::weights::qgemm_weights;

/// The experts of a mixture, as lists of handles. A handle stands for all the matrices of its stack, in
/// order. NULL stands for one expert that this process lacks, whose slots have a result of zeros.
#[repr(C)]
pub struct qgemm_mixture {
    /// The handles in each list.
    pub count: usize,
    /// The matrices that multiply X.
    pub experts: *const *const qgemm_weights,
    /// NULL, or their gates. This takes the place of the options' `gate`.
    pub gates: *const *const qgemm_weights,
    /// NULL, or the matrices that multiply each expert's result, in the same call. Y has their N.
    pub downs: *const *const qgemm_weights,
    /// NULL, or N values for each of those, present or not.
    pub down_bias: *const f32,
    /// How many that is.
    pub down_bias_len: usize,
    /// Must be NULL. Later versions may chain more settings here.
    pub next: *const c_void,
}

/// A call with up to so many experts allocates nothing.
const INLINE_EXPERTS: usize = 512;

type Experts<'a> = SmallVec<[Option<&'a PackedWeights>; INLINE_EXPERTS]>;

/// # Safety
///
/// The header's rules must hold for the list and its handles.
unsafe fn experts_of<'a>(
    name: &str,
    list: *const *const qgemm_weights,
    count: usize,
) -> Result<Experts<'a>> {
    // SAFETY: the caller's promise.
    let handles = unsafe { slice(name, list, count)?.iter().map(|&handle| optional(name, handle)) };
    let matrices = |handle: Option<&qgemm_weights>| handle.map_or(1, |stack| stack.0.len());
    let mut all: Experts<'a> =
        list_for(handles.clone().map(|handle| handle.map(matrices)).sum::<Result<_>>()?)?;
    for handle in handles {
        match handle? {
            Some(stack) => all.extend(stack.0.iter().map(Some)),
            None => all.push(None),
        }
    }
    Ok(all)
}

/// As `qgemm_matmul_experts`. If some experts are absent, Y gets the share of the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_mixture(
    context: *const qgemm_context,
    x: *const qgemm_input,
    mixture: *const qgemm_mixture,
    routing: *const qgemm_routing,
    y: *const qgemm_output,
    options: *const qgemm_options,
) -> qgemm_status {
    // SAFETY: the header's rules. Y is borrowed only once nothing else is known to overlap it.
    guard(|| unsafe {
        let (context, given) = (required("context", context)?, required("mixture", mixture)?);
        check_no_next(given.next)?;
        if optional("options", options)?.is_some_and(|options| !options.gate.is_null()) {
            return Err(invalid("gate", "is given, but a mixture has its own `gates`"));
        }
        let (y, mut used) = (*required("y", y)?, Used::new());
        let routing = required("routing", routing)?.view(&mut used)?;
        let x = activations(x, std::ptr::null(), &mut used)?;
        let experts = experts_of("experts", given.experts, given.count)?;
        let others = |name, list: *const _| {
            experts_of(name, list, if list.is_null() { 0 } else { given.count })
        };
        let (gates, downs) = (others("gates", given.gates)?, others("downs", given.downs)?);
        let (mut options, label) = options_of(options, &mut used)?;
        if !gates.is_empty() {
            options = options.gates(&gates);
        }
        if !downs.is_empty() {
            options = options.downs(&downs);
        }
        let bias = slice("down_bias", given.down_bias, given.down_bias_len)?;
        if !given.down_bias.is_null() {
            options = options.down_bias(note(&mut used, "down_bias", (bias, addresses(bias))));
        }
        check_apart("y", &y.addresses("y")?, &used)?;
        let options = options.label(&label);
        with_type!("y", y, T => context.0.matmul_experts(x, &experts, routing, y.view::<T>("y")?, options)?);
        Ok(())
    })
}
