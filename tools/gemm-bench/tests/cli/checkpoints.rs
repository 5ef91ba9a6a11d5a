//! Safetensors checkpoints, from the fixtures that other tools wrote.

use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::{Folder, files};

const MATMUL: &str = "matmul --precision f32 --tensor layer --input x.npy --output y.npy --weights";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/woq")
}

/// A fixture that a test can change before it is written out.
struct Checkpoint {
    tensors: Vec<(String, Dtype, Vec<usize>, Vec<u8>)>,
    config: Value,
}

impl Checkpoint {
    fn new(case: &str) -> Self {
        let read = |name| std::fs::read(fixtures().join(case).join(name)).unwrap();
        let bytes = read("model.safetensors");
        let mut tensors: Vec<_> = (SafeTensors::deserialize(&bytes).unwrap().iter())
            .map(|(name, view)| {
                (name.to_owned(), view.dtype(), view.shape().into(), view.data().into())
            })
            .collect();
        tensors.sort();
        let config: Value = serde_json::from_slice(&read("config.json")).unwrap();
        Self { tensors, config: config["quantization_config"].clone() }
    }

    fn tensor(&mut self, name: &str) -> &mut (String, Dtype, Vec<usize>, Vec<u8>) {
        self.tensors.iter_mut().find(|tensor| tensor.0 == name).unwrap()
    }

    /// Writes the subfolder `m`, with the tensors dealt out to so many shards.
    fn write(&self, shards: usize) -> Folder {
        let folder = Folder::new();
        std::fs::remove_file(folder.0.path().join("model.gguf")).unwrap();
        std::fs::create_dir(folder.0.path().join("m")).unwrap();
        let mut places = serde_json::Map::new();
        for shard in 0..shards {
            let name = format!("part-{shard}.safetensors");
            let views =
                self.tensors.iter().skip(shard).step_by(shards).map(|(key, dtype, shape, data)| {
                    places.insert(key.clone(), name.as_str().into());
                    (key, TensorView::new(*dtype, shape.clone(), data).unwrap())
                });
            folder.put(&format!("m/{name}"), &safetensors::serialize(views, None).unwrap());
        }
        if shards > 1 {
            let index = json!({ "weight_map": places }).to_string();
            folder.put("m/model.safetensors.index.json", index.as_bytes());
        }
        let config = json!({ "quantization_config": self.config }).to_string();
        folder.put("m/config.json", config.as_bytes());
        folder
    }

    /// Multiplies the identity by the layer, which must give the weights that its tool expects.
    #[track_caller]
    fn assert_is_read(&mut self, folder: &Folder, arguments: &str) {
        let (_, _, shape, data) = self.tensor("expected");
        let (n, k) = (shape[0], shape[1]);
        let identity: Vec<u8> =
            (0..k * k).flat_map(|i| f32::from(i / k == i % k).to_le_bytes()).collect();
        folder.put("x.npy", &files::npy("<f4", false, &format!("({k}, {k})"), &identity));
        folder.text(arguments);
        let (_, y) = files::read_npy(&std::fs::read(folder.0.path().join("y.npy")).unwrap());
        let expected =
            (0..k * n).map(|i| f32::from_le_bytes(data.as_chunks().0[i % n * k + i / n]));
        assert!(y.into_iter().eq(expected), "{arguments} with {}", self.config);
    }
}

#[test]
fn every_tools_checkpoint_gives_its_own_weights() {
    let folders = fixtures().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders.filter(|path| path.join("config.json").exists()).collect();
    assert!(cases.len() >= 16);
    for case in cases {
        let mut checkpoint = Checkpoint::new(case.file_name().unwrap().to_str().unwrap());
        checkpoint.assert_is_read(&checkpoint.write(1), &format!("{MATMUL} m"));
    }
}

#[test]
fn shards_are_found_from_the_folder_the_index_or_any_of_them() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4-order");
    let folder = checkpoint.write(3);
    for path in ["m/", "m/model.safetensors.index.json", "m/part-2.safetensors", "m/config.json"] {
        checkpoint.assert_is_read(&folder, &format!("{MATMUL} {path}"));
    }
    checkpoint.assert_is_read(&folder, &format!("{MATMUL} m").replace("layer", "layer.qweight"));
}

#[test]
fn an_older_configuration_file_means_gptq_v1() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4");
    checkpoint.config = Value::Null;
    let folder = checkpoint.write(1);
    folder.refuses("model m", "no config.json beside it has a quantization_config");
    folder.put("m/quantize_config.json", br#"{"bits": 4, "group_size": 32}"#);
    checkpoint.assert_is_read(&folder, &format!("{MATMUL} m"));
}

