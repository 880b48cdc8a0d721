//! Hands back memory that the process has done with: the heap that a backlog left free, and code that ran only once.
//!
//! Most of what a controller has resident is its own code, and most of that is start-up's. The kernel counts those pages
//! as in use for as long as they are mapped. Unmapped, they are cache, which it takes first and the kubelet does not
//! count. A page that is needed again comes back by a minor fault.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use nix::libc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const FIRST: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_secs(600);

pub(super) async fn trim_now_and_then() {
    sleep(FIRST).await;
    while spawn_blocking(trim).await.is_ok() {
        sleep(PERIOD).await;
    }
}

#[expect(unsafe_code, reason = "neither call has a safe wrapper")]
fn trim() {
    // SAFETY: it takes the allocator's own locks, and releases only what is free.
    unsafe { libc::malloc_trim(0) };
    let (Ok(maps), Ok(program)) = (fs::read_to_string("/proc/self/maps"), env::current_exe()) else { return };
    for range in maps.lines().filter_map(|line| unchanged_part(line, &program)) {
        for advice in [libc::MADV_COLD, libc::MADV_DONTNEED] {
            // SAFETY: the range is mapped for the life of the process, and reads back from its file as it was.
            unsafe { libc::madvise(range.start as *mut libc::c_void, range.len(), advice) };
        }
    }
}

/// The addresses of a mapping, if it is `program`'s code or the constants at its start. Later read-only mappings have been
/// relocated, and dropping those pages would undo that.
fn unchanged_part(line: &str, program: &Path) -> Option<Range<usize>> {
    let mut fields = line.splitn(6, ' ');
    let (addresses, mode, offset, path) = (fields.next()?, fields.next()?, fields.next()?, fields.nth(2)?);
    let number = |text| usize::from_str_radix(text, 16).ok();
    let is_unchanged = mode == "r-xp" || (mode == "r--p" && number(offset) == Some(0));
    let (start, end) = addresses.split_once('-').filter(|_| is_unchanged && Path::new(path.trim()) == program)?;
    Some(number(start)?..number(end)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_the_file_can_give_back_are_dropped() {
        for (line, expected) in [
            ("1000-3000 r--p 00000000 fe:00 77     /my bin/roadstead", Some(0x1000..0x3000)),
            ("3000-8000 r-xp 00002000 fe:00 77     /my bin/roadstead", Some(0x3000..0x8000)),
            ("8000-9000 r--p 00007000 fe:00 77     /my bin/roadstead", None),
            ("9000-a000 rw-p 00008000 fe:00 77     /my bin/roadstead", None),
            ("b000-c000 r-xp 00001000 fe:00 12     /lib/libc.so.6", None),
            ("c000-d000 r-xp 00000000 00:00 0 ", None),
        ] {
            assert_eq!(unchanged_part(line, Path::new("/my bin/roadstead")), expected, "{line}");
        }
    }
}
