//! Packed weights, and those in ggml's formats.

use std::ffi::c_void;

use qgemm::{Format, PackedWeights, Shard};

use crate::context::qgemm_context;
use crate::matrix::{addresses, check_apart, qgemm_input, qgemm_output, with_type};
use crate::memory::with_capacity;
use crate::pointers::{checked, free, give, give_handle, optional, required, slice};
use crate::status::{Result, guard, invalid, qgemm_status, unknown};

/// A format is its `ggml_type` number, as a GGUF file gives it. This one has a float for each weight.
pub const QGEMM_FORMAT_F32: u32 = 0;
/// An f16 for each weight.
pub const QGEMM_FORMAT_F16: u32 = 1;
/// A bf16 for each weight.
pub const QGEMM_FORMAT_BF16: u32 = 30;
/// 32 weights in 18 bytes.
pub const QGEMM_FORMAT_Q4_0: u32 = 2;
/// 32 weights in 20 bytes.
pub const QGEMM_FORMAT_Q4_1: u32 = 3;
/// 32 weights in 22 bytes.
pub const QGEMM_FORMAT_Q5_0: u32 = 6;
/// 32 weights in 24 bytes.
pub const QGEMM_FORMAT_Q5_1: u32 = 7;
/// 32 weights in 34 bytes.
pub const QGEMM_FORMAT_Q8_0: u32 = 8;
/// 256 weights in 84 bytes.
pub const QGEMM_FORMAT_Q2_K: u32 = 10;
/// 256 weights in 110 bytes.
pub const QGEMM_FORMAT_Q3_K: u32 = 11;
/// 256 weights in 144 bytes.
pub const QGEMM_FORMAT_Q4_K: u32 = 12;
/// 256 weights in 176 bytes.
pub const QGEMM_FORMAT_Q5_K: u32 = 13;
/// 256 weights in 210 bytes.
pub const QGEMM_FORMAT_Q6_K: u32 = 14;
/// 32 weights in 18 bytes.
pub const QGEMM_FORMAT_IQ4_NL: u32 = 20;
/// 256 weights in 136 bytes.
pub const QGEMM_FORMAT_IQ4_XS: u32 = 23;
/// 32 weights in 17 bytes.
pub const QGEMM_FORMAT_MXFP4: u32 = 39;
/// 64 weights in 36 bytes.
pub const QGEMM_FORMAT_NVFP4: u32 = 40;
/// 256 weights in 50 bytes.
pub const QGEMM_FORMAT_IQ1_S: u32 = 19;
/// 256 weights in 56 bytes.
pub const QGEMM_FORMAT_IQ1_M: u32 = 29;
/// 256 weights in 66 bytes.
pub const QGEMM_FORMAT_IQ2_XXS: u32 = 16;
/// 256 weights in 74 bytes.
pub const QGEMM_FORMAT_IQ2_XS: u32 = 17;
/// 256 weights in 82 bytes.
pub const QGEMM_FORMAT_IQ2_S: u32 = 22;
/// 256 weights in 98 bytes.
pub const QGEMM_FORMAT_IQ3_XXS: u32 = 18;
/// 256 weights in 110 bytes.
pub const QGEMM_FORMAT_IQ3_S: u32 = 21;
/// 256 weights in 54 bytes.
pub const QGEMM_FORMAT_TQ1_0: u32 = 34;
/// 256 weights in 66 bytes.
pub const QGEMM_FORMAT_TQ2_0: u32 = 35;
/// 128 weights in 18 bytes.
pub const QGEMM_FORMAT_Q1_0: u32 = 41;
/// 64 weights in 18 bytes.
pub const QGEMM_FORMAT_Q2_0: u32 = 42;
/// An eight-bit float for each weight.
pub const QGEMM_FORMAT_F8_E4M3: u32 = 43;

/// A shard of rows of W. Its product is those columns of Y.
pub const QGEMM_AXIS_N: u32 = 0;
/// A shard of columns of W, which must not cut a block or a group. It takes those columns of X, and
/// the products of all shards add up to Y.
pub const QGEMM_AXIS_K: u32 = 1;

/// An N x K matrix that is packed or borrowed, or a stack of them. It serves every context.
pub struct qgemm_weights(pub(crate) Vec<PackedWeights>);

impl qgemm_weights {
    pub(crate) fn of(matrix: PackedWeights) -> Result<Self> {
        let mut all = with_capacity(1)?;
        all.push(matrix);
        Ok(Self(all))
    }

    /// There always is one.
    pub(crate) fn first(&self) -> &PackedWeights {
        &self.0[0]
    }

