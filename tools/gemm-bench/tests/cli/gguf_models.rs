//! Every format, experts, and models in several files.

use bench_kit::data::Sample;
use bench_kit::kind::Kind;
use qgemm::Format;

use crate::gguf_writer::{Tensor, gguf, gguf_part};
use crate::{Folder, K, MATMUL, blocks, files};

#[test]
fn model_runs_every_format() {
    let tensor = |&format: &Format| Tensor {
        name: format.to_string().leak(),
        dimensions: vec![256, 3],
        ggml_type: format.ggml_type(),
        data: Sample::new(Kind::Blocks(format), 3, 256).unwrap().codes,
    };
    let folder = Folder::new();
    folder.put("all.gguf", &gguf(&Format::ALL.iter().map(tensor).collect::<Vec<_>>()));
    let lines = folder.json("model all.gguf -m 1");
    assert_eq!(lines.len(), Format::ALL.len());
    assert!(lines.iter().all(|line| line["format"] == line["tensor"]));
}

#[test]
fn matmul_takes_one_expert() {
    let folder = Folder::new();
    folder.put("x.npy", &files::npy("<f4", false, "(64,)", &1_f32.to_le_bytes().repeat(K)));
    let with = |name: &str| MATMUL.replace("tensor w", &format!("tensor {name}"));
    let [plain, first, last] = ["w", "experts[0]", "experts[2]"].map(|name| {
        folder.text(&with(name));
        files::read_npy(&std::fs::read(folder.0.path().join("y.npy")).unwrap()).1
    });
    assert_eq!(last, plain);
    assert!(first != plain && first == [0.0; 5]);
    folder.refuses(&with("experts"), "name one, such as experts[0]");
    folder.refuses(&with("experts[3]"), "only 3 matrices");
}

#[test]
fn the_output_may_not_replace_any_part_of_a_split_model() {
    let (folder, names) = (Folder::new(), ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]);
    for (number, (file, name)) in (0..).zip(names.into_iter().zip(["v", "w"])) {
        let tensor = Tensor { name, dimensions: vec![64, 5], ggml_type: 2, data: blocks() };
        folder.put(file, &gguf_part(&[tensor], &[("split.no", number), ("split.count", 2)]));
    }
    let matmul = MATMUL.replace("model.gguf", names[0]);
    folder.text(&matmul);
    folder.refuses(&matmul.replace("y.npy", names[1]), "is the weights file");
}

#[test]
fn model_ends_with_the_speed_of_the_active_experts() {
    let tensor = |name, dimensions: &[u64], ggml_type| Tensor {
        name,
        data: vec![0; dimensions.iter().product::<u64>() as usize / 32 * 18],
        dimensions: dimensions.into(),
        ggml_type,
    };
    let tensors = [
        tensor("token_embd.weight", &[512, 64], 2),
        tensor("blk.0.ffn_up_exps.weight", &[1024, 256, 16], 2),
    ];
    let folder = Folder::new();
    folder.put("mixture.gguf", &gguf(&tensors));
    assert!(folder.text("model mixture.gguf -m 1").contains("with --active-experts"));
    folder.refuses("model mixture.gguf --active-experts 17", "more than the 16");

    let text = folder.text("model mixture.gguf -m 1,8 --active-experts 2");
    let end = text.split_once("qgemm runs 100% of the weights.\nThey need 3 MiB").unwrap().1;
    assert!(
        ["2 of 16 experts", "generating", "prompt of 8"].iter().all(|words| end.contains(words)),
        "{end}"
    );

    let lines = folder.json("model mixture.gguf -m 1 --active-experts 2");
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    // A token reads the tied embedding and two experts.
    let seconds =
        |line: usize, bytes: f64| 1e-9 * bytes / number(&lines[line]["read_ceiling_gb_per_s"]);
    let expected = 1.0 / (seconds(0, 18432.0) + seconds(1, 2.0 * 147_456.0));
    let limit = number(&lines[1]["model"]["passes"][0]["memory_limit_tokens_per_s"]);
    assert!((limit / expected - 1.0).abs() < 1e-9 && lines.iter().all(|line| line["cold"] == true));
}

#[test]
fn borrowed_weights_give_the_same_file_and_are_timed_beside_packed_ones() {
    let folder = Folder::new();
    let [packed, borrowed] = ["", " --borrowed"].map(|flag| {
        folder.text(&format!("{MATMUL}{flag}"));
        std::fs::read(folder.0.path().join("y.npy")).unwrap()
    });
    assert!(packed == borrowed);
    let line =
        &folder.json("run --borrowed --errors --precision int8 --format q4_k -m 3 -n 40 -k 256")[0];
    assert!(line["borrowed"] == true && line["packed_seconds"].is_f64());
    folder.refuses("run --borrowed --format int4 -n 16", "--borrowed needs one of GGUF's formats");
}
