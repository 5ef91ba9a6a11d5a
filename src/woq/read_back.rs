//! From packed group-wise weights to tensors in one plain layout, and back.

use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::{Codes, Field, PANEL_COLUMNS, ScaleType, Shift, Source, exponent_of};
use crate::types::error::{invalid, unsupported};
use crate::types::memory::{check_room, try_filled};
use crate::{Result, Weights, host};

/// One of the tensors of [`Weights::read_woq`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedTensor {
    /// What it is to the weights.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: Dtype,
    /// Its rows and columns.
    pub shape: [usize; 2],
    /// Its elements, row after row.
    pub bytes: Vec<u8>,
}

impl NamedTensor {
    fn zeros(name: &'static str, dtype: Dtype, shape: [usize; 2]) -> Result<Self> {
        Ok(Self { name, dtype, shape, bytes: try_filled(shape[0] * shape[1] * dtype.bytes(), 0)? })
    }

    fn set(&mut self, row: usize, column: usize, value: &[u8]) {
        self.bytes[(row * self.shape[1] + column) * value.len()..][..value.len()]
            .copy_from_slice(value);
    }

    /// `field` has this tensor's type, or is bf16.
    fn set_from(&mut self, row: usize, group: usize, field: Field<'_>) {
        let lane = row % PANEL_COLUMNS;
        match field {
            Field::Absent => {}
            Field::U8(bytes) | Field::E4m3(bytes, _) => self.set(row, group, &[bytes[lane]]),
            Field::F16(halves) => self.set(row, group, &halves[lane].to_le_bytes()),
            Field::Bf16(powers) if self.dtype == Dtype::U8 => {
                self.set(row, group, &[exponent_of(powers[lane].to_bits())])
            }
            Field::Bf16(halves) => self.set(row, group, &f32::from(halves[lane]).to_le_bytes()),
            Field::F32(floats) => self.set(row, group, &floats[lane].to_le_bytes()),
        }
    }
}

impl Weights<'_> {
    /// The inverse of [`from_woq`](Self::from_woq): tensors that have the same weights, whatever
    /// layout they came in. So an engine that must be able to save a model needs no copy of them.
    /// [`Layer::from_named`] takes them back.
    ///
    /// | Name | Type | Shape | Present |
    /// |---|---|---|---|
    /// | `codes` | u8 | As in [`Layer::new`] | Always |
    /// | `scales` | f16 or f32, or the bytes of FP4's | N × G | Always |
    /// | `zero_points` | u8 or f32 | N × G | Unless all are the middle code |
    /// | `biases` | As `scales` | N × G | In their place, from [`Layer::mlx`] |
    /// | `g_idx` | i32 | 1 × K | Unless groups are runs of columns |
    /// | `table` | f32 | 1 × 16 | For tables |
    /// | `factor` | f32 | 1 × 2 | For NVFP4. It is their sum |
    ///
    /// # Errors
    ///
    /// If the weights are blocks, or a shard of K of scattered groups, or if memory runs out.
    pub fn read_woq(&self) -> Result<Vec<NamedTensor>> {
        let (description, panels) = (&self.description, self.panels());
        let (n, k, layout) = (self.n(), self.k(), panels.layout);
        let Source::Scheme(scheme) = description.source else {
            return Err(unsupported("weights", format_args!("are blocks, not groups")));
        };
        let groups = scheme.groups(k);
        let group_of = |block: usize| match &description.groups[..] {
            [] => block * layout.block_len / scheme.group_len(k),
            listed => listed[block] - listed[0],
        };
        if panels.blocks > 0 && group_of(panels.blocks - 1) + 1 != groups {
            return Err(unsupported("weights", format_args!("are a shard of scattered groups")));
        }
        let scale_type = match (layout.scale, scheme.codes.are_levels()) {
            (_, true) => Dtype::U8,
            (ScaleType::F16, _) => Dtype::F16,
            _ => Dtype::F32,
        };
        let by_group = |name, dtype| NamedTensor::zeros(name, dtype, [n, groups]);
        let mut codes = NamedTensor::zeros("codes", Dtype::U8, [n, scheme.bytes(k)])?;
        let mut scales = by_group("scales", scale_type)?;
        let mut shifts = match layout.shift {
            // Packed two-bit codes count from 1, and a layer's from 2.
            Shift::None if scheme.codes != Codes::TwoBits => None,
            Shift::Bias => Some(by_group("biases", scale_type)?),
            Shift::FloatZero => Some(by_group("zero_points", Dtype::F32)?),
            _ => Some(by_group("zero_points", Dtype::U8)?),
        };
        shifts.iter_mut().for_each(|shifts| shifts.bytes.fill(1));
        let mut g_idx = NamedTensor::zeros("g_idx", Dtype::I32, [1, k])?;
        let code_of = |integer: u16| match layout.codes.are_levels() {
            true => layout.levels.iter().take_while(|&&level| u16::from(level) != integer).count()
                as u16,
            false => integer,
        };
        for row in 0..if k == 0 { 0 } else { n } {
            let out = &mut codes.bytes[row * codes.shape[1]..][..codes.shape[1]];
            for block in 0..panels.blocks {
                let (stored, group) = (panels.read(row, block), group_of(block));
                for (column, &integer) in panels.sources(block).zip(&stored.codes) {
                    let Some(bit) = column.map(|column| column * scheme.bits()) else { continue };
                    let bits = (code_of(integer) << (bit % 8)).to_le_bytes();
                    out[bit / 8..].iter_mut().zip(bits).for_each(|(byte, bits)| *byte |= bits);
                }
                // Packing clears the scale of a block of zeros, which its group may still need.
                let header = layout.place(block).of(panels.panel(row / PANEL_COLUMNS)).header;
                let is_first = block == 0 || group_of(block - 1) != group;
                if is_first || stored.scale != 0.0 {
                    scales.set_from(row, group, header.scales(layout));
                }
                shifts
                    .iter_mut()
                    .for_each(|shifts| shifts.set_from(row, group, header.shifts(layout)));
            }
        }
        let mut is_scattered = false;
        for block in 0..panels.blocks {
            for column in panels.sources(block).flatten() {
                is_scattered |= group_of(block) != column / scheme.group_len(k);
                g_idx.set(0, column, &(group_of(block) as i32).to_le_bytes());
            }
        }
        check_room(host::SMALL_ALLOCATIONS)?;
        let floats = |name, values: &[f32]| {
            let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            NamedTensor { name, dtype: Dtype::F32, shape: [1, values.len()], bytes }
        };
        let table = (scheme.codes == Codes::Indices).then(|| floats("table", &scheme.table));
        let is_nvfp4 = scheme == Scheme::fp4(16);
        let factor =
            is_nvfp4.then(|| floats("factor", &layout.factor.terms().map(|half| 2.0 * half)));
        let all = [Some(codes), Some(scales), shifts, is_scattered.then_some(g_idx), table, factor];
        Ok(all.into_iter().flatten().collect())
    }
}

