//! Between candle's tensors and qgemm's matrices.

use candle_core::quantized::GgmlDType;
use candle_core::{Device, Error, Result, Storage, Tensor, WithDType, bail};
use qgemm::{Element, Format, MatMut, MatRef};

/// Calls `$function::<T>`, where `T` is the element type of the tensor `$x`.
macro_rules! by_dtype {
    ($x:expr, $function:ident($($argument:expr),*)) => {
        match $x.dtype() {
            candle_core::DType::F32 => $function::<f32>($($argument),*),
            candle_core::DType::F16 => $function::<qgemm::f16>($($argument),*),
            candle_core::DType::BF16 => $function::<qgemm::bf16>($($argument),*),
            other => Err(candle_core::Error::UnsupportedDTypeForOp(other, "qgemm")),
        }
    };
}
pub(crate) use by_dtype;

pub(crate) fn format_of(dtype: GgmlDType) -> Result<Format> {
    Ok(match dtype {
        GgmlDType::F32 => Format::F32,
        GgmlDType::F16 => Format::F16,
        GgmlDType::BF16 => Format::Bf16,
        GgmlDType::Q4_0 => Format::Q4_0,
        GgmlDType::Q4_1 => Format::Q4_1,
        GgmlDType::Q5_0 => Format::Q5_0,
        GgmlDType::Q5_1 => Format::Q5_1,
        GgmlDType::Q8_0 => Format::Q8_0,
        GgmlDType::Q2K => Format::Q2K,
        GgmlDType::Q3K => Format::Q3K,
        GgmlDType::Q4K => Format::Q4K,
        GgmlDType::Q5K => Format::Q5K,
        GgmlDType::Q6K => Format::Q6K,
        GgmlDType::Q8_1 | GgmlDType::Q8K => {
            bail!("{dtype:?} is a format of activations, not of weights")
        }
    })
}

/// Lends `x` as a matrix whose columns are its last dimension. It is copied only if it is strided.
pub(crate) fn with_matrix<T: WithDType, R>(
    x: &Tensor,
    work: impl FnOnce(MatRef<'_, T>) -> Result<R>,
) -> Result<R> {
    let Some((&columns, leading)) = x.dims().split_last() else {
        bail!("qgemm cannot multiply a scalar")
    };
    let x = x.contiguous()?;
    let (storage, layout) = x.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else {
        bail!("qgemm runs on the CPU, not on {:?}", x.device())
    };
    let values = storage.as_slice::<T>()?.get(layout.start_offset()..).unwrap_or_default();
    work(
        MatRef::new(&values[..x.elem_count()], leading.iter().product(), columns)
            .map_err(Error::wrap)?,
    )
}

/// A result in the making.
pub(crate) struct Output<T> {
    values: Vec<T>,
    dims: Vec<usize>,
}

impl<T: Element + WithDType> Output<T> {
    /// Zeros, with `n` after the `leading` dimensions.
    pub fn new(leading: &[usize], n: usize) -> Result<Self> {
        let dims = [leading, &[n]].concat();
        let Some(len) = dims.iter().try_fold(1, |len: usize, &size| len.checked_mul(size)) else {
            bail!("a result of the shape {dims:?} is too large")
        };
        Ok(Self { values: vec![T::zero(); len], dims })
    }

    pub fn copy_of(tensor: &Tensor) -> Result<Self> {
        Ok(Self { values: tensor.flatten_all()?.to_vec1()?, dims: tensor.dims().into() })
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.values.chunks_mut(self.dims.last().map_or(1, |&n| n.max(1)))
    }

    pub fn matrix(&mut self) -> Result<MatMut<'_, T>> {
        let (&n, leading) = self.dims.split_last().unwrap_or((&1, &[]));
        MatMut::new(&mut self.values, leading.iter().product(), n).map_err(Error::wrap)
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        Tensor::from_vec(self.values, self.dims, &Device::Cpu)
    }
}

/// All dimensions but the last.
pub(crate) fn leading(x: &Tensor) -> &[usize] {
    x.dims().split_last().map_or(&[], |(_, leading)| leading)
}
