//! Attention, its two products by themselves, and its cache.

use std::ffi::{c_char, c_void};

use qgemm::{AttentionOptions, Format, Gemm, Heads};

use crate::context::qgemm_context;
use crate::matrix::{addresses, check_apart, qgemm_input, qgemm_output, with_type};
use crate::pointers::{check_no_next, checked, optional, required, slice, text};
use crate::product::{Used, note, split_flags};
use crate::status::{Result, guard, qgemm_status};

/// Hides later keys. The queries are the last tokens, so the last of them sees the last key.
pub const QGEMM_FLAG_CAUSAL: u32 = 32;

/// Queries, keys, values or a mask: a row for each sequence, token and head. Rows may overlap or repeat.
#[repr(C)]
pub struct qgemm_heads {
    /// Its first row, at any alignment.
    pub data: *const c_void,
    /// The bytes that may be read from there.
    pub size: usize,
    /// A `QGEMM_FORMAT_` constant: F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1 or IQ4_NL.
    pub format: u32,
    /// The sequences, the tokens, the heads and the values in a row.
    pub shape: [usize; 4],
    /// The bytes between sequences, tokens and heads. If all are zero, the rows follow each other
    /// and fill `size`.
    pub strides: [usize; 3],
}

/// What an attention has beyond `softmax(Q * K^T / sqrt(size)) * V`. A logit is
/// `soft_cap * tanh(scale * q * k / soft_cap) + slope * mask`.
#[repr(C)]
pub struct qgemm_attention_options {
    /// Zero means one over the square root of a key's size.
    pub scale: f32,
    /// Zero means none.
    pub soft_cap: f32,
    /// `QGEMM_FLAG_CAUSAL`, and a flag for a precision.
    pub flags: u32,
    /// Unless it is zero, the attention is causal and a query sees only so many keys, its own included.
    pub window: usize,
    /// NULL, or the keys that each sequence has.
    pub lengths: *const usize,
    /// NULL, or floats with a token for each query and a value for each key. Minus infinity hides a key.
    /// If it has fewer heads than Q, head `h` takes its head `h % heads`, and so for sequences.
    pub mask: *const qgemm_heads,
    /// NULL, or ALiBi's slope for each of Q's heads. Without a mask it is a factor of minus the distance.
    pub slopes: *const f32,
    /// NULL, or a logit for each of Q's heads that takes part in the softmax but has no value.
    pub sinks: *const f32,
    /// NULL, or the call's name in a profile.
    pub label: *const c_char,
    /// Must be NULL. Later versions may chain more settings here.
    pub next: *const c_void,
}

/// Writes `softmax(scale * Q * K^T + mask) * V` to `y`, which has a row for each token of each sequence,
/// with the results of all heads. Each head of `k` and `v` serves as many consecutive heads of `q`. A
/// query that sees no key gives zeros. `options` may be NULL. Against a quantized `k`, Q may be rounded to
/// int8, unless the precision is F32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_attention(
    context: *const qgemm_context,
    q: *const qgemm_heads,
    k: *const qgemm_heads,
    v: *const qgemm_heads,
    y: *const qgemm_output,
    options: *const qgemm_attention_options,
) -> qgemm_status {
    // SAFETY: the header's rules. Y is borrowed only once nothing else is known to overlap it.
    guard(|| unsafe {
        let (context, y, used) =
            (required("context", context)?, *required("y", y)?, &mut Used::new());
        let (q, k, v) = (heads("q", q, used)?, heads("k", k, used)?, heads("v", v, used)?);
        let given = optional("options", options)?;
        let options =
            given.map_or(Ok(AttentionOptions::new()), |given| options_of(given, q, used))?;
        let label = text(given.map_or(std::ptr::null(), |given| given.label))?;
        check_apart("y", &y.addresses("y")?, used)?;
        with_type!("y", y, T => context.0.attention(q, k, v, y.view::<T>("y")?, options.label(&label))?);
        Ok(())
    })
}

/// Writes `factor * A * B^T` to `y` for each sequence and head, as for Q and K. Heads are shared and `y`
/// is laid out as in `qgemm_attention`. Nothing is packed or rounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_heads_transposed(
    context: *const qgemm_context,
    a: *const qgemm_heads,
    b: *const qgemm_heads,
    factor: f32,
    y: *const qgemm_output,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { multiply(context, [a, b], true, factor, y) })
}

/// The same for `factor * A * B`, as for the weights and V. A row of `a` has a float for each token of `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_matmul_heads(
    context: *const qgemm_context,
    a: *const qgemm_heads,
    b: *const qgemm_heads,
    factor: f32,
    y: *const qgemm_output,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { multiply(context, [a, b], false, factor, y) })
}

