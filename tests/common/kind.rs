//! Kinds of weights, and seeded weights of each kind that know their own values.

use std::fmt;
use std::sync::LazyLock;

use fastrand::Rng;
use qgemm::woq::{Dtype, Layer, Scheme, Tensor};
use qgemm::{Format, PackedWeights, Precision, bf16, f16};

use super::{anatomy, dequantize, each_block, is_dense, random_blocks};

/// The length of a short ggml block.
pub const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Blocks(Format),
    Groups(GroupKind),
}

#[derive(Clone, Copy, Debug)]
pub struct GroupKind {
    pub bits: usize,
    pub table: Option<[f32; 16]>,
    pub size: Option<usize>,
    pub scale: Dtype,
    /// `U8` for codes, `F32` for fractions.
    pub zeros: Option<Dtype>,
    pub is_shuffled: bool,
    /// Whether `zeros` are MLX's biases.
    pub has_biases: bool,
    pub is_fp8: bool,
}

pub const TABLE: [f32; 16] =
    [0.3, -7.9, 1e-3, 2.5, -1.1, 6.7, -0.0, 4.1, -3.3, 0.07, -5.2, 1.9, -0.6, 7.3, -2.4, 3.0];

pub const INT4: GroupKind = GroupKind {
    bits: 4,
    table: None,
    size: Some(32),
    scale: Dtype::F16,
    zeros: None,
    is_shuffled: false,
    has_biases: false,
    is_fp8: false,
};

impl Kind {
    /// Every format, and group-wise weights with every kind of code, header and block.
    pub fn all() -> Vec<Self> {
        use Dtype::{Bf16, F16, F32, U8};
        let int8 = GroupKind { bits: 8, ..INT4 };
        let table = GroupKind { table: Some(TABLE), ..INT4 };
        let mlx = |bits, size, scale| GroupKind {
            bits,
            size: Some(size),
            scale,
            zeros: Some(scale),
            has_biases: true,
            ..INT4
        };
        let groups = [
            GroupKind { bits: 2, ..INT4 },
            GroupKind { bits: 2, size: Some(128), zeros: Some(U8), is_shuffled: true, ..INT4 },
            GroupKind { bits: 3, size: Some(128), zeros: Some(U8), ..INT4 },
            mlx(4, 128, F32),
            mlx(5, 64, F16),
            mlx(6, 32, Bf16),
            mlx(8, 64, F16),
            GroupKind { size: Some(128), scale: F32, is_fp8: true, ..int8 },
            GroupKind { size: Some(128), ..INT4 },
            GroupKind { zeros: Some(U8), ..INT4 },
            GroupKind { size: Some(64), ..INT4 },
            GroupKind { size: Some(48), zeros: Some(U8), ..INT4 },
            GroupKind { size: Some(16), scale: Bf16, zeros: Some(U8), ..INT4 },
            GroupKind { size: Some(48), scale: F32, zeros: Some(F32), ..INT4 },
            GroupKind { size: Some(75), scale: F32, zeros: Some(U8), is_shuffled: true, ..INT4 },
            GroupKind { size: None, scale: Bf16, ..INT4 },
            GroupKind { size: Some(128), zeros: Some(U8), is_shuffled: true, ..INT4 },
            GroupKind { size: Some(128), scale: F32, zeros: Some(U8), ..int8 },
            GroupKind { size: Some(20), zeros: Some(F32), ..int8 },
            GroupKind { size: None, scale: Bf16, ..int8 },
            GroupKind { size: None, scale: F32, zeros: Some(U8), ..int8 },
            GroupKind { size: Some(128), ..int8 },
            GroupKind { size: Some(64), scale: Bf16, zeros: Some(U8), is_shuffled: true, ..int8 },
            GroupKind { size: Some(64), scale: F32, ..table },
            GroupKind { size: Some(17), is_shuffled: true, ..table },
        ];
        Format::ALL.iter().copied().map(Self::from).chain(groups.map(Self::from)).collect()
    }

    /// K must be a multiple of this.
    pub fn unit(self) -> usize {
        match self {
            Self::Blocks(format) => anatomy(format).len,
            Self::Groups(kind) if kind.has_biases => BLOCK,
            Self::Groups(_) => 1,
        }
    }

