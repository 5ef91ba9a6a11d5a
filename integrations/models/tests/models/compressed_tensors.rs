//! compressed-tensors' layouts, old and new.

use qgemm_models::ErrorKind::{Invalid, Unsupported};
use serde_json::{Value, json};

use crate::checkpoint::{Array, Checkpoint, K, N, Sample};

fn group(sample: &Sample, targets: &[&str]) -> Value {
    let weights = json!({
        "num_bits": sample.bits,
        "type": "int",
        "symmetric": sample.zeros.iter().all(|&zero| zero == sample.middle()),
        "strategy": "group",
        "group_size": K / sample.groups,
    });
    json!({ "targets": targets, "weights": weights })
}

/// All but the codes and the zero points.
fn start(sample: &Sample, format: &str) -> Checkpoint {
    let groups = json!({ "own": group(sample, &["Linear"]) });
    Checkpoint::new(
        json!({ "quant_method": "compressed-tensors", "format": format, "config_groups": groups }),
    )
    .with("weight_scale", Array::floats("BF16", &[N, sample.groups], |at| sample.scales[at]))
}

pub fn packed(sample: &Sample) -> Checkpoint {
    let each = 32 / sample.bits;
    let code = |row, word, place| sample.codes[row * K + word * each + place];
    start(sample, "pack-quantized")
        .with("weight_packed", Array::words("I32", [N, K / each], sample.bits, code))
        .with("weight_shape", Array::integers("I64", &[2], |axis| [N, K][axis] as i64))
}

fn in_bytes(sample: &Sample) -> Checkpoint {
    let codes = Array::integers("I8", &[N, K], |at| sample.codes[at] - sample.middle());
    start(sample, "int-quantized").with("weight", codes)
}

fn zero_bytes(sample: &Sample) -> Array {
    Array::integers("I8", &[N, sample.groups], |at| sample.zeros[at] - sample.middle())
}

fn weights_set(changes: Value) -> Value {
    json!({ "config_groups": { "own": { "weights": changes } } })
}

#[test]
fn zero_points_in_bytes_go_with_packed_codes_and_with_codes_in_bytes() {
    for sample in [4, 8].map(|bits| Sample::asymmetric(bits, 32).shuffled()) {
        for checkpoint in [packed(&sample), in_bytes(&sample)] {
            let checkpoint = checkpoint.with("weight_g_idx", sample.group_index("I32"));
            checkpoint.assert_refused(Invalid, &["no `weight_zero_point`"]);
            checkpoint.with("weight_zero_point", zero_bytes(&sample)).assert_is(&sample);
        }
    }
}

#[test]
fn four_bit_codes_in_bytes_are_packed_as_four_bits() {
    let sample = Sample::symmetric(4, 64);
    let folder = in_bytes(&sample).write();
    assert!(folder.read("").unwrap() == sample.weights());
    let model = qgemm_models::Model::open(folder.path("")).unwrap();
    assert_eq!(model.layer("layer").unwrap().pack().unwrap().scheme().unwrap().bits(), 4);
    let wide = in_bytes(&Sample::symmetric(8, 64)).set(weights_set(json!({ "num_bits": 4 })));
    wide.assert_refused(Invalid, &["does not fit in 4 bits"]);
}

#[test]
fn one_scale_and_zero_point_may_serve_a_whole_matrix() {
    for bits in [4, 8] {
        let mut sample = Sample::symmetric(bits, K);
        (sample.scales, sample.zeros) = (vec![0.25; N], vec![sample.middle() - 3; N]);
        for checkpoint in [packed(&sample), in_bytes(&sample)] {
            (checkpoint.set(weights_set(json!({ "strategy": "tensor", "group_size": null }))))
                .with("weight_scale", Array::floats("F32", &[1], |_| 0.25))
                .with("weight_zero_point", Array::integers("I8", &[], |_| -3))
                .assert_is(&sample);
        }
    }
}

#[test]
fn floats_that_were_only_calibrated_are_rounded_as_their_model_would() {
    for sample in [4, 8].map(|bits| Sample::asymmetric(bits, 32).shuffled()) {
        // Each lies up to 0.4 of a step from its code, or far beyond an end of the range.
        let (exact, top) = (sample.weights(), 2 * sample.middle() - 1);
        let weight = |at: usize| {
            let steps = match sample.codes[at] {
                0 => -9.0,
                code if code == top => 9.0,
                _ => (at % 9) as f32 / 10.0 - 0.4,
            };
            exact[at] + steps * sample.scales[at / K * sample.groups + sample.g_idx[at % K]]
        };
        let frozen = (start(&sample, "dense")
            .with("weight", Array::floats("F32", &[N, K], weight)))
        .with("weight_zero_point", zero_bytes(&sample))
        .with("weight_g_idx", sample.group_index("I32"));
        frozen.assert_is(&sample);
        frozen
            .set(json!({ "quantization_status": "initialized" }))
            .assert_refused(Invalid, &["calibrated"]);
    }
}

