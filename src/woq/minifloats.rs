//! Weights that are floats of eight or four bits: FP8, NVFP4 and MXFP4.

use super::layer::{LARGEST_SCALE, rows};
use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::grouped::Numbers;
use crate::quant::{ScaleType, e4m3};
use crate::types::error::invalid;
use crate::{Error, Result};

impl<'a> Layer<'a> {
    /// FP8 weights. A weight is `code · scale`, and a code that is NaN gives NaN.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `weight` | E4M3, or its bytes as u8 | N × K | |
    /// | `scale` | float or E8M0 | 1, or N | Without a `block` |
    /// | | | ⌈N/R⌉ × ⌈K/C⌉ | For a `block` of R rows and C columns |
    ///
    /// Checkpoints call the scale `weight_scale` or `weight_scale_inv`. Both multiply, unless
    /// GPTQModel's `weight_scale_semantics` is `inverse`: then give one over each. The block is their
    /// `weight_block_size` or `block_structure`.
    pub fn fp8(weight: Tensor<'a>, scale: Tensor<'a>, block: Option<[usize; 2]>) -> Result<Self> {
        let [n, k] = weight.matrix_shape("weight")?;
        let codes = rows(weight.check("weight", &[Dtype::F8E4m3, Dtype::U8], &[n, k])?, 8, k);
        let (scheme, height) = match block {
            Some([0, _]) => return Err(invalid("block", format_args!("has no rows"))),
            Some([height, width]) => (Scheme::FP8.with_group_size(width)?, height),
            None if scale.shape().iter().all(|&size| size == 1) => (Scheme::FP8, n.max(1)),
            None if n == k && scale.shape() == [1, k] => {
                let reason = format_args!("has shape [1, {k}], as for columns, but needs [{n}, 1]");
                return Err(invalid("scale", reason));
            }
            None => (Scheme::FP8, 1),
        };
        let shape = [n.div_ceil(height), if block.is_some() { scheme.groups(k) } else { 1 }];
        let dtypes = [Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::F8E8m0];
        let bytes = scale.check("scale", &dtypes, &shape)?;
        let kind = scale.dtype.as_float().unwrap_or(ScaleType::Power);
        let scales = Numbers::Blocks { bytes, kind, groups: shape[1], rows: height };
        Self::assemble(scheme, [n, k], codes, ("scale", scales), None)
    }

    /// NVFP4. A weight is `code · (scale · factor)`, and a code of −0 reads as +0.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `weight` | u8 | N × K/2 | E2M1 floats. The low nibble comes first |
    /// | `weight_scale` | E4M3, or its bytes as u8 | N × K/16 | Not negative |
    ///
    /// `factor` is ModelOpt's `weight_scale_2`, or one over compressed-tensors' `weight_global_scale`.
    /// Divide in f64, and the scales have the bits that compressed-tensors gives them.
    pub fn nvfp4(weight: Tensor<'a>, weight_scale: Tensor<'a>, factor: f64) -> Result<Self> {
        if !(0.0..=f64::from(LARGEST_SCALE / e4m3::LARGEST)).contains(&factor) {
            return Err(invalid(
                "factor",
                format_args!("is {factor:?}, but must be from 0 to 2⁹⁶/448"),
            ));
        }
        let mut layer =
            Self::fp4(16, ("weight", weight), ("weight_scale", weight_scale), Dtype::F8E4m3)?;
        if let Some(place) = weight_scale.bytes.iter().position(|&byte| byte > 0x80) {
            return Err(invalid("weight_scale", format_args!("is negative at {place}")));
        }
        layer.parts.factor = Some(e4m3::Factor::new(factor / 2.0));
        Ok(layer)
    }

    /// MXFP4, as gpt-oss and compressed-tensors store it. A weight is `code · 2^(scale − 127)`, and a
    /// code of −0 reads as +0.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `blocks` | u8 | N × K/32 × 16, or N × K/2 | E2M1 floats. The low nibble comes first |
    /// | `scales` | E8M0, or its bytes as u8 | N × K/32 | |
    pub fn mxfp4(blocks: Tensor<'a>, scales: Tensor<'a>) -> Result<Self> {
        let blocks = match *blocks.shape() {
            [n, groups, 16] => {
                Tensor::new(blocks.dtype, &[n, groups.saturating_mul(16)], blocks.bytes)
            }
            _ => blocks,
        };
        Self::fp4(32, ("blocks", blocks), ("scales", scales), Dtype::F8E8m0)
    }

    fn fp4(
        group_size: usize,
        (codes_name, codes): (&'static str, Tensor<'a>),
        (scales_name, scales): (&'static str, Tensor<'a>),
        scale_type: Dtype,
    ) -> Result<Self> {
        let (scheme, [n, row_bytes]) = (Scheme::fp4(group_size), codes.matrix_shape(codes_name)?);
        let k = row_bytes.checked_mul(2).ok_or(Error::TooLarge { rows: n, cols: row_bytes })?;
        let codes = rows(codes.check(codes_name, &[Dtype::U8], &[n, row_bytes])?, 4, row_bytes);
        let bytes = scales.check(scales_name, &[scale_type, Dtype::U8], &[n, scheme.groups(k)])?;
        let kind = if scale_type == Dtype::F8E4m3 { ScaleType::E4m3 } else { ScaleType::Power };
        let scales = Numbers::Floats { bytes, kind, down: scheme.groups(k), across: 1 };
        Self::assemble(scheme, [n, k], codes, (scales_name, scales), None)
    }
}