    /// The least K from `k` on that it allows.
    pub fn k(self, k: usize) -> usize {
        k.next_multiple_of(self.unit())
    }

    pub fn is_integer(self) -> bool {
        match self {
            Self::Blocks(format) => !is_dense(format),
            Self::Groups(kind) => kind.table.is_none() && !kind.is_fp8,
        }
    }

    pub fn random(self, n: usize, k: usize, rng: &mut Rng) -> Source {
        match self {
            Self::Blocks(format) => Source::Blocks(format, random_blocks(format, n, k, rng)),
            Self::Groups(kind) => Source::Groups(Groups::random(kind, n, k, rng)),
        }
    }
}

impl From<Format> for Kind {
    fn from(format: Format) -> Self {
        Self::Blocks(format)
    }
}

impl From<GroupKind> for Kind {
    fn from(kind: GroupKind) -> Self {
        Self::Groups(kind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocks(format) => format.fmt(f),
            Self::Groups(kind) => {
                let shifts = if kind.has_biases { "biases" } else { "zeros" };
                let zeros =
                    kind.zeros.map(|dtype| format!("-{dtype:?}{shifts}")).unwrap_or_default();
                let order = if kind.is_shuffled { "-shuffled" } else { "" };
                f.write_str(
                    &format!("{}-{:?}{zeros}{order}", kind.scheme(), kind.scale).to_lowercase(),
                )
            }
        }
    }
}

impl GroupKind {
    pub fn has_fractions(self) -> bool {
        self.zeros.is_some_and(|dtype| dtype != Dtype::U8)
    }

    pub fn highest_code(self) -> u8 {
        if self.is_fp8 { 0x7e } else { u8::MAX >> (8 - self.bits) }
    }

    pub fn scheme(self) -> Scheme {
        let scheme = self.table.map_or(Scheme::int(self.bits), Scheme::table).unwrap();
        let scheme = if self.is_fp8 { Scheme::FP8 } else { scheme };
        self.size.map_or(scheme, |size| scheme.with_group_size(size).unwrap())
    }
}

/// An E4M3 float that is not NaN.
pub fn e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let magnitude = (f32::from(exponent > 0) + fraction) * 2_f32.powi(exponent.max(1) - 7);
    if byte < 128 { magnitude } else { -magnitude }
}

/// Rows of `k` codes as streams of bits, each from the start of a byte.
pub fn to_bits(codes: &[u8], k: usize, bits: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for row in codes.chunks(k.max(1)).flat_map(|row| row.chunks(8)) {
        let word = row.iter().rfold(0, |word, &code| word << bits | u64::from(code));
        bytes.extend(&word.to_le_bytes()[..(row.len() * bits).div_ceil(8)]);
    }
    bytes
}

pub fn to_bytes(dtype: Dtype, values: &[f32]) -> Vec<u8> {
    let each = values.iter().copied();
    match dtype {
        Dtype::U8 => each.map(|value| value as u8).collect(),
        Dtype::F8E4m3 => {
            static ALL: LazyLock<Vec<f32>> = LazyLock::new(|| (0..0x7e).map(e4m3).collect());
            let outward = |value: f32| ALL.partition_point(|&level| level < value.abs()) as u8;
            each.map(|value| outward(value) | u8::from(value < 0.0) << 7).collect()
        }
        Dtype::F16 => each.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Dtype::Bf16 => each.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        _ => each.flat_map(f32::to_le_bytes).collect(),
    }
}

/// Group-wise weights, with one element for each code.
#[derive(Clone)]
pub struct Groups {
    pub kind: GroupKind,
    pub codes: Vec<u8>,
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
    pub g_idx: Vec<usize>,
}