#[test]
fn a_quotient_of_two_bf16_is_rounded_to_bf16_first() {
    // 99.5 / 0.9921875 is 100.28, which bf16 has as 100.5. With a zero point of 1 that ties, to 102.
    let mut sample = Sample::symmetric(8, K);
    (sample.scales, sample.zeros, sample.codes) =
        (vec![0.9921875; N], vec![129; N], vec![230; N * K]);
    (start(&sample, "dense").with("weight", Array::floats("BF16", &[N, K], |_| 99.5)))
        .with("weight_zero_point", zero_bytes(&sample))
        .assert_is(&sample);
}

#[test]
fn a_tensor_that_the_settings_deny_is_never_ignored() {
    let (symmetric, other) = (Sample::symmetric(4, 32), Sample::asymmetric(4, 32));
    for checkpoint in [packed(&symmetric), in_bytes(&symmetric)] {
        checkpoint.clone().with("weight_zero_point", zero_bytes(&symmetric)).assert_is(&symmetric);
        (checkpoint.clone().with("weight_zero_point", zero_bytes(&other)))
            .assert_refused(Invalid, &["`symmetric`", "`weight_zero_point`"]);
        for part in ["weight_global_scale", "input_scale", "k_scale"] {
            checkpoint
                .clone()
                .with(part, Array::zeros("F32", &[1]))
                .assert_refused(Unsupported, &[part]);
        }
        (checkpoint.clone().set(weights_set(json!({ "actorder": "group" }))))
            .assert_refused(Invalid, &["`weight_g_idx`"]);
        let activations = json!({ "own": { "input_activations": { "num_bits": 8 } } });
        (checkpoint
            .set(json!({ "config_groups": activations, "kv_cache_scheme": { "num_bits": 8 } })))
        .with("input_scale", Array::zeros("F32", &[1]))
        .with("output_scale", Array::zeros("F32", &[1]))
        .assert_is(&symmetric);
    }
}

#[test]
fn a_layers_group_is_the_one_that_names_it_or_else_fits_it() {
    // Their codes in bytes have the same shape, and only the narrow ones' values fit both.
    let (narrow, wide) = (Sample::symmetric(4, 32), Sample::symmetric(8, 32));
    let floats = json!({ "targets": ["Linear"], "weights": { "type": "float", "num_bits": 8 } });
    for target in ["layer", "re:la.*r$", "re:(?!head).*"] {
        let groups =
            json!({ "own": group(&narrow, &["Linear"]), "other": group(&wide, &[target]) });
        in_bytes(&wide).set(json!({ "config_groups": groups })).assert_is(&wide);
    }
    let others =
        json!({ "a": group(&wide, &["Linear"]), "b": floats, "c": group(&narrow, &["re:ayer"]) });
    packed(&narrow).set(json!({ "config_groups": others })).assert_is(&narrow);
    (in_bytes(&narrow).set(json!({ "config_groups": { "other": group(&wide, &["Linear"]) } })))
        .assert_refused(Invalid, &["fits two"]);
    let frozen = start(&narrow, "dense").with("weight", Array::zeros("BF16", &[N, K]));
    frozen
        .set(json!({ "config_groups": { "other": floats } }))
        .assert_refused(Unsupported, &["\"float\""]);
}

#[test]
fn what_does_not_fit_is_named() {
    let checkpoint = packed(&Sample::symmetric(4, 32));
    for (changes, kind, words) in [
        (json!({ "type": "float" }), Unsupported, "the weight type \"float\""),
        (json!({ "strategy": "block" }), Unsupported, "the strategy \"block\""),
        (json!({ "num_bits": 3 }), Unsupported, "`num_bits` of 3"),
        (
            json!({ "group_size": 64 }),
            Invalid,
            "`weight_scale` has shape [24, 4], but needs [24, 2]",
        ),
    ] {
        checkpoint.clone().set(weights_set(changes)).assert_refused(kind, &[words]);
    }
    checkpoint
        .clone()
        .set(json!({ "format": "marlin-24" }))
        .assert_refused(Unsupported, &["marlin-24"]);
    let huge = Array::integers("I64", &[2], |_| 1 << 60);
    checkpoint.with("weight_shape", huge).assert_refused(Invalid, &["`weight_shape`"]);
}
