//! Weights with a scale for each group, as checkpoints hold them.

use std::ffi::c_void;

use qgemm::PackedWeights;
use qgemm::woq::{Dtype, GptqZeros, Layer, NestedAbsmax, Scheme, Tensor};

use crate::context::qgemm_context;
use crate::matrix::{
    QGEMM_TYPE_BF16, QGEMM_TYPE_F8_E4M3, QGEMM_TYPE_F8_E8M0, QGEMM_TYPE_F16, QGEMM_TYPE_F32,
    QGEMM_TYPE_I8, QGEMM_TYPE_I32, QGEMM_TYPE_U8,
};
use crate::pointers::{check_no_next, give_handle, optional, required, slice};
use crate::status::{Result, invalid, qgemm_status, unknown};
use crate::weights::{qgemm_shard, qgemm_weights, shard_of};

/// N rows of bytes with the lowest bits first, and N x groups scales and zero points.
pub const QGEMM_LAYOUT_PLAIN: u32 = 0;
/// GPTQ's `qweight`, `scales` and `qzeros`, where `checkpoint_format` is absent or "gptq". If the
/// zero points could be read in two ways, the status is `QGEMM_AMBIGUOUS`.
pub const QGEMM_LAYOUT_GPTQ_V1: u32 = 1;
/// The same, where it is "gptq_v2".
pub const QGEMM_LAYOUT_GPTQ_V2: u32 = 2;
/// AWQ's `qweight`, `scales` and `qzeros`, in its GEMM version.
pub const QGEMM_LAYOUT_AWQ: u32 = 3;
/// compressed-tensors' `weight_packed`, `weight_scale` and `weight_zero_point`.
pub const QGEMM_LAYOUT_COMPRESSED_TENSORS: u32 = 4;
/// The `B`, `scales` and `zero_points` of ONNX's MatMulNBits.
pub const QGEMM_LAYOUT_MATMUL_NBITS: u32 = 5;
/// GPTQ whose zero points are known to be stored as they are.
pub const QGEMM_LAYOUT_GPTQ_PLAIN: u32 = 6;
/// The same, less one, where a 0 borrows from the next field of its word. GPTQModel writes this.
pub const QGEMM_LAYOUT_GPTQ_BORROW: u32 = 7;
/// The same, less one, where a 0 becomes all ones. Neural Compressor writes this.
pub const QGEMM_LAYOUT_GPTQ_WRAP: u32 = 8;
/// AWQ in its GEMV version.
pub const QGEMM_LAYOUT_AWQ_GEMV: u32 = 9;
/// MLX's affine `weight` and `scales`, with its `biases` as `zero_points`. A weight is `code * scale + bias`.
pub const QGEMM_LAYOUT_MLX: u32 = 10;

/// A row-major array as a file holds it. One that is all zero is absent.
#[repr(C)]
pub struct qgemm_tensor {
    /// Its bytes, which may have any alignment.
    pub data: *const c_void,
    /// How many there are.
    pub size: usize,
    /// A `QGEMM_TYPE_` constant.
    pub dtype: u32,
    /// How many dimensions it has, from 1 to 4.
    pub rank: usize,
    /// Those dimensions, outermost first.
    pub shape: [usize; 4],
}

/// One layer of a checkpoint. A weight is `(code - zero point) * scale`, or `table[code] * scale`.
#[repr(C)]
pub struct qgemm_woq_layer {
    /// A `QGEMM_LAYOUT_` constant.
    pub layout: u32,
    /// The width of a code: 4 or 8. GPTQ also has 2 and 3, and the plain layout and MLX have 2 to 6.
    pub bits: u32,
    /// The columns that share a scale. Zero means all of K.
    pub group_size: usize,
    /// The rows of W.
    pub n: usize,
    /// Its columns.
    pub k: usize,
    /// The codes.
    pub codes: qgemm_tensor,
    /// The scales.
    pub scales: qgemm_tensor,
    /// GPTQ, AWQ and MLX need them. Elsewhere they may be absent, and are then the middle code.
    pub zero_points: qgemm_tensor,
    /// The group of each column, in i32. It may be absent.
    pub g_idx: qgemm_tensor,
    /// NULL, or in the plain layout 16 values such as NF4's.
    pub table: *const f32,
    /// Must be NULL. Later versions may chain more settings here.
    pub next: *const c_void,
}

/// Packs one layer of a checkpoint. Its tensors are copied, on the calling thread. `shard` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_weights_from_woq(
    layer: *const qgemm_woq_layer,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let layer = required("layer", layer)?.view()?;
            qgemm_weights::of(PackedWeights::from_woq_shard(&layer, shard_of(shard, layer.n())?)?)
        })
    }
}

/// As `qgemm_weights_from_woq`, on the threads of `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_pack_woq(
    context: *const qgemm_context,
    layer: *const qgemm_woq_layer,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe { give_handle(out, || pack(context, &required("layer", layer)?.view()?, shard)) }
}

