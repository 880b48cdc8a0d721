//! Ties a process that is not the supervisor's child to the supervisor's life.
//!
//! The supervisor holds the only writing end of a named pipe, and never writes. A tied process holds a reading end on
//! which it has asked for SIGKILL in place of SIGIO. However the supervisor ends, the kernel closes the pipe and sends
//! that signal, so no watcher is needed and the program keeps the process id that its starter saw.

use std::{
    ffi::CString,
    fs::{File, OpenOptions},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use nix::{errno::Errno, libc, sys::stat::Mode, unistd::mkfifo};

/// From Linux's `fcntl.h`. The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Creates the pipe. Closing the returned file kills every process tied to it.
pub(crate) fn hold(path: &Path) -> Result<File> {
    mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR).with_context(|| format!("cannot create `{}`", path.display()))?;
    Ok(OpenOptions::new().read(true).write(true).open(path)?)
}

/// Makes `command`'s process die with the holder of the pipe, and fail to start if there is none.
#[expect(unsafe_code, reason = "the request must be made in the child, with calls that nix does not wrap")]
pub(crate) fn tie(command: &mut Command, path: &Path) -> Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the closure only makes system calls, on a path and a buffer that outlive them.
    unsafe {
        command.pre_exec(move || {
            // Left open across exec on purpose.
            let pipe = Errno::result(libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_NONBLOCK))?;
            Errno::result(libc::fcntl(pipe, libc::F_SETOWN, libc::getpid()))?;
            Errno::result(libc::fcntl(pipe, F_SETSIG, libc::SIGKILL))?;
            Errno::result(libc::fcntl(pipe, libc::F_SETFL, libc::O_NONBLOCK | libc::O_ASYNC))?;
            // The end of the file means that the holder went before the request, and no signal will come.
            let mut byte = 0_u8;
            match libc::read(pipe, (&raw mut byte).cast(), 1) {
                0 => Err(io::Error::from(Errno::EPIPE)),
                _ => Ok(()),
            }
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_tied_process_outlives_its_siblings_but_not_the_holder() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lifeline");
        let sleep = |seconds| {
            let mut command = Command::new("sleep");
            tie(command.arg(seconds), &path).unwrap();
            command
        };
        let held = hold(&path).unwrap();
        let mut lasting = sleep("600").spawn().unwrap();
        assert!(sleep("0").status().unwrap().success());
        assert!(lasting.try_wait().unwrap().is_none());

        drop(held);
        assert_eq!(lasting.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(sleep("0").status().is_err());
    }
}
