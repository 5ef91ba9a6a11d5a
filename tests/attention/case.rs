//! Seeded cases, and what they must give in f64.

use std::fmt;

use fastrand::Rng;
use qgemm::{AttentionOptions, Format, Gemm, Heads, MatMut, MatRef, Precision, Report};

use crate::common::dequantize;

/// Rows in any order and at any alignment. Its bytes end where its last row does.
#[derive(Clone)]
pub struct Tensor {
    pub format: Format,
    pub shape: [usize; 4],
    pub strides: [usize; 3],
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(
        format: Format,
        shape: [usize; 4],
        rng: &mut Rng,
        mut value: impl FnMut(&mut Rng, [usize; 4]) -> f32,
    ) -> Self {
        let (mut order, mut strides, mut end) =
            ([0, 1, 2], [0; 3], format.byte_len(1, shape[3]).unwrap());
        rng.shuffle(&mut order);
        for axis in order {
            strides[axis] = end + rng.usize(..2) * rng.usize(..9);
            end += strides[axis] * shape[axis].saturating_sub(1);
        }
        let mut tensor = Self { format, shape, strides, bytes: vec![0xff; end] };
        for [sequence, token, head] in tensor.places() {
            let row: Vec<_> =
                (0..shape[3]).map(|index| value(rng, [sequence, token, head, index])).collect();
            let blocks = match format {
                Format::F32 => bytemuck::cast_slice(&row).to_vec(),
                Format::F16 => row
                    .iter()
                    .flat_map(|&value| qgemm::f16::from_f32(value).to_le_bytes())
                    .collect(),
                Format::Bf16 => row
                    .iter()
                    .flat_map(|&value| qgemm::bf16::from_f32(value).to_le_bytes())
                    .collect(),
                _ => format.quantize(MatRef::new(&row, 1, row.len()).unwrap()).unwrap(),
            };
            tensor.row_mut([sequence, token, head]).copy_from_slice(&blocks);
        }
        tensor
    }

    pub fn random(format: Format, shape: [usize; 4], rng: &mut Rng) -> Self {
        Self::new(format, shape, rng, |rng, _| 4.0 * rng.f32() - 2.0)
    }

    pub fn places(&self) -> impl Iterator<Item = [usize; 3]> + use<> {
        let [sequences, tokens, heads, _] = self.shape;
        (0..sequences * tokens * heads)
            .map(move |row| [row / heads / tokens, row / heads % tokens, row % heads])
    }

    fn range(&self, place: [usize; 3]) -> std::ops::Range<usize> {
        let start: usize =
            place.iter().zip(self.strides).map(|(index, stride)| index * stride).sum();
        start..start + self.format.byte_len(1, self.shape[3]).unwrap()
    }

    pub fn row_mut(&mut self, place: [usize; 3]) -> &mut [u8] {
        let range = self.range(place);
        &mut self.bytes[range]
    }

    /// What finds the values of a row.
    pub fn values(&self) -> impl Fn([usize; 3]) -> std::rc::Rc<[f64]> + use<> {
        let ([_, tokens, heads, size], format) = (self.shape, self.format);
        let row = |place| {
            dequantize(format, &self.bytes[self.range(place)], 1, size)
                .into_iter()
                .map(f64::from)
                .collect()
        };
        let rows: Vec<std::rc::Rc<[f64]>> = self.places().map(row).collect();
        move |[sequence, token, head]| rows[(sequence * tokens + token) * heads + head].clone()
    }

    /// Runs `body` on a copy that ends at a guard page.
    pub fn with<R>(&self, body: impl FnOnce(Heads<'_>) -> R) -> R {
        let run = |bytes: &mut [u8]| {
            body(
                Heads::from_blocks_with_strides(self.format, bytes, self.shape, self.strides)
                    .unwrap(),
            )
        };
        #[cfg(unix)]
        return crate::common::guarded(&self.bytes, run);
        #[cfg(not(unix))]
        run(&mut self.bytes.clone())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.format, self.shape)
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    pub scale: Option<f32>,
    pub soft_cap: Option<f32>,
    pub window: Option<usize>,
    pub lengths: Option<Vec<usize>>,
    pub mask: Option<Tensor>,
    pub slopes: Option<Vec<f32>>,
    pub sinks: Option<Vec<f32>>,
}

pub const FLOATS: [Format; 3] = [Format::F32, Format::F16, Format::Bf16];

/// A multiple of the format's block, up to `most`. Half are multiples of a vector.
pub fn random_size(format: Format, most: usize, rng: &mut Rng) -> usize {
    rng.usize(1..=most).next_multiple_of(format.block_len().max([1, 16][rng.usize(..2)]))
}

impl Case {
    /// `[sequences, queries, heads, shared heads, keys]`, with no options.
    pub fn plain(
        shape: [usize; 5],
        [(k_format, k_size), (v_format, v_size)]: [(Format, usize); 2],
        rng: &mut Rng,
    ) -> Self {
        let [sequences, queries, heads, shared, keys] = shape;
        Self {
            q: Tensor::random(
                rng.choice(FLOATS).unwrap(),
                [sequences, queries, heads, k_size],
                rng,
            ),
            k: Tensor::random(k_format, [sequences, keys, shared, k_size], rng),
            v: Tensor::random(v_format, [sequences, keys, shared, v_size], rng),
            scale: None,
            soft_cap: None,
            window: None,
            lengths: None,
            mask: None,
            slopes: None,
            sinks: None,
        }
    }

