//! The Llama architecture, for one sequence.

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::rms_norm;
use candle_nn::rotary_emb::rope_i;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};

use crate::attention::attend;
use crate::file::ModelFile;
use crate::linear::{Kernels, Linear, Products};

/// Tokens that the caches grow by.
const CACHE_STEP: usize = 1024;

const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";
const ROPE_FACTORS: &str = "rope_freqs.weight";

pub struct Llama {
    pub context: usize,
    pub products: Products,
    kernels: Kernels,
    sizes: Sizes,
    epsilon: f32,
    /// The angle that each pair of a head turns by, for each position.
    frequencies: Vec<f64>,
    embedding: Linear,
    blocks: Vec<Block>,
    norm: Tensor,
    output: Linear,
}

#[derive(Clone, Copy)]
struct Sizes {
    hidden: usize,
    inner: usize,
    heads: usize,
    kv_heads: usize,
    head: usize,
}

struct Block {
    attention_norm: Tensor,
    qkv: [Linear; 3],
    attention_output: Linear,
    ffn_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
    cache: KvCache,
}

impl Llama {
    pub fn load(file: &mut ModelFile, kernels: Kernels) -> Result<Self> {
        let sizes = Sizes::read(file)?;
        let (layers, context) = (needed(file, "block_count")?, needed(file, "context_length")?);
        refuse_extensions(file, layers)?;
        let dims = [file.dims(EMBEDDING)?.first().copied().unwrap_or(0), sizes.hidden];
        // The largest come first, while their source is all that is held beside them.
        let embedding = Linear::load(file, EMBEDDING, dims, kernels)?;
        let output = if file.has(OUTPUT) {
            Linear::load(file, OUTPUT, dims, kernels)?
        } else {
            embedding.clone()
        };
        let blocks = (0..layers)
            .progress_with(ProgressBar::new(layers as u64).with_finish(ProgressFinish::AndClear))
            .map(|layer| Block::load(file, layer, sizes, kernels))
            .collect::<Result<_>>()?;

        let base = f64::from(file.number("llama.rope.freq_base")?.unwrap_or(10_000.0));
        let pairs = sizes.head / 2;
        let factors = if file.has(ROPE_FACTORS) {
            file.vector(ROPE_FACTORS, pairs)?.to_vec1()?
        } else {
            vec![1.0_f32; pairs]
        };
        let frequency = |(pair, factor): (usize, f32)| {
            base.powf(-(pair as f64) / pairs as f64) / f64::from(factor)
        };
        Ok(Self {
            context,
            products: Products::default(),
            kernels,
            sizes,
            epsilon: file.number("llama.attention.layer_norm_rms_epsilon")?.unwrap_or(1e-5),
            frequencies: factors.into_iter().enumerate().map(frequency).collect(),
            embedding,
            blocks,
            norm: file.vector("output_norm.weight", sizes.hidden)?,
            output,
        })
    }

    /// How many tokens it has seen.
    pub fn position(&self) -> usize {
        self.blocks[0].cache.current_seq_len()
    }

    pub fn forget(&mut self) {
        self.blocks.iter_mut().for_each(|block| block.cache.reset());
    }

    /// Takes in `tokens`, and returns the logits that follow each of the `last` of them.
    pub fn forward(&mut self, tokens: &[u32], last: usize) -> Result<Tensor> {
        let (count, position) = (tokens.len(), self.position());
        let (cos, sin) = self.rotations(position..position + count)?;
        let Self { ref mut products, epsilon, sizes: Sizes { heads, kv_heads, head, .. }, .. } =
            *self;
        let by_head = |x: Tensor, heads: usize| {
            x.reshape((count, heads, head))?.transpose(0, 1)?.contiguous()
        };
        let rotated = |x, heads| rope_i(&by_head(x, heads)?.unsqueeze(0)?, &cos, &sin)?.squeeze(0);

        let mut x = self.embedding.embedding(&Tensor::new(tokens, &Device::Cpu)?)?;
        for block in &mut self.blocks {
            let [q, k, v] = products
                .many(block.qkv.each_ref(), &rms_norm(&x, &block.attention_norm, epsilon)?)?;
            let (k, v) = block.cache.append(&rotated(k, kv_heads)?, &by_head(v, kv_heads)?)?;
            let mixed = attend(self.kernels, &rotated(q, heads)?, &k, &v)?;
            x = products.add(&block.attention_output, &mixed, &x)?;

            let inner = products.swiglu(
                &block.gate,
                &block.up,
                &rms_norm(&x, &block.ffn_norm, epsilon)?,
            )?;
            x = products.add(&block.down, &inner, &x)?;
        }
        products
            .plain(&self.output, &rms_norm(&x.narrow(0, count - last, last)?, &self.norm, epsilon)?)
    }

