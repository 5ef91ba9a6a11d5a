//! Where AWQ, compressed-tensors, MLX and ONNX put integer codes, scales and zero points.

use super::layer::{LARGEST_SCALE, check_range, codes_in, floats_by_group, floats_by_row, rows};
use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::Codes;
use crate::quant::grouped::{Grid, Numbers, Packing, Words};
use crate::{Error, Result};

const NIBBLES_OR_BYTES: &[Codes] = &[Codes::Nibbles, Codes::Bytes];

impl<'a> Layer<'a> {
    /// AWQ whose `version` is `gemm`, in 4 bits.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `qweight` | i32 | K × N/8 | Rows 0, 2, 4, 6, 1, 3, 5, 7 of W from the lowest nibble |
    /// | `scales` | float | G × N | |
    /// | `qzeros` | i32 | G × N/8 | In the same order |
    pub fn awq(
        scheme: Scheme,
        qweight: Tensor<'a>,
        scales: Tensor<'a>,
        qzeros: Tensor<'a>,
    ) -> Result<Self> {
        scheme.require(&[Codes::Nibbles], "AWQ")?;
        let [k, across] = qweight.matrix_shape("qweight")?;
        let n = across.checked_mul(8).ok_or(Error::TooLarge { rows: k, cols: across })?;
        let grid = |bytes| Grid::new(bytes, 4, Packing::EvenRowsFirst(Words { down: 1, across }));

        let codes = grid(qweight.check("qweight", &[Dtype::I32], &[k, across])?);
        let scales = floats_by_group("scales", scales, n, scheme.groups(k))?;
        let zeros = grid(qzeros.check("qzeros", &[Dtype::I32], &[scheme.groups(k), across])?);
        Self::assemble(scheme, [n, k], codes, scales, Some(("qzeros", Numbers::Integers(zeros))))
    }

    /// AWQ whose `version` is `gemv`, in 4 bits. Each row's groups are padded to fill Z words.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `qweight` | i32 | N × K/8 | Lowest bits first |
    /// | `scales` | float | N × 8·Z | |
    /// | `qzeros` | i32 | N × Z | Lowest bits first |
    pub fn awq_gemv(
        scheme: Scheme,
        qweight: Tensor<'a>,
        scales: Tensor<'a>,
        qzeros: Tensor<'a>,
    ) -> Result<Self> {
        scheme.require(&[Codes::Nibbles], "AWQ")?;
        let [n, words] = qweight.matrix_shape("qweight")?;
        let k = words.checked_mul(8).ok_or(Error::TooLarge { rows: n, cols: words })?;
        // AutoAWQ pads the words of smaller groups to a multiple of so many.
        let unit = scheme.group_size().map_or(1, |size| 128_usize.div_ceil(size));
        let zero_words = scheme.groups(k).div_ceil(8).next_multiple_of(unit);

        let codes = rows(qweight.check("qweight", &[Dtype::I32], &[n, words])?, 4, k / 2);
        let scales = floats_by_row("scales", scales, n, 8 * zero_words)?;
        let zeros = qzeros.check("qzeros", &[Dtype::I32], &[n, zero_words])?;
        let zeros = Numbers::Integers(rows(zeros, 4, 4 * zero_words));
        Self::assemble(scheme, [n, k], codes, scales, Some(("qzeros", zeros)))
    }

    /// compressed-tensors' `pack-quantized`, in 4 or 8 bits. `weight_shape` holds N and K.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `weight_packed` | i32 | N × ⌈K/W⌉ | Signed codes plus 8 or 128, lowest bits first |
    /// | `weight_scale` | float | N × G | |
    /// | `weight_zero_point` | i32 | ⌈N/W⌉ × G | The same, if asymmetric |
    /// | `weight_g_idx` | i32 | K | Pass it whenever the checkpoint has it. All −1 means none |
    ///
    /// In 8 bits, the unpacked `int-quantized` format is the layout of [`new`](Self::new).
    pub fn compressed_tensors(
        scheme: Scheme,
        n: usize,
        k: usize,
        weight_packed: Tensor<'a>,
        weight_scale: Tensor<'a>,
        weight_zero_point: Option<Tensor<'a>>,
        weight_g_idx: Option<Tensor<'a>>,
    ) -> Result<Self> {
        const ZEROS: &str = "weight_zero_point";
        scheme.require(NIBBLES_OR_BYTES, "compressed-tensors")?;
        let (words, groups) = (scheme.words(k), scheme.groups(k));

        let codes = weight_packed.check("weight_packed", &[Dtype::I32], &[n, words])?;
        let codes = rows(codes, scheme.bits(), words.saturating_mul(4));
        let scales = floats_by_row("weight_scale", weight_scale, n, groups)?;
        let zeros = weight_zero_point.map(|zeros| {
            let bytes = zeros.check(ZEROS, &[Dtype::I32], &[scheme.words(n), groups])?;
            let packing = Packing::RowWords(Words { down: groups, across: 1 });
            Ok((ZEROS, Numbers::Integers(Grid::new(bytes, scheme.bits(), packing))))
        });
        let layer = Self::assemble(scheme, [n, k], codes, scales, zeros.transpose()?)?;
        let Some(g_idx) = weight_g_idx else { return Ok(layer) };
        let is_unset = g_idx.check("weight_g_idx", &[Dtype::I32], &[k])?.iter().all(|&b| b == 0xff);
        if is_unset { Ok(layer) } else { layer.with_g_idx(g_idx) }
    }