    /// Successive seeds go through the formats, with few queries and with many.
    pub fn random(seed: u64) -> Self {
        let (rng, index) = (&mut Rng::with_seed(seed), seed as usize);
        let formats = [index / 2, index / 2 + index / 18]
            .map(|index| Heads::FORMATS[index % Heads::FORMATS.len()]);
        let (sequences, shared, group) = (rng.usize(1..=2), rng.usize(1..=2), rng.usize(1..=7));
        let (queries, keys) = match index % 2 {
            0 => (rng.usize(1..=2), rng.usize(1..600)),
            _ => (rng.usize(5..=5 + 110 / group / sequences), rng.usize(1..150)),
        };
        let (heads, rows) =
            (shared * group, formats.map(|format| (format, random_size(format, 80, rng))));
        let mut case = Self::plain([sequences, queries, heads, shared, keys], rows, rng);
        let mut sometimes = {
            let mut rng = rng.fork();
            move || rng.usize(..3) == 0
        };
        case.scale = sometimes().then(|| rng.f32() - 0.3);
        case.soft_cap = sometimes().then(|| 1.0 + 30.0 * rng.f32());
        case.window =
            (sometimes() || sometimes()).then(|| [usize::MAX, rng.usize(1..=keys)][rng.usize(..2)]);
        case.lengths = sometimes().then(|| (0..sequences).map(|_| rng.usize(..=keys)).collect());
        case.slopes = sometimes().then(|| (0..heads).map(|_| rng.f32() / 8.0).collect());
        case.sinks = sometimes().then(|| (0..heads).map(|_| 8.0 * rng.f32()).collect());
        if rng.bool() {
            let shape = [
                [1, sequences][rng.usize(..2)],
                queries,
                [1, 1, shared, heads][rng.usize(..4)],
                keys,
            ];
            // Whole blocks that are plain, hidden, partly hidden and biased.
            let value = |rng: &mut Rng, [_, token, _, key]: [usize; 4]| match (key / 64
                + token / 40
                + index / 2)
                % 4
            {
                0 => 0.0,
                1 => f32::NEG_INFINITY,
                2 => [0.0, f32::NEG_INFINITY][rng.usize(..2)],
                _ => [4.0 * rng.f32() - 2.0, f32::NEG_INFINITY][rng.usize(..5) / 4],
            };
            case.mask = Some(Tensor::new(rng.choice(FLOATS).unwrap(), shape, rng, value));
        }
        case
    }

    pub fn run(&self, gemm: &Gemm, precision: Precision) -> (Vec<f32>, Report) {
        let mut options = AttentionOptions::new().precision(precision);
        options = self.scale.into_iter().fold(options, AttentionOptions::scale);
        options = self.soft_cap.into_iter().fold(options, AttentionOptions::soft_cap);
        options = self.window.into_iter().fold(options, AttentionOptions::window);
        options = self.lengths.as_deref().into_iter().fold(options, AttentionOptions::lengths);
        options = self.slopes.as_deref().into_iter().fold(options, AttentionOptions::slopes);
        options = self.sinks.as_deref().into_iter().fold(options, AttentionOptions::sinks);
        let ([sequences, queries, heads, _], size) = (self.q.shape, self.v.shape[3]);
        let mut y = vec![f32::NAN; sequences * queries * heads * size];
        let mut run = |options: AttentionOptions<'_>| {
            let out = MatMut::new(&mut y, sequences * queries, heads * size).unwrap();
            self.q.with(|q| {
                self.k.with(|k| self.v.with(|v| gemm.attention(q, k, v, out, options).unwrap()))
            })
        };
        let report = match &self.mask {
            Some(mask) => mask.with(|mask| run(options.mask(mask))),
            None => run(options),
        };
        (y, report)
    }

