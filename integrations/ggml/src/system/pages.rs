//! Gives pages back, locks them, and maps them from their file.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use memmap2::{MmapMut, MmapOptions};

/// Less than this is not worth a look at the process's mappings.
const FEWEST_BYTES: usize = 128 << 10;

/// Frees the pages that lie wholly in `bytes`, whose content is then unspecified.
pub fn discard(bytes: &mut [u8]) {
    let (start, len) = inner_pages(&addresses(bytes));
    // SAFETY: the bytes are borrowed mutably, and any value is valid for them.
    unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) };
}

/// Bytes in a shared and read-only mapping of a file. They need not be mapped any more.
#[derive(PartialEq)]
pub struct Source {
    addresses: Range<usize>,
    path: String,
    inode: u64,
    offset: u64,
}

impl Source {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= FEWEST_BYTES).then(|| find(addresses(bytes)))?
    }

    /// Takes the pages out of this process, if they are still those of the file. They stay in the
    /// system's cache.
    pub fn release(&self, unlocks: bool) {
        if find(self.addresses.clone()).as_ref() == Some(self) {
            let (start, len) = inner_pages(&self.addresses);
            // SAFETY: the pages of a shared mapping come back, unchanged, when they are next read.
            unsafe {
                if unlocks {
                    libc::munlock(start, len);
                }
                libc::madvise(start, len, libc::MADV_DONTNEED);
            }
        }
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    let start = bytes.as_ptr().expose_provenance();
    start..start + bytes.len()
}

/// Another mapping of these bytes, which outlives the program's. Writes do not reach the file.
pub fn map_again(bytes: &[u8]) -> Option<MmapMut> {
    let Source { path, inode, offset, .. } = find(addresses(bytes))?;
    let file = File::open(path).ok()?;
    file.metadata().ok().filter(|found| found.ino() == inode)?;
    // As llama.cpp does for its own. It doubles how far the kernel reads ahead.
    // SAFETY: it takes no pointer.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_SEQUENTIAL) };
    // SAFETY: the program has mapped this file itself, and so must not change it.
    unsafe { MmapOptions::new().offset(offset).len(bytes.len()).no_reserve_swap().map_copy(&file) }
        .ok()
}

fn find(Range { start, end }: Range<usize>) -> Option<Source> {
    let hex = |text: &str| usize::from_str_radix(text, 16).ok();
    // The next address to be found. Locking and advice cut a mapping into several.
    let (mut next, mut first) = (start, None);
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = String::from_utf8_lossy(&line.ok()?).into_owned();
        let [range, access, offset, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (low, high) = range.split_once('-').and_then(|(low, high)| hex(low).zip(hex(high)))?;
        if high <= next {
            continue;
        }
        if low > next || access != "r--s" {
            return None;
        }
        // Where the first byte would be, in the file of this line.
        let offset = (hex(offset)? + start).checked_sub(low)? as u64;
        let inode = inode.parse().ok()?;
        let place = first.get_or_insert_with(|| Source {
            addresses: start..end,
            path: path.trim_start().into(),
            inode,
            offset,
        });
        if (place.inode, place.offset) != (inode, offset) {
            return None;
        }
        if high >= end {
            return first;
        }
        next = high;
    }
    None
}

fn inner_pages(&Range { start, end }: &Range<usize>) -> (*mut c_void, usize) {
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let first = start.next_multiple_of(page);
    (std::ptr::with_exposed_provenance_mut(first), (end / page * page).saturating_sub(first))
}

pub fn lock(Range { start, end }: Range<*const u8>) -> io::Result<()> {
    // SAFETY: locking changes no page's content.
    let status = unsafe { libc::mlock(start.cast(), end.addr() - start.addr()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn unlock(Range { start, end }: Range<*const u8>) {
    // SAFETY: nor does unlocking.
    unsafe { libc::munlock(start.cast(), end.addr() - start.addr()) };
}

/// Small matrices are on the heap, of which glibc by itself gives back only the top.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// The pages of a range that this process has in memory.
    pub fn resident_pages(addresses: Range<usize>) -> usize {
        // SAFETY: it only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut entries = vec![0_u64; addresses.len() / page];
        let (map, first) = (File::open("/proc/self/pagemap").unwrap(), addresses.start / page);
        map.read_exact_at(bytemuck::cast_slice_mut(&mut entries), 8 * first as u64).unwrap();
        entries.iter().filter(|&entry| entry >> 63 == 1).count()
    }

    fn model() -> (Vec<u8>, tempfile::NamedTempFile) {
        let mut bytes = vec![0; 1 << 20];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        let mut file = tempfile::NamedTempFile::with_prefix("a model ").unwrap();
        file.write_all(&bytes).unwrap();
        (bytes, file)
    }

    #[test]
    fn a_shared_mapping_is_released_and_a_private_one_is_no_source() {
        let ((bytes, file), options) = (model(), MmapOptions::new());
        // SAFETY: nothing else has the file.
        let (shared, mut private) =
            unsafe { (options.map(&file).unwrap(), options.map_copy(&file).unwrap()) };
        let addresses = shared.as_ptr().addr()..shared.as_ptr_range().end.addr();
        assert!(*shared == bytes && resident_pages(addresses.clone()) > 0);
        Source::of(&shared).unwrap().release(false);
        assert!(resident_pages(addresses) == 0 && *shared == bytes);

        private.fill(7);
        let private = private.make_read_only().unwrap();
        assert!(Source::of(&private).is_none() && map_again(&private).is_none());
    }

    #[test]
    fn bytes_are_mapped_again_from_their_own_file_and_never_written_to_it() {
        let (bytes, file) = model();
        // SAFETY: nothing else has the file.
        let shared = unsafe { MmapOptions::new().offset(70_000).map(&file) }.unwrap();
        shared.advise_range(memmap2::Advice::Random, 300_000, 100_000).unwrap();
        let mut again = map_again(&shared[123..800_000]).unwrap();
        assert!(*again == bytes[70_123..870_000]);
        again.fill(0);
        assert!(std::fs::read(&file).unwrap() == bytes);

        assert!(map_again(&bytes).is_none());
        drop(file);
        assert!(map_again(&shared).is_none());
    }
}
