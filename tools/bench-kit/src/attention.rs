//! An attention to check and time: one sequence, whose tokens keep their heads together.

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use qgemm::unstable::COLD_BYTES;
use qgemm::{AttentionOptions, Format, Gemm, Heads, MatMut, MatRef, Report};

use crate::data;
use crate::timing::{Contender, repeated};
use crate::workload::relative_error;

fn size() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1 << 24)
}

/// The shapes of random attentions, which are causal.
#[derive(Args, Clone)]
pub struct AttentionShapes {
    /// Heads of Q
    #[arg(long, default_value = "32", value_parser = size())]
    pub heads: usize,
    /// Heads of K and V
    #[arg(long, default_value = "8", value_parser = size())]
    pub kv_heads: usize,
    /// Values in a head
    #[arg(long, default_value = "128", value_parser = size())]
    pub head_size: usize,
    /// Queries, separated by commas. With one, the cache comes from memory
    #[arg(short, value_delimiter = ',', default_value = "1,512", value_parser = size())]
    pub m: Vec<usize>,
    /// Keys, the queries' own included, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "8192", value_parser = size())]
    pub depth: Vec<usize>,
    /// How K and V are stored: f32, f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1 or iq4_nl
    #[arg(long, default_value = "f16", value_name = "TYPE")]
    pub kv_type: Format,
}

impl AttentionShapes {
    /// Each number of queries at each depth, which is raised to that number if it is less.
    pub fn cases(&self) -> impl Iterator<Item = [usize; 2]> {
        self.depth.iter().flat_map(|&depth| self.m.iter().map(move |&m| [m, depth.max(m)]))
    }
}

/// Floats as tokens × heads × size.
pub struct Floats {
    /// Those three.
    pub shape: [usize; 3],
    /// In that order.
    pub values: Vec<f32>,
}

/// K or V, in one copy or in enough that none stays in the CPU's caches.
pub struct Cache {
    /// Tokens, heads and size.
    pub shape: [usize; 3],
    /// How it is stored.
    pub format: Format,
    /// The copies start on a cache line, as an engine's do.
    bytes: Vec<u8>,
    start: usize,
    /// The bytes of one copy.
    pub len: usize,
    /// How many there are.
    pub copies: usize,
}

impl Cache {
    /// Rounds `floats` to a format.
    pub fn new(floats: &Floats, format: Format, cold: bool) -> Result<Self> {
        /// A tiny cache would need millions.
        const MOST_COPIES: usize = 4096;
        let [tokens, heads, size] = floats.shape;
        let len = format.byte_len(tokens * heads, size)?;
        let copies = if cold { (COLD_BYTES / 2).div_ceil(len.max(1)).min(MOST_COPIES) } else { 1 };
        let mut bytes = data::zeros::<u8>(1, copies * len + 64)?;
        let (start, rows) =
            (bytes.as_ptr().align_offset(64), MatRef::new(&floats.values, tokens * heads, size)?);
        crate::on_threads(1)?.build()?.write_cache(rows, format, &mut bytes[start..][..len])?;
        (1..copies).for_each(|copy| bytes.copy_within(start..start + len, start + copy * len));
        Ok(Self { shape: floats.shape, format, bytes, start, len, copies })
    }

    /// One of the copies, which take turns.
    pub fn bytes(&self, turn: usize) -> &[u8] {
        &self.bytes[self.start + turn % self.copies * self.len..][..self.len]
    }

    fn heads(&self, turn: usize) -> Result<Heads<'_>> {
        let [tokens, heads, size] = self.shape;
        Ok(Heads::from_blocks(self.format, self.bytes(turn), [1, tokens, heads, size])?)
    }

    /// The stored values.
    pub fn dequantized(&self) -> Result<Vec<f32>> {
        let [tokens, heads, size] = self.shape;
        let mut values = data::zeros(tokens * heads, size)?;
        self.format.dequantize(self.bytes(0), MatMut::new(&mut values, tokens * heads, size)?)?;
        Ok(values)
    }
}

/// Its scale is one over the square root of a key's size.
pub struct Attention {
    /// The queries.
    pub q: Floats,
    /// The keys.
    pub k: Cache,
    /// The values.
    pub v: Cache,
    /// Whether the last query sees the last key, and the others ever fewer.
    pub is_causal: bool,
    /// Queries × keys.
    pub mask: Option<Vec<f32>>,
}

