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
