//! Group-wise weights: checkpoint layouts, bad tensors and the quantizer.

#[path = "../common/mod.rs"]
mod common;
mod fixtures;
mod gptq;
mod layouts;
mod quantizer;
mod refusals;

use qgemm::woq::{Dtype, Layer, Scheme, Tensor};
use qgemm::{MatMut, PackedWeights};

fn grouped(scheme: Scheme, size: usize) -> Scheme {
    scheme.with_group_size(size).unwrap()
}

/// The layer's weights, which must be the same before and after packing, and when read back from that.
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

    let tensors = packed.read_woq().unwrap();
    let find = |name: &str| {
        let found = tensors.iter().find(|tensor| tensor.name == name)?;
        Some(Tensor::new(found.dtype, &found.shape, &found.bytes))
    };
    let back = Layer::from_named(&layer.scheme().to_string(), [n, k], find).unwrap();
    back.dequantize(MatMut::new(&mut unpacked, n, k).unwrap()).unwrap();
    common::assert_same_bits(&unpacked, &values, format_args!("{layer:?}, read back"));
    values
}

#[test]
fn every_kind_of_groups_reads_back() {
    let rng = &mut fastrand::Rng::with_seed(0);
    for (kind, k) in
        common::Kind::all().into_iter().flat_map(|kind| [96, 300, 1024].map(|k| (kind, kind.k(k))))
    {
        if let common::Source::Groups(groups) = kind.random(19, k, rng) {
            groups.with_layer(19, k, weights_of);
        }
    }
}

#[test]
fn a_long_group_reads_back_where_some_of_its_blocks_are_zeros() {
    let scheme = Scheme::INT4;
    for zeros in [0..64, 64..128] {
        let mut codes = [0x3d_u8; 128];
        codes[zeros].fill(0x88);
        let (scale, bias) = (0.5_f32.to_le_bytes(), 3_f32.to_le_bytes());
        let (bytes, scale) =
            (Tensor::new(Dtype::U8, &[128], &codes), Tensor::new(Dtype::F32, &[1], &scale));
        weights_of(Layer::new(scheme, 1, 256, bytes, scale, None).unwrap());
        let (words, bias) =
            (Tensor::new(Dtype::I32, &[1, 32], &codes), Tensor::new(Dtype::F32, &[1], &bias));
        weights_of(Layer::mlx(scheme, words, scale, bias).unwrap());
    }
}
