//! Group-wise weights: checkpoint layouts, bad tensors and the quantizer.

#[path = "../common/mod.rs"]
mod common;
mod fixtures;
mod gptq;
mod layouts;
mod quantizer;
mod refusals;

use qgemm::woq::{Layer, Scheme};
use qgemm::{MatMut, PackedWeights};

fn grouped(scheme: Scheme, size: usize) -> Scheme {
    scheme.with_group_size(size).unwrap()
}

/// The layer's weights, which must be the same before and after packing.
#[track_caller]
fn weights_of(layer: Layer<'_>) -> Vec<f32> {
    let (n, k) = (layer.n(), layer.k());
    let mut values = vec![f32::NAN; n * k];
    layer.dequantize(MatMut::new(&mut values, n, k).unwrap()).unwrap();
    let (packed, mut unpacked) = (PackedWeights::from_woq(&layer).unwrap(), vec![f32::NAN; n * k]);
    for (index, row) in unpacked.chunks_mut(k).enumerate() {
        packed.read_row(index, row).unwrap();
    }
    common::assert_same_bits(&unpacked, &values, format_args!("{layer:?}"));
    values
}
