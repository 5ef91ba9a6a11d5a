//! Seeded test data, in buffers whose allocation may fail.

use anyhow::{Context, Result};
use fastrand::Rng;
use qgemm::woq::{Dtype, Layer, Quantizer, Tensor};
use qgemm::{Format, MatMut, MatRef};

use crate::kind::{Extras, Kind};
use crate::source::Source;

/// A matrix of zeros, or an error if there is no room for it.
pub fn zeros<T: Clone + Default>(rows: usize, cols: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let len = rows.checked_mul(cols).filter(|&len| values.try_reserve_exact(len).is_ok());
    values.resize(len.with_context(|| format!("cannot allocate {rows} × {cols}"))?, T::default());
    Ok(values)
}

/// A matrix of bell-shaped values with a standard deviation of one.
pub fn floats(rows: usize, cols: usize, seed: u64) -> Result<Vec<f32>> {
    let mut rng = Rng::with_seed(seed);
    let mut values = zeros(rows, cols)?;
    values.fill_with(|| 2.0 * (rng.f32() + rng.f32() + rng.f32()) - 3.0);
    Ok(values)
}

/// Random bytes, drawn again for each block until its weights are about as large as [`floats`].
fn random_blocks(format: Format, n: usize, k: usize) -> Result<Vec<u8>> {
    let (mut rng, len) = (Rng::with_seed(1), format.block_len());
    let (mut blocks, mut values) = (zeros(n, format.byte_len(1, k)?)?, zeros(1, len)?);
    for block in blocks.chunks_mut(format.byte_len(1, len)?) {
        values.fill(0.0);
        while !(1.0..8.0)
            .contains(&values.iter().fold(0.0, |most: f32, value: &f32| most.max(value.abs())))
        {
            rng.fill(block);
            format.dequantize(block, MatMut::new(&mut values, 1, len)?)?;
        }
    }
    Ok(blocks)
}

/// N × K random weights. Rows repeat, which keeps large matrices quick to make.
#[derive(Clone)]
pub struct Sample {
    kind: Kind,
    n: usize,
    k: usize,
    /// Blocks, or codes in the plain group-wise layout.
    pub codes: Vec<u8>,
    /// This and the rest are empty if the kind has none.
    pub scales: Vec<u8>,
    /// One byte each.
    pub zero_points: Vec<u8>,
    g_idx: Vec<u8>,
}

impl Sample {
    /// N must not be zero.
    pub fn new(kind: Kind, n: usize, k: usize) -> Result<Self> {
        // A prime, so that no two panels or tasks see the same rows.
        const DISTINCT_ROWS: usize = 509;
        let rows = n.min(DISTINCT_ROWS);
        let values = floats(rows, k, 1)?;
        let values = MatRef::new(&values, rows, k)?;
        let repeat = |distinct: &[u8]| -> Result<Vec<u8>> {
            let mut all = zeros(n, distinct.len() / rows)?;
            for chunk in all.chunks_mut(distinct.len().max(1)) {
                chunk.copy_from_slice(&distinct[..chunk.len()]);
            }
            Ok(all)
        };
        let [codes, scales, zero_points, g_idx] = match kind {
            Kind::Blocks(format) if !format.can_quantize() => {
                [repeat(&random_blocks(format, rows, k)?)?, vec![], vec![], vec![]]
            }
            Kind::Blocks(format) => [repeat(&format.quantize(values)?)?, vec![], vec![], vec![]],
            Kind::Groups(scheme, extras) => {
                let quantized = Quantizer::new(scheme)
                    .asymmetric(extras.asymmetric)
                    .scale_type(scale_type(extras).0)
                    .quantize(values)?;
                let group =
                    |column| ((column / scheme.group_size().unwrap_or(k)) as i32).to_le_bytes();
                let mut g_idx: Vec<_> = (0..k).filter(|_| extras.act_order).map(group).collect();
                Rng::with_seed(3).shuffle(&mut g_idx);
                let zero_points = repeat(quantized.zero_points().unwrap_or_default())?;
                [
                    repeat(quantized.codes())?,
                    repeat(quantized.scales())?,
                    zero_points,
                    g_idx.concat(),
                ]
            }
        };
        Ok(Self { kind, n, k, codes, scales, zero_points, g_idx })
    }

    /// The view that packs.
    pub fn source(&self) -> Result<Source<'_>> {
        let Self { n, k, .. } = *self;
        let (scheme, extras) = match self.kind {
            Kind::Blocks(format) => return Ok(Source::from_blocks(format, &self.codes, n, k)),
            Kind::Groups(scheme, extras) => (scheme, extras),
        };
        let flat =
            |dtype, size: usize, bytes| Tensor::new(dtype, &[<[u8]>::len(bytes) / size], bytes);
        let (dtype, size) = scale_type(extras);
        let (codes, scales) = (flat(Dtype::U8, 1, &self.codes), flat(dtype, size, &self.scales));
        let zero_points = extras.asymmetric.then(|| flat(Dtype::U8, 1, &self.zero_points));
        let mut layer = Layer::new(scheme, n, k, codes, scales, zero_points)?;
        if extras.act_order {
            layer = layer.with_g_idx(flat(Dtype::I32, 4, &self.g_idx))?;
        }
        // Checkpoints pack their zero points as they do their codes.
        let zero_bytes = self.zero_points.len() * scheme.bits() / 8;
        let bytes = self.codes.len() + self.scales.len() + zero_bytes + self.g_idx.len();
        Ok(Source::from_layer(layer, extras, bytes))
    }
}

fn scale_type(extras: Extras) -> (Dtype, usize) {
    if extras.f32_scales { (Dtype::F32, 4) } else { (Dtype::F16, 2) }
}