impl Attention {
    /// A causal one, which is cold if it has one query.
    pub fn random(shapes: &AttentionShapes, [m, depth]: [usize; 2]) -> Result<Self> {
        let floats = |tokens, heads, seed| -> Result<_> {
            let values = data::floats(tokens * heads, shapes.head_size, seed)?;
            Ok(Floats { shape: [tokens, heads, shapes.head_size], values })
        };
        let cache =
            |seed| Cache::new(&floats(depth, shapes.kv_heads, seed)?, shapes.kv_type, m == 1);
        Ok(Self {
            q: floats(m, shapes.heads, 0)?,
            k: cache(1)?,
            v: cache(2)?,
            is_causal: true,
            mask: None,
        })
    }

    /// Two for each multiply-add, of the keys that a causal query sees.
    pub fn operations(&self) -> f64 {
        let ([m, heads, k_size], [depth, _, v_size]) = (self.q.shape, self.v.shape);
        let keys = depth as f64 - if self.is_causal { (m as f64 - 1.0) / 2.0 } else { 0.0 };
        2.0 * (m * heads) as f64 * keys * (k_size + v_size) as f64
    }

    fn run_into(&self, gemm: &Gemm, turn: usize, y: &mut [f32]) -> Result<Report> {
        let ([m, heads, size], [depth, _, v_size]) = (self.q.shape, self.v.shape);
        let mut options = AttentionOptions::new();
        if self.is_causal {
            options = options.causal();
        }
        if let Some(mask) = &self.mask {
            options = options.mask(Heads::new(mask, [1, m, 1, depth])?);
        }
        let (q, y) =
            (Heads::new(&self.q.values, [1, m, heads, size])?, MatMut::new(y, m, heads * v_size)?);
        Ok(gemm.attention(q, self.k.heads(turn)?, self.v.heads(turn)?, y, options)?)
    }

    /// The results, as tokens × heads × size.
    pub fn run(&self, gemm: &Gemm) -> Result<(Vec<f32>, Report)> {
        let mut y = data::zeros(self.q.shape[0] * self.q.shape[1], self.v.shape[2])?;
        let report = self.run_into(gemm, 0, &mut y)?;
        Ok((y, report))
    }

    /// What runs it on the next copy of the cache.
    pub fn caller<'a>(&'a self, gemm: &'a Gemm) -> Result<impl FnMut() + 'a> {
        let ((mut y, _), mut turn) = (self.run(gemm)?, 0);
        Ok(move || {
            turn += 1;
            self.run_into(gemm, turn, &mut y).expect("it has just run");
        })
    }

    /// Times [`caller`](Self::caller).
    pub fn contender<'a>(&'a self, gemm: &'a Gemm) -> Result<Contender<'a>> {
        Ok(repeated(self.caller(gemm)?))
    }

    /// The relative difference from f64 of the first, the middle and the last query of a random attention.
    pub fn error(&self, y: &[f32]) -> Result<f64> {
        ensure!(self.is_causal && self.mask.is_none(), "only a causal attention can be checked");
        let ([m, heads, size], [depth, shared, _]) = (self.q.shape, self.k.shape);
        let (k, v, mut pairs) = (self.k.dequantized()?, self.v.dequantized()?, Vec::new());
        for (token, head) in [0, m / 2, m - 1]
            .into_iter()
            .flat_map(|token| (0..heads).map(move |head| (token, head)))
        {
            let (start, seen) = (
                (token * heads + head) * size,
                depth.checked_sub(m - 1 - token).context("too few keys")?,
            );
            let rows = (0..seen).map(|key| (key * shared + head / (heads / shared)) * size);
            let logit = |row: usize| {
                let terms = self.q.values[start..][..size].iter().zip(&k[row..]);
                terms.map(|(&q, &k)| f64::from(q) * f64::from(k)).sum::<f64>()
                    / (size as f64).sqrt()
            };
            let (mut sums, mut total) = (vec![0.0; size], 0.0);
            for (row, weight) in rows.map(|row| (row, logit(row).exp())) {
                sums.iter_mut()
                    .zip(&v[row..])
                    .for_each(|(sum, &value)| *sum += weight * f64::from(value));
                total += weight;
            }
            pairs.extend(y[start..].iter().copied().zip(sums.into_iter().map(|sum| sum / total)));
        }
        Ok(relative_error(pairs))
    }
}
