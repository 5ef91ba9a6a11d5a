//! The tensors of one quantized layer, by the ends of their names.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use qgemm::woq::{Dtype, Tensor};
use safetensors::Dtype as Stored;
use safetensors::tensor::TensorView;

pub struct Parts<'t, 'a> {
    tensors: &'t BTreeMap<String, TensorView<'a>>,
    layer: &'t str,
    /// The size of each tensor that has been asked for.
    used: RefCell<BTreeMap<String, usize>>,
}

impl<'t, 'a> Parts<'t, 'a> {
    pub fn new(tensors: &'t BTreeMap<String, TensorView<'a>>, layer: &'t str) -> Self {
        Self { tensors, layer, used: RefCell::default() }
    }

    pub fn has(&self, part: &str) -> bool {
        self.tensors.contains_key(&format!("{}.{part}", self.layer))
    }

    pub fn view(&self, part: &str) -> Result<&'t TensorView<'a>> {
        let name = format!("{}.{part}", self.layer);
        let view = self.tensors.get(&name).with_context(|| format!("there is no tensor {name}"))?;
        self.used.borrow_mut().insert(name, view.data().len());
        Ok(view)
    }

    pub fn get(&self, part: &str) -> Result<Tensor<'a>> {
        let view = self.view(part)?;
        let dtype = match view.dtype() {
            Stored::U8 => Dtype::U8,
            Stored::I8 => Dtype::I8,
            Stored::I32 => Dtype::I32,
            Stored::F16 => Dtype::F16,
            Stored::BF16 => Dtype::Bf16,
            Stored::F32 => Dtype::F32,
            other => bail!("`{part}` has the type {other}, which is not supported"),
        };
        Ok(Tensor::new(dtype, view.shape(), view.data()))
    }

    pub fn optional(&self, part: &str) -> Result<Option<Tensor<'a>>> {
        self.has(part).then(|| self.get(part)).transpose()
    }

    /// The values of a tensor of i32 or i64.
    pub fn integers(&self, part: &str) -> Result<Vec<i64>> {
        let view = self.view(part)?;
        Ok(match view.dtype() {
            Stored::I64 => {
                view.data().as_chunks().0.iter().map(|&b| i64::from_le_bytes(b)).collect()
            }
            Stored::I32 => {
                view.data().as_chunks().0.iter().map(|&b| i32::from_le_bytes(b).into()).collect()
            }
            other => bail!("`{part}` is {other}, not I32 or I64"),
        })
    }

    pub fn bytes_used(&self) -> usize {
        self.used.borrow().values().sum()
    }
}
