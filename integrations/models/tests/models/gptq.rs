//! Layers with a `qweight`, from GPTQ's, AWQ's, AutoRound's and Neural Compressor's writers.

use qgemm::woq::GptqZeros;
use qgemm_models::ErrorKind::{Ambiguous, Invalid, Unsupported};
use qgemm_models::{Model, Options};
use serde_json::json;

use crate::checkpoint::{Array, Checkpoint, K, N, Sample};
use crate::weights_of;

fn with_zeros_of_0(bits: usize) -> Sample {
    let mut sample = Sample::asymmetric(bits, 32);
    sample.zeros.iter_mut().step_by(7).for_each(|zero| *zero = 0);
    sample
}

fn wrapped(sample: &Sample) -> Checkpoint {
    sample.gptq_in("I32", |zero| (zero - 1).rem_euclid(1 << sample.bits))
}

fn read_as(zeros: GptqZeros, checkpoint: &Checkpoint) -> Vec<f32> {
    let folder = checkpoint.write();
    let model = Options::new().gptq_zeros(zeros).open(folder.path("")).unwrap();
    weights_of(&model.layer("layer").unwrap()).unwrap()
}

#[test]
fn a_symmetric_layer_is_right_whatever_its_format_is_called() {
    for sample in [4, 8].map(|bits| Sample::symmetric(bits, 32)) {
        for checkpoint in
            [sample.gptq_v1(), sample.gptq_plain(), sample.gptq_v1().without("qzeros")]
        {
            for format in [json!(null), json!("gptq"), json!("gptq_v2")] {
                checkpoint.clone().set(json!({ "checkpoint_format": format })).assert_is(&sample);
            }
            for &zeros in GptqZeros::ALL {
                assert!(read_as(zeros, &checkpoint) == sample.weights());
            }
        }
    }
}

#[test]
fn without_sym_a_symmetric_layer_under_the_other_name_is_in_doubt() {
    let sample = Sample::symmetric(4, 32);
    for sym in [json!(null), json!(false)] {
        let (v1, plain) = (
            sample.gptq_v1().set(json!({ "sym": sym })),
            sample.gptq_plain().set(json!({ "sym": sym })),
        );
        v1.assert_is(&sample);
        plain.assert_refused(Ambiguous, &["layer layer", "`qzeros` holds only 8s"]);
        assert!(read_as(GptqZeros::Plain, &plain) == sample.weights());
        v1.set(json!({ "format": "gptq_v2" })).assert_refused(Ambiguous, &["only 7s"]);
    }
    sample.gptq_in("I32", |_| 0).assert_refused(Invalid, &["`sym` is true", "only zeros"]);
}

#[test]
fn zero_points_that_vary_are_used_even_if_sym_is_true() {
    let sample = Sample::asymmetric(4, 32);
    sample.gptq_v1().set(json!({ "sym": true })).assert_is(&sample);
    sample.gptq_plain().set(json!({ "sym": true, "format": "gptq_v2" })).assert_is(&sample);
}

#[test]
fn a_zero_point_of_0_is_read_as_its_writer_stores_it() {
    for sample in [4, 8].map(with_zeros_of_0) {
        let quantizer = json!({ "meta": { "quantizer": ["optimum:2.0", "gptqmodel:1.9.0"] } });
        sample.gptq_v1().set(quantizer.clone()).assert_is(&sample);
        sample.gptq_v1().set(json!({ "pack_dtype": "int32" })).assert_is(&sample);
        sample.gptq_plain().set(quantizer).set(json!({ "format": "gptq_v2" })).assert_is(&sample);
        wrapped(&sample).set(json!({ "weight_dtype": "int4" })).assert_is(&sample);
        wrapped(&sample).set(json!({ "quant_method": "teq" })).assert_is(&sample);
        wrapped(&sample).with("scale_bf16_to_fp8", Array::zeros("BF16", &[1])).assert_is(&sample);
    }
}

