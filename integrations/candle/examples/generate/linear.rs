//! The matrix products of a model, on one set of kernels or another.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use candle_core::quantized::{self, QTensor};
use candle_core::{Device, Module, Tensor};
use qgemm::Nonlinearity;
use qgemm_candle::QMatMul;

use crate::file::ModelFile;

#[derive(Clone, Copy)]
pub enum Kernels {
    Qgemm,
    Stock,
    Exact,
}

#[derive(Clone)]
pub enum Linear {
    Qgemm(QMatMul),
    Candle(quantized::QMatMul),
}

impl Linear {
    pub fn load(
        file: &mut ModelFile,
        name: &str,
        dims: [usize; 2],
        kernels: Kernels,
    ) -> Result<Self> {
        file.check_dims(name, &dims)?;
        let ModelFile { content, reader, model } = file;
        let mut stored = || content.tensor(reader, name, &Device::Cpu);
        let layer = match kernels {
            Kernels::Stock => stored().and_then(quantized::QMatMul::from_qtensor).map(Self::Candle),
            Kernels::Exact => stored()
                .and_then(|stored| stored.dequantize(&Device::Cpu))
                .map(|floats| Self::Candle(quantized::QMatMul::Tensor(floats))),
            Kernels::Qgemm => {
                // Without its layer's number, so that a profile adds all layers up.
                let label = name.rsplit('.').nth(1).unwrap_or(name);
                QMatMul::from_weights(model.layer(name)?.pack()?)
                    .map(|layer| Self::Qgemm(layer.with_label(label)))
            }
        };
        layer.with_context(|| format!("cannot read tensor {name}"))
    }

    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Qgemm(layer) => layer.embedding(ids),
            Self::Candle(layer) => layer.embedding(ids),
        }?)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Qgemm(layer) => layer.forward(x),
            Self::Candle(layer) => layer.forward(x),
        }?)
    }

    fn quantized(&self) -> Option<&QTensor> {
        match self {
            Self::Candle(quantized::QMatMul::QTensor(tensor)) => Some(Arc::as_ref(tensor)),
            _ => None,
        }
    }
}

/// Runs products, and adds up their time. qgemm's includes what it fuses with them; candle's does not.
#[derive(Default)]
pub struct Products {
    pub seconds: f64,
}

impl Products {
    pub fn plain(&mut self, layer: &Linear, x: &Tensor) -> Result<Tensor> {
        self.timed(|| layer.forward(x))
    }

    pub fn many<const COUNT: usize>(
        &mut self,
        layers: [&Linear; COUNT],
        x: &Tensor,
    ) -> Result<[Tensor; COUNT]> {
        self.timed(|| {
            if let [Linear::Qgemm(q), Linear::Qgemm(k), Linear::Qgemm(v)] = layers[..] {
                return Ok(QMatMul::forward_many([q, k, v], x)?.into());
            }
            // candle fuses them too, for some formats, shapes and CPUs.
            if let Some(tensors) =
                layers.iter().map(|layer| layer.quantized()).collect::<Option<Vec<_>>>()
                && x.dim(0)? == 1
                && let Some(results) = QTensor::gemv_fused_shared_lhs(&tensors, x)?
            {
                return Ok(results);
            }
            layers.iter().map(|layer| layer.forward(x)).collect::<Result<Vec<_>>>()
        })?
        .try_into()
        .or_else(|_| bail!("each layer has one result"))
    }

    pub fn swiglu(&mut self, gate: &Linear, up: &Linear, x: &Tensor) -> Result<Tensor> {
        if let (Linear::Qgemm(gate), Linear::Qgemm(up)) = (gate, up) {
            return self.timed(|| Ok(up.forward_gated(x, gate, Nonlinearity::Silu)?));
        }
        let [gate, up] = self.many([gate, up], x)?;
        Ok((gate.silu()? * up)?)
    }

    pub fn add(&mut self, layer: &Linear, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        match layer {
            Linear::Qgemm(layer) => self.timed(|| Ok(layer.forward_add(x, residual)?)),
            Linear::Candle(_) => Ok((self.plain(layer, x)? + residual)?),
        }
    }

    fn timed<T>(&mut self, product: impl FnOnce() -> T) -> T {
        let start = std::time::Instant::now();
        let result = product();
        self.seconds += start.elapsed().as_secs_f64();
        result
    }
}
