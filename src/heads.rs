//! Making [`Heads`], and writing rows into a cache.

use crate::types::Input;
use crate::types::element::Floats;
use crate::types::error::{check_length, unsupported};
use crate::{Element, Error, Format, Gemm, Heads, MatRef, Result, in_default_float_mode};

impl<'a> Heads<'a> {
    /// The formats that heads may have.
    pub const FORMATS: &'static [Format] = &[
        Format::F32,
        Format::F16,
        Format::Bf16,
        Format::Q8_0,
        Format::Q4_0,
        Format::Q4_1,
        Format::Q5_0,
        Format::Q5_1,
        Format::Iq4Nl,
    ];

    /// Views `data` as rows that follow each other. `shape` is `[sequences, tokens, heads, size]`.
    ///
    /// # Errors
    ///
    /// If `data` does not have exactly that many elements.
    pub fn new<T: Element>(data: &'a [T], shape: [usize; 4]) -> Result<Self> {
        check_length("data", product(shape)?, data.len())?;
        let (format, bytes) = as_blocks(T::erase(data));
        Self::from_blocks(format, bytes, shape)
    }

    /// Like [`new`](Self::new), with sequences, tokens and heads that start so many elements apart.
    ///
    /// # Errors
    ///
    /// If `data` ends before the last row does.
    pub fn with_strides<T: Element>(
        data: &'a [T],
        shape: [usize; 4],
        strides: [usize; 3],
    ) -> Result<Self> {
        check_extent("data", shape, strides, shape[3], data.len())?;
        let (format, bytes) = as_blocks(T::erase(data));
        let strides = strides.map(|stride| stride.saturating_mul(size_of::<T>()));
        Self::from_blocks_with_strides(format, bytes, shape, strides)
    }

    /// Like [`new`](Self::new), for rows in one of the [`FORMATS`](Self::FORMATS), at any alignment.
    ///
    /// # Errors
    ///
    /// If the format is another, a row is not a whole number of its blocks, or `blocks` has the wrong
    /// length.
    pub fn from_blocks(format: Format, blocks: &'a [u8], shape: [usize; 4]) -> Result<Self> {
        let ([sequences, tokens, heads, size], row_bytes) = (shape, format.byte_len(1, shape[3])?);
        check_length("blocks", product([sequences, tokens, heads, row_bytes])?, blocks.len())?;
        // They can overflow only if there are no rows.
        let token_bytes = heads.wrapping_mul(row_bytes);
        let strides = [tokens.wrapping_mul(token_bytes), token_bytes, row_bytes];
        Self::from_blocks_with_strides(format, blocks, [sequences, tokens, heads, size], strides)
    }

    /// Like [`from_blocks`](Self::from_blocks), with sequences, tokens and heads that start so many
    /// bytes apart.
    ///
    /// # Errors
    ///
    /// As [`from_blocks`](Self::from_blocks), except that `blocks` may be longer than its rows need.
    pub fn from_blocks_with_strides(
        format: Format,
        blocks: &'a [u8],
        shape: [usize; 4],
        strides: [usize; 3],
    ) -> Result<Self> {
        check_cache_format(format)?;
        let ([sequences, tokens, heads, size], row_bytes) = (shape, format.byte_len(1, shape[3])?);
        check_extent("blocks", shape, strides, row_bytes, blocks.len())?;
        // Empty rows all start at zero, so that any slice can hold them.
        let strides = if shape.contains(&0) { [0; 3] } else { strides };
        Ok(Self { format, bytes: blocks, sequences, tokens, heads, size, row_bytes, strides })
    }
}

impl Gemm {
    /// Rounds new keys or values to `format`, and writes their rows one after another to `blocks`, which
    /// is their place in a cache. The bytes are those of [`Format::quantize`]. It allocates nothing.
    ///
    /// # Errors
    ///
    /// If the format is not among [`Heads::FORMATS`], `blocks` has the wrong length, or
    /// [`Format::quantize`] would fail. `blocks` is then unchanged.
    pub fn write_cache<T: Element>(
        &self,
        rows: MatRef<'_, T>,
        format: Format,
        blocks: &mut [u8],
    ) -> Result<()> {
        self.write_erased(rows.erase(), format, blocks)
    }

    fn write_erased(&self, rows: Input<'_>, format: Format, blocks: &mut [u8]) -> Result<()> {
        check_cache_format(format)?;
        check_length("blocks", format.byte_len(rows.shape.rows, rows.shape.cols)?, blocks.len())?;
        let selector = self.head_call(None)?.selector;
        in_default_float_mode(|| {
            if blocks.is_empty()
                || (selector.select_attention(true, Format::F32).write_cache)(
                    selector.cpu(),
                    format,
                    rows,
                    blocks,
                )
            {
                return Ok(());
            }
            // A first pass into a spare block finds any error.
            let (codec, quantize, mut spare) = (format.codec(), format.quantizer()?, [0; 64]);
            for row in 0..rows.shape.rows {
                for col in (0..rows.shape.cols).step_by(codec.block_len) {
                    quantize(
                        rows.row(row).slice(col, codec.block_len),
                        &mut spare[..codec.block_bytes],
                    )
                    .map_err(|_| Error::Unrepresentable { row, col })?;
                }
            }
            format.quantize_into(rows, blocks)
        })
    }
}

fn check_cache_format(format: Format) -> Result<()> {
    if Heads::FORMATS.contains(&format) {
        return Ok(());
    }
    Err(unsupported("format", format_args!("is {format}, which is no format of a cache")))
}

fn as_blocks(floats: Floats<'_>) -> (Format, &[u8]) {
    match floats {
        Floats::F32(values) => (Format::F32, bytemuck::must_cast_slice(values)),
        Floats::F16(values) => (Format::F16, bytemuck::must_cast_slice(values)),
        Floats::Bf16(values) => (Format::Bf16, bytemuck::must_cast_slice(values)),
    }
}

fn product(shape: [usize; 4]) -> Result<usize> {
    let product = if shape.contains(&0) {
        Some(0)
    } else {
        shape.into_iter().try_fold(1, usize::checked_mul)
    };
    // Kernels count a few keys past the last.
    product
        .filter(|&product| product <= isize::MAX as usize)
        .ok_or(Error::TooLarge { rows: shape[1], cols: shape[3] })
}

/// Checks that the last row ends within `actual`.
fn check_extent(
    argument: &'static str,
    shape: [usize; 4],
    strides: [usize; 3],
    row: usize,
    actual: usize,
) -> Result<()> {
    if product(shape)? == 0 {
        return Ok(());
    }
    let add = |end: usize, (count, stride): (usize, usize)| {
        end.checked_add((count - 1).checked_mul(stride)?)
    };
    let expected = shape.into_iter().zip(strides).try_fold(row, add);
    let expected = expected.ok_or(Error::TooLarge { rows: shape[1], cols: strides[1] })?;
    if actual < expected { Err(Error::Length { argument, expected, actual }) } else { Ok(()) }
}