    fn rotations(&self, positions: std::ops::Range<usize>) -> Result<(Tensor, Tensor)> {
        let shape = (positions.len(), self.frequencies.len());
        let angles = positions
            .flat_map(|position| self.frequencies.iter().map(move |turn| turn * position as f64));
        let (cos, sin): (Vec<f32>, Vec<f32>) =
            angles.map(|angle| (angle.cos() as f32, angle.sin() as f32)).unzip();
        Ok((
            Tensor::from_vec(cos, shape, &Device::Cpu)?,
            Tensor::from_vec(sin, shape, &Device::Cpu)?,
        ))
    }
}

fn needed(file: &ModelFile, key: &str) -> Result<usize> {
    let count = file.count(&format!("llama.{key}"))?;
    count
        .filter(|count| (1..1 << 31).contains(count))
        .with_context(|| format!("llama.{key} is missing or out of range"))
}

/// Running without them would give wrong text, and no sign of it.
fn refuse_extensions(file: &ModelFile, layers: usize) -> Result<()> {
    ensure!(
        file.count("llama.expert_count")?.unwrap_or(0) == 0,
        "mixtures of experts are not supported"
    );
    ensure!(file.count("split.count")?.unwrap_or(1) <= 1, "split files are not supported");
    if let Ok(scaling) = file.text("llama.rope.scaling.type") {
        ensure!(scaling == "none", "the RoPE scaling {scaling:?} is not supported");
    }
    if let Some(bias) =
        file.content.tensor_infos.keys().filter(|name| name.ends_with(".bias")).min()
    {
        bail!("biases, such as {bias}, are not supported");
    }
    ensure!(
        !file.has(&format!("blk.{layers}.attn_q.weight")),
        "it has more than its {layers} blocks"
    );
    Ok(())
}

impl Sizes {
    fn read(file: &ModelFile) -> Result<Self> {
        let (hidden, heads) =
            (needed(file, "embedding_length")?, needed(file, "attention.head_count")?);
        let kv_heads = file.count("llama.attention.head_count_kv")?.unwrap_or(heads);
        let head = file.count("llama.attention.key_length")?.unwrap_or(hidden / heads);
        ensure!(
            heads.is_multiple_of(kv_heads),
            "its {heads} heads cannot share {kv_heads} for keys and values"
        );
        let rotated = file.count("llama.rope.dimension_count")?.unwrap_or(head);
        ensure!(
            (2..=hidden).contains(&head) && head.is_multiple_of(2) && rotated == head,
            "heads of {head} values, {rotated} of them rotated, are not supported"
        );
        Ok(Self { hidden, inner: needed(file, "feed_forward_length")?, heads, kv_heads, head })
    }
}

impl Block {
    fn load(file: &mut ModelFile, layer: usize, sizes: Sizes, kernels: Kernels) -> Result<Self> {
        let Sizes { hidden, inner, heads, kv_heads, head } = sizes;
        let name = |part: &str| format!("blk.{layer}.{part}.weight");
        let attention_norm = file.vector(&name("attn_norm"), hidden)?;
        let ffn_norm = file.vector(&name("ffn_norm"), hidden)?;
        let mut linear = |part, n, k| Linear::load(file, &name(part), [n, k], kernels);
        Ok(Self {
            attention_norm,
            qkv: [
                linear("attn_q", heads * head, hidden)?,
                linear("attn_k", kv_heads * head, hidden)?,
                linear("attn_v", kv_heads * head, hidden)?,
            ],
            attention_output: linear("attn_output", hidden, heads * head)?,
            ffn_norm,
            gate: linear("ffn_gate", inner, hidden)?,
            up: linear("ffn_up", inner, hidden)?,
            down: linear("ffn_down", hidden, inner)?,
            cache: KvCache::new(1, CACHE_STEP),
        })
    }
}