#[test]
fn a_zero_point_of_0_from_an_unknown_writer_is_the_callers_choice() {
    let sample = with_zeros_of_0(4);
    for (zeros, checkpoint) in
        [(GptqZeros::Borrow, sample.gptq_v1()), (GptqZeros::Wrap, wrapped(&sample))]
    {
        checkpoint
            .assert_refused(Ambiguous, &["a zero point of 0 for row 0, group 0", "GPTQModel"]);
        assert!(read_as(zeros, &checkpoint) == sample.weights());
    }
    let mislabelled =
        sample.gptq_plain().set(json!({ "checkpoint_format": "gptq", "pack_dtype": "int32" }));
    assert!(read_as(GptqZeros::Plain, &mislabelled) == sample.weights());
}

#[test]
fn gptqmodel_packs_into_integers_of_any_width() {
    for sample in [with_zeros_of_0(4), with_zeros_of_0(8), Sample::symmetric(4, 64)] {
        for (dtype, name) in [("I8", "int8"), ("I16", "int16"), ("I64", "int64")] {
            let marked = |checkpoint: Checkpoint| checkpoint.set(json!({ "pack_dtype": name }));
            marked(sample.gptq_in(dtype, |zero| zero - 1)).assert_is(&sample);
            marked(sample.gptq_in(dtype, |zero| zero))
                .set(json!({ "format": "gptq_v2" }))
                .assert_is(&sample);
        }
    }
}

#[test]
fn autorounds_packing_says_how_its_zero_points_are_stored() {
    let sample = Sample::asymmetric(8, 64);
    for (method, key, packing, checkpoint) in [
        ("auto-round", "packing_format", "auto_round:auto_gptq", sample.gptq_v1()),
        ("auto-round", "packing_format", "auto_round", sample.gptq_plain()),
        ("auto-round", "packing_format", "auto_round:gptqmodel", sample.gptq_plain()),
        ("intel/auto-round", "backend", "auto_round:exllamav2", sample.gptq_plain()),
        ("intel/auto-round", "backend", "auto_round:gptq:exllamav2", sample.gptq_v1()),
        ("intel/auto-round", "backend", "auto_gptq:exllamav2", sample.gptq_v1()),
    ] {
        checkpoint
            .set(json!({ "quant_method": method, key: packing, "data_type": "int" }))
            .assert_is(&sample);
    }
}

fn awq_gemm(sample: &Sample) -> Checkpoint {
    let row = |word: usize, place: usize| 8 * word + [0, 2, 4, 6, 1, 3, 5, 7][place];
    let code = |column, word, place| sample.codes[row(word, place) * K + column];
    let zero = |group, word, place| sample.zero(row(word, place), group);
    (sample.gptq_v1().set(json!({ "quant_method": "awq", "sym": null, "zero_point": true })))
        .with("qweight", Array::words("I32", [K, N / 8], 4, code))
        .with("qzeros", Array::words("I32", [sample.groups, N / 8], 4, zero))
}

#[test]
fn the_shapes_give_the_layout_under_any_methods_name() {
    let sample = Sample::asymmetric(4, 32);
    for method in ["gptq", "awq", "auto-round", "rtn"] {
        for checkpoint in [awq_gemm(&sample), sample.gptq_v1()] {
            checkpoint.set(json!({ "quant_method": method })).assert_is(&sample);
        }
    }
}

#[test]
fn awqs_gemv_is_read_without_its_padding() {
    for (size, words) in [(32, 4), (64, 2), (128, 1)] {
        let sample = Sample::asymmetric(4, size);
        let code = |row, word, place| sample.codes[row * K + 8 * word + place];
        let zero = |row, word, place| sample.zero(row, 8 * word + place);
        let scale = |at: usize| match (at / (8 * words), at % (8 * words)) {
            (row, group) if group < sample.groups => sample.scales[row * sample.groups + group],
            _ => 0.0,
        };
        (awq_gemm(&sample).set(json!({ "version": "GEMV" })))
            .with("qweight", Array::words("I32", [N, K / 8], 4, code))
            .with("qzeros", Array::words("I32", [N, words], 4, zero))
            .with("scales", Array::floats("F16", &[N, 8 * words], scale))
            .assert_is(&sample);
    }
}