    /// MLX's `affine` mode, in any width. A weight is `code · scale + bias`, rounded once.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `weight` | i32, for MLX's u32 | N × K/W | Lowest bits first |
    /// | `scales` | float | N × G | |
    /// | `biases` | float | N × G | Within ±2⁹⁶. They are not the `bias` that is added to Y |
    pub fn mlx(
        scheme: Scheme,
        weight: Tensor<'a>,
        scales: Tensor<'a>,
        biases: Tensor<'a>,
    ) -> Result<Self> {
        scheme.require(Scheme::INTEGERS, "MLX")?;
        let [n, words] = weight.matrix_shape("weight")?;
        let k = codes_in("weight", scheme, words, n)?;
        let codes =
            rows(weight.check("weight", &[Dtype::I32], &[n, words])?, scheme.bits(), 4 * words);
        let scales = floats_by_row("scales", scales, n, scheme.groups(k))?;
        Self::assemble(scheme, [n, k], codes, scales, None)?.with_biases(biases)
    }

    pub(super) fn with_biases(mut self, biases: Tensor<'a>) -> Result<Self> {
        let shape @ [n, groups] = [self.n(), self.parts.groups()];
        let biases = floats_by_row("biases", biases, n, groups)?;
        check_range(biases, shape, LARGEST_SCALE)?;
        (self.parts.zeros, self.parts.has_biases) = (Some(biases.1), true);
        Ok(self)
    }

    /// The inputs of ONNX Runtime's `MatMulNBits`, in 4 or 8 bits. `block_size` is the group size.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `b` | u8 | N × G × ⌈`block_size`/B⌉ | The low nibble comes first |
    /// | `scales` | float | N × G | |
    /// | `zero_points` | u8, or float | N × ⌈G/B⌉, or N × G | Packed like `b`, or one to an element |
    ///
    /// If the node has a `g_idx`, pass it to [`with_g_idx`](Self::with_g_idx). Its `bias` goes to
    /// [`MatmulOptions`](crate::MatmulOptions).
    pub fn matmul_nbits(
        scheme: Scheme,
        n: usize,
        k: usize,
        b: Tensor<'a>,
        scales: Tensor<'a>,
        zero_points: Option<Tensor<'a>>,
    ) -> Result<Self> {
        scheme.require(NIBBLES_OR_BYTES, "MatMulNBits")?;
        let (groups, group_len) = (scheme.groups(k), scheme.group_len(k));
        if groups > 1 && !group_len.is_multiple_of(8 / scheme.bits()) {
            return Err(scheme.unsupported_by("MatMulNBits"));
        }
        let group_bytes = scheme.bytes(group_len);

        let codes = b.check("B", &[Dtype::U8], &[n, groups, group_bytes])?;
        let codes = rows(codes, scheme.bits(), groups.saturating_mul(group_bytes));
        let scales = floats_by_row("scales", scales, n, groups)?;
        let zeros = zero_points.map(|zeros| {
            if zeros.dtype.as_float().is_some() {
                return floats_by_row("zero_points", zeros, n, groups);
            }
            let row_bytes = scheme.bytes(groups);
            let bytes = zeros.check("zero_points", &[Dtype::U8], &[n, row_bytes])?;
            Ok(("zero_points", Numbers::Integers(rows(bytes, scheme.bits(), row_bytes))))
        });
        Self::assemble(scheme, [n, k], codes, scales, zeros.transpose()?)
    }
}