    /// What finds the term that is added to a logit. It is −∞ for a hidden key.
    pub fn biases(&self) -> impl Fn([usize; 3], usize) -> f64 {
        let mask = self.mask.as_ref().map(|mask| (mask.shape, mask.values()));
        move |[sequence, token, head], key| {
            let length = self.lengths.as_ref().map_or(self.k.shape[1], |lengths| lengths[sequence]);
            let behind = (length + token) as f64 - (self.q.shape[1] + key) as f64;
            let bias = match &mask {
                Some((shape, row)) => row([sequence % shape[0], token, head % shape[2]])[key],
                None if self.slopes.is_some() => -behind.abs(),
                None => 0.0,
            };
            let is_outside =
                self.window.is_some_and(|window| behind < 0.0 || behind >= window as f64);
            if key >= length || is_outside || bias == f64::NEG_INFINITY {
                return f64::NEG_INFINITY;
            }
            bias * self.slopes.as_ref().map_or(1.0, |slopes| slopes[head].into())
        }
    }

    pub fn exact(&self) -> Vec<Exact> {
        let (q, k, v, bias) = (self.q.values(), self.k.values(), self.v.values(), self.biases());
        let ([_, keys, shared, size], group) = (self.k.shape, self.q.shape[2] / self.k.shape[2]);
        let scale = self.scale.map_or((size as f64).powf(-0.5), f64::from);
        let mut results = Vec::new();
        for place @ [sequence, _, head] in self.q.places() {
            let (query, sink) = (q(place), self.sinks.as_ref().map(|sinks| f64::from(sinks[head])));
            let (mut seen, mut products, mut logits) =
                (Vec::new(), 0.0_f64, sink.map_or(0.0, f64::abs));
            let largest = |block: &[f64]| block.iter().fold(0.0, |a: f64, b| a.max(b.abs()));
            let (half_steps, mut shift): (Vec<_>, _) = (
                query.chunks(32).map(|block| scale.abs() * largest(block) / 254.0).collect(),
                0.0_f64,
            );
            for (key, bias) in
                (0..keys).map(|key| (key, bias(place, key))).filter(|&(_, bias)| bias.is_finite())
            {
                let (row, cap) =
                    (k([sequence, key, head / group % shared]), self.soft_cap.map(f64::from));
                let terms = query.iter().zip(&*row).map(|(q, k)| scale * q * k);
                let sum: f64 = terms.clone().sum();
                products = products.max(terms.map(f64::abs).sum());
                shift = shift
                    .max(row.iter().enumerate().map(|(at, k)| half_steps[at / 32] * k.abs()).sum());
                logits = logits.max(bias.abs() + cap.unwrap_or(0.0));
                seen.push((
                    cap.map_or(sum, |cap| cap * (sum / cap).tanh()) + bias,
                    v([sequence, key, head / group]),
                ));
            }
            let all = || seen.iter().map(|&(logit, _)| logit).chain(sink);
            let largest = all().fold(f64::MIN, f64::max);
            let total: f64 = all().map(|logit| (logit - largest).exp()).sum();
            let weights: Vec<_> =
                seen.iter().map(|(logit, _)| (logit - largest).exp() / total).collect();
            results.extend((0..self.v.shape[3]).map(|index| {
                let terms =
                    weights.iter().zip(&seen).map(|(weight, (_, value))| weight * value[index]);
                // An error in a logit is a relative one in its weight, and again in their total.
                let reach = terms.clone().map(f64::abs).sum::<f64>();
                let sums = 2.0 * (size as f64 + 8.0) * products
                    + 16.0 * logits
                    + 2.0 * (70.0 + keys as f64 / 16.0);
                Exact {
                    value: terms.sum(),
                    sums: reach * sums * 2_f64.powi(-24),
                    bf16: reach * (4.0 * products + 2.0) * 2_f64.powi(-8),
                    int8: reach * (2.0 * shift).min(700.0).exp_m1(),
                }
            }));
        }
        results
    }
}

/// A result, and bounds of the errors that each rounding adds.
#[derive(Clone, Copy, Default)]
pub struct Exact {
    pub value: f64,
    pub sums: f64,
    /// Q, K, V and the weights have eight bits.
    pub bf16: f64,
    /// Q moves by half a step of its block.
    pub int8: f64,
}

#[track_caller]
pub fn assert_within_bound(
    y: &[f32],
    exact: &[Exact],
    precision: Precision,
    context: impl fmt::Display,
) {
    assert_eq!(y.len(), exact.len());
    for (index, (&actual, &Exact { value: exact, sums, bf16, int8 })) in
        y.iter().zip(exact).enumerate()
    {
        let operands = match precision {
            Precision::Bf16 => bf16,
            Precision::Int8 => int8,
            _ => 0.0,
        };
        let bound = operands + sums + 1e-35;
        assert!(
            (f64::from(actual) - exact).abs() <= bound,
            "{context}: element {index} is {actual:e}, not {exact:e} ± {bound:e}"
        );
    }
}
