//! ggml's blocks have no room for the factor of a whole matrix, so a file keeps that in another tensor.

use qgemm::Format;
use qgemm::woq::{Dtype, Layer, Tensor};

use crate::converted::{Converted, Role};
use crate::{Error, ErrorKind, Result};

/// NVFP4's four scales, then eight bytes for each: 16 codes, of which the low nibbles have the first half.
const BLOCK_BYTES: usize = 36;

/// N × K `blocks` and their `factor`, as the checkpoint had them from which they were converted.
pub fn scaled<'a>(
    format: Format,
    blocks: &'a [u8],
    shape: [usize; 2],
    factor: f32,
    converted: &'a Converted,
) -> Result<Layer<'a>> {
    match format {
        Format::Nvfp4 => scaled_nvfp4(blocks, shape, factor, converted),
        Format::F8E4m3 => {
            let scale = converted.floats(Role::Scales, &[factor])?;
            let codes = Tensor::new(Dtype::U8, &shape, blocks);
            Ok(Layer::fp8(codes, Tensor::new(Dtype::F32, &[1], scale), None)?)
        }
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format_args!(
                "{format} cannot hold the factor in its tensor `scale`: see `split_factor`"
            ),
        )),
    }
}

fn scaled_nvfp4<'a>(
    blocks: &[u8],
    [n, k]: [usize; 2],
    factor: f32,
    converted: &'a Converted,
) -> Result<Layer<'a>> {
    let blocks = blocks.as_chunks::<BLOCK_BYTES>().0;
    let scales = converted.keep(Role::Scales, 4 * blocks.len(), |out| {
        // ggml reads this NaN as zero, and ignores the sign.
        let stored = blocks.iter().flat_map(|block| &block[..4]);
        out.iter_mut()
            .zip(stored)
            .for_each(|(out, &byte)| *out = if byte == 0x7f { 0 } else { byte & 0x7f });
        Ok(())
    })?;
    let codes = converted.keep(Role::Codes, 32 * blocks.len(), |out| {
        let groups = blocks.iter().flat_map(|block| block[4..].as_chunks::<8>().0);
        for (out, stored) in out.as_chunks_mut().0.iter_mut().zip(groups) {
            let code = |place: usize| stored[place % 8] >> (place / 8 * 4) & 0xf;
            *out = std::array::from_fn::<_, 8, _>(|byte| code(2 * byte) | code(2 * byte + 1) << 4);
        }
        Ok(())
    })?;
    let (codes, scales) =
        (Tensor::new(Dtype::U8, &[n, k / 2], codes), Tensor::new(Dtype::U8, &[n, k / 16], scales));
    Ok(Layer::nvfp4(codes, scales, factor.into())?)
}
