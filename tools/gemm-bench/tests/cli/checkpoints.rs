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
fn matmul_gives_the_weights_of_each_kind_of_checkpoint() {
    for case in ["gptq-v1-int4-order", "awq-int4", "ct-int8-zeros", "bnb-nf4"] {
        let mut checkpoint = Checkpoint::new(case);
        checkpoint.assert_is_read(&checkpoint.write(2), &format!("{MATMUL} m"));
    }
}

#[test]
fn zero_points_that_are_in_doubt_are_the_users_choice() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4-borrow");
    checkpoint.config = json!({ "bits": 4, "group_size": 32, "sym": false });
    let folder = checkpoint.write(1);
    folder.refuses("model m", "Say which with --gptq-zeros");
    folder.refuses(&format!("{MATMUL} m"), "a zero point of 0");
    checkpoint.assert_is_read(&folder, &format!("{MATMUL} m --gptq-zeros borrow"));
    assert!(folder.text("model m -m 1 --gptq-zeros borrow").contains("int4-g32-asymmetric"));
}

#[test]
fn matmul_says_when_it_leaves_a_bias_out() {
    let mut checkpoint = Checkpoint::new("awq-int4");
    checkpoint.tensors.push(("layer.bias".into(), Dtype::BF16, vec![24], vec![0x3f; 48]));
    let (folder, arguments) = (checkpoint.write(1), format!("{MATMUL} m"));
    checkpoint.assert_is_read(&folder, &arguments);
    assert!(folder.text(&arguments).contains("bias"));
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
fn model_fails_if_it_can_run_none_of_the_quantized_layers() {
    let mut checkpoint = Checkpoint::new("ct-int8-unpacked");
    checkpoint.tensor("layer.weight").1 = Dtype::F8_E5M2;
    checkpoint.tensor("layer.weight_scale").0 = "layer.weight_scale_inv".into();
    checkpoint
        .write(1)
        .refuses("model m", "layer layer: FP8 of another kind than E4M3 is not supported");
}

#[test]
fn a_mixed_checkpoint_runs_the_layers_that_it_can() {
    let mut checkpoint = Checkpoint::new("ct-int4");
    checkpoint.config["config_groups"]["fp8"] = json!({ "weights": { "type": "float" } });
    checkpoint.tensors.push(("other.weight".into(), Dtype::F8_E5M2, vec![2, 2], vec![0; 4]));
    checkpoint.tensors.push(("other.weight_scale".into(), Dtype::F32, vec![1], vec![0; 4]));
    let text = checkpoint.write(1).text("model m -m 1");
    assert!(text.contains("int4-g32") && text.contains("is not supported:\n  other"), "{text}");
}

#[test]
fn damaged_checkpoints_get_one_line() {
    let mut checkpoint = Checkpoint::new("gptq-v1-int4-order");
    checkpoint.tensor("layer.g_idx").3[0] = 9;
    let folder = checkpoint.write(2);
    folder.refuses("model m", "layer layer: `g_idx` has 9 at 0, but there are 3 groups");
    for input in ["m/part-1.safetensors", "m/config.json"] {
        folder.refuses(&format!("{MATMUL} m").replace("y.npy", input), "is the weights");
    }
}