impl Groups {
    pub fn random(kind: GroupKind, n: usize, k: usize, rng: &mut Rng) -> Self {
        let (size, top) = (kind.size.unwrap_or(k.max(1)), kind.highest_code());
        let count = n * k.div_ceil(size);
        let narrow = |value: f32| match kind.scale {
            Dtype::F16 => f16::from_f32(value).into(),
            Dtype::Bf16 => f32::from(bf16::from_f32(value / 4096.0)),
            _ => value / 3.0,
        };
        let scales = (0..count).map(|_| narrow((rng.f32() - 0.5) / 8.0)).collect();
        let zeros = (0..count).map(|_| match kind.zeros {
            _ if kind.has_biases => narrow((rng.f32() - 0.5) / 8.0 * f32::from(top)),
            None => f32::from(top / 2 + 1),
            Some(Dtype::U8) => rng.u8(..=top).into(),
            Some(_) => (rng.f32() * 1.4 - 0.2) * f32::from(top),
        });
        let zeros = zeros.collect();
        let mut g_idx: Vec<usize> = (0..k).map(|column| column / size).collect();
        if kind.is_shuffled {
            rng.shuffle(&mut g_idx);
        }
        let code = |_| rng.u8(..=top) | u8::from(kind.is_fp8 && rng.bool()) << 7;
        Self { kind, codes: (0..n * k).map(code).collect(), scales, zeros, g_idx }
    }

    /// Runs `body` on these weights in the plain layout, or in MLX's.
    pub fn with_layer<R>(&self, n: usize, k: usize, body: impl FnOnce(Layer<'_>) -> R) -> R {
        let (kind, groups) = (self.kind, self.scales.len() / n.max(1));
        let groups = if n == 0 { k.div_ceil(kind.size.unwrap_or(k.max(1))) } else { groups };
        let codes = to_bits(&self.codes, k, kind.bits);
        let scales = to_bytes(kind.scale, &self.scales);
        let zeros = to_bytes(kind.zeros.unwrap_or(Dtype::U8), &self.zeros);
        let g_idx: Vec<u8> = self.g_idx.iter().flat_map(|&g| (g as i32).to_le_bytes()).collect();
        let scales = Tensor::new(kind.scale, &[n, groups], &scales);
        let zeros = kind.zeros.map(|dtype| Tensor::new(dtype, &[n, groups], &zeros));
        let layer = if kind.has_biases {
            let words = Tensor::new(Dtype::I32, &[n, k * kind.bits / 32], &codes);
            Layer::mlx(kind.scheme(), words, scales, zeros.unwrap())
        } else {
            let bytes = Tensor::new(Dtype::U8, &[n, (k * kind.bits).div_ceil(8)], &codes);
            Layer::new(kind.scheme(), n, k, bytes, scales, zeros)
        };
        let (layer, g_idx) = (layer.unwrap(), Tensor::new(Dtype::I32, &[k], &g_idx));
        body(if kind.is_shuffled { layer.with_g_idx(g_idx).unwrap() } else { layer })
    }

    /// Where the scale and the zero point of weight number `index` are.
    fn header(&self, index: usize) -> usize {
        let k = self.g_idx.len();
        index / k * k.div_ceil(self.kind.size.unwrap_or(k)) + self.g_idx[index % k]
    }
}

/// Weights before packing.
#[derive(Clone)]
pub enum Source {
    Blocks(Format, Vec<u8>),
    Groups(Groups),
}

impl Source {
    pub fn pack(&self, n: usize, k: usize) -> PackedWeights {
        match self {
            Self::Blocks(format, bytes) => {
                PackedWeights::from_blocks(*format, bytes, n, k).unwrap()
            }
            Self::Groups(groups) => {
                groups.with_layer(n, k, |layer| PackedWeights::from_woq(&layer).unwrap())
            }
        }
    }

    pub fn dequantize(&self, n: usize, k: usize) -> Vec<f32> {
        let mut values = vec![0.0; n * k];
        match self {
            Self::Blocks(format, bytes) => return dequantize(*format, bytes, n, k),
            Self::Groups(groups) => {
                for (index, (value, &code)) in values.iter_mut().zip(&groups.codes).enumerate() {
                    let header = groups.header(index);
                    let (scale, zero) = (groups.scales[header], groups.zeros[header]);
                    *value = match groups.kind.table {
                        Some(table) => table[usize::from(code)] * scale,
                        None if groups.kind.is_fp8 => e4m3(code) * scale,
                        None if groups.kind.has_biases => f32::from(code).mul_add(scale, zero),
                        None => (f32::from(code) - zero) * scale,
                    };
                }
            }
        }
        values
    }