/// # Safety
///
/// The header's rules must hold for both pointers.
unsafe fn pack(
    context: *const qgemm_context,
    layer: &Layer<'_>,
    shard: *const qgemm_shard,
) -> Result<qgemm_weights> {
    // SAFETY: the caller's promise.
    let (context, shard) = unsafe { (required("context", context)?, shard_of(shard, layer.n())?) };
    qgemm_weights::of(context.0.pack_woq(layer, Some(shard))?)
}

/// One NF4 or FP4 layer of bitsandbytes. The numbers are in the JSON of its `quant_state`.
#[repr(C)]
pub struct qgemm_bitsandbytes_layer {
    /// The rows of W.
    pub n: usize,
    /// Its columns.
    pub k: usize,
    /// `blocksize`.
    pub block_size: usize,
    /// The codes.
    pub weight: qgemm_tensor,
    /// The scales, in f32, or in u8 if they are nested.
    pub absmax: qgemm_tensor,
    /// The table of 16 values.
    pub quant_map: qgemm_tensor,
    /// It is absent without double quantization, and the next three are then ignored.
    pub nested_absmax: qgemm_tensor,
    /// The table of 256 values.
    pub nested_quant_map: qgemm_tensor,
    /// `nested_blocksize`.
    pub nested_block_size: usize,
    /// `nested_offset`.
    pub nested_offset: f32,
}

/// As `qgemm_pack_woq`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_pack_bitsandbytes(
    context: *const qgemm_context,
    layer: *const qgemm_bitsandbytes_layer,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let given = required("layer", layer)?;
            let mut nested = None;
            if let Some(absmax) = given.nested_absmax.view("nested_absmax")? {
                let table =
                    present("nested_quant_map", given.nested_quant_map.view("nested_quant_map")?)?;
                nested = Some(NestedAbsmax::new(
                    absmax,
                    table,
                    given.nested_block_size,
                    given.nested_offset,
                ));
            }
            let [weight, absmax, table] = [
                ("weight", &given.weight),
                ("absmax", &given.absmax),
                ("quant_map", &given.quant_map),
            ]
            .map(|(name, tensor)| present(name, tensor.view(name)?));
            let layer = Layer::bitsandbytes(
                given.n,
                given.k,
                given.block_size,
                weight?,
                absmax?,
                table?,
                nested,
            )?;
            pack(context, &layer, shard)
        })
    }
}

/// E4M3 codes, N x K. The scales are floats or E8M0: one, one for each row, or one for each block.
pub const QGEMM_MINIFLOAT_FP8: u32 = 0;
/// E2M1 codes in N x K/2 bytes, the low nibble first, and N x K/16 scales in E4M3.
pub const QGEMM_MINIFLOAT_NVFP4: u32 = 1;
/// The same codes, which may be shaped N x K/32 x 16, and N x K/32 scales in E8M0.
pub const QGEMM_MINIFLOAT_MXFP4: u32 = 2;

/// One layer whose codes are floats of eight or four bits. A weight is `code * scale`.
#[repr(C)]
pub struct qgemm_minifloat_layer {
    /// A `QGEMM_MINIFLOAT_` constant.
    pub kind: u32,
    /// The codes.
    pub codes: qgemm_tensor,
    /// The scales.
    pub scales: qgemm_tensor,
    /// Only for FP8: the rows and the columns that share a scale. Zeros if whole rows do.
    pub block: [usize; 2],
    /// Only for NVFP4, where it multiplies every scale: ModelOpt's `weight_scale_2`, or one over
    /// compressed-tensors' `weight_global_scale`. It must be above zero.
    pub factor: f64,
}

/// As `qgemm_pack_woq`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_pack_minifloats(
    context: *const qgemm_context,
    layer: *const qgemm_minifloat_layer,
    shard: *const qgemm_shard,
    out: *mut *mut qgemm_weights,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let given = required("layer", layer)?;
            let codes = present("codes", given.codes.view("codes")?)?;
            let scales = present("scales", given.scales.view("scales")?)?;
            let layer = match given.kind {
                QGEMM_MINIFLOAT_FP8 => {
                    Layer::fp8(codes, scales, Some(given.block).filter(|&block| block != [0; 2]))
                }
                // One that was left out would make every weight zero.
                QGEMM_MINIFLOAT_NVFP4 if given.factor == 0.0 => {
                    return Err(invalid("factor", "is zero"));
                }
                QGEMM_MINIFLOAT_NVFP4 => Layer::nvfp4(codes, scales, given.factor),
                QGEMM_MINIFLOAT_MXFP4 => Layer::mxfp4(codes, scales),
                other => return Err(unknown("kind", other)),
            }?;
            pack(context, &layer, shard)
        })
    }
}

