//! GGUF files: experts, odd neighbours, split models and damage.

use qgemm_models::ErrorKind::{Incomplete, Invalid, NotFound, Unsupported};
use qgemm_models::Model;

use crate::gguf_writer::{Tensor, gguf, gguf_part, gguf_start, string};
use crate::{Folder, assert_refused, weights_of};

/// Q8_0 rows of 32 with a scale of one, whose codes count up from `first`.
fn counting(name: &'static str, dimensions: &[u64], first: u8) -> Tensor {
    let rows = dimensions[1..].iter().product::<u64>() as u8;
    let block = |row: u8| [0, 0x3c].into_iter().chain((first + 32 * row..).take(32));
    Tensor {
        name,
        dimensions: dimensions.into(),
        ggml_type: 8,
        data: (0..rows).flat_map(block).collect(),
    }
}

fn floats(name: &'static str, dimensions: &[u64]) -> Tensor {
    let values = (0..dimensions.iter().product()).flat_map(|value| (value as f32).to_le_bytes());
    Tensor { name, dimensions: dimensions.into(), ggml_type: 0, data: values.collect() }
}

pub fn file() -> Vec<u8> {
    gguf(&[counting("layer.weight", &[32, 2], 0)])
}

pub fn expected() -> Vec<f32> {
    (0..64_u8).map(f32::from).collect()
}

#[test]
fn odd_tensors_do_not_keep_the_others_from_being_read() {
    let odd = |name, dimensions: &[u64], ggml_type| Tensor {
        name,
        dimensions: dimensions.into(),
        ggml_type,
        data: vec![0; 64],
    };
    let folder = Folder::new();
    folder.put(
        "m.gguf",
        gguf(&[
            floats("video", &[2, 2, 1, 2, 2]),
            odd("narrow", &[48, 1], 2),
            odd("integers", &[16, 1], 26),
            odd("future", &[32, 1], 999),
            odd("huge", &[1 << 40, 1 << 40], 2),
            counting("ternary.weight", &[32, 1], 0),
            floats("ternary.scale", &[1]),
            counting("layer.weight", &[32, 2], 0),
        ]),
    );
    assert_eq!(folder.read("").unwrap(), expected());
    let model = Model::open(folder.path("")).unwrap();
    assert_eq!(model.layers().len(), 7);
    for (name, kind, words) in [
        ("video", Unsupported, "5 dimensions"),
        ("narrow", Unsupported, "needs a multiple of 32"),
        ("integers", Unsupported, "i32"),
        ("future", Unsupported, "999"),
        ("huge", Invalid, "its shape"),
        ("ternary", Unsupported, "`scale`"),
    ] {
        assert_refused(model.layer(name).unwrap().pack(), kind, &[name, words]);
    }
    assert_eq!(model.tensor("video").unwrap().shape(), [2, 2, 1, 2, 2]);
    assert_eq!(model.tensor("video").unwrap().to_f32().unwrap(), expected()[..16]);
}

#[test]
fn nvfp4_is_multiplied_by_the_factor_of_each_expert() {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut data: Vec<u8> = (0..3 * 4 * 36).map(|_| rng.u8(..0xff)).collect();
    data[2 * 4 * 36] = 0x7f;
    let stack =
        |name| Tensor { name, dimensions: vec![128, 2, 3], ggml_type: 40, data: data.clone() };
    let folder = Folder::new();
    let tensors = [
        stack("bare.weight"),
        stack("up.weight"),
        floats("up.scale", &[3]),
        stack("odd.weight"),
        floats("odd.scale", &[2]),
    ];
    let model = Model::open(folder.put("m.gguf", gguf(&tensors)).path("")).unwrap();
    let read = |name| weights_of(&model.layer(name).unwrap());
    let doubled: Vec<_> = read("bare[2]").unwrap().iter().map(|weight| 2.0 * weight).collect();
    assert_eq!(read("up[2]").unwrap(), doubled);
    assert_refused(read("odd[0]"), Invalid, &["[2]", "[3]"]);
}

