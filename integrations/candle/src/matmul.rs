//! The layer.

use std::io::{Read, Seek, SeekFrom};
use std::sync::{Arc, LazyLock};

use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Error, Module, Result, Tensor, WithDType, bail};
use qgemm::{Element, Gemm, MatmulOptions, Nonlinearity, PackedWeights, Target};

use crate::CandleExecutor;
use crate::tensors::{Output, by_dtype, format_of, leading, with_matrix};

/// An error is a bad environment variable.
pub(crate) static SHARED: LazyLock<qgemm::Result<Arc<Gemm>>> =
    LazyLock::new(|| Gemm::builder().executor(CandleExecutor).build().map(Arc::new));

/// Quantized N × K weights, as a [`Module`] that turns `[…, K]` into `[…, N]`.
///
/// Inputs may be f32, f16 or bf16, and results have their type. Clones share the weights. Products
/// run on candle's threads, in [`Precision::Int8`](qgemm::Precision::Int8), unless
/// [`with_gemm`](Self::with_gemm) says otherwise. They have no gradients.
#[derive(Clone, Debug)]
pub struct QMatMul {
    weights: Arc<PackedWeights>,
    gemm: Arc<Gemm>,
    label: Arc<str>,
}

impl QMatMul {
    /// Packs a tensor of two dimensions.
    pub fn from_qtensor(tensor: QTensor) -> Result<Self> {
        Self::from_arc(Arc::new(tensor))
    }

    /// As [`from_qtensor`](Self::from_qtensor). It does not keep the tensor.
    pub fn from_arc(tensor: Arc<QTensor>) -> Result<Self> {
        let ((n, k), format) = (tensor.shape().dims2()?, format_of(tensor.dtype())?);
        Self::from_blocks(format, &tensor.data()?, n, k)
    }

    /// Packs the tensor `name` of a GGUF file, with fewer copies than a [`QTensor`] takes on the
    /// way. The name becomes its label.
    pub fn from_gguf(content: &Content, file: &mut (impl Read + Seek), name: &str) -> Result<Self> {
        let Some(info) = content.tensor_infos.get(name) else { bail!("there is no tensor {name}") };
        let ((n, k), format) = (info.shape.dims2()?, format_of(info.ggml_dtype)?);
        let length = format.byte_len(n, k).map_err(Error::wrap)?;
        let start = content.tensor_data_offset.saturating_add(info.offset);
        // A damaged header must not decide how much is allocated.
        if start.saturating_add(length as u64) > file.seek(SeekFrom::End(0))? {
            bail!("the file ends before tensor {name} does");
        }
        let mut blocks = vec![0; length];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut blocks)?;
        Ok(Self::from_blocks(format, &blocks, n, k)?.with_label(name))
    }

    fn from_blocks(format: qgemm::Format, blocks: &[u8], n: usize, k: usize) -> Result<Self> {
        let gemm = SHARED.clone().map_err(Error::wrap)?;
        Self::from_weights(gemm.pack_blocks(format, blocks, n, k, None).map_err(Error::wrap)?)
    }

    /// Takes any weights that qgemm can pack, such as GPTQ's or a shard.
    pub fn from_weights(weights: PackedWeights) -> Result<Self> {
        let gemm = SHARED.clone().map_err(Error::wrap)?;
        Ok(Self { weights: Arc::new(weights), gemm, label: "".into() })
    }

    /// Chooses the precision, the back end and the threads.
    #[must_use]
    pub fn with_gemm(self, gemm: Arc<Gemm>) -> Self {
        Self { gemm, ..self }
    }

    /// Names its products in a [`profile`](qgemm::profile).
    #[must_use]
    pub fn with_label(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    /// The packed weights.
    pub fn weights(&self) -> &PackedWeights {
        &self.weights
    }

    /// The rows that `ids` names, in f32: `[…]` becomes `[…, K]`. An embedding that is tied to the
    /// output layer thus needs no copy of its own.
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        let mut out = Output::<f32>::new(ids.dims(), self.weights.k())?;
        let ids: Vec<i64> = ids.to_dtype(DType::I64)?.flatten_all()?.to_vec1()?;
        for (id, row) in ids.into_iter().zip(out.rows_mut()) {
            self.weights.read_row(id.try_into().map_err(Error::wrap)?, row).map_err(Error::wrap)?;
        }
        out.into_tensor()
    }

    /// Each layer's [`forward`](Module::forward) of one `x`, as one call on the first layer's
    /// [`Gemm`]. It is for Q, K and V.
    pub fn forward_many<const COUNT: usize>(
        layers: [&Self; COUNT],
        x: &Tensor,
    ) -> Result<[Tensor; COUNT]> {
        let results = by_dtype!(x, multiply_many(&layers, x))?;
        results.try_into().map_err(|_| Error::msg("each layer has one result"))
    }

    /// `function(gate.forward(x)) * self.forward(x)`, as one call.
    pub fn forward_gated(&self, x: &Tensor, gate: &Self, function: Nonlinearity) -> Result<Tensor> {
        by_dtype!(
            x,
            multiply(self, x, None, MatmulOptions::new().gate(&gate.weights).apply(function))
        )
    }

    /// `self.forward(x) + residual`, as one call. `residual` has the shape and type of the result.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        if residual.dims() != [leading(x), &[self.weights.n()]].concat() {
            bail!(
                "a residual of the shape {:?} does not suit x of {:?} and {:?}",
                residual.dims(),
                x.dims(),
                self.weights
            );
        }
        by_dtype!(x, multiply(self, x, Some(residual), MatmulOptions::new().add_to_y()))
    }
}

impl Module for QMatMul {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        by_dtype!(x, multiply(self, x, None, MatmulOptions::new()))
    }
}

fn multiply<T: Element + WithDType>(
    layer: &QMatMul,
    x: &Tensor,
    start: Option<&Tensor>,
    options: MatmulOptions<'_>,
) -> Result<Tensor> {
    let mut y =
        start.map_or_else(|| Output::<T>::new(leading(x), layer.weights.n()), Output::copy_of)?;
    let options = options.label(&layer.label);
    with_matrix::<T, _>(x, |x| {
        layer.gemm.matmul_with(x, &layer.weights, y.matrix()?, options).map_err(Error::wrap)
    })?;
    y.into_tensor()
}

fn multiply_many<T: Element + WithDType>(layers: &[&QMatMul], x: &Tensor) -> Result<Vec<Tensor>> {
    let Some(first) = layers.first() else { return Ok(Vec::new()) };
    let outputs = layers.iter().map(|layer| Output::<T>::new(leading(x), layer.weights.n()));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    let targets = layers.iter().zip(&mut outputs).map(|(layer, y)| {
        Ok(Target::new(&layer.weights, y.matrix()?).with(MatmulOptions::new().label(&layer.label)))
    });
    let mut targets = targets.collect::<Result<Vec<_>>>()?;
    with_matrix::<T, _>(x, |x| first.gemm.matmul_many(x, &mut targets).map_err(Error::wrap))?;
    outputs.into_iter().map(Output::into_tensor).collect()
}
