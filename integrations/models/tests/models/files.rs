//! Folders, shards, indices, caches, and downloads that went wrong.

use qgemm_models::ErrorKind::{Incomplete, Invalid, NotFound, Unsupported};
use qgemm_models::Model;
use serde_json::{Map, Value, json};

use crate::checkpoint::{Array, Checkpoint, Sample};
use crate::gguf::{self, expected};
use crate::{Folder, assert_refused};

const INDEX: &str = "model.safetensors.index.json";
const LFS_POINTER: &str =
    "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 4096\n";

fn sample() -> Sample {
    Sample::asymmetric(4, 32)
}

/// Deals the tensors out to these shards.
fn sharded(checkpoint: &Checkpoint, names: &[&str]) -> Folder {
    let folder = Folder::new();
    for (shard, name) in names.iter().enumerate() {
        folder.put(name, checkpoint.shard(|place| place % names.len() == shard, Value::Null));
    }
    folder.put("config.json", checkpoint.config());
    folder
}

fn index_of(checkpoint: &Checkpoint, names: &[&str]) -> String {
    let places =
        checkpoint.tensors.keys().cloned().zip(names.iter().cycle().map(|&name| name.into()));
    json!({ "weight_map": places.collect::<Map<_, _>>() }).to_string()
}

#[test]
fn shards_are_found_from_the_folder_or_any_of_its_files() {
    let (checkpoint, names) = (sample().gptq_v1(), ["a.safetensors", "b.safetensors", "c"]);
    let folder = sharded(&checkpoint, &names);
    folder.put(INDEX, index_of(&checkpoint, &names)).put("consolidated.safetensors", "unused");
    for path in ["", INDEX, "config.json", "b.safetensors", "c"] {
        assert!(folder.read(path).unwrap() == sample().weights(), "{path}");
    }
    assert_eq!(Model::open(folder.path("")).unwrap().paths().count(), 5);
    std::fs::remove_file(folder.path("c")).unwrap();
    assert_refused(folder.read(""), Incomplete, &["/c: ", "missing", "download"]);
    folder.put(INDEX, json!({ "weight_map": { "a": "../x" } }).to_string());
    assert_refused(folder.read(""), Invalid, &["not a file beside it"]);
}

#[test]
fn numbered_shards_need_no_index_and_a_stale_one_does_no_harm() {
    let checkpoint = sample().gptq_v1();
    let names = ["MODEL-00001-OF-00002.SAFETENSORS", "MODEL-00002-OF-00002.SAFETENSORS"];
    let folder = sharded(&checkpoint, &names);
    let of_floats = Checkpoint::new(Value::Null).with("weight", Array::zeros("F16", &[1, 1]));
    let stale = index_of(&of_floats, &["model-00001-of-00005.safetensors"]);
    let same_names = index_of(&of_floats.and("other", Array::zeros("F16", &[1])), &names);
    for index in [None, Some(same_names), Some(stale)] {
        index.inspect(|index| _ = folder.put(INDEX, index));
        for path in ["", names[1]] {
            assert!(folder.read(path).unwrap() == sample().weights(), "{path}");
        }
    }
    assert!(folder.read(INDEX).unwrap() == sample().weights());
    std::fs::remove_file(folder.path(names[1])).unwrap();
    assert_refused(folder.read(""), Incomplete, &["part 2 is missing"]);
    std::fs::remove_file(folder.path(names[0])).unwrap();
    assert_refused(folder.read(""), Incomplete, &["model-00001-of-00005.safetensors", "missing"]);
}

#[test]
fn the_index_picks_among_copies_and_leaves_nothing_of_an_old_one() {
    let (old, new) = (Sample::symmetric(4, 32).shuffled(), sample().gptq_v1());
    let old = old.gptq_v1().with("g_idx", old.group_index("I32"));
    let norm = |name| old.clone().and(name, Array::zeros("F16", &[2])).file();
    let folder = sharded(&new, &["b"]);
    folder.put("a", norm("first.weight")).put("c", norm("last.weight"));
    let mut index: Value = index_of(&new, &["b"]).parse().unwrap();
    (index["weight_map"]["first.weight"], index["weight_map"]["last.weight"]) =
        (json!("a"), json!("c"));
    assert!(folder.put(INDEX, index.to_string()).read("").unwrap() == sample().weights());
    index["weight_map"].as_object_mut().unwrap().retain(|name, _| !name.starts_with("layer."));
    let read = folder.put(INDEX, index.to_string()).read("");
    assert_refused(read, Invalid, &["both have the tensor layer.g_idx", "no index"]);
}