#[test]
fn a_stack_is_packed_an_expert_at_a_time() {
    let folder = Folder::new();
    folder
        .put("m.gguf", gguf(&[counting("up.weight", &[32, 1, 3], 0), floats("up.bias", &[1, 3])]));
    let model = Model::open(folder.path("")).unwrap();
    let stack = model.layer("up").unwrap();
    assert_eq!((stack.experts(), stack.stored_bytes()), (Some(3), 102));
    for expert in [stack.expert(1), model.layer("up.weight[1]").unwrap()] {
        assert_eq!(
            (&*expert.name(), expert.experts(), expert.stored_bytes()),
            ("up.weight[1]", None, 34)
        );
        assert_eq!(weights_of(&expert).unwrap(), expected()[32..]);
        assert_eq!(expert.bias().unwrap(), Some(vec![1.0]));
    }
    let (packed, borrowed) =
        (stack.pack_experts(&qgemm::Gemm::new()).unwrap(), stack.expert(1).borrow().unwrap());
    for weights in [&packed[1], &borrowed] {
        let mut row = [0.0_f32; 32];
        weights.read_row(0, &mut row).unwrap();
        assert_eq!(row, expected()[32..]);
    }
    assert_refused(stack.pack(), Unsupported, &["a stack of 3", "up.weight[0]"]);
    assert_refused(stack.expert(3).pack(), NotFound, &["only 3 matrices"]);
}

#[test]
fn any_part_of_a_split_model_stands_for_all() {
    let part = |name, number| {
        gguf_part(
            &[counting(name, &[32, 2], 9 * (1 - number as u8 % 2))],
            &[("split.no", number), ("split.count", 2)],
        )
    };
    let (folder, first, second) = (Folder::new(), "m-00001-of-00002.GGUF", "m-00002-of-00002.GGUF");
    assert_refused(folder.put(first, part("other", 0)).read(""), Incomplete, &[second, "missing"]);
    assert_refused(folder.put(second, part("layer", 0)).read(first), Invalid, &["not part 2 of 2"]);
    assert_refused(folder.put(second, part("layer", 2)).read(second), Invalid, &["split.no is 2"]);
    assert_refused(
        folder.put(second, part("other", 1)).read(first),
        Invalid,
        &["repeats the tensor other"],
    );
    for path in ["", first, second] {
        assert_eq!(folder.put(second, part("layer", 1)).read(path).unwrap(), expected());
    }
    let renamed = folder.put("renamed.gguf", part("other", 0)).read("renamed.gguf");
    assert_refused(renamed, Invalid, &["must end in -00001-of-00002.gguf"]);
}

#[test]
fn a_damaged_header_is_refused_at_once() {
    let key = |value: &[u8]| [gguf_start(0, 1), string("key"), value.into()].concat();
    let array_of_one_array = [&9_u32.to_le_bytes()[..], &1_u64.to_le_bytes()].concat();
    let shaped = |dimensions: &[u64]| {
        gguf(&[Tensor { dimensions: dimensions.into(), ..floats("w\n", &[1]) }])
    };
    for (file, kind, words) in [
        (gguf_start(u64::MAX, 0), Invalid, "over the limit"),
        (gguf_start(0, u64::MAX), Invalid, "over the limit"),
        (b"GGUF\x07\0\0\0".to_vec(), Unsupported, "version 7"),
        (b"GGUF\0\0\0\x03".to_vec(), Unsupported, "big-endian"),
        (key(&[&[8, 0, 0, 0][..], &[0xff; 8]].concat()), Incomplete, "truncated"),
        (key(&[&[9, 0, 0, 0, 8, 0, 0, 0][..], &[0xff; 8]].concat()), Incomplete, "truncated"),
        (key(&[vec![9, 0, 0, 0], array_of_one_array.repeat(10_000)].concat()), Invalid, "nested"),
        (shaped(&[1 << 20, 1 << 20]), Incomplete, "truncated"),
        (shaped(&[1; 17]), Invalid, "17 dimensions"),
    ] {
        assert_refused(Folder::new().put("m.gguf", file).read(""), kind, &["m.gguf", words]);
    }
}

