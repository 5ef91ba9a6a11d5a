//! The products.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr;

use qgemm::{ActivationCode, Activations, MatmulOptions, Nonlinearity, Precision, Routing, Target};
use smallvec::{Array, SmallVec};

use crate::context::qgemm_context;
use crate::matrix::{
    QGEMM_TYPE_I8, QGEMM_TYPE_U8, addresses, check_apart, qgemm_input, qgemm_output, view,
    with_type,
};
use crate::memory::with_capacity;
use crate::pointers::{check_no_next, optional, required, slice, text};
use crate::status::{Result, guard, invalid, qgemm_status, unknown};
use crate::weights::qgemm_weights;

/// No function.
pub const QGEMM_NONLINEARITY_NONE: u32 = 0;
/// `x / (1 + exp(-x))`.
pub const QGEMM_NONLINEARITY_SILU: u32 = 1;
/// GELU with the error function.
pub const QGEMM_NONLINEARITY_GELU: u32 = 2;
/// GELU with tanh, as in ggml.
pub const QGEMM_NONLINEARITY_GELU_TANH: u32 = 3;

/// Adds the result to what Y holds, such as a residual.
pub const QGEMM_FLAG_ADD_TO_Y: u32 = 1;
/// Runs this call in `QGEMM_PRECISION_INT8`, in place of the context's precision.
pub const QGEMM_FLAG_INT8: u32 = 2;
/// The same for `QGEMM_PRECISION_F32`.
pub const QGEMM_FLAG_F32: u32 = 4;
/// The same for `QGEMM_PRECISION_BF16`.
pub const QGEMM_FLAG_BF16: u32 = 8;
/// The same for `QGEMM_PRECISION_INT8_FAST`.
pub const QGEMM_FLAG_INT8_FAST: u32 = 16;

/// Whether `flags` has the call's `own` flag, and the precision that it asks for.
pub(crate) fn split_flags(flags: u32, own: u32) -> Result<(bool, Option<Precision>)> {
    let precision = match flags & !own {
        0 => None,
        QGEMM_FLAG_INT8 => Some(Precision::Int8),
        QGEMM_FLAG_F32 => Some(Precision::F32),
        QGEMM_FLAG_BF16 => Some(Precision::Bf16),
        QGEMM_FLAG_INT8_FAST => Some(Precision::Int8Fast),
        _ => {
            return Err(invalid(
                "flags",
                format_args!("is {flags:#x}, which has unknown bits or two precisions"),
            ));
        }
    };
    Ok((flags & own != 0, precision))
}

/// Static quantization: one scale and zero point for all of X. X is then floats, which are rounded with
/// them, or ready-made codes of this type.
#[repr(C)]
pub struct qgemm_calibration {
    /// The value of one step.
    pub scale: f32,
    /// The code of zero.
    pub zero_point: i32,
    /// `QGEMM_TYPE_U8` or `QGEMM_TYPE_I8`.
    pub dtype: u32,
}

/// What a product has beyond `v = X * W^T`. In order: `v += bias`; then `v = f(v)`, or with a gate
/// `v *= f(X * gate^T + gate_bias)`; then the flags.
#[repr(C)]
pub struct qgemm_options {
    /// NULL, or N values for each matrix of the weights.
    pub bias: *const f32,
    /// How many that is.
    pub bias_len: usize,
    /// NULL, or weights of the same shape, in any format.
    pub gate: *const qgemm_weights,
    /// As `bias`, for the gate.
    pub gate_bias: *const f32,
    /// How many that is.
    pub gate_bias_len: usize,
    /// A `QGEMM_NONLINEARITY_` constant: the `f` above.
    pub nonlinearity: u32,
    /// A sum of `QGEMM_FLAG_` constants.
    pub flags: u32,
    /// NULL, or the product's name in a profile.
    pub label: *const c_char,
    /// Must be NULL. Later versions may chain more settings here.
    pub next: *const c_void,
}

/// One of the products of `qgemm_matmul_many`.
#[repr(C)]
pub struct qgemm_target {
    /// One matrix.
    pub weights: *const qgemm_weights,
    /// M x N.
    pub y: qgemm_output,
    /// It may be NULL.
    pub options: *const qgemm_options,
}

/// The router's choices. Each token has some slots, and each slot names an expert.
#[repr(C)]
pub struct qgemm_routing {
    /// `tokens` x `slots` ids.
    pub ids: *const u32,
    /// NULL, and Y has a row for each slot. Or as many weights as ids, and Y has each token's
    /// weighted sum.
    pub weights: *const f32,
    /// The rows of `ids`.
    pub tokens: usize,
    /// Its columns.
    pub slots: usize,
}

