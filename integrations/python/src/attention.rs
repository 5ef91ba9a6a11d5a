//! Attention on arrays with any strides.

use pyo3::prelude::*;
use qgemm::{AttentionOptions, Heads};

use crate::array::{Array, Shape};
use crate::dtype::with_float;
use crate::error::{Result, detached};
use crate::gemm::Object;

pub struct Arrays {
    /// Q, K and V.
    pub heads: [Array; 3],
    pub mask: Option<Array>,
    pub slopes: Option<Array>,
    pub sinks: Option<Array>,
}

/// `[sequences, tokens, heads, size]`, from those of an array's axes, with `absent` for the others.
fn by_axis(own: &[usize], absent: usize) -> Option<[usize; 4]> {
    match *own {
        [tokens, size] => Some([absent, tokens, absent, size]),
        [tokens, heads, size] => Some([absent, tokens, heads, size]),
        _ => own.try_into().ok(),
    }
}

fn with_heads(array: &Array, work: &mut dyn FnMut(Heads<'_>) -> Result<()>) -> Result<()> {
    with_float!(array, T => {
        let view = array.view::<T>()?;
        let (Some(shape), Some([strides @ .., _])) = (by_axis(array.shape(), 1), by_axis(&view.strides, 0)) else {
            return Err(array.wrong_shape("2 to 4 dimensions"));
        };
        work(Heads::with_strides(&view.values, shape, strides)?)
    })
}

impl Arrays {
    pub fn attend<'py>(
        &self,
        py: Python<'py>,
        gemm: &qgemm::Gemm,
        options: AttentionOptions<'_>,
        out: Object<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let Self { heads: [q, k, v], mask, slopes, sinks } = self;
        let (3 | 4, Some([sequences, tokens, heads, _])) = (q.shape().len(), by_axis(q.shape(), 1))
        else {
            return Err(q.wrong_shape("(tokens, heads, size) or (batch, tokens, heads, size)"));
        };
        if let Some(other) = [k, v].into_iter().find(|other| other.shape().len() != q.shape().len())
        {
            return Err(other.wrong_shape(format_args!("as many dimensions as {:?}", q.shape())));
        }
        // Three could mean a batch or heads.
        if let Some(mask) = mask.as_ref().filter(|mask| ![2, 4].contains(&mask.shape().len())) {
            return Err(mask.wrong_shape("(queries, keys) or (batch, queries, heads, keys)"));
        }
        let (mut shape, [_, size]) = (Shape::from(q.shape()), v.rows_and_columns());
        shape[q.shape().len() - 1] = size;
        let inputs = [Some(q), Some(k), Some(v), mask.as_ref(), slopes.as_ref(), sinks.as_ref()];
        let (object, mut y) = Array::output(py, out, (&shape, q.dtype()), &inputs)?;
        detached(py, || {
            let [slopes, sinks] =
                [slopes, sinks].map(|each| each.as_ref().map(Array::floats).transpose());
            let (slopes, sinks) = (slopes?, sinks?);
            let options = slopes.as_deref().into_iter().fold(options, AttentionOptions::slopes);
            let options = sinks.as_deref().into_iter().fold(options, AttentionOptions::sinks);
            let mut attend = |options: AttentionOptions<'_>| {
                with_heads(q, &mut |q| {
                    with_heads(k, &mut |k| {
                        with_heads(v, &mut |v| {
                            with_float!(y, T => {
                                gemm.attention(q, k, v, y.matrix_mut::<T>(sequences * tokens, heads * size)?, options)?;
                                Ok(())
                            })
                        })
                    })
                })
            };
            match mask {
                Some(mask) => with_heads(mask, &mut |mask| attend(options.mask(mask))),
                None => attend(options),
            }
        })?;
        Ok(object)
    }
}
