//! `--profile` and `--trace`.

use serde_json::Value;

use crate::{Folder, MATMUL};

impl Folder {
    fn profiles(&self, arguments: &str) -> Vec<Value> {
        let text = self.text(&format!("{arguments} --profile --json"));
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        lines.filter(|line| line["profile"].is_string()).collect()
    }

    /// The category of each slice of `trace.json`.
    fn slices(&self) -> Vec<String> {
        let bytes = std::fs::read(self.0.path().join("trace.json")).unwrap();
        let trace: Value = serde_json::from_slice(&bytes).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let with = |phase: &'static str| events.iter().filter(move |event| event["ph"] == phase);
        assert_eq!(with("B").count(), with("E").count());
        with("B").map(|event| event["cat"].as_str().unwrap().into()).collect()
    }
}

#[test]
fn the_summary_and_the_trace_tell_of_the_same_products() {
    let folder = Folder::new();
    let [profile] = &folder
        .profiles("run -m 4 -n 2048 -k 1024 --threads 2 --backend scalar --trace trace.json")[..]
    else {
        panic!("one case has one profile")
    };
    let slices = folder.slices();
    let count = |category: &str| slices.iter().filter(|slice| *slice == category).count();
    assert_eq!(profile["total"]["calls"], count("product"));
    assert_eq!(
        [count("pack"), count("quantize"), count("wait")],
        [1, count("product"), count("product")]
    );
    assert_eq!(profile["by_product"][0]["threads_used"], 2);
    assert_eq!(profile["dropped"], 0);
    assert!(profile["total"]["read_ceiling_gb_per_s"].as_f64() > Some(0.0));
    for thread in profile["by_thread"].as_array().unwrap() {
        let phases = ["compute", "quantize", "scheduling", "wait", "pack", "idle"];
        let seconds: f64 = phases.iter().map(|phase| thread[phase].as_f64().unwrap()).sum();
        assert!((seconds - profile["span"].as_f64().unwrap()).abs() < 1e-9, "{profile}");
    }
}

#[test]
fn a_models_profile_counts_each_of_its_matrices() {
    let profiles = Folder::new().profiles("model model.gguf -m 1");
    let product = &profiles[0]["by_product"][0];
    assert_eq!(product["label"], "experts[0]");
    assert_eq!(product["calls"].as_u64().unwrap() % 5, 0);
}

#[test]
fn matmul_shows_its_packing_and_writes_the_same_result() {
    let folder = Folder::new();
    let result = || std::fs::read(folder.0.path().join("y.npy")).unwrap();
    folder.text(MATMUL);
    let expected = result();
    folder.put("trace.json", b"an older trace");
    let text = folder.text(&format!("{MATMUL} --profile --trace trace.json"));
    assert!(
        ["taken over", "pack", "of ceiling", "trace.json"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(folder.slices(), ["pack", "product", "quantize", "compute"]);
    assert_eq!(result(), expected);
}

#[test]
fn a_trace_that_cannot_be_written_is_refused_before_anything_runs() {
    let folder = Folder::new();
    for path in ["absent/trace.json", ".", "absent/", "x.npy/trace.json", &"x".repeat(300)] {
        // The shape is bad too, and would be the first thing that the run reports.
        folder.refuses(&format!("run -k 33 --trace {path}"), &format!("cannot write {path}"));
    }
    for path in ["./model.gguf", "x.npy", "./y.npy"] {
        folder.refuses(&format!("{MATMUL} --trace {path}"), "is a file that the command uses");
    }
    folder.refuses("model model.gguf --trace model.gguf", "is a file that the command uses");
    folder.refuses("run -k 33 --trace trace.json", "K is 33");
    folder.refuses("verify --profile", "not for info or verify");
}
