//! Signals, closed pipes, and limits on memory and threads.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use crate::gguf_writer::{Tensor, gguf};
use crate::{Folder, MATMUL, files};

fn names(folder: &Folder) -> Vec<String> {
    let entries = std::fs::read_dir(&folder.0).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn limit(command: &mut Command, resource: u32, most: u64) {
    let set = move || {
        // SAFETY: each call reads one structure, and may be made between `fork` and `exec`.
        unsafe {
            libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: most, rlim_max: most });
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        }
        Ok(())
    };
    // SAFETY: as above.
    unsafe { command.pre_exec(set) };
}

#[test]
fn a_signal_in_the_middle_of_writing_leaves_no_file() {
    // The result takes 256 MiB.
    let folder = Folder::new();
    let (dimensions, data) = (vec![32, 1 << 13], vec![0; 18 << 13]);
    folder.put("model.gguf", &gguf(&[Tensor { name: "w", dimensions, ggml_type: 2, data }]));
    folder.put("x.npy", &files::npy("<f2", false, "(8192, 32)", &vec![0; 1 << 19]));
    let is_writing = || {
        let entries = std::fs::read_dir(&folder.0).unwrap().flatten();
        let mut hidden = entries.filter(|entry| entry.file_name().as_encoded_bytes()[0] == b'.');
        hidden.any(|entry| entry.metadata().is_ok_and(|file| file.len() > 0))
    };
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut command = folder.command(MATMUL);
        // SAFETY: it may be called between `fork` and `exec`. A background job ignores SIGINT.
        unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
        let mut child = command.spawn().unwrap();
        while !is_writing() {
            assert_eq!(child.try_wait().unwrap(), None, "it was never seen writing");
            std::thread::yield_now();
        }
        // Again and again, as an impatient user does.
        while child.try_wait().unwrap().is_none() {
            // SAFETY: it takes two numbers, and the process is our own child.
            unsafe { libc::kill(child.id().cast_signed(), signal) };
        }
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(names(&folder), ["model.gguf", "x.npy"]);
    }
}

#[test]
fn a_limit_on_the_size_of_files_leaves_none() {
    let folder = Folder::new();
    let mut command = folder.command(MATMUL);
    limit(&mut command, libc::RLIMIT_FSIZE as _, 100);
    assert!(!command.output().unwrap().status.success());
    assert_eq!(names(&folder), ["model.gguf", "x.npy"]);
}

#[test]
fn a_trace_is_written_when_the_reader_has_gone() {
    for arguments in ["model model.gguf -m 1", "run -m 1 -n 16 -k 32 --json", MATMUL] {
        let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
        drop(reader);
        let mut command = folder.command(&format!("{arguments} --trace trace.json"));
        let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        let trace = std::fs::read_to_string(folder.0.path().join("trace.json")).unwrap();
        assert!(status.success() && trace.contains(r#""cat":"product""#), "{arguments}");
    }
}

#[test]
fn any_limit_on_addresses_gives_a_result_or_one_line() {
    let folder = Folder::new();
    let arguments = format!("{MATMUL} --threads 6 --trace trace.json");
    let (mut first_result, mut refusals) = (400, 0);
    // From the least in which the system can load the program, upward.
    for mebibytes in (8..400).step_by(2) {
        let mut command = folder.command(&arguments);
        limit(&mut command, libc::RLIMIT_AS as _, mebibytes << 20);
        let mut idle = folder.command("--version");
        limit(&mut idle, libc::RLIMIT_AS as _, mebibytes << 20);
        if !idle.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|end| end.success())
        {
            continue;
        }
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            first_result = first_result.min(mebibytes);
        } else {
            refusals += 1;
            assert!(mebibytes < first_result + 32, "refused at {mebibytes} MiB: {message}");
            assert_eq!(output.status.code(), Some(1), "{mebibytes} MiB: {message}");
            assert!(
                message.starts_with("gemm-bench: ") && message.lines().count() == 1,
                "{message}"
            );
        }
    }
    assert!(refusals > 0 && first_result < 400);
    assert!(names(&folder).iter().all(|name| !name.starts_with('.')));
}

#[test]
fn far_more_threads_than_cpus_give_a_result_or_one_line() {
    let output = Folder::new().run("run -m 64 -n 2048 -k 256 --threads 4096 --json");
    let [line, message] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    // A container may allow fewer.
    let is_refused =
        output.status.code() == Some(1) && message.contains("cannot start 4096 threads");
    assert!(line.contains(r#""threads":4096"#) || is_refused, "{message}");
}