#[test]
fn a_tensor_that_comfyui_reshaped_has_its_own_shape() {
    let file = gguf(&[counting("layer.weight", &[32, 4], 0)]);
    let shape = [9, 5, 2, 0, 2, 64].map(u32::to_le_bytes).concat();
    // With these it takes 128 bytes, so the data stay aligned.
    let padding = [string(&"x".repeat(49)), vec![0; 5]].concat();
    let keys = [string("comfy.gguf.orig_shape.layer.weight"), shape, padding].concat();
    let folder = Folder::new();
    folder.put("m.gguf", [&gguf_start(1, 5), &keys, &file[24..]].concat());
    let model = Model::open(folder.path("")).unwrap();
    let layer = model.layer("layer").unwrap();
    assert_eq!(layer.weights().map(|weights| [weights.n(), weights.k()]).unwrap(), [2, 64]);
    assert!(weights_of(&layer).unwrap().into_iter().eq((0..128_u8).map(f32::from)));
}

#[test]
fn a_factor_is_in_the_weights_or_taken_by_the_caller() {
    let ones = Tensor {
        name: "fp8.weight",
        dimensions: vec![32, 1, 3],
        ggml_type: qgemm::Format::F8E4m3.ggml_type(),
        data: vec![0x38; 96],
    };
    let tensors = [
        ones,
        floats("fp8.scale", &[3]),
        counting("up.weight", &[32, 1, 3], 0),
        floats("up.scale", &[3]),
        counting("ffn_gate_inp.weight", &[32, 2], 0),
        floats("ffn_gate_inp.scale", &[32]),
        counting("rows.weight", &[32, 2], 0),
        floats("rows.scale", &[2]),
        counting("nan.weight", &[32, 2], 0),
        Tensor { data: f32::NAN.to_le_bytes().into(), ..floats("nan.scale", &[1]) },
    ];
    let folder = Folder::new();
    let model = Model::open(folder.put("m.gguf", gguf(&tensors)).path("")).unwrap();
    let layer = |name| model.layer(name).unwrap();
    assert_eq!(weights_of(&layer("fp8[2]")).unwrap(), [2.0; 32]);
    assert_eq!(weights_of(&layer("ffn_gate_inp")).unwrap(), expected());
    assert_refused(layer("up[1]").pack(), Unsupported, &["`scale`", "split_factor"]);
    assert_refused(layer("rows").pack(), Unsupported, &["`scale`", "[2]"]);
    assert_refused(layer("nan").split_factor(), Invalid, &["nan.scale", "NaN"]);
    assert_refused(layer("up").split_factor(), Unsupported, &["a stack of 3"]);
    for (name, weights, factor) in [
        ("fp8[2]", vec![1.0; 32], 2.0),
        ("up[0]", expected()[..32].into(), 0.0),
        ("ffn_gate_inp", expected(), 1.0),
    ] {
        let (rest, split) = layer(name).split_factor().unwrap();
        assert_eq!((weights_of(&rest).unwrap(), split), (weights, factor), "{name}");
    }
}

#[test]
fn tensors_for_a_rotated_x_are_refused() {
    let file = gguf(&[counting("layer.weight", &[32, 2], 0), counting("turned", &[32, 2], 0)]);
    for key in ["prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"] {
        let names =
            [string(key), [9, 8, 1, 0].map(u32::to_le_bytes).concat(), string("turned")].concat();
        // With this they take 128 bytes, so the data stay aligned.
        let padding = [string(&"x".repeat(115 - names.len())), vec![0; 5]].concat();
        let folder = Folder::new();
        folder.put("m.gguf", [&gguf_start(2, 5), &names, &padding, &file[24..]].concat());
        assert_eq!(folder.read("").unwrap(), expected());
        let model = Model::open(folder.path("")).unwrap();
        assert_refused(model.layer("turned").unwrap().pack(), Unsupported, &["rotation"]);
    }
}

#[test]
fn single_values_of_the_metadata_are_kept() {
    let (folder, keys) = (Folder::new(), [("qwen3moe.expert_used_count", 8)]);
    let model = Model::open(
        folder.put("m.gguf", gguf_part(&[counting("up", &[32, 2], 0)], &keys)).path(""),
    )
    .unwrap();
    assert!(model.metadata().eq([("qwen3moe.expert_used_count", "8")]));
    assert_eq!(model.active_experts(), Some(8));
}
