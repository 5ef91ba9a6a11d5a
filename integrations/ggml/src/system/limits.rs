//! How much memory this process may still take.

use std::fs;
use std::path::Path;

use memmap2::MmapOptions;

/// The files of one version of control groups.
struct Cgroups {
    /// As `/proc/self/cgroup` names it. It is also the folder's name.
    controller: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The lines of `memory.stat` for cached files, which make way.
    cached: [&'static str; 2],
}

const CGROUPS: [Cgroups; 2] = [
    Cgroups {
        controller: "",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        cached: ["active_file", "inactive_file"],
    },
    Cgroups {
        controller: "memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        cached: ["total_active_file", "total_inactive_file"],
    },
];

/// The bytes that can be had without swapping, in the machine and in every container around us.
pub fn available_memory() -> usize {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> usize {
    let machine = value(&text(&root.join("proc/meminfo")), "MemAvailable:").map(|kib| kib << 10);
    let mut rooms = Vec::from_iter(machine);
    for line in text(&root.join("proc/self/cgroup")).lines() {
        let [_, controller, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let Some(files) = CGROUPS.iter().find(|files| files.controller == controller) else {
            continue;
        };
        // A container may see its own group as the top folder, and none of the others.
        let top = root.join("sys/fs/cgroup").join(controller);
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        rooms.extend(groups.filter_map(|group| files.room(&top.join(group))));
    }
    rooms.into_iter().min().unwrap_or(usize::MAX)
}

impl Cgroups {
    fn room(&self, folder: &Path) -> Option<usize> {
        let number = |name: &str| text(&folder.join(name)).trim().parse::<usize>().ok();
        let limit = self.limits.iter().copied().filter_map(number).min()?;
        let statistics = text(&folder.join("memory.stat"));
        let cached = self.cached.iter().filter_map(|name| value(&statistics, name)).sum();
        Some(limit.saturating_sub(number(self.usage).unwrap_or(0).saturating_sub(cached)))
    }
}

/// Whether `ulimit -v` and the like leave room for a model's file, its tensors' addresses and the
/// packed weights. That must be known before any weights are taken, when all that tells their size
/// is that the program has their files open.
pub fn has_addresses_to_spare() -> bool {
    const FOR_THE_REST: usize = 256 << 20;
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let sizes = open.filter_map(|file| Some(fs::metadata(file.path()).ok()?.len() as usize));
    let bytes = sizes.fold(0, usize::saturating_add).saturating_mul(4).saturating_add(FOR_THE_REST);
    MmapOptions::new().len(bytes).no_reserve_swap().map_anon().is_ok()
}

/// The bytes that this process has locked.
pub fn locked_memory() -> usize {
    value(&text(Path::new("/proc/self/status")), "VmLck:").unwrap_or(0) << 10
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The number after `name`, on the line that starts with that word.
fn value(text: &str, name: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| {
        words.next().filter(|&word| word == name).and(words.next())?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        let machine = [("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:     800 kB\n")];
        for (name, text) in machine.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_tightest_limit_holds_and_cached_files_count_as_free() {
        assert_eq!(available_with(&[]), 800 << 10);
        let nested = [
            ("proc/self/cgroup", "0::/pod/app:1\n"),
            ("sys/fs/cgroup/pod/app:1/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "9000\n"),
            ("sys/fs/cgroup/pod/memory.high", "8000\n"),
            ("sys/fs/cgroup/pod/memory.current", "7000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "file 6000\ninactive_file 200\nactive_file 30\n"),
        ];
        assert_eq!(available_with(&nested), 1230);
        let version_1_in_a_container = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 500\n"),
        ];
        assert_eq!(available_with(&version_1_in_a_container), 1500);
    }
}
