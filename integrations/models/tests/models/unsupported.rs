//! Quantizations that are lacking. Each is one layer, so that its scales never pass for weights.

use qgemm_models::ErrorKind::{Invalid, NotFound, Unsupported};
use qgemm_models::Model;
use serde_json::{Value, json};

use crate::checkpoint::{Array, Checkpoint, Sample};
use crate::compressed_tensors::packed;
use crate::{assert_refused, weights_of};

type Parts<'a> = &'a [(&'a str, &'static str)];

fn with_parts(settings: Value, parts: Parts<'_>) -> Checkpoint {
    let add = |all: Checkpoint, &(part, dtype): &(&str, _)| {
        all.and(&format!("layer{part}"), Array::zeros(dtype, &[16, 16]))
    };
    parts.iter().fold(Checkpoint::new(settings), add)
}

#[test]
fn each_is_one_layer_that_is_refused_by_name() {
    let cases: [(&str, Parts<'_>, &str); 12] = [
        ("", &[(".weight", "F8_E5M2"), (".scale", "F32")], "FP8 of another kind"),
        ("fp8", &[(".up_proj", "F8_E4M3"), (".up_proj_scale_inv", "F32")], "\"fp8\""),
        ("fp8", &[(".weight", "BF16"), (".weight_scale_inv", "F32")], "\"fp8\""),
        ("quark", &[(".weight", "F8_E4M3"), (".weight_scale", "F32")], "\"quark\""),
        ("fp_quant", &[(".weight", "U8"), (".scales", "U8")], "\"fp_quant\""),
        ("mxfp4", &[(".weight", "F4"), (".weight_scale", "F8_E8M0")], "\"mxfp4\""),
        ("bitsandbytes", &[(".weight", "I8"), (".SCB", "F32")], "8-bit bitsandbytes"),
        (
            "compressed-tensors",
            &[(".compressed", "I8"), (".bitmask", "U8"), (".weight_scale", "F16")],
            "sparse",
        ),
        ("aqlm", &[(".codes", "I16"), (".codebooks", "F16"), (".scales", "F16")], "\"aqlm\""),
        ("", &[(".W_q", "BF16"), (".scale", "F16"), (".zero", "F16")], "`W_q`, `scale`, `zero`"),
        ("quanto", &[(".weight._data", "I8"), (".weight._scale", "F16")], "\"quanto\""),
        ("", &[(".weight", "F16"), (".pre_quant_scale", "F16")], "`pre_quant_scale`"),
    ];
    for (method, parts, words) in cases {
        let settings =
            if method.is_empty() { Value::Null } else { json!({ "quant_method": method }) };
        let folder =
            with_parts(settings, parts).and("head.weight", Array::zeros("F16", &[2, 2])).write();
        let model = Model::open(folder.path("")).unwrap();
        assert!(model.layers().map(|layer| layer.name()).eq(["head.weight", "layer"]), "{words}");
        assert_eq!(weights_of(&model.layer("head").unwrap()).unwrap(), [0.0; 4]);
        for name in ["layer", "layer[1]"] {
            assert_refused(
                model.layer(name).unwrap().pack(),
                Unsupported,
                &[words, "not supported"],
            );
        }
    }
}

#[test]
fn modelopts_side_file_names_its_scheme() {
    let folder = with_parts(Value::Null, &[(".weight", "U8"), (".weight_scale", "F32")]).write();
    folder.put(
        "hf_quant_config.json",
        json!({ "quantization": { "quant_algo": "W4A16_AWQ" } }).to_string(),
    );
    assert_refused(folder.read(""), Unsupported, &["ModelOpt's \"w4a16_awq\""]);
}

#[test]
fn odd_tensors_beside_dense_matrices_do_no_harm() {
    let torn = Array { shape: vec![4, 4], ..Array::zeros("F32", &[3]) };
    let folder = (Checkpoint::new(Value::Null).and("attn.bias", Array::zeros("U8", &[1, 1, 4, 4])))
        .and("attn.proj.weight", Array::floats("F16", &[1, 2], |at| at as f32))
        .and("embeddings.position_ids", Array::zeros("I64", &[1, 4]))
        .and("future", Array::zeros("F16_NEW", &[2, 2]))
        .and("gate.correction_bias", Array::zeros("F32", &[2]))
        .and("gate.table", Array::zeros("I32", &[2, 2]))
        .and("gate.weight", Array::floats("BF16", &[2, 1], |at| at as f32))
        .and("lstm.weight_ih_l0", Array::floats("F32", &[2, 1], |at| at as f32))
        .and("nothing", Array::zeros("F32", &[3, 0]))
        .and("torn", torn)
        .write();
    let model = Model::open(folder.path("")).unwrap();
    assert!(model.layers().all(|layer| !layer.has_parts()));
    for name in ["attn.proj", "gate", "lstm.weight_ih_l0"] {
        assert_eq!(weights_of(&model.layer(name).unwrap()).unwrap(), [0.0, 1.0]);
    }
    let pack = |name| model.layer(name)?.pack();
    assert_refused(pack("future"), Unsupported, &["f16_new"]);
    assert_refused(pack("nothing"), Unsupported, &["empty"]);
    assert_refused(pack("torn"), Invalid, &["[4, 4]", "12 bytes"]);
    assert_refused(pack("gate[1]"), NotFound, &["not a stack"]);
    assert_refused(pack("gate.correction_bias"), NotFound, &["only a vector"]);
    assert_refused(pack("proj"), NotFound, &["it has attn.proj.weight"]);
}

#[test]
fn a_layer_whose_x_is_scaled_or_rotated_first_is_refused() {
    let sample = Sample::symmetric(4, 32);
    let read = |checkpoint: Checkpoint, name: &str| {
        weights_of(&Model::open(checkpoint.named(name).write().path(""))?.layer(name)?)
    };
    let scaled = sample.gptq_v1().and("up.input_scale", Array::zeros("F32", &[128]));
    assert_refused(read(scaled, "up.linear"), Unsupported, &["`up.input_scale`"]);

    let transforms = |location: &str| {
        let steps = json!([{ "targets": ["re:.*down_proj$"], "location": location }]);
        packed(&sample)
            .set(json!({ "transform_config": { "config_groups": { "R4": { "apply": steps } } } }))
    };
    for (checkpoint, key) in [
        (sample.gptq_v1().set(json!({ "rotation": "hadamard" })), "`rotation`"),
        (transforms("input"), "`transform_config`"),
    ] {
        assert!(read(checkpoint.clone(), "mlp.up_proj").unwrap() == sample.weights());
        assert_refused(read(checkpoint, "mlp.down_proj"), Unsupported, &["rotation of X", key]);
    }
    assert!(read(transforms("weight_input"), "mlp.down_proj").unwrap() == sample.weights());
}
