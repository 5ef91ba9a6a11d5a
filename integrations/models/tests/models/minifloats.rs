//! What the writers' own fixtures do not show of FP8 and FP4: other names, and faults.

use qgemm_models::ErrorKind::{Invalid, Unsupported};
use serde_json::{Value, json};

use crate::assert_refused;
use crate::checkpoint::{Array, Checkpoint};

/// Codes of one, so that the weights are their scales, which count up from one.
pub fn fp8([n, k]: [usize; 2], name: &str, scales: &[usize], settings: Value) -> Checkpoint {
    Checkpoint::new(settings)
        .with("weight", Array::integers("F8_E4M3", &[n, k], |_| 0x38))
        .with(name, Array::floats("F32", scales, |at| (at + 1) as f32))
}

fn nvfp4() -> Checkpoint {
    Checkpoint::new(json!({ "quant_method": "modelopt", "quant_algo": "NVFP4" }))
        .with("weight", Array::integers("U8", &[3, 16], |_| 0xa2))
        .with("weight_scale", Array::integers("F8_E4M3", &[3, 2], |_| 0x40))
        .with("weight_scale_2", Array::floats("F32", &[], |_| 0.25))
}

#[test]
fn the_last_blocks_may_be_short() {
    let blocks = json!({ "quant_method": "fp8", "weight_block_size": [128, 128] });
    let expected: Vec<_> =
        (0..130 * 300).map(|at| (at / 300 / 128 * 3 + at % 300 / 128 + 1) as f32).collect();
    assert!(fp8([130, 300], "weight_scale_inv", &[2, 3], blocks).read().unwrap() == expected);
    assert!(
        fp8([130, 300], "weight_scale", &[2, 1, 3, 1], Value::Null).read().unwrap() == expected
    );
}

#[test]
fn a_scale_of_the_wrong_shape_is_refused_with_both_shapes() {
    let blocks = || json!({ "quant_method": "fp8", "weight_block_size": [64, 128] });
    fp8([130, 300], "weight_scale_inv", &[2, 3], blocks())
        .assert_refused(Invalid, &["[2, 3]", "[3, 3]"]);
    fp8([130, 256], "weight_scale_inv", &[2, 3], blocks())
        .assert_refused(Invalid, &["[2, 3]", "[3, 2]"]);
    nvfp4()
        .with("weight_scale", Array::zeros("F8_E4M3", &[2, 3]))
        .assert_refused(Invalid, &["[2, 3]", "[3, 2]"]);
    nvfp4()
        .with("weight_scale_2", Array::zeros("F32", &[2]))
        .assert_refused(Invalid, &["[2]", "[1]"]);
}

#[test]
fn no_scale_is_taken_for_one() {
    fp8([2, 32], "weight_scale", &[], Value::Null)
        .without("weight_scale")
        .assert_refused(Invalid, &["`weight_scale`"]);
    nvfp4().without("weight_scale_2").assert_refused(Invalid, &["`weight_scale_2`"]);
}

#[test]
fn scales_of_activations_are_ignored_but_one_that_changes_x_is_not() {
    let scale = || Array::floats("F32", &[], |_| 3.0);
    assert_eq!(nvfp4().with("input_scale", scale()).read().unwrap(), [0.5, -0.5].repeat(48));
    nvfp4().with("pre_quant_scale", scale()).assert_refused(Unsupported, &["`pre_quant_scale`"]);
}

#[test]
fn mlx_layers_may_have_settings_of_their_own() {
    let folder = Checkpoint::new(Value::Null)
        .with("weight", Array::integers("U32", &[1, 8], |_| 0x0302_0100))
        .with("scales", Array::floats("F16", &[1, 1], |_| 2.0))
        .with("biases", Array::floats("F16", &[1, 1], |_| -1.0))
        .write();
    let own = json!({ "bits": 8, "group_size": 32 });
    let config =
        json!({ "quantization": { "bits": 4, "group_size": 64, "mode": "mxfp4", "layer": own } });
    assert_eq!(
        folder.put("config.json", config.to_string()).read("").unwrap(),
        [-1.0, 1.0, 3.0, 5.0].repeat(8)
    );
}

#[test]
fn gptqmodel_divides_by_its_scales() {
    let read = |semantics: &str| {
        let settings = json!({ "quant_method": "fp8", "weight_scale_semantics": semantics });
        fp8([2, 32], "weight_scale_inv", &[2], settings).read()
    };
    assert_eq!(read("inverse").unwrap(), [[1.0; 32], [0.5; 32]].concat());
    assert_eq!(read("multiplier").unwrap(), [[1.0; 32], [2.0; 32]].concat());
    fp8([2, 32], "weight_scale_inv", &[2], json!({ "weight_scale_semantics": "inverse" }))
        .with("weight_scale_inv", Array::floats("F32", &[2], |_| f32::INFINITY))
        .assert_refused(Invalid, &["divides", "inf"]);
    assert_refused(read("root"), Unsupported, &["root"]);
}

#[test]
fn a_row_of_scales_is_refused_where_it_may_be_for_the_columns() {
    let rows = fp8([2, 32], "weight_scale", &[1, 2], Value::Null).read().unwrap();
    assert_eq!(rows, [[1.0; 32], [2.0; 32]].concat());
    fp8([32, 32], "weight_scale", &[1, 32], Value::Null)
        .assert_refused(Invalid, &["[1, 32]", "[32, 1]"]);
}

#[test]
fn scales_that_may_be_swizzled_are_refused() {
    let read = |n: usize, metadata: Value| {
        let checkpoint = nvfp4()
            .with("weight", Array::integers("U8", &[n, 32], |_| 0xa2))
            .with("weight_scale", Array::integers("F8_E4M3", &[n, 4], |_| 0x40));
        checkpoint.write().put("model.safetensors", checkpoint.shard(|_| true, metadata)).read("")
    };
    assert_eq!(read(128, Value::Null).unwrap(), [0.5, -0.5].repeat(128 * 32));
    for key in ["quantization_config", "_quantization_metadata"] {
        assert_refused(read(128, json!({ key: "{}" })), Unsupported, &["swizzled"]);
        assert_eq!(read(64, json!({ key: "{}" })).unwrap(), [0.5, -0.5].repeat(64 * 32));
    }
}

#[test]
fn a_checkpoint_with_a_hadamard_rotation_is_refused() {
    assert_refused(nvfp4().write().put("hadamard.json", "{}").read(""), Unsupported, &["rotation"]);
}
