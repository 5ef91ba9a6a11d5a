//! Writes small checkpoints a field at a time, from the descriptions of their layouts.

use std::collections::BTreeMap;

use fastrand::Rng;
use qgemm::{bf16, f16};
use qgemm_models::{ErrorKind, Result};
use serde_json::{Map, Value, json};

use crate::{Folder, assert_refused};

pub const N: usize = 24;
pub const K: usize = 128;

#[derive(Clone)]
pub struct Array {
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    fn size(dtype: &str) -> usize {
        dtype
            .trim_start_matches(char::is_alphabetic)
            .split('_')
            .next()
            .unwrap()
            .parse()
            .unwrap_or(8)
            / 8
    }

    pub fn zeros(dtype: &'static str, shape: &[usize]) -> Self {
        Self::integers(dtype, shape, |_| 0)
    }

    /// Of the value at each index.
    pub fn integers(dtype: &'static str, shape: &[usize], value: impl Fn(usize) -> i64) -> Self {
        let bytes = |index| value(index).to_le_bytes().into_iter().take(Self::size(dtype));
        let bytes = (0..shape.iter().product()).flat_map(bytes).collect();
        Self { dtype, shape: shape.into(), bytes }
    }

    pub fn floats(dtype: &'static str, shape: &[usize], value: impl Fn(usize) -> f32) -> Self {
        Self::integers(dtype, shape, |index| match dtype {
            "F16" => f16::from_f32_const(value(index)).to_bits().into(),
            "BF16" => bf16::from_f32(value(index)).to_bits().into(),
            _ => value(index).to_bits().into(),
        })
    }

    /// Each element is the sum of `field(row, column, place)` shifted to its place, lowest first.
    /// So a field of −1 borrows from the next.
    pub fn words(
        dtype: &'static str,
        [rows, columns]: [usize; 2],
        bits: usize,
        field: impl Fn(usize, usize, usize) -> i64,
    ) -> Self {
        Self::integers(dtype, &[rows, columns], |index| {
            let shifted = |place| field(index / columns, index % columns, place) << (place * bits);
            (0..8 * Self::size(dtype) / bits).map(shifted).fold(0, i64::wrapping_add)
        })
    }
}

/// Random N × K weights. Codes and zero points are unsigned.
#[derive(Clone)]
pub struct Sample {
    pub bits: usize,
    pub groups: usize,
    pub codes: Vec<i64>,
    pub zeros: Vec<i64>,
    /// Every float type holds them, and their products with four-bit codes.
    pub scales: Vec<f32>,
    pub g_idx: Vec<usize>,
}

impl Sample {
    pub fn symmetric(bits: usize, size: usize) -> Self {
        let (mut rng, groups) = (Rng::with_seed((bits + size) as u64), K / size);
        Self {
            bits,
            groups,
            codes: (0..N * K).map(|_| rng.i64(0..1 << bits)).collect(),
            zeros: vec![1 << (bits - 1); N * groups],
            scales: (0..N * groups).map(|_| f32::from(rng.u8(8..16)) / 64.0).collect(),
            g_idx: (0..K).map(|column| column / size).collect(),
        }
    }

    /// No zero point is 0.
    pub fn asymmetric(bits: usize, size: usize) -> Self {
        let (mut sample, mut rng) = (Self::symmetric(bits, size), Rng::with_seed(0));
        sample.zeros.fill_with(|| rng.i64(1..1 << bits));
        sample
    }

    pub fn shuffled(mut self) -> Self {
        Rng::with_seed(0).shuffle(&mut self.g_idx);
        self
    }

    pub fn middle(&self) -> i64 {
        1 << (self.bits - 1)
    }

    /// It is 0 beyond the matrix.
    pub fn zero(&self, row: usize, group: usize) -> i64 {
        if row < N && group < self.groups { self.zeros[row * self.groups + group] } else { 0 }
    }

    pub fn weights(&self) -> Vec<f32> {
        let weight = |index: usize| {
            let at = index / K * self.groups + self.g_idx[index % K];
            (self.codes[index] - self.zeros[at]) as f32 * self.scales[at]
        };
        (0..N * K).map(weight).collect()
    }

    pub fn group_index(&self, dtype: &'static str) -> Array {
        Array::integers(dtype, &[K], |column| self.g_idx[column] as i64)
    }

