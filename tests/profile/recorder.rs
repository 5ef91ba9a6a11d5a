//! The recorder's buffers, seen through its trace as `serde_json` reads it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use qgemm::Error;
use qgemm::profile::{self, Attachment, Recorder, Recording};
use serde_json::{Value, json};

use crate::common::{Cpu, on_every_cpu, serial};
use crate::journal::{make_all_work, on_begin};
use crate::{AWKWARD_NAMES, alone, run_labelled, small, wide};

pub fn start(bytes: usize) -> (Arc<Recorder>, Attachment) {
    let recorder = Arc::new(Recorder::with_capacity(2, bytes).unwrap());
    (recorder.clone(), profile::attach(recorder))
}

/// Each track's name and events. Their times must not go back, and their slices must be balanced.
fn tracks(recording: &Recording) -> Vec<(String, Vec<Value>)> {
    let mut bytes = Vec::new();
    recording.write_chrome_trace(&mut bytes).unwrap();
    let trace: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(trace["otherData"]["dropped"], recording.dropped());
    let mut tracks = BTreeMap::<u64, (String, Vec<Value>)>::new();
    for event in &trace["traceEvents"].as_array().unwrap()[1..] {
        let (name, events) = tracks.entry(event["tid"].as_u64().unwrap()).or_default();
        if event["ph"] == "M" {
            *name = event["args"]["name"].as_str().unwrap().into();
        } else {
            events.push(event.clone());
        }
    }
    for (_, events) in tracks.values() {
        assert!(events.is_sorted_by_key(|event| event["ts"].as_f64().unwrap()));
        let depth = events.iter().try_fold(0_usize, |depth, event| match event["ph"].as_str() {
            Some("B") => Some(depth + 1),
            Some("E") => depth.checked_sub(1),
            _ => Some(depth),
        });
        assert_eq!(depth, Some(0));
    }
    tracks.into_values().collect()
}

fn names(events: &[Value]) -> Vec<&str> {
    events.iter().filter_map(|event| event["name"].as_str()).collect()
}

#[test]
fn a_trace_has_a_track_for_each_worker() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let (case, gemm, _barrier) = (wide(), cpu.on_threads(3), make_all_work(3));
        let (recorder, _attachment) = start(4096);
        run_labelled(&case, &gemm, "down");
        let tracks = tracks(&recorder.take());
        let threads: Vec<&str> = tracks.iter().map(|(name, _)| &**name).collect();
        assert_eq!(threads, [thread::current().name().unwrap(), "qgemm-1", "qgemm-2"]);

        let kernel = gemm.plan(2, &case.weights).unwrap().kernel();
        let (product, name) = (&tracks[0].1[0], format!("down q4_0 2×4096×1024 {kernel}"));
        let id = &product["args"]["id"];
        assert_eq!(names(&tracks[0].1), [&name, "quantize", "compute", "wait"]);
        assert_eq!(
            product["args"],
            json!({ "id": id, "label": "down", "format": "q4_0", "m": 2, "n": 4096, "k": 1024,
                "kernel": kernel, "threads": 3 })
        );
        for (_, events) in &tracks[1..] {
            assert_eq!(names(events), ["compute"]);
            assert_eq!(events[0]["args"], json!({ "id": id, "product": name }));
            assert!(events[1]["args"]["tasks"].as_u64() >= Some(1));
        }
    });
}

#[test]
fn names_stay_text() {
    let _alone = alone();
    let case = small();
    let (recorder, _attachment) = start(1 << 20);
    let by_length = (0..20).map(|length| "é".repeat(length / 2) + &"x".repeat(length % 2));
    for name in
        AWKWARD_NAMES.map(String::from).into_iter().chain(by_length).chain(["x".repeat(70_000)])
    {
        let thread_name = name.replace('\0', "");
        let work = || {
            let _range = profile::range(&name);
            profile::mark(&name);
            run_labelled(&case, &serial(), &name);
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .name(thread_name.clone())
                .spawn_scoped(scope, work)
                .unwrap()
                .join()
                .unwrap();
        });
        let recording = recorder.take();
        let [(thread, events)] = &tracks(&recording)[..] else { panic!("{name:?}") };
        assert_eq!(*thread, thread_name);
        assert_eq!(names(events)[..2], [&name; 2]);
        assert_eq!(events[2]["args"]["label"], name);
        let tables = recording.summary().to_string();
        let before_legend = tables.lines().take_while(|line| !line.starts_with("tasks "));
        assert_eq!(before_legend.count(), 8, "{tables}");
        assert!(!tables.replace('\n', "").contains(char::is_control));
    }
}

