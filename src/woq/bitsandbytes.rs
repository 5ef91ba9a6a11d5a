//! bitsandbytes' 4-bit tables. It cuts the flattened matrix into blocks, so one may span two rows.

use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::UNIT_LEN;
use crate::quant::grouped::{Grid, Nested, Numbers, Packing};
use crate::types::error::{check_length, invalid, unsupported};
use crate::{Error, Result};

/// What decodes `absmax` in a bitsandbytes checkpoint with double quantization.
#[derive(Clone, Copy, Debug)]
pub struct NestedAbsmax<'a> {
    absmax: Tensor<'a>,
    quant_map: Tensor<'a>,
    block_size: usize,
    offset: f32,
}

impl<'a> NestedAbsmax<'a> {
    /// Takes the f32 tensors `nested_absmax` and `nested_quant_map`, and the `nested_blocksize`
    /// and `nested_offset` of the layer's `quant_state`.
    pub fn new(absmax: Tensor<'a>, quant_map: Tensor<'a>, block_size: usize, offset: f32) -> Self {
        Self { absmax, quant_map, block_size, offset }
    }

    fn check(self, blocks: usize) -> Result<Nested<'a>> {
        let Self { block_size: block, offset, .. } = self;
        if block == 0 {
            return Err(invalid("nested_blocksize", format_args!("is 0, but must be at least 1")));
        }
        let scales =
            self.absmax.check("nested_absmax", &[Dtype::F32], &[blocks.div_ceil(block)])?;
        let table = self.quant_map.check("nested_quant_map", &[Dtype::F32], &[256])?;
        Ok(Nested { table, scales, block, offset })
    }
}

impl<'a> Layer<'a> {
    /// bitsandbytes' NF4 or FP4. The layer's `quant_state` holds N, K and the `blocksize`. It is
    /// JSON in the bytes of the tensor `weight.quant_state.bitsandbytes__nf4` or `__fp4`.
    ///
    /// If blocks span rows, the layer's own groups are the greatest common divisor of K and
    /// `block_size`, which must be 16 or more.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `weight` | any | ⌈N·K/2⌉ bytes | The high nibble comes first |
    /// | `absmax` | f32, or u8 if `nested` | ⌈N·K/`block_size`⌉ | |
    /// | `quant_map` | f32 | 16 | The table |
    pub fn bitsandbytes(
        n: usize,
        k: usize,
        block_size: usize,
        weight: Tensor<'a>,
        absmax: Tensor<'a>,
        quant_map: Tensor<'a>,
        nested: Option<NestedAbsmax<'a>>,
    ) -> Result<Self> {
        let table = quant_map.check("quant_map", &[Dtype::F32], &[16])?.as_chunks().0;
        let table = std::array::from_fn(|code| f32::from_le_bytes(table[code]));
        let scheme = Scheme::named_table("quant_map", table)?.with_group_size(block_size)?;
        let count = n.checked_mul(k).ok_or(Error::TooLarge { rows: n, cols: k })?;
        let group_size = greatest_common_divisor(k, block_size);
        let scheme = scheme.with_group_size(group_size).map_err(|_| {
            let shared = format_args!("shares only a factor of {group_size} with K, {k}");
            unsupported("block_size", format_args!("is {block_size}, and {shared}, not {UNIT_LEN}"))
        })?;

        // Training frameworks store the bytes under a float type, so that they can shard them.
        check_length("weight", count.div_ceil(2), weight.bytes.len())?;
        let codes =
            Grid::new(weight.bytes, 4, Packing::RowsHighFirst { stride: k.saturating_mul(4) });
        let blocks = count.div_ceil(block_size);
        let dtype = if nested.is_some() { Dtype::U8 } else { Dtype::F32 };
        let scales = Numbers::Flat {
            values: absmax.check("absmax", &[dtype], &[blocks])?,
            nested: nested.map(|nested| nested.check(blocks)).transpose()?,
            groups: scheme.groups(k),
            shared: block_size / group_size,
        };
        Self::assemble(scheme, [n, k], codes, ("absmax", scales), None)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