#[test]
fn model_runs_layers_and_dense_matrices_and_lists_the_rest() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4-order");
    checkpoint.tensors.push(("head.weight".into(), Dtype::BF16, vec![3, 7], vec![0x3f; 42]));
    checkpoint.tensors.push(("norm.weight".into(), Dtype::BF16, vec![7], vec![0; 14]));
    checkpoint.tensors.push(("wide.weight".into(), Dtype::F64, vec![1, 2], vec![0; 16]));
    let folder = checkpoint.write(2);
    let lines = folder.json("model m -m 2");
    let found: Vec<_> = lines.iter().map(|line| [&line["tensor"], &line["format"]]).collect();
    assert_eq!(
        found,
        [["expected", "f32"], ["head.weight", "bf16"], ["layer", "int4-g32-asymmetric-act-order"]]
    );
    let text = folder.text("model m -m 1");
    assert!(
        text.contains("f64 is not supported:\n  wide.weight") && text.contains("product: 1."),
        "{text}"
    );
}

#[test]
fn unsupported_settings_are_named() {
    let weights = "/config_groups/group_0/weights";
    for (case, place, value, expected) in [
        ("gptq-v1-int4", "/bits", json!(3), "`bits` is 3, but only 4 and 8"),
        ("gptq-v1-int4", "/bits", json!("4"), "`bits` is \"4\", not a whole number"),
        ("gptq-v1-int4", "/group_size", json!(64), "`scales` has shape [3, 24], but needs [2, 24]"),
        ("gptq-v1-int4", "/checkpoint_format", json!("marlin"), "\"marlin\" is not supported"),
        ("gptq-v1-int4", "/quant_method", json!("hqq"), "\"hqq\" is not supported"),
        ("awq-int4", "/version", json!("GEMV"), "\"gemv\" is not supported"),
        ("ct-int4", &format!("{weights}/type"), json!("float"), "\"float\" is not supported"),
        ("ct-int4", &format!("{weights}/strategy"), json!("block"), "\"block\" is not supported"),
        (
            "ct-int4",
            &format!("{weights}/symmetric"),
            json!(false),
            "no tensor layer.weight_zero_point",
        ),
    ] {
        let mut checkpoint = Checkpoint::new(case);
        *checkpoint.config.pointer_mut(place).unwrap() = value;
        let folder = checkpoint.write(1);
        folder.refuses("model m", expected);
        folder.refuses(&format!("{MATMUL} m"), expected);
    }
}

#[test]
fn eight_bit_bitsandbytes_is_named() {
    let mut checkpoint = Checkpoint::new("ct-int8-unpacked");
    checkpoint.tensor("layer.weight_scale").0 = "layer.SCB".into();
    checkpoint.write(1).refuses("model m", "8-bit bitsandbytes is not supported");
}

#[test]
fn a_mixed_checkpoint_runs_the_layers_that_it_can() {
    let mut checkpoint = Checkpoint::new("ct-int4");
    checkpoint.config["config_groups"]["fp8"] = json!({ "weights": { "type": "float" } });
    checkpoint.tensors.push(("other.weight".into(), Dtype::F8_E4M3, vec![2, 2], vec![0; 4]));
    checkpoint.tensors.push(("other.weight_scale".into(), Dtype::F32, vec![1], vec![0; 4]));
    let text = checkpoint.write(1).text("model m -m 1");
    assert!(text.contains("int4-g32") && text.contains("is not supported:\n  other"), "{text}");
}

#[test]
fn damaged_checkpoints_get_one_line() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4-order");
    checkpoint.tensor("layer.g_idx").3[0] = 9;
    checkpoint
        .write(1)
        .refuses("model m", "tensor layer: `g_idx` has 9 at 0, but there are 3 groups");
    checkpoint.tensors.retain(|tensor| tensor.0 != "layer.g_idx");
    let folder = checkpoint.write(2);
    folder.refuses("model m", "there is no tensor layer.g_idx");
    folder
        .refuses(&format!("{MATMUL} m").replace("y.npy", "m/part-1.safetensors"), "is the weights");

    let whole = std::fs::read(folder.0.path().join("m/part-1.safetensors")).unwrap();
    for bytes in [&[][..], &[0xff; 16], &whole[..20], &whole[..whole.len() - 1]] {
        folder.put("m/part-1.safetensors", bytes);
        folder.refuses("model m", "part-1.safetensors");
    }
    folder.put("m/config.json", "[".repeat(100_000).as_bytes());
    folder.refuses("model m", "config.json is not valid JSON");
    for (place, expected) in
        [("../x.npy", "is not a file beside it"), ("gone", "cannot read m/gone")]
    {
        let index = json!({ "weight_map": { "a": place } }).to_string();
        folder.put("m/model.safetensors.index.json", index.as_bytes());
        folder.refuses("model m", expected);
    }
}