#[test]
fn a_full_buffer_drops_whole_ranges_and_counts_them() {
    let _alone = alone();
    let (case, gemm) = (small(), serial());
    for bytes in [0, 7, 8, 64, 128, 200, 256, 1024, 4096] {
        let (recorder, _attachment) = start(bytes);
        // The ring goes round, since each recording makes room for the next.
        for _ in 0..3 {
            for _ in 0..100 {
                let _range = profile::range("layer");
                profile::mark("mark");
                case.run(&gemm);
            }
            let recording = recorder.take();
            let kept: usize =
                tracks(&recording).iter().map(|(_, events)| names(events).len()).sum();
            assert_eq!(kept as u64 + recording.dropped(), 500, "{bytes} bytes");
            assert!(kept * 16 <= bytes && (kept > 0 || bytes < 256), "{kept} in {bytes} bytes");
            assert!(recording.summary().to_string().contains("INCOMPLETE"));
        }
    }
    assert!(matches!(Recorder::with_capacity(1, usize::MAX), Err(Error::OutOfMemory { .. })));
    assert!(matches!(Recorder::with_capacity(usize::MAX, 0), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_range_that_is_open_at_a_take_ends_there() {
    let _alone = alone();
    let (recorder, _attachment) = start(4096);
    let outer = profile::range("outer");
    assert_eq!(names(&tracks(&recorder.take())[0].1), ["outer"]);
    drop(profile::range("inner"));
    drop(outer);
    assert_eq!(names(&tracks(&recorder.take())[0].1), ["inner"]);
    assert!(tracks(&recorder.take()).is_empty());
}

#[test]
fn taking_while_others_record_loses_nothing() {
    let _alone = alone();
    let (recorder, _attachment) = start(1024);
    let (mut numbers, mut dropped) = (Vec::new(), 0);
    thread::scope(|scope| {
        let writer =
            scope.spawn(|| (0..20_000).for_each(|n: u64| drop(profile::range(&n.to_string()))));
        loop {
            let (is_last, recording) = (writer.is_finished(), recorder.take());
            dropped += recording.dropped();
            for (_, events) in tracks(&recording) {
                numbers.extend(names(&events).iter().map(|name| name.parse::<u64>().unwrap()));
            }
            if is_last {
                break;
            }
        }
    });
    assert!(numbers.is_sorted_by(|a, b| a < b));
    assert_eq!(numbers.len() as u64 + dropped, 20_000);
}

#[test]
fn short_lived_threads_share_buffers_even_if_they_leave_ranges_open() {
    let _alone = alone();
    let cpu = Cpu::fixed();
    let case = wide();
    let gemm = cpu.custom(|_, job| {
        let work = || {
            profile::push("never popped");
            job(1);
        };
        thread::scope(|scope| scope.spawn(work).join().unwrap());
    });
    let (recorder, _attachment) = start(1 << 16);
    (0..50).for_each(|_| _ = case.run(&gemm));
    let tracks = tracks(&recorder.take());
    // Threads of other tests end meanwhile, and free numbers that these may get instead.
    assert!(tracks.len() < 25, "{}", tracks.len());
    let helpers: Vec<&str> = tracks[1..].iter().flat_map(|(_, events)| names(events)).collect();
    assert_eq!(helpers, ["never popped", "compute"].repeat(50));
}

#[test]
fn a_thread_that_is_exiting_does_not_stop_the_recorder() {
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            drop(profile::range("late"));
        }
    }
    thread_local!(static LATE: Late = const { Late });

    let _alone = alone();
    let _other = on_begin(|_| {});
    let exiting = thread::spawn(|| {
        // Locals are dropped last first: the recorder's, this one, and then those of ranges.
        drop(profile::range("before"));
        LATE.with(|_| {});
        let started = start(4096);
        profile::mark("recorded");
        started
    });
    let (recorder, attachment) = exiting.join().unwrap();
    assert!(!attachment.has_panicked());
    assert_eq!(recorder.take().dropped(), 1);
}

#[test]
fn a_failed_write_is_reported() {
    let recording = Recorder::with_capacity(0, 0).unwrap().take();
    assert!(recording.write_chrome_trace(&mut [0_u8; 10][..]).is_err());
}
