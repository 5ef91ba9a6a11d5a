//! From floats to group-wise weights.

use std::fmt;

use half::bf16;

use super::layer::{LARGEST_SCALE, check_k};
use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::grouped::GroupQuantizer;
use crate::types::error::invalid;
use crate::types::halves::narrow_f16;
use crate::types::memory::try_filled;
use crate::types::{Input, Shape};
use crate::{Element, Error, MatRef, Result};

/// Rounds each weight to its nearest code, with a scale that reaches its group's largest magnitude.
///
/// Symmetric integers give that value code 0, so a scale may be negative, and the other side of
/// the range is one step shorter.
///
/// It uses no calibration data, so a model loses more accuracy than with GPTQ or AWQ.
///
/// ```
/// use qgemm::woq::{Quantizer, Scheme};
/// use qgemm::{MatRef, PackedWeights};
///
/// let quantizer = Quantizer::new(Scheme::INT4.with_group_size(64)?).asymmetric(true);
/// let quantized = quantizer.quantize(MatRef::new(&[0.25_f32; 300], 3, 100)?)?;
/// let weights = PackedWeights::from_woq(&quantized.layer())?;
/// # Ok::<(), qgemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Quantizer {
    scheme: Scheme,
    is_asymmetric: bool,
    scale_type: Dtype,
}

/// Weights that own their tensors, in the layout of [`Layer::new`].
#[derive(Clone)]
pub struct Quantized {
    quantizer: Quantizer,
    n: usize,
    k: usize,
    codes: Vec<u8>,
    scales: Vec<u8>,
    zero_points: Vec<u8>,
}

impl Quantizer {
    /// Symmetric, with f16 scales.
    pub fn new(scheme: Scheme) -> Self {
        Self { scheme, is_asymmetric: false, scale_type: Dtype::F16 }
    }

    /// Whether each group of integer codes gets a zero point.
    pub fn asymmetric(self, is_asymmetric: bool) -> Self {
        Self { is_asymmetric, ..self }
    }

    /// Stores the scales as f16, bf16 or f32.
    pub fn scale_type(self, scale_type: Dtype) -> Self {
        Self { scale_type, ..self }
    }

    /// Quantizes an N × K matrix of weights.
    ///
    /// # Errors
    ///
    /// If a value is not finite or is too large for the scales' type, that type is not a float, the
    /// scheme is FP4, codes that are not integers are to be asymmetric, K does not fit in 32 bits, or memory runs out.
    pub fn quantize<T: Element>(&self, weights: MatRef<'_, T>) -> Result<Quantized> {
        self.quantize_erased(weights.erase())
    }

    fn quantize_erased(&self, weights: Input<'_>) -> Result<Quantized> {
        let (scheme, Shape { rows: n, cols: k, .. }) = (self.scheme, weights.shape);
        check_k(n, k)?;
        let quantizer = self.for_groups()?;
        let (groups, group_len) = (scheme.groups(k), scheme.group_len(k));
        // None of these is longer than the source, so their sizes do not overflow.
        let (row_bytes, scale_bytes) = (scheme.bytes(k), self.scale_type.bytes());
        let mut codes = try_filled(n * row_bytes, 0)?;
        let mut scales = try_filled(n * groups * scale_bytes, 0)?;
        let mut zero_points = try_filled(if self.is_asymmetric { n * groups } else { 0 }, 0)?;

        for (index, stored) in scales.chunks_exact_mut(scale_bytes).enumerate() {
            let (row, col) = (index / groups, index % groups * group_len);
            let (values, columns) = (weights.row(row), col..col + group_len.min(k - col));
            let fit = quantizer.fit(columns.clone().map(|column| values.get(column)));
            let fit = fit.filter(|(scale, _)| scale.abs() <= LARGEST_SCALE);
            let (scale, zero) = fit.ok_or(Error::Unrepresentable { row, col })?;
            for column in columns {
                let bit = column * scheme.bits();
                let code = u16::from(quantizer.code(values.get(column), scale, zero)) << (bit % 8);
                let bytes = codes[row * row_bytes + bit / 8..].iter_mut();
                bytes.zip(code.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
            }
            match self.scale_type {
                Dtype::F16 => stored.copy_from_slice(&narrow_f16(scale).to_le_bytes()),
                Dtype::Bf16 => stored.copy_from_slice(&bf16::from_f32(scale).to_le_bytes()),
                _ => stored.copy_from_slice(&scale.to_le_bytes()),
            }
            if self.is_asymmetric {
                zero_points[index] = zero;
            }
        }
        Ok(Quantized { quantizer: *self, n, k, codes, scales, zero_points })
    }

    fn for_groups(&self) -> Result<GroupQuantizer> {
        let Self { scheme, is_asymmetric, scale_type } = *self;
        if scheme.codes.are_levels() {
            return Err(scheme.unsupported_by("quantizing"));
        } else if is_asymmetric {
            scheme.require(Scheme::INTEGERS, "zero points")?;
        }
        let scale_type = scale_type.as_float().ok_or_else(|| {
            invalid("scale_type", format_args!("is {scale_type:?}, not one of {:?}", Dtype::FLOATS))
        })?;
        Ok(GroupQuantizer { kind: scheme.codes, table: scheme.table, is_asymmetric, scale_type })
    }
}

impl Quantized {
    /// The view that packs and dequantizes.
    pub fn layer(&self) -> Layer<'_> {
        let Self { quantizer: Quantizer { scheme, scale_type, .. }, n, k, .. } = *self;
        let by_group = |dtype, bytes| Tensor::new(dtype, &[n, scheme.groups(k)], bytes);
        let codes = Tensor::new(Dtype::U8, &[n, scheme.bytes(k)], &self.codes);
        let zero_points = self.zero_points().map(|bytes| by_group(Dtype::U8, bytes));
        Layer::new(scheme, n, k, codes, by_group(scale_type, &self.scales), zero_points)
            .expect("the quantizer keeps within every limit of a layer")
    }

    /// The bytes of `codes`.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// The bytes of `scales`, in the quantizer's type.
    pub fn scales(&self) -> &[u8] {
        &self.scales
    }

    /// The bytes of `zero_points`, if the quantizer was asymmetric.
    pub fn zero_points(&self) -> Option<&[u8]> {
        self.quantizer.is_asymmetric.then_some(&self.zero_points)
    }
}

impl fmt::Debug for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quantized")
            .field("quantizer", &self.quantizer)
            .field("n", &self.n)
            .field("k", &self.k)
            .finish_non_exhaustive()
    }
}