    /// Weights share a scale where this is equal.
    pub fn group_of(&self, column: usize) -> usize {
        match self {
            Self::Blocks(format, _) => column / anatomy(*format).len.max(BLOCK),
            Self::Groups(groups) => groups.g_idx[column],
        }
    }

    /// The block of X that a column is in, and its length, unless packing may have padded the groups.
    pub fn x_block_of(&self, column: usize, precision: Precision) -> Option<(usize, usize)> {
        let least = if precision == Precision::Int8Fast { 256 } else { 128 };
        let (kind, g_idx) = match self {
            Self::Blocks(Format::Tq1_0 | Format::Tq2_0, _) => return Some((column / least, least)),
            Self::Blocks(format, _) => {
                let len = anatomy(*format).len.max(least);
                return Some((column / len, len));
            }
            Self::Groups(Groups { kind, g_idx, .. }) => (kind, g_idx),
        };
        match kind.size {
            _ if !g_idx.len().is_multiple_of(256) => None,
            Some(size) => least.is_multiple_of(size).then(|| (g_idx[column] * size / least, least)),
            None if kind.bits == 8 => Some((column / 256, 256)),
            None => Some((column / least, least)),
        }
    }

    /// The width of the integers that its codes stand for.
    pub fn width(&self) -> usize {
        match self {
            Self::Blocks(Format::Q8_0 | Format::Iq4Nl | Format::Iq4Xs, _) => 8,
            Self::Blocks(Format::Iq1S | Format::Iq1M | Format::Iq3S, _) => 5,
            Self::Blocks(format, _) if !format.can_quantize() => 7,
            Self::Blocks(Format::Q6K, _) => 6,
            Self::Blocks(
                Format::Q5_0 | Format::Q5_1 | Format::Q5K | Format::Mxfp4 | Format::Nvfp4,
                _,
            ) => 5,
            Self::Blocks(Format::Q3K, _) => 3,
            Self::Blocks(
                Format::Q2K | Format::Tq1_0 | Format::Tq2_0 | Format::Q1_0 | Format::Q2_0,
                _,
            ) => 2,
            Self::Blocks(..) => 4,
            Self::Groups(groups) => groups.kind.bits,
        }
    }

    /// The largest magnitude that any code would have as each weight.
    pub fn reaches(&self, n: usize, k: usize) -> Vec<f32> {
        let [lowest, highest] = [0, 1].map(|end| match self.clone() {
            Self::Blocks(format, mut bytes) => {
                let anatomy = anatomy(format);
                let code = anatomy.extreme_codes[if anatomy.reach.is_some() { 0 } else { end }];
                each_block(format, &mut bytes).for_each(|block| anatomy.fill_codes(block, code));
                let weights = dequantize(format, &bytes, n, k).into_iter();
                weights.map(|weight| weight * anatomy.reach.unwrap_or(1.0)).collect()
            }
            Self::Groups(mut groups) => {
                groups.codes.fill([0, groups.kind.highest_code()][end]);
                Self::Groups(groups).dequantize(n, k)
            }
        });
        lowest.into_iter().zip(highest).map(|(a, b)| a.abs().max(b.abs())).collect()
    }

    /// The part of each weight that `Int8` rounds apart from the rest.
    pub fn offsets(&self, n: usize, k: usize) -> Vec<f32> {
        match self {
            Self::Blocks(format, bytes) if anatomy(*format).floats.len() == 2 => {
                let (mut unscaled, anatomy) = (bytes.clone(), anatomy(*format));
                for block in each_block(*format, &mut unscaled) {
                    anatomy.set_float(block, anatomy.floats[0], 0.0);
                }
                dequantize(*format, &unscaled, n, k)
            }
            Self::Groups(groups) if groups.kind.has_fractions() => {
                let centre = (1 << (groups.kind.bits - 1)) as f32;
                let headers = (0..n * k).map(|index| groups.header(index));
                let offset = |header: usize| match (groups.scales[header], groups.zeros[header]) {
                    (scale, bias) if groups.kind.has_biases => (centre * scale).abs() + bias.abs(),
                    (scale, zero) => (centre - zero) * scale,
                };
                headers.map(offset).collect()
            }
            _ => vec![0.0; n * k],
        }
    }
}