#[test]
fn what_lies_beside_a_model_is_passed_over() {
    let folder = sample().gptq_v1().write();
    let sidecar = [&[0, 5, 0x16, 7, 0, 2, 0, 0][..], b"Mac OS X        "].concat();
    for name in
        ["._model.safetensors", "._config.json", &format!("._{INDEX}"), "adapter_model.safetensors"]
    {
        folder.put(name, &sidecar);
    }
    assert!(folder.put("converted.gguf", gguf::file()).read("").unwrap() == sample().weights());
    assert_refused(folder.read("._model.safetensors"), Invalid, &["macOS"]);
}

#[test]
fn a_folder_with_one_gguf_is_that_model() {
    let folder = Folder::new();
    folder.put("Q8_0/Model.GGUF", gguf::file()).put("Q8_0/._Model.GGUF", "\0").put("README.md", "");
    folder.put("Q8_0/mmproj-F16.gguf", "unused");
    for path in ["", "Q8_0", "Q8_0/Model.GGUF"] {
        assert_eq!(folder.read(path).unwrap(), expected(), "{path}");
    }
    folder.put("Q8_0/other.gguf", gguf::file());
    assert_refused(folder.read("Q8_0"), Invalid, &["several models", "Model.GGUF", "other.gguf"]);
    assert_refused(folder.put("Q4_0/a.gguf", "").read(""), Invalid, &["Q4_0, Q8_0"]);
}

#[cfg(unix)]
#[test]
fn hugging_faces_cache_opens_from_its_folder_a_snapshot_or_a_blob() {
    let (folder, new, old) = (Folder::new(), sample().gptq_v1(), Sample::symmetric(8, 32));
    let link = |commit: &str, name: &str, blob: &str, bytes: Vec<u8>| {
        let snapshot =
            folder.put(&format!("m/blobs/{blob}"), bytes).path(&format!("m/snapshots/{commit}"));
        std::fs::create_dir_all(&snapshot).unwrap();
        std::os::unix::fs::symlink(format!("../../blobs/{blob}"), snapshot.join(name)).unwrap();
    };
    link("bb", "config.json", "1", new.config().into());
    folder.put("m/blobs/2.incomplete", "");
    assert_refused(folder.read("m"), Incomplete, &["has not finished"]);
    link("bb", "model.safetensors", "2", new.file());
    assert!(folder.read("m").unwrap() == sample().weights());

    link("aa", "config.json", "3", old.gptq_v1().config().into());
    link("aa", "model.safetensors", "4", old.gptq_v1().file());
    assert_refused(folder.read("m"), Invalid, &["several", "aa, bb"]);
    folder.put("m/refs/main", "bb\n");
    for path in
        ["m", "m/snapshots/bb", "m/snapshots/bb/model.safetensors", "m/blobs/1", "m/blobs/2"]
    {
        assert!(folder.read(path).unwrap() == sample().weights(), "{path}");
    }
    assert!(folder.read("m/blobs/4").unwrap() == old.weights());
    assert_eq!(folder.put("m/blobs/5", gguf::file()).read("m/blobs/5").unwrap(), expected());
    std::fs::remove_file(folder.path("m/blobs/1")).unwrap();
    assert_refused(folder.read("m"), NotFound, &["cannot read", "config.json"]);
}