#[test]
fn a_g_idx_is_used_unless_it_is_a_placeholder() {
    let (plain, shuffled) = (Sample::asymmetric(4, 32), Sample::asymmetric(4, 32).shuffled());
    for checkpoint in [shuffled.gptq_v1(), awq_gemm(&shuffled)] {
        for dtype in ["I32", "I64"] {
            checkpoint.clone().with("g_idx", shuffled.group_index(dtype)).assert_is(&shuffled);
        }
    }
    let minus_ones = Array::integers("I32", &[K], |_| -1);
    for placeholder in [Array::zeros("I32", &[K]), minus_ones, Array::zeros("I32", &[0])] {
        let checkpoint = plain.gptq_v1().with("g_idx", placeholder);
        checkpoint.assert_is(&plain);
        let ordered = checkpoint.set(json!({ "desc_act": true }));
        ordered.assert_refused(Invalid, &["`desc_act` is true", "`g_idx`"]);
        ordered.set(json!({ "static_groups": true })).assert_is(&plain);
    }
    let one_group = Sample::asymmetric(4, K);
    one_group.gptq_v1().set(json!({ "group_size": -1, "desc_act": true })).assert_is(&one_group);
    let wild = Array::integers("I64", &[K], |column| (column as i64) << 32);
    plain.gptq_v1().with("g_idx", wild).assert_refused(Invalid, &["`g_idx` has"]);
}

#[test]
fn a_tensor_that_nothing_explains_is_refused_by_name() {
    let checkpoint = Sample::symmetric(4, 32).gptq_v1();
    for part in ["input_scale", "act_scales", "lora_A.weight", "weight", "odd\n\u{1b}name"] {
        let name = format!("`{}`", part.replace(char::is_control, "\u{fffd}"));
        checkpoint
            .clone()
            .with(part, Array::zeros("F16", &[2, K]))
            .assert_refused(Unsupported, &[&name]);
    }
}

#[test]
fn a_bias_is_the_callers_to_add() {
    let (sample, bias) = (Sample::symmetric(4, 32), Array::floats("BF16", &[N], |row| row as f32));
    let folder = (sample.gptq_v1().with("bias", bias.clone()))
        .and("head.weight", Array::zeros("F32", &[N, 2]))
        .and("head.bias", bias)
        .and("tail.weight", Array::zeros("F32", &[N, 2]))
        .write();
    assert!(folder.read("").unwrap() == sample.weights());
    let model = Model::open(folder.path("")).unwrap();
    let biases: Vec<_> = model.layers().map(|layer| layer.bias().unwrap()).collect();
    let expected = Some((0..N).map(|row| row as f32).collect::<Vec<_>>());
    assert_eq!(biases, [expected.clone(), expected, None]);
    assert_eq!(
        model.layer("layer.scales").unwrap().stored_bytes(),
        N * K / 2 + 4 * N * 2 + 4 * N / 2
    );
    assert!(model.vectors().map(|vector| vector.name()).eq(["head.bias"]));
}

#[test]
fn three_bit_zero_points_are_read_as_gptqmodels_version_wrote_them() {
    let fixture = std::path::Path::new("../../tests/fixtures/woq/gptq-v2-int3");
    let bytes = std::fs::read(fixture.join("model.safetensors")).unwrap();
    let size = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header: serde_json::Value = serde_json::from_slice(&bytes[8..8 + size]).unwrap();
    let [start, end] = [0, 1].map(|end| {
        8 + size + header["layer.qzeros"]["data_offsets"][end].as_u64().unwrap() as usize
    });
    // As version 5.8 turns v2 into v1.
    let steps = [
        0b00100100100100100100100100100100,
        0b10010010010010010010010010010010,
        0b01001001001001001001001001001001,
    ];
    let mut old = bytes.clone();
    for (word, &step) in old[start..end].as_chunks_mut().0.iter_mut().zip(steps.iter().cycle()) {
        *word = u32::from_le_bytes(*word).wrapping_sub(step).to_le_bytes();
    }
    let read = |meta| {
        let settings = json!({ "quant_method": "gptq", "bits": 3, "group_size": 32, "pack_dtype": "int32", "meta": meta });
        crate::Folder::new()
            .put("model.safetensors", &old)
            .put("config.json", Checkpoint::new(settings).config())
            .read("")
    };
    assert!(
        read(json!({ "quantizer": ["gptqmodel:5.8.0"] })).unwrap() == crate::read(fixture).unwrap()
    );
    crate::assert_refused(
        read(json!({})),
        qgemm_models::ErrorKind::Ambiguous,
        &["before its version 7"],
    );
}
