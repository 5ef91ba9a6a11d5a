//! Settings in each place that writers put them, and places that disagree.

use qgemm_models::ErrorKind::{Incomplete, Invalid, Unsupported};
use qgemm_models::Model;
use serde_json::{Value, json};

use crate::checkpoint::{Array, Sample};
use crate::compressed_tensors::packed;
use crate::{Folder, assert_refused, weights_of};

fn folder_of(file: Vec<u8>, others: &[(&str, Value)]) -> Folder {
    let folder = Folder::new();
    folder.put("model.safetensors", file);
    others.iter().for_each(|(name, json)| _ = folder.put(name, json.to_string()));
    folder
}

#[test]
fn every_place_is_read() {
    let sample = Sample::symmetric(4, 32);
    for checkpoint in [sample.gptq_v1(), packed(&sample)] {
        let settings = &checkpoint.settings;
        for place in [
            ("config.json", json!({ "text_config": { "quantization_config": settings } })),
            (
                "config.json",
                json!({ "thinker_config": { "text_config": { "quantization_config": settings } } }),
            ),
            ("config.json", json!({ "compression_config": settings, "quantization_config": null })),
            ("config.json", json!({ "compression_config": { "quantization_config": settings } })),
            ("quantize_config.json", settings.clone()),
            ("quant_config.json", settings.clone()),
            ("quantization_config.json", settings.clone()),
        ] {
            let read = folder_of(checkpoint.file(), std::slice::from_ref(&place)).read("");
            assert!(read.unwrap() == sample.weights(), "{place:?}");
        }
        assert_refused(folder_of(checkpoint.file(), &[]).read(""), Invalid, &["no config.json"]);
    }
}

#[test]
fn each_place_may_have_only_a_part_under_any_of_its_names() {
    let sample = Sample::asymmetric(4, 32);
    let metadata = json!({ "gptq_bits": "4", "gptq_desc_act": "False", "format": "pt" });
    let others = [
        (
            "config.json",
            json!({ "quantization_config": { "quant_method": "GPTQ", "damp_percent": 0.1 } }),
        ),
        (
            "quantize_config.json",
            json!({ "method": "gptq", "format": "gptq_v2", "damp_percent": 0.01 }),
        ),
        ("quant_config.json", json!({ "q_group_size": 32.0 })),
    ];
    let folder = folder_of(sample.gptq_plain().shard(|_| true, metadata), &others);
    assert!(folder.read("").unwrap() == sample.weights());
}

#[test]
fn a_contradiction_names_both_places() {
    let checkpoint =
        Sample::asymmetric(4, 32).gptq_v1().set(json!({ "checkpoint_format": "gptq" }));
    for (side, words) in [
        (json!({ "wbits": 8 }), "`wbits` is 8 in quantize_config.json"),
        (json!({ "group_size": 64 }), "`group_size` is 64 in quantize_config.json"),
        (json!({ "sym": true }), "`sym` is true in quantize_config.json"),
        (json!({ "format": "gptq_v2" }), "`format` is \"gptq_v2\" in quantize_config.json"),
        (json!({ "quant_method": "awq" }), "`quant_method` is \"awq\" in quantize_config.json"),
    ] {
        let read = checkpoint.write().put("quantize_config.json", side.to_string()).read("");
        assert_refused(
            read,
            Invalid,
            &["disagree", "in config.json's quantization_config, but", words],
        );
    }
    let nested = json!({ "text_config": { "quantization_config": { "bits": 8 } }, "quantization_config": checkpoint.settings });
    let read = checkpoint.write().put("config.json", nested.to_string()).read("");
    assert_refused(
        read,
        Invalid,
        &["8 in config.json's text_config.quantization_config", "4 in config.json's quant"],
    );
    let shard = checkpoint.shard(|_| true, json!({ "gptq_bits": "8" }));
    let read = checkpoint.write().put("model.safetensors", shard).read("");
    assert_refused(
        read,
        Invalid,
        &["8 in the metadata of", "model.safetensors", "4 in config.json"],
    );
}

#[test]
fn a_layers_own_settings_come_before_those_of_all() {
    let sample = Sample::symmetric(8, 64);
    let own = json!({ "bits": 8, "group_size": 64, "sym": true });
    let (wrong, shared) =
        (json!({ "bits": 2 }), json!({ "bits": 4, "group_size": 32, "sym": false }));
    for overrides in [
        json!({ "dynamic": { "-:head": {}, "+:ayer": wrong, r"+:la\w+$": own, "+:.*": wrong } }),
        json!({ "dynamic": { "(?!head)": own } }),
        json!({ "extra_config": { "lay": wrong, "layer": own } }),
        json!({ "extra_config": { "lay.weight": wrong, "y.r": own } }),
        // The name of another layer is no pattern.
        json!({ "extra_config": { "aye": wrong, ".*": own } }),
    ] {
        let checkpoint = sample.gptq_plain().and("aye.weight", Array::zeros("F32", &[1, 1]));
        checkpoint.set(shared.clone()).set(overrides).assert_is(&sample);
    }
    let both = json!({ "dynamic": { "layer": own }, "extra_config": { "layer": wrong } });
    sample
        .gptq_v1()
        .set(both)
        .assert_refused(Invalid, &["under `dynamic`'s \"layer\"", "under `extra_config`"]);
    sample
        .gptq_v1()
        .set(json!({ "dynamic": { "(": {} } }))
        .assert_refused(Invalid, &["the pattern \"(\""]);
}