impl qgemm_routing {
    /// # Safety
    ///
    /// The header's rules must hold for its pointers.
    pub(crate) unsafe fn view(&self, used: &mut Used) -> Result<Routing<'_>> {
        let shape = [self.tokens, self.slots, 0];
        // SAFETY: the caller's promise.
        unsafe {
            let ids = note(used, "ids", view("ids", self.ids, shape)?);
            if self.weights.is_null() {
                return Ok(Routing::new(ids));
            }
            Ok(Routing::weighted(ids, note(used, "weights", view("weights", self.weights, shape)?)))
        }
    }
}

/// Writes `x * weights^T` to `y`. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul(
    context: *const qgemm_context,
    x: *const qgemm_input,
    weights: *const qgemm_weights,
    y: *const qgemm_output,
    options: *const qgemm_options,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        multiply(
            context,
            x,
            ptr::null(),
            &[qgemm_target { weights, y: *required("y", y)?, options }],
        )
    })
}

/// Multiplies one X by several matrices, such as those of Q, K and V. X is quantized once, and the
/// threads share all the work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_many(
    context: *const qgemm_context,
    x: *const qgemm_input,
    targets: *const qgemm_target,
    count: usize,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe { qgemm_matmul_calibrated(context, x, ptr::null(), targets, count) }
}

/// `qgemm_matmul_many` with static quantization. `calibration` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_calibrated(
    context: *const qgemm_context,
    x: *const qgemm_input,
    calibration: *const qgemm_calibration,
    targets: *const qgemm_target,
    count: usize,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { multiply(context, x, calibration, slice("targets", targets, count)?) })
}

/// A mixture of experts: multiplies each slot by the matrix of the stack `experts` that it names.
/// X has a row for each token, or one for each slot. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_experts(
    context: *const qgemm_context,
    x: *const qgemm_input,
    experts: *const qgemm_weights,
    routing: *const qgemm_routing,
    y: *const qgemm_output,
    options: *const qgemm_options,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        qgemm_matmul_experts_calibrated(context, x, ptr::null(), experts, routing, y, options)
    }
}

/// `qgemm_matmul_experts` with static quantization. `calibration` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_experts_calibrated(
    context: *const qgemm_context,
    x: *const qgemm_input,
    calibration: *const qgemm_calibration,
    experts: *const qgemm_weights,
    routing: *const qgemm_routing,
    y: *const qgemm_output,
    options: *const qgemm_options,
) -> qgemm_status {
    // SAFETY: the header's rules. Y is borrowed only once nothing else is known to overlap it.
    guard(|| unsafe {
        let (context, experts) = (required("context", context)?, required("experts", experts)?);
        let (y, mut used) = (*required("y", y)?, Used::new());
        let routing = required("routing", routing)?.view(&mut used)?;
        let (x, (options, label)) =
            (activations(x, calibration, &mut used)?, options_of(options, &mut used)?);
        check_apart("y", &y.addresses("y")?, &used)?;
        let options = options.label(&label);
        with_type!("y", y, T => context.0.matmul_experts(x, &experts.0, routing, y.view::<T>("y")?, options)?);
        Ok(())
    })
}

/// A call of up to so many targets allocates nothing.
const INLINE_TARGETS: usize = 4;