    pub(crate) fn only(&self) -> Result<&PackedWeights> {
        match &self.0[..] {
            [only] => Ok(only),
            all => {
                Err(invalid("weights", format_args!("is a stack of {}, not one matrix", all.len())))
            }
        }
    }
}

/// The part of a matrix that one process holds.
#[repr(C)]
pub struct qgemm_shard {
    /// A `QGEMM_AXIS_` constant.
    pub axis: u32,
    /// Its first row or column.
    pub begin: usize,
    /// The one after its last.
    pub end: usize,
}

/// # Safety
///
/// As for [`optional`].
pub(crate) unsafe fn shard_of(shard: *const qgemm_shard, n: usize) -> Result<Shard> {
    // SAFETY: the caller's promise.
    match unsafe { optional("shard", shard)? } {
        None => Ok(Shard::N(0..n)),
        Some(&qgemm_shard { axis: QGEMM_AXIS_N, begin, end }) => Ok(Shard::N(begin..end)),
        Some(&qgemm_shard { axis: QGEMM_AXIS_K, begin, end }) => Ok(Shard::K(begin..end)),
        Some(shard) => Err(unknown("axis", shard.axis)),
    }
}

/// A GGUF tensor: one matrix, or a stack of them that follow each other.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct qgemm_blocks {
    /// A `QGEMM_FORMAT_` constant.
    pub format: u32,
    /// The blocks, at any alignment.
    pub data: *const c_void,
    /// Their bytes.
    pub size: usize,
    /// The matrices. There must be at least one.
    pub count: usize,
    /// The rows of each.
    pub n: usize,
    /// Its columns.
    pub k: usize,
}

impl qgemm_blocks {
    /// # Safety
    ///
    /// As for [`slice()`].
    unsafe fn view<'a>(&self) -> Result<(Format, &'a [u8])> {
        let (format, Self { size, count, n, k, .. }) =
            (Format::from_ggml_type(self.format)?, *self);
        let each = format.byte_len(n, k)?;
        if count == 0 || each.checked_mul(count) != Some(size) {
            return Err(invalid(
                "size",
                format_args!("is {size}, for {count} matrices of {each} bytes"),
            ));
        }
        // SAFETY: the caller's promise.
        Ok((format, unsafe { slice("data", self.data.cast(), size)? }))
    }
}

/// The size of packed weights.
#[repr(C)]
pub struct qgemm_shape {
    /// The rows of each matrix, which are the columns of Y.
    pub n: usize,
    /// Its columns, which are those of X.
    pub k: usize,
    /// The matrices in the stack.
    pub count: usize,
    /// The memory that they take.
    pub bytes: usize,
}

/// Tells the bytes of `n` rows of `k` weights in a `QGEMM_FORMAT_`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_format_size(
    format: u32,
    n: usize,
    k: usize,
    out: *mut usize,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe { give(out, || Ok(Format::from_ggml_type(format)?.byte_len(n, k)?)) }
}

/// Rounds N x K floats to any format but IQ1 to IQ3. `size` must be what `qgemm_format_size` tells.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_quantize(
    format: u32,
    values: *const qgemm_input,
    blocks: *mut c_void,
    size: usize,
) -> qgemm_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (format, values) =
            (Format::from_ggml_type(format)?, unsafe { required("values", values)? });
        let (needed, blocks) = (
            format.byte_len(values.rows, values.cols)?,
            checked::<u8>("blocks", blocks.cast(), size)?,
        );
        if size != needed {
            return Err(invalid("size", format_args!("is {size}, but the shape needs {needed}")));
        }
        // SAFETY: the header's rules. The values are no longer borrowed when the blocks are written.
        unsafe {
            let made =
                with_type!("values", values, T => format.quantize(values.view::<T>("values")?.0)?);
            blocks.cast::<u8>().as_ptr().copy_from_nonoverlapping(made.as_ptr(), size);
        }
        Ok(())
    })
}

/// Decodes `size` bytes of a format into N x K floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_dequantize(
    format: u32,
    blocks: *const c_void,
    size: usize,
    values: *const qgemm_output,
) -> qgemm_status {
    // SAFETY: the header's rules. The values are borrowed only once the blocks are known to lie apart.
    guard(|| unsafe {
        let (format, values) = (Format::from_ggml_type(format)?, *required("values", values)?);
        let blocks = slice::<u8>("blocks", blocks.cast(), size)?;
        check_apart("values", &values.addresses("values")?, &[("blocks", addresses(blocks))])?;
        with_type!("values", values, T => format.dequantize(blocks, values.view::<T>("values")?)?);
        Ok(())
    })
}

