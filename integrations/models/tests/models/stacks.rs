//! Experts in one tensor, either way round.

use qgemm_models::ErrorKind::{Invalid, NotFound, Unsupported};
use qgemm_models::Model;
use serde_json::{Value, json};

use crate::checkpoint::{Array, Checkpoint, Sample};
use crate::compressed_tensors::packed;
use crate::{assert_refused, weights_of};

/// Two experts of `value(expert, row, column)`.
fn stack(
    dtype: &'static str,
    [n, k]: [usize; 2],
    is_transposed: bool,
    value: impl Fn(usize, usize, usize) -> i64,
) -> Array {
    match is_transposed {
        false => Array::integers(dtype, &[2, n, k], |at| value(at / n / k, at / k % n, at % k)),
        true => Array::integers(dtype, &[2, k, n], |at| value(at / n / k, at % n, at / n % k)),
    }
}

#[test]
fn the_shapes_of_a_gated_pair_show_which_dimension_is_k() {
    let value =
        |expert: usize, row: usize, column: usize| (expert * 1000 + row * 10 + column) as f32;
    // With the second, down is square. With the third, gate and up are.
    for ([hidden, inner], is_transposed) in
        [[6, 5], [4, 4], [4, 2]].into_iter().flat_map(|sizes| [(sizes, false), (sizes, true)])
    {
        let floats =
            |shape| stack("F32", shape, is_transposed, |e, r, c| value(e, r, c).to_bits().into());
        let folder = (Checkpoint::new(Value::Null))
            .and("experts.gate_up_proj", floats([2 * inner, hidden]))
            .and("experts.down_proj", floats([hidden, inner]))
            .and(
                "experts.down_proj_bias",
                Array::floats("F32", &[2, hidden], |at| (at / hidden) as f32),
            )
            .write();
        let model = Model::open(folder.path("")).unwrap();
        for (name, n, k) in
            [("experts.gate_up_proj", 2 * inner, hidden), ("experts.down_proj", hidden, inner)]
        {
            let layer = model.layer(name).unwrap();
            assert_eq!(layer.experts(), Some(2));
            let expected: Vec<_> = (0..n * k).map(|at| value(1, at / k, at % k)).collect();
            assert_eq!(weights_of(&layer.expert(1)).unwrap(), expected, "{name}, {is_transposed}");
            assert_refused(layer.pack(), Unsupported, &["a stack of 2"]);
            assert_refused(layer.expert(2).pack(), NotFound, &["only 2"]);
        }
        assert_eq!(
            model.layer("experts.down_proj[1]").unwrap().bias().unwrap().unwrap(),
            vec![1.0; hidden]
        );
    }
}

#[test]
fn fp8_stacks_have_their_scales_turned_with_them() {
    for is_transposed in [false, true] {
        let mut checkpoint =
            Checkpoint::new(json!({ "quant_method": "fp8", "weight_block_size": [16, 16] }));
        for (name, [n, k]) in [("gate_up_proj", [64, 48]), ("down_proj", [48, 32])] {
            // One on the diagonal, and two elsewhere.
            let codes =
                stack("F8_E4M3", [n, k], is_transposed, |_, r, c| if r == c { 0x38 } else { 0x40 });
            let scale = |e, r, c| i64::from(((e * 100 + r * 10 + c) as f32).to_bits());
            checkpoint = (checkpoint.and(&format!("experts.{name}"), codes)).and(
                &format!("experts.{name}_scale_inv"),
                stack("F32", [n / 16, k / 16], is_transposed, scale),
            );
        }
        let folder = checkpoint.write();
        let model = Model::open(folder.path("")).unwrap();
        assert!(
            model
                .layers()
                .map(|layer| layer.name())
                .eq(["experts.down_proj", "experts.gate_up_proj"])
        );
        let weight = |(r, c)| ((100 + r / 16 * 10 + c / 16) * if r == c { 1 } else { 2 }) as f32;
        let expected: Vec<_> = (0..48 * 32).map(|at| weight((at / 32, at % 32))).collect();
        assert!(weights_of(&model.layer("experts.down_proj[1]").unwrap()).unwrap() == expected);
    }
}