    pub fn scales_by_group(&self) -> Array {
        Array::floats("F16", &[self.groups, N], |at| self.scales[at % N * self.groups + at / N])
    }

    /// GPTQ's layout in words of `dtype`, with each zero point as `store` gives it.
    pub fn gptq_in(&self, dtype: &'static str, store: impl Fn(i64) -> i64) -> Checkpoint {
        let (bits, each) = (self.bits, 8 * Array::size(dtype) / self.bits);
        let code = |word, row, place| self.codes[row * K + word * each + place];
        let zero = |group, word, place| match word * each + place {
            N.. => 0,
            row => store(self.zero(row, group)),
        };
        let is_symmetric = self.zeros.iter().all(|&zero| zero == self.middle());
        let size = K / self.groups;
        Checkpoint::new(json!({ "quant_method": "gptq", "bits": bits, "group_size": size, "sym": is_symmetric }))
            .with("qweight", Array::words(dtype, [K / each, N], bits, code))
            .with("qzeros", Array::words(dtype, [self.groups, N.div_ceil(each)], bits, zero))
            .with("scales", self.scales_by_group())
    }

    /// As most writers have it, and GPTQModel where a zero point is 0.
    pub fn gptq_v1(&self) -> Checkpoint {
        self.gptq_in("I32", |zero| zero - 1)
    }

    pub fn gptq_plain(&self) -> Checkpoint {
        self.gptq_in("I32", |zero| zero)
    }
}

#[derive(Clone)]
pub struct Checkpoint {
    pub tensors: BTreeMap<String, Array>,
    /// The `quantization_config`.
    pub settings: Value,
}

impl Checkpoint {
    pub fn new(settings: Value) -> Self {
        Self { tensors: BTreeMap::new(), settings }
    }

    /// With this part of `layer`.
    pub fn with(self, part: &str, array: Array) -> Self {
        self.and(&format!("layer.{part}"), array)
    }

    /// With any tensor.
    pub fn and(mut self, name: &str, array: Array) -> Self {
        self.tensors.insert(name.into(), array);
        self
    }

    pub fn without(mut self, part: &str) -> Self {
        self.tensors.remove(&format!("layer.{part}")).unwrap();
        self
    }

    /// With another name for `layer`.
    pub fn named(mut self, name: &str) -> Self {
        let rename = |(old, array): (String, _)| (old.replacen("layer", name, 1), array);
        self.tensors = self.tensors.into_iter().map(rename).collect();
        self
    }

    /// Merges `changes` into the settings, at any depth.
    pub fn set(mut self, changes: Value) -> Self {
        fn merge(old: &mut Value, new: Value) {
            match new {
                Value::Object(new) if old.is_object() => {
                    new.into_iter().for_each(|(key, value)| merge(&mut old[key], value));
                }
                new => *old = new,
            }
        }
        merge(&mut self.settings, changes);
        self
    }

    /// A safetensors file of the tensors whose place among them is `wanted`.
    pub fn shard(&self, wanted: impl Fn(usize) -> bool, metadata: Value) -> Vec<u8> {
        let (mut header, mut data) = (Map::new(), Vec::new());
        header.insert("__metadata__".into(), metadata);
        for (_, (name, array)) in
            self.tensors.iter().enumerate().filter(|(place, _)| wanted(*place))
        {
            let offsets = [data.len(), data.len() + array.bytes.len()];
            let entry =
                json!({ "dtype": array.dtype, "shape": array.shape, "data_offsets": offsets });
            header.insert(name.clone(), entry);
            data.extend(&array.bytes);
        }
        let header = Value::Object(header).to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        self.shard(|_| true, Value::Null)
    }

    pub fn config(&self) -> String {
        json!({ "quantization_config": self.settings }).to_string()
    }

    pub fn write(&self) -> Folder {
        let folder = Folder::new();
        folder.put("model.safetensors", self.file()).put("config.json", self.config());
        folder
    }

    pub fn read(&self) -> Result<Vec<f32>> {
        self.write().read("")
    }

    #[track_caller]
    pub fn assert_is(&self, sample: &Sample) {
        assert!(self.read().unwrap() == sample.weights(), "{}", self.settings);
    }

    #[track_caller]
    pub fn assert_refused(&self, kind: ErrorKind, words: &[&str]) {
        assert_refused(self.read(), kind, words);
    }
}