fn present<'a>(name: &str, tensor: Option<Tensor<'a>>) -> Result<Tensor<'a>> {
    tensor.ok_or_else(|| invalid(name, "is absent"))
}

impl qgemm_tensor {
    /// # Safety
    ///
    /// As for [`slice()`].
    unsafe fn view(&self, name: &str) -> Result<Option<Tensor<'_>>> {
        if self.rank == 0 && self.data.is_null() {
            return Ok(None);
        }
        let dtype = match self.dtype {
            QGEMM_TYPE_F32 => Dtype::F32,
            QGEMM_TYPE_F16 => Dtype::F16,
            QGEMM_TYPE_BF16 => Dtype::Bf16,
            QGEMM_TYPE_U8 => Dtype::U8,
            QGEMM_TYPE_I8 => Dtype::I8,
            QGEMM_TYPE_I32 => Dtype::I32,
            QGEMM_TYPE_F8_E4M3 => Dtype::F8E4m3,
            QGEMM_TYPE_F8_E8M0 => Dtype::F8E8m0,
            other => return Err(unknown(format_args!("{name}.dtype"), other)),
        };
        let shape = self.shape.get(..self.rank).filter(|shape| !shape.is_empty());
        let shape =
            shape.ok_or_else(|| invalid(name, format_args!("has the rank {}", self.rank)))?;
        // SAFETY: the caller's promise.
        Ok(Some(Tensor::new(dtype, shape, unsafe { slice(name, self.data.cast(), self.size)? })))
    }
}

impl qgemm_woq_layer {
    /// # Safety
    ///
    /// As for [`slice()`], for each of its pointers.
    unsafe fn view<'a>(&'a self) -> Result<Layer<'a>> {
        check_no_next(self.next)?;
        // SAFETY: the caller's promise.
        let (table, codes, scales, zeros, g_idx) = unsafe {
            (
                optional("table", self.table.cast::<[f32; 16]>())?,
                self.codes.view("codes")?,
                self.scales.view("scales")?,
                self.zero_points.view("zero_points")?,
                self.g_idx.view("g_idx")?,
            )
        };
        let scheme = match table {
            None => Scheme::int(self.bits as usize)?,
            Some(&table) if self.bits == 4 => Scheme::table(table)?,
            Some(_) => {
                return Err(invalid("bits", format_args!("is {}, but a table needs 4", self.bits)));
            }
        };
        let scheme =
            if self.group_size == 0 { scheme } else { scheme.with_group_size(self.group_size)? };
        let (codes, scales, Self { n, k, .. }) =
            (present("codes", codes)?, present("scales", scales)?, self);
        let (n, k, needed_zeros) = (*n, *k, || present("zero_points", zeros));
        let grouped = |layer: Layer<'a>| g_idx.map_or(Ok(layer), |g_idx| layer.with_g_idx(g_idx));
        let gptq = |zeros, qzeros| Layer::gptq(scheme, zeros, codes, scales, qzeros, g_idx);
        let layer = match self.layout {
            QGEMM_LAYOUT_PLAIN => Layer::new(scheme, n, k, codes, scales, zeros).and_then(grouped),
            QGEMM_LAYOUT_GPTQ_V1 => Layer::gptq_v1(scheme, codes, scales, needed_zeros()?, g_idx),
            QGEMM_LAYOUT_GPTQ_V2 => Layer::gptq_v2(scheme, codes, scales, needed_zeros()?, g_idx),
            QGEMM_LAYOUT_GPTQ_PLAIN => gptq(GptqZeros::Plain, needed_zeros()?),
            QGEMM_LAYOUT_GPTQ_BORROW => gptq(GptqZeros::Borrow, needed_zeros()?),
            QGEMM_LAYOUT_GPTQ_WRAP => gptq(GptqZeros::Wrap, needed_zeros()?),
            QGEMM_LAYOUT_AWQ_GEMV => {
                Layer::awq_gemv(scheme, codes, scales, needed_zeros()?).and_then(grouped)
            }
            QGEMM_LAYOUT_AWQ => {
                Layer::awq(scheme, codes, scales, needed_zeros()?).and_then(grouped)
            }
            QGEMM_LAYOUT_COMPRESSED_TENSORS => {
                Layer::compressed_tensors(scheme, n, k, codes, scales, zeros, g_idx)
            }
            QGEMM_LAYOUT_MATMUL_NBITS => {
                Layer::matmul_nbits(scheme, n, k, codes, scales, zeros).and_then(grouped)
            }
            QGEMM_LAYOUT_MLX => {
                Layer::mlx(scheme, codes, scales, needed_zeros()?).and_then(grouped)
            }
            other => return Err(unknown("layout", other)),
        }?;
        if [layer.n(), layer.k()] != [n, k] {
            return Err(invalid(
                "codes",
                format_args!("are {} × {}, not {n} × {k}", layer.n(), layer.k()),
            ));
        }
        Ok(layer)
    }
}