/// Rounds new keys or values to a format of `qgemm_heads`, and writes them to their place in a cache.
/// `size` must be what `qgemm_format_size` tells. It allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_write_cache(
    context: *const qgemm_context,
    rows: *const qgemm_input,
    format: u32,
    blocks: *mut c_void,
    size: usize,
) -> qgemm_status {
    // SAFETY: the header's rules. The blocks are borrowed only once the rows are known to lie apart.
    guard(|| unsafe {
        let (context, rows) = (required("context", context)?, required("rows", rows)?);
        let (format, mut out) =
            (Format::from_ggml_type(format)?, checked::<u8>("blocks", blocks.cast(), size)?);
        with_type!("rows", rows, T => {
            let (rows, addresses) = rows.view::<T>("rows")?;
            check_apart("blocks", &(blocks.addr()..blocks.addr() + size), &[("rows", addresses)])?;
            Ok(context.0.write_cache(rows, format, out.as_mut())?)
        })
    })
}

/// # Safety
///
/// The header's rules must hold for every pointer.
unsafe fn multiply(
    context: *const qgemm_context,
    [a, b]: [*const qgemm_heads; 2],
    transposes: bool,
    factor: f32,
    y: *const qgemm_output,
) -> Result {
    // SAFETY: the caller's promise. Y is borrowed only once nothing else is known to overlap it.
    unsafe {
        let (context, y, used) =
            (required("context", context)?, *required("y", y)?, &mut Used::new());
        let (a, b) = (heads("a", a, used)?, heads("b", b, used)?);
        check_apart("y", &y.addresses("y")?, used)?;
        with_type!("y", y, T => {
            let multiply = if transposes { Gemm::matmul_heads_transposed } else { Gemm::matmul_heads };
            multiply(&context.0, a, b, factor, y.view::<T>("y")?)?
        });
    }
    Ok(())
}

/// # Safety
///
/// As for [`multiply`].
unsafe fn heads<'a>(
    name: &'static str,
    given: *const qgemm_heads,
    used: &mut Used,
) -> Result<Heads<'a>> {
    // SAFETY: the caller's promise.
    let (&qgemm_heads { format, shape, strides, .. }, bytes) = unsafe {
        let given = required(name, given)?;
        (given, slice::<u8>(name, given.data.cast(), given.size)?)
    };
    let (format, bytes) =
        (Format::from_ggml_type(format)?, note(used, name, (bytes, addresses(bytes))));
    Ok(match strides {
        [0, 0, 0] => Heads::from_blocks(format, bytes, shape),
        _ => Heads::from_blocks_with_strides(format, bytes, shape, strides),
    }?)
}

/// All but the label.
///
/// # Safety
///
/// As for [`multiply`].
unsafe fn options_of<'a>(
    given: &qgemm_attention_options,
    q: Heads<'_>,
    used: &mut Used,
) -> Result<AttentionOptions<'a>> {
    /// # Safety
    ///
    /// As for [`slice()`].
    unsafe fn list<'a, T>(
        name: &'static str,
        values: *const T,
        len: usize,
        used: &mut Used,
    ) -> Result<Option<&'a [T]>> {
        // SAFETY: the caller's promise.
        let values =
            (!values.is_null()).then(|| unsafe { slice(name, values, len) }).transpose()?;
        Ok(values.map(|values| note(used, name, (values, addresses(values)))))
    }
    check_no_next(given.next)?;
    let ((is_causal, precision), [sequences, _, q_heads, _]) =
        (split_flags(given.flags, QGEMM_FLAG_CAUSAL)?, q.shape());
    // SAFETY: the caller's promise.
    let (lengths, slopes, sinks, mask) = unsafe {
        (
            list("lengths", given.lengths, sequences, used)?,
            list("slopes", given.slopes, q_heads, used)?,
            list("sinks", given.sinks, q_heads, used)?,
            (!given.mask.is_null()).then(|| heads("mask", given.mask, used)).transpose()?,
        )
    };
    let mut options =
        if is_causal { AttentionOptions::new().causal() } else { AttentionOptions::new() };
    options = (given.scale != 0.0)
        .then_some(given.scale)
        .into_iter()
        .fold(options, AttentionOptions::scale);
    options = (given.soft_cap != 0.0)
        .then_some(given.soft_cap)
        .into_iter()
        .fold(options, AttentionOptions::soft_cap);
    options = (given.window != 0)
        .then_some(given.window)
        .into_iter()
        .fold(options, AttentionOptions::window);
    options = lengths.into_iter().fold(options, AttentionOptions::lengths);
    options = slopes.into_iter().fold(options, AttentionOptions::slopes);
    options = sinks.into_iter().fold(options, AttentionOptions::sinks);
    options = mask.into_iter().fold(options, AttentionOptions::mask);
    Ok(precision.into_iter().fold(options, AttentionOptions::precision))
}