#[test]
fn what_came_in_place_of_a_file_is_named() {
    for (bytes, kind, words) in [
        (LFS_POINTER.as_bytes(), Incomplete, "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", Incomplete, "web page"),
        (&[0; 4096], Incomplete, "starts with zeros"),
        (b"", Incomplete, "0 bytes"),
        (b"PK\x03\x04 and so on", Unsupported, "PyTorch"),
        (b"tjgg\x03\0\0\0 and so on", Unsupported, "before GGUF"),
        (b"Entry not found", Invalid, "not a GGUF file"),
    ] {
        for name in ["model.safetensors", "config.json"] {
            let folder = sample().gptq_v1().write();
            for path in ["", name] {
                assert_refused(folder.put(name, bytes).read(path), kind, &[name, words]);
            }
        }
        assert_refused(Folder::new().put("m.gguf", bytes).read(""), kind, &["m.gguf", words]);
    }
    let refusal = r#"{"error": "Access is restricted"}"#;
    assert_refused(Folder::new().put("m.gguf", refusal).read("m.gguf"), Invalid, &["JSON"]);
    assert_refused(
        Folder::new().put("m.gguf.part", "").read(""),
        Incomplete,
        &["has not finished"],
    );
    assert_refused(Folder::new().put("pytorch_model.bin", "").read(""), Unsupported, &["PyTorch"]);
    assert_refused(Folder::new().read(""), NotFound, &["no GGUF or safetensors file"]);
    assert_refused(Folder::new().read("absent"), NotFound, &["cannot read", "absent"]);
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let folder = sample().gptq_v1().write();
    for (name, whole) in
        [("model.safetensors", sample().gptq_v1().file()), ("m.gguf", gguf::file())]
    {
        for length in (0..whole.len()).filter(|length| *length < 400 || length % 97 == 0) {
            assert_refused(
                folder.put(name, &whole[..length]).read(name),
                Incomplete,
                &[name, "cut-off download"],
            );
        }
    }
    let twice = sample().gptq_v1().file().repeat(2);
    assert_refused(folder.put("model.safetensors", twice).read(""), Invalid, &["bytes too many"]);
}

#[cfg(target_os = "linux")]
#[test]
fn opening_touches_no_weights_and_packing_gives_its_pages_back() {
    let large = Array { dtype: "F32", shape: vec![4096, 4096], bytes: vec![1; 64 << 20] };
    let folder = Checkpoint::new(Value::Null).with("weight", large).write();
    let resident_kib = || {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, mapping) =
            maps.split_once(folder.path("model.safetensors").to_str().unwrap()).unwrap();
        let line = mapping.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    // The system maps up to a huge page around what is read.
    let model = Model::open(folder.path("")).unwrap();
    assert!(resident_kib() <= 2048);
    let layer = model.layer("layer").unwrap();
    layer.weights().unwrap().pack_shard(qgemm::Shard::N(0..4096)).unwrap();
    assert!(resident_kib() >= 64 << 10);
    layer.pack().unwrap();
    assert!(resident_kib() <= 2048);
}

#[test]
fn a_whole_file_comes_before_the_index_of_an_earlier_save() {
    let (old, names) = (Sample::symmetric(4, 32).gptq_v1(), ["a.safetensors", "b.safetensors"]);
    let folder = sharded(&old, &names);
    folder.put(INDEX, index_of(&old, &names)).put("config.json", sample().gptq_v1().config());
    folder.put("model.safetensors", sample().gptq_v1().file());
    assert!(folder.read("").unwrap() == sample().weights());
    std::fs::remove_file(folder.path(names[0])).unwrap();
    assert!(folder.read("").unwrap() == sample().weights());
}

#[test]
fn a_file_that_aria2_is_still_filling_is_refused() {
    let folder = sample().gptq_v1().write();
    folder.put("model.safetensors.aria2", "");
    for path in ["", "model.safetensors"] {
        assert_refused(folder.read(path), Incomplete, &["not finished", "aria2"]);
    }
}

#[test]
fn pieces_of_a_gguf_file_must_be_joined() {
    for name in ["m.gguf.part1of2", "m.gguf-split-a"] {
        let folder = Folder::new();
        folder.put(name, &gguf::file()[..100]);
        for path in ["", name] {
            assert_refused(folder.read(path), Incomplete, &["join them"]);
        }
    }
}
