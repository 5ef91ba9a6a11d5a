//! Every format, experts, and models in several files.

use bench_kit::data::Sample;
use bench_kit::kind::Kind;
use qgemm::Format;

use crate::files::{self, Tensor};
use crate::{Folder, K, MATMUL, blocks};

#[test]
fn model_runs_every_format() {
    let tensor = |&format: &Format| Tensor {
        name: format.to_string().leak(),
        dimensions: vec![256, 3],
        ggml_type: format.ggml_type(),
        data: Sample::new(Kind::Blocks(format), 3, 256).unwrap().codes,
    };
    let folder = Folder::new();
    folder.put("all.gguf", &files::gguf(&Format::ALL.iter().map(tensor).collect::<Vec<_>>()));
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
    folder.refuses(&with("experts"), "has no tensor experts; it has experts[0]");
    folder.refuses(&with("experts[3]"), "only 3 matrices");
}

#[test]
fn any_part_of_a_split_model_stands_for_all() {
    let part = |name, number| {
        let tensor = Tensor { name, dimensions: vec![64, 5], ggml_type: 2, data: blocks() };
        files::gguf_part(&[tensor], &[("split.no", number), ("split.count", 2)])
    };
    let (folder, first, second) = (Folder::new(), "m-00001-of-00002.gguf", "m-00002-of-00002.gguf");
    let command = format!("model {first} -m 1");
    folder.put(first, &part("v", 0));
    folder.refuses(&command, &format!("cannot read {second}"));
    folder.put(second, &part("w", 0));
    folder.refuses(&command, "is not part 2 of 2");
    folder.put(second, &part("w", 2));
    folder.refuses(&format!("model {second}"), "split.no is 2");
    folder.put(second, &part("v", 1));
    folder.refuses(&command, "repeats the tensor v");

    folder.put(second, &part("w", 1));
    for name in [first, second] {
        assert_eq!(folder.json(&format!("model {name} -m 1"))[0]["count"], 2);
    }
    let matmul = MATMUL.replace("model.gguf", first);
    folder.text(&matmul);
    folder.refuses(&matmul.replace("y.npy", second), "is the weights file");
    folder.put("renamed.gguf", &part("v", 0));
    folder.refuses("model renamed.gguf", "must end in -00001-of-00002.gguf");
}
