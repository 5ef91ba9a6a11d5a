//! `attention`.

use crate::Folder;
use crate::files::{npy, read_npy};

const FILES: &str = "attention --query q.npy --key k.npy --value v.npy --output y.npy";

fn put(folder: &Folder, name: &str, shape: &str, values: &[f32]) {
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    folder.put(name, &npy("<f4", false, shape, &bytes));
}

/// Two queries of two heads. Their logits are 0, 0 and ln 2 for the first head, and all 0 for the second.
fn folder() -> Folder {
    let folder = Folder::new();
    put(
        &folder,
        "q.npy",
        "(2, 2, 4)",
        &[[2.0_f32.ln(), 0.0, 0.0, 0.0], [0.0; 4]].repeat(2).concat(),
    );
    put(&folder, "k.npy", "(3, 1, 4)", [[0.0; 4], [0.0; 4], [2.0, 0.0, 0.0, 0.0]].as_flattened());
    put(&folder, "v.npy", "(3, 1, 1)", &[12.0, 24.0, 48.0]);
    put(
        &folder,
        "mask.npy",
        "(2, 3)",
        &[0.0, f32::NEG_INFINITY, 0.0, 3.0_f32.ln(), 0.0, f32::NEG_INFINITY],
    );
    folder
}

#[test]
fn it_computes_one_from_files() {
    let folder = folder();
    for (options, expected) in [
        ("", [33.0, 28.0, 33.0, 28.0]),
        ("--causal --kv-type f32", [18.0, 18.0, 33.0, 28.0]),
        ("--mask mask.npy", [36.0, 30.0, 15.0, 15.0]),
    ] {
        let output = folder.run(&format!("{FILES} {options}"));
        assert!(output.status.success(), "{output:?}");
        let (header, y) = read_npy(&std::fs::read(folder.0.path().join("y.npy")).unwrap());
        assert!(header.contains("(2,2,1,)"), "{header}");
        assert!(
            y.iter().zip(expected).all(|(y, expected)| (y - expected).abs() < 1e-4),
            "{options}: {y:?}"
        );
    }
}

#[test]
fn files_and_shapes_that_disagree_are_named_and_nothing_is_written() {
    let folder = folder();
    for (arguments, message) in [
        (FILES.replace("k.npy", "mask.npy"), "needs tokens × heads × size"),
        (FILES.replace("k.npy", "v.npy"), "values in a head"),
        (format!("{FILES} --mask q.npy"), "needs queries × keys"),
        (format!("{FILES} --kv-type q8_0"), "multiple of 32"),
        (FILES.replace("y.npy", "v.npy"), "is an input"),
        ("attention --query q.npy".into(), "--key"),
        ("attention --heads 6 --kv-heads 4 -m 2 --depth 2".into(), "do not divide"),
    ] {
        let output = folder.run(&arguments);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(message), "{arguments}: {said}");
        assert!(!folder.0.path().join("y.npy").exists());
    }
}

#[test]
fn it_checks_and_times_a_random_one() {
    for (precision, kernel, most_error) in
        [("f32", "attention-prefill", 1e-6), ("int8", "attention-int8", 0.01)]
    {
        let shapes = "--heads 4 --kv-heads 2 --head-size 32 -m 9 --depth 70 --kv-type q8_0";
        let output =
            Folder::new().run(&format!("attention {shapes} --precision {precision} --json"));
        let line: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(
            line["kernel"].as_str().unwrap().ends_with(kernel) && line["depth"] == 70,
            "{line}"
        );
        assert!(
            line["gops"].as_f64().unwrap() > 0.0 && line["error"].as_f64().unwrap() < most_error,
            "{line}"
        );
    }
}