/// Packs `n` rows of `k` weights in a `QGEMM_FORMAT_`. GGUF's dimensions `[a, b]` are `k` and `n`.
/// The `size` bytes of `blocks` may have any alignment, and are copied. `shard` may be NULL.
/// It runs on the calling thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_from_blocks(
    format: u32,
    blocks: *const c_void,
    size: usize,
    n: usize,
    k: usize,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let (format, blocks) =
                (Format::from_ggml_type(format)?, slice("blocks", blocks.cast(), size)?);
            let shard = shard_of(shard, n)?;
            qgemm_weights::of(PackedWeights::from_blocks_shard(format, blocks, n, k, shard)?)
        })
    }
}

/// As `qgemm_weights_from_blocks`, on the threads of `context`. Only a single matrix can have a `shard`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_pack_blocks(
    context: *const qgemm_context,
    blocks: *const qgemm_blocks,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let (gemm, given) = (&required("context", context)?.0, required("blocks", blocks)?);
            let ((format, bytes), qgemm_blocks { count, n, k, .. }) = (given.view()?, *given);
            match count {
                1 => qgemm_weights::of(gemm.pack_blocks(
                    format,
                    bytes,
                    n,
                    k,
                    Some(shard_of(shard, n)?),
                )?),
                _ if shard.is_null() => {
                    Ok(qgemm_weights(gemm.pack_stacked_blocks(format, bytes, count, n, k)?))
                }
                _ => Err(invalid("shard", format_args!("is given for a stack of {count}"))),
            }
        })
    }
}

/// Uses blocks where they lie, such as in a mapped file. They must stay there, unchanged, until the
/// handle is freed. Products have the same bits as with packed weights, but with few rows are slower.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_borrow_blocks(
    blocks: *const qgemm_blocks,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules, and the caller's promise that the bytes outlive the handle.
    unsafe {
        give_handle(out, || {
            let given = required("blocks", blocks)?;
            let ((format, bytes), mut all) = (given.view()?, with_capacity(given.count)?);
            let each = bytes.len() / given.count;
            for matrix in 0..given.count {
                let bytes = &bytes[matrix * each..][..each];
                all.push(PackedWeights::borrow_blocks(format, bytes, given.n, given.k)?);
            }
            Ok(qgemm_weights(all))
        })
    }
}

/// Stacks `count` weights of one shape, as the experts of a mixture. If it succeeds, they have been
/// moved into `out`, and their handles are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_stack(
    parts: *const *mut qgemm_weights,
    count: usize,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    let make = || {
        // SAFETY: the header's rules.
        let parts = unsafe { slice("parts", parts, count)? };
        let (mut shape, mut matrices) = (None, 0);
        for (index, part) in parts.iter().enumerate() {
            // SAFETY: the header's rules.
            let weights = unsafe { required("parts", *part)? };
            let own = [weights.first().n(), weights.first().k()];
            let first = *shape.get_or_insert(own);
            if own != first {
                return Err(invalid("parts", format_args!("has the shapes {first:?} and {own:?}")));
            }
            if parts[..index].contains(part) {
                return Err(invalid("parts", format_args!("repeats a handle at {index}")));
            }
            matrices += weights.0.len();
        }
        shape.ok_or_else(|| invalid("count", "is 0"))?;
        let mut all = with_capacity(matrices)?;
        // SAFETY: each is a handle that the caller gives up, and none comes twice.
        all.extend(parts.iter().flat_map(|&part| unsafe { Box::from_raw(part) }.0));
        Ok(qgemm_weights(all))
    };
    // SAFETY: the header's rules.
    unsafe { give_handle(out, make) }
}

/// Frees weights, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_free(weights: *mut qgemm_weights) {
    // SAFETY: the header's rules.
    unsafe { free(weights) }
}

/// Tells their size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_shape(
    weights: *const qgemm_weights,
    out: *mut qgemm_shape,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give(out, || {
            let weights = required("weights", weights)?;
            let (first, bytes) =
                (weights.first(), weights.0.iter().map(PackedWeights::packed_bytes).sum());
            Ok(qgemm_shape { n: first.n(), k: first.k(), count: weights.0.len(), bytes })
        })
    }
}

/// Writes the `k` floats of one row of a matrix. So a tied embedding needs no copy of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_read_row(
    weights: *const qgemm_weights,
    row: usize,
    out: *mut f32,
    k: usize,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Ok(required("weights", weights)?.only()?.read_row(row, checked("out", out, k)?.as_mut())?)
    })
}

/// Writes the `size` bytes that `qgemm_weights_from_blocks` packed, of one matrix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_read_blocks(
    weights: *const qgemm_weights,
    blocks: *mut c_void,
    size: usize,
) -> qgemm_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Ok(required("weights", weights)?
            .only()?
            .read_blocks(checked("blocks", blocks.cast(), size)?.as_mut())?)
    })
}