/// The memory that a call reads or writes, by the name of its argument.
pub(crate) type Used = SmallVec<[(&'static str, Range<usize>); 1 + 3 * INLINE_TARGETS]>;

/// An empty list that takes `len` items without growing.
pub(crate) fn list_for<A: Array>(len: usize) -> Result<SmallVec<A>> {
    Ok(if len > A::size() { SmallVec::from_vec(with_capacity(len)?) } else { SmallVec::new() })
}

pub(crate) fn note<T>(
    used: &mut Used,
    name: &'static str,
    (value, addresses): (T, Range<usize>),
) -> T {
    used.push((name, addresses));
    value
}

/// # Safety
///
/// The header's rules must hold for every pointer.
unsafe fn multiply(
    context: *const qgemm_context,
    x: *const qgemm_input,
    calibration: *const qgemm_calibration,
    targets: &[qgemm_target],
) -> Result {
    let mut used: Used = list_for(1 + 3 * targets.len())?;
    // SAFETY: the caller's promise.
    let (context, x) =
        unsafe { (required("context", context)?, activations(x, calibration, &mut used)?) };
    let mut parts = list_for::<[_; INLINE_TARGETS]>(targets.len())?;
    for target in targets {
        // SAFETY: the caller's promise.
        parts.push(unsafe {
            (required("weights", target.weights)?.only()?, options_of(target.options, &mut used)?)
        });
    }
    for target in targets {
        let y = target.y.addresses("y")?;
        check_apart("y", &y, &used)?;
        used.push(("y", y));
    }
    let mut checked = list_for::<[_; INLINE_TARGETS]>(targets.len())?;
    for (qgemm_target { y, .. }, (weights, (options, label))) in targets.iter().zip(&parts) {
        // SAFETY: the caller's promise, and no other argument overlaps it.
        let target = with_type!("y", y, T => Target::new(weights, unsafe { y.view::<T>("y")? }));
        checked.push(target.with(options.label(label)));
    }
    context.0.matmul_many(x, &mut checked)?;
    Ok(())
}

/// # Safety
///
/// As for [`multiply`].
pub(crate) unsafe fn activations<'a>(
    x: *const qgemm_input,
    calibration: *const qgemm_calibration,
    used: &mut Used,
) -> Result<Activations<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        let x = required("x", x)?;
        match optional("calibration", calibration)? {
            None => Ok(with_type!("x", x, T => note(used, "x", x.view::<T>("x")?).into())),
            Some(given) if given.dtype == QGEMM_TYPE_U8 => calibrated::<u8>(x, given, used),
            Some(given) if given.dtype == QGEMM_TYPE_I8 => calibrated::<i8>(x, given, used),
            Some(given) => Err(unknown("calibration.dtype", given.dtype)),
        }
    }
}

/// # Safety
///
/// As for [`multiply`].
unsafe fn calibrated<'a, C: ActivationCode + TryFrom<i32>>(
    x: &'a qgemm_input,
    &qgemm_calibration { scale, zero_point, dtype }: &qgemm_calibration,
    used: &mut Used,
) -> Result<Activations<'a>> {
    let zero = C::try_from(zero_point)
        .map_err(|_| invalid("zero_point", format_args!("is {zero_point}, which is no code")))?;
    // SAFETY: the caller's promise.
    unsafe {
        if x.dtype == dtype {
            return Ok(Activations::quantized(note(used, "x", x.view::<C>("x")?), scale, zero)?);
        }
        Ok(
            with_type!("x", x, T => Activations::calibrated(note(used, "x", x.view::<T>("x")?), scale, zero)?),
        )
    }
}

/// The options, and their label.
///
/// # Safety
///
/// As for [`multiply`].
pub(crate) unsafe fn options_of<'a>(
    given: *const qgemm_options,
    used: &mut Used,
) -> Result<(MatmulOptions<'a>, Cow<'a, str>)> {
    let mut options = MatmulOptions::new();
    // SAFETY: the caller's promise.
    let Some(given) = (unsafe { optional("options", given)? }) else {
        return Ok((options, "".into()));
    };
    check_no_next(given.next)?;
    let mut floats = |name, values: *const f32, len| -> Result<_> {
        // SAFETY: the caller's promise.
        let all = unsafe { slice(name, values, len)? };
        Ok((!values.is_null()).then(|| note(used, name, (all, addresses(all)))))
    };
    if let Some(bias) = floats("bias", given.bias, given.bias_len)? {
        options = options.bias(bias);
    }
    if let Some(bias) = floats("gate_bias", given.gate_bias, given.gate_bias_len)? {
        options = options.gate_bias(bias);
    }
    // SAFETY: the caller's promise.
    if let Some(gate) = unsafe { optional("gate", given.gate)? } {
        options = options.gates(&gate.0);
    }
    options = match given.nonlinearity {
        QGEMM_NONLINEARITY_NONE => options,
        QGEMM_NONLINEARITY_SILU => options.apply(Nonlinearity::Silu),
        QGEMM_NONLINEARITY_GELU => options.apply(Nonlinearity::Gelu),
        QGEMM_NONLINEARITY_GELU_TANH => options.apply(Nonlinearity::GeluTanh),
        other => return Err(unknown("nonlinearity", other)),
    };
    let (adds, precision) = split_flags(given.flags, QGEMM_FLAG_ADD_TO_Y)?;
    if adds {
        options = options.add_to_y();
    }
    options = precision.into_iter().fold(options, MatmulOptions::precision);
    // SAFETY: the caller's promise.
    Ok((options, unsafe { text(given.label)? }))
}