#[test]
fn the_order_of_patterns_is_that_of_gptqmodels_own_file() {
    let sample = Sample::symmetric(8, 32);
    let with = |dynamic| sample.gptq_v1().set(json!({ "bits": 4, "dynamic": dynamic }));
    let (sorted, own) = (
        with(json!({ ".*": { "bits": 2 }, "layer": { "bits": 8 } })),
        with(json!({ "layer": { "bits": 8 }, ".*": { "bits": 2 } })),
    );
    let read = sorted.write().put("quantize_config.json", own.settings.to_string()).read("");
    assert!(read.unwrap() == sample.weights());
}

#[test]
fn json_is_read_as_python_and_notepad_write_it() {
    let sample = Sample::symmetric(4, 32);
    let (checkpoint, expected) = (sample.gptq_v1(), sample.weights());
    let config = checkpoint.config();
    let odd =
        r#"{"limit": [-Infinity, Infinity, NaN], "length": 1000000000000000019884624838656, "#;
    for text in [config.replacen('{', odd, 1), format!("\u{feff}\r\n{config}\r\n")] {
        assert!(checkpoint.write().put("config.json", text).read("").unwrap() == expected);
    }
    for (text, kind, words) in [
        (config[..config.len() - 3].to_owned(), Incomplete, "truncated"),
        (config.replacen(':', "=", 1), Invalid, "not valid JSON"),
        (r#"{"a":"#.repeat(100_000), Invalid, "not valid JSON"),
    ] {
        assert_refused(
            checkpoint.write().put("config.json", text).read(""),
            kind,
            &["config.json", words],
        );
    }
}

#[test]
fn settings_that_cannot_be_met_are_named() {
    let checkpoint = Sample::symmetric(4, 32).gptq_v1();
    for (changes, kind, words) in [
        (json!({ "bits": 5 }), Unsupported, "int5-g32, which is not supported for GPTQ"),
        (json!({ "bits": 3 }), Invalid, "16 words along K, which codes of 3 bits do not fill"),
        (
            json!({ "bits": "4" }),
            Invalid,
            "`bits` is \"4\" in config.json's quantization_config, not a whole",
        ),
        (json!({ "bits": null }), Invalid, "no `bits`"),
        (json!({ "group_size": 64 }), Invalid, "`scales` has shape [4, 24], but needs [2, 24]"),
        (json!({ "checkpoint_format": "marlin" }), Unsupported, "\"marlin\" is not supported"),
        (json!({ "is_marlin_format": true }), Unsupported, "\"marlin\" is not supported"),
        (json!({ "quant_method": "awq", "version": "gemv_fast" }), Unsupported, "\"gemv_fast\""),
        (json!({ "quant_method": "hqq" }), Unsupported, "\"hqq\" is not supported"),
        (json!({ "weight_dtype": "nf4" }), Unsupported, "the weight_dtype \"nf4\""),
    ] {
        checkpoint.clone().set(changes).assert_refused(kind, &[words]);
    }
}

#[test]
fn a_layers_own_settings_survive_the_renaming_of_a_vision_model() {
    let sample = Sample::symmetric(8, 32);
    let own = json!({ "bits": 8 });
    for stored in ["language_model.model.layers.1.up", "model.layers.1.up"] {
        for overrides in [
            json!({ "extra_config": { "model.language_model.layers.1.up": own } }),
            json!({ "dynamic": {
                r"+:.*model\.language_model\.layers\.11\.up.*": { "bits": 2 },
                r"+:.*model\.language_model\.layers\.1\.up.*": own,
            } }),
        ] {
            let folder =
                sample.gptq_v1().set(json!({ "bits": 4 })).set(overrides).named(stored).write();
            let model = Model::open(folder.path("")).unwrap();
            let layer = model.layer(&format!("{stored}.weight")).unwrap();
            assert!(weights_of(&layer).unwrap() == sample.weights());
        }
    }
}

#[test]
fn settings_of_no_effect_on_a_layer_do_no_harm() {
    let sample = Sample::symmetric(4, 32).shuffled();
    let ordered = sample.gptq_v1().with("g_idx", sample.group_index("I32"));
    let folder = ordered.set(json!({ "desc_act": true })).write();
    folder.put("quantize_config.json", json!({ "desc_act": false }).to_string());
    assert!(folder.read("").unwrap() == sample.weights());

    let sample = Sample::symmetric(4, 32);
    let cache = json!({ "cache": { "targets": ["layer"], "weights": null } });
    packed(&sample).set(json!({ "config_groups": cache })).assert_is(&sample);
}