impl<'a> Layer<'a> {
    /// The N × K weights that [`Weights::read_woq`] has given. `scheme` is as their [`Scheme`] prints,
    /// and `find` gives the tensor of each name, if there is one.
    ///
    /// # Errors
    ///
    /// If the scheme is unknown, a tensor is missing, or as any constructor.
    pub fn from_named(
        scheme: &str,
        [n, k]: [usize; 2],
        find: impl Fn(&str) -> Option<Tensor<'a>>,
    ) -> Result<Self> {
        let need = |name| find(name).ok_or_else(|| invalid(name, format_args!("is missing")));
        let (codes, scales) = (need("codes")?, need("scales")?);
        let (kind, size) =
            scheme.split_once("-g").map_or((scheme, None), |(kind, size)| (kind, Some(size)));
        let unknown = || invalid("scheme", format_args!("is {scheme:?}, which is unknown"));
        let size: Option<usize> = size.map(str::parse).transpose().map_err(|_| unknown())?;
        let grouped = |scheme: Scheme| size.map_or(Ok(scheme), |size| scheme.with_group_size(size));
        let plain = |scheme| Self::new(grouped(scheme)?, n, k, codes, scales, find("zero_points"));
        let layer = match (kind, size) {
            ("fp4", Some(16)) => {
                let terms: [f32; 2] = floats("factor", need("factor")?)?;
                Self::nvfp4(codes, scales, terms.map(f64::from).iter().sum())
            }
            ("fp4", Some(32)) => Self::mxfp4(codes, scales),
            ("fp8", _) => plain(Scheme::FP8),
            ("nf4" | "table", _) => plain(Scheme::table(floats("table", need("table")?)?)?),
            _ => {
                let bits = kind.strip_prefix("int").and_then(|bits| bits.parse().ok());
                let scheme = Scheme::int(bits.ok_or_else(unknown)?)?;
                find("biases")
                    .map_or_else(|| plain(scheme), |biases| plain(scheme)?.with_biases(biases))
            }
        }?;
        find("g_idx").map_or(Ok(layer), |g_idx| layer.with_g_idx(g_idx))
    }
}

fn floats<const LEN: usize>(name: &'static str, tensor: Tensor<'_>) -> Result<[f32; LEN]> {
    let words = tensor.check(name, &[Dtype::F32], &[LEN])?.as_chunks().0;
    Ok(std::array::from_fn(|index| f32::from_le_bytes(words[index])))
}