#[test]
fn packed_integers_may_be_stacked() {
    let sample = Sample::symmetric(4, 32);
    let mut stacked =
        packed(&sample).with("weight_shape", Array::integers("I64", &[3], |at| [2, 12, 128][at]));
    for (part, columns) in [("weight_packed", 16), ("weight_scale", 4)] {
        stacked.tensors.get_mut(&format!("layer.{part}")).unwrap().shape = vec![2, 12, columns];
    }
    let folder = stacked.write();
    let model = Model::open(folder.path("")).unwrap();
    assert!(weights_of(&model.layer("layer[1]").unwrap()).unwrap() == sample.weights()[12 * 128..]);
}

#[test]
fn a_stack_whose_order_nothing_shows_is_refused() {
    let folder = Checkpoint::new(Value::Null)
        .and("experts.up_proj", Array::zeros("BF16", &[2, 3, 4]))
        .write();
    let model = Model::open(folder.path("")).unwrap();
    assert_refused(
        model.layer("experts.up_proj[0]").unwrap().pack(),
        Unsupported,
        &["which one is K"],
    );
}

/// K × N stacks of ones, whose rows have scales that count up from one.
fn turned_fp8(dtype: &'static str, names: [&str; 2], scale: &str) -> Checkpoint {
    let mut checkpoint = Checkpoint::new(json!({ "quant_method": "fbgemm_fp8" }));
    for (name, [n, k]) in names.into_iter().zip([[64, 48], [48, 32]]) {
        let scales = Array::floats("F32", &[2, 1, n], |at| (at + 1) as f32);
        checkpoint = checkpoint
            .and(name, stack(dtype, [n, k], true, |_, _, _| 0x38))
            .and(&format!("{name}{scale}"), scales);
    }
    checkpoint
}

fn second_down() -> Vec<f32> {
    (0..48 * 32).map(|at| (49 + at / 32) as f32).collect()
}

#[test]
fn every_tensor_that_is_named_after_a_stack_is_used_or_refused() {
    let read = |checkpoint: Checkpoint| {
        let folder = checkpoint.write();
        weights_of(&Model::open(folder.path("")).unwrap().layer("e.down_proj[1]").unwrap())
    };
    let plain = || turned_fp8("F8_E4M3", ["e.gate_up_proj", "e.down_proj"], "_scale");
    assert_eq!(read(plain()).unwrap(), second_down());
    let by_column = Array::floats("F32", &[2, 48, 1], |at| (at + 1) as f32);
    assert_eq!(read(plain().and("e.down_proj_scale", by_column)).unwrap(), second_down());
    let smoothed = plain().and("e.down_proj_pre_quant_scale", Array::zeros("F32", &[32]));
    assert_refused(read(smoothed), Unsupported, &["`pre_quant_scale`"]);
}

#[test]
fn modules_may_be_stacked_either_way_round() {
    let read = |dtype| {
        let folder = turned_fp8(dtype, ["fc1.weight", "fc2.weight"], "_scale").write();
        weights_of(&Model::open(folder.path("")).unwrap().layer("fc2[1]").unwrap())
    };
    assert_eq!(read("F8_E4M3").unwrap(), second_down());
    assert_refused(read("I8"), Unsupported, &["K × N"]);
}

#[test]
fn experts_may_share_a_bias() {
    let bias = |shape: &[usize]| {
        let folder = turned_fp8("F8_E4M3", ["e.gate_up_proj", "e.down_proj"], "_scale")
            .and("e.down_proj_bias", Array::floats("F32", shape, |at| at as f32))
            .write();
        Model::open(folder.path("")).unwrap().layer("e.down_proj[1]").unwrap().bias()
    };
    assert!(bias(&[48]).unwrap().unwrap().into_iter().eq((0..48_u8).map(f32::from)));
    assert!(bias(&[2, 48]).unwrap().unwrap().into_iter().eq((48..96_u8).map(f32::from)));
    assert_refused(bias(&[2, 32]), Invalid, &["[2, 32]", "[2, 48]"]);
}

#[test]
fn one_matrix_in_the_layout_of_a_stack_keeps_its_bias() {
    let folder = Checkpoint::new(json!({ "quant_method": "mxfp4" }))
        .and("up_blocks", Array::zeros("U8", &[2, 1, 16]))
        .and("up_scales", Array::zeros("U8", &[2, 1]))
        .and("up_bias", Array::floats("F32", &[2], |at| at as f32))
        .write();
    let model = Model::open(folder.path("")).unwrap();
    assert_eq!(model.layer("up").unwrap().bias().unwrap(), Some(vec![0.0, 1.0]));
}
