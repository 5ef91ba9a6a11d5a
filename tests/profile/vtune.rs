//! What an ITT collector is told. It is Intel's reference one, not VTune's.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use qgemm::profile::{self, Phase, vtune};
use serde_json::Value;

use crate::common::{Cpu, assert_same_bits, in_own_process, is_own_process, serial};
use crate::journal::{Journal, make_all_work};
use crate::{AWKWARD_NAMES, alone, run_labelled, small, wide};

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

fn collector() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let arguments =
            ["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"];
        let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
        let mut packages = metadata["packages"].as_array().unwrap().iter();
        let package = packages.find(|package| package["name"] == "ittapi-sys").unwrap();
        let sources =
            Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("c-library");
        // Other processes of this test may be loading theirs.
        let [built, library] = [std::process::id().to_string(), "so".into()]
            .map(|end| Path::new(FOLDER).join(format!("collector.{end}")));
        let mut compiler = Command::new("cc");
        for folder in ["include", "src/ittnotify", "src/ittnotify_refcol"] {
            compiler.arg("-I").arg(sources.join(folder));
        }
        compiler.args(["-shared", "-fPIC", "tests/profile/collector.c", "-o"]).arg(&built);
        assert!(compiler.status().unwrap().success());
        fs::rename(built, &library).unwrap();
        library
    })
}

/// One line of the log.
struct Call {
    thread: u32,
    function: String,
    arguments: String,
}

/// Runs `work` in a new process under the collector. That process gets `None`, and this one the log.
fn collect(test: &str, work: impl FnOnce()) -> Option<Vec<Call>> {
    if is_own_process() {
        work();
        return None;
    }
    let logs = Path::new(FOLDER).join(test);
    let _ = fs::remove_dir_all(&logs);
    fs::create_dir(&logs).unwrap();
    let variables = [("INTEL_LIBITTNOTIFY64", collector()), ("INTEL_LIBITTNOTIFY_LOG_DIR", &logs)];
    in_own_process(
        &format!("vtune::{test}"),
        &variables.map(|(key, path)| (key, path.to_str().unwrap())),
    );
    let log =
        fs::read_to_string(fs::read_dir(logs).unwrap().next().unwrap().unwrap().path()).unwrap();
    assert!(!log.contains("[WARN]"), "{log}");
    let call = |line: &str| {
        let (thread, rest) = line.split_once(" [INFO] __itt_").unwrap();
        let (function, arguments) = rest.split_once("(...) - function ").unwrap();
        Call {
            thread: thread.parse().unwrap(),
            function: function.into(),
            arguments: arguments.into(),
        }
    };
    // One of the awkward names has a line break.
    Some(log.replace("two\nlines", "two lines").lines().map(call).collect())
}

/// Each thread's tasks, as the journal would write them, and with `name:` if it is given one.
fn threads(calls: &[Call]) -> Vec<String> {
    let mut threads = BTreeMap::<u32, String>::new();
    for Call { thread, function, arguments } in calls {
        let name = || arguments.strip_prefix("args: domain=qgemm handle=").unwrap();
        *threads.entry(*thread).or_default() += &match &**function {
            "task_begin" => format!("{}[", name()),
            "task_end" if arguments == "args: domain=qgemm" => "]".into(),
            "marker" => format!("{}!", name()),
            "thread_set_name" => format!("{}:", arguments.strip_prefix("args: name=").unwrap()),
            "pause" | "resume" => format!("{function};"),
            "domain_create" | "string_handle_create" => continue,
            _ => panic!("{function} {arguments}"),
        };
    }
    let mut threads: Vec<String> = threads.into_values().filter(|text| !text.is_empty()).collect();
    threads.sort();
    threads
}

#[test]
fn tasks_are_balanced_and_nested_on_every_named_worker() {
    let _alone = alone();
    let Some(calls) = collect("tasks_are_balanced_and_nested_on_every_named_worker", || {
        // Nothing has asked for the collector before the first range.
        let (case, gemm) = (wide(), Cpu::fixed().on_threads(3));
        assert!(vtune::is_attached());
        vtune::pause();
        vtune::resume();
        let _barrier = make_all_work(3);
        for _ in 0..20 {
            let _layer = profile::range("layer");
            run_labelled(&case, &gemm, "up");
            profile::pop();
            profile::mark("done");
        }
    }) else {
        return;
    };
    let product = format!(
        "up q4_0 2×4096×1024 {}",
        Cpu::fixed().serial().plan(2, &wide().weights).unwrap().kernel()
    );
    let [quantize, compute, wait] =
        [Phase::Quantize, Phase::Compute, Phase::Wait].map(|phase| format!("{phase}: {product}[]"));
    let layer = format!("layer[{product}[{quantize}{compute}{wait}]done!]");
    let expected = [
        format!("pack q4_0 4096×1024[]pause;resume;{}", layer.repeat(20)),
        format!("qgemm-1:{}", compute.repeat(20)),
        format!("qgemm-2:{}", compute.repeat(20)),
    ];
    assert_eq!(threads(&calls), expected);

    // Each thread may ask for a name once, if they all meet it at the same moment.
    let mut asked = HashSet::new();
    let mut handles = calls.iter().filter(|call| call.function == "string_handle_create");
    assert!(handles.all(|call| asked.insert((call.thread, call.arguments.split(" (").next()))));
    assert!(asked.len() >= 7);
}

#[test]
fn any_name_is_sent_and_their_number_is_bounded() {
    let Some(calls) = collect("any_name_is_sent_and_their_number_is_bounded", || {
        AWKWARD_NAMES.into_iter().for_each(|name| drop(profile::range(name)));
        (0..17_000).for_each(|number| drop(profile::range(&number.to_string())));
        drop(profile::range("7"));
    }) else {
        return;
    };
    let text = &threads(&calls)[0];
    let names = AWKWARD_NAMES.map(|name| name.replace('\0', "␀").replace('\n', " ") + "[]");
    assert!(text.starts_with(&names.concat()) && text.ends_with("user[]7[]"));
    assert_eq!(text.matches("[]").count(), AWKWARD_NAMES.len() + 17_001);
    assert!(calls.iter().filter(|call| call.function == "string_handle_create").count() < 16_400);
}

#[test]
fn without_a_collector_the_same_calls_do_nothing() {
    let name = "vtune::without_a_collector_the_same_calls_do_nothing";
    for variables in [&[][..], &[("INTEL_LIBITTNOTIFY64", "/no/such/collector.so")]] {
        if in_own_process(name, variables) {
            vtune::pause();
            let case = small();
            let expected = case.run(&Cpu::fixed().on_threads(2));
            let (journal, _attachment) = Journal::attached();
            assert_same_bits(&case.run(&serial()), &expected, "paused");
            vtune::resume();
            assert!(!vtune::is_attached() && !journal.mine().is_empty());
        }
    }
}
