//! The temporary file. It has no name, so it goes with the process however that ends.
//!
//! All bodies share it, since a file for each could use up the process's descriptors.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::message::BodyFile;

pub(super) struct Spool {
    directory: PathBuf,
    /// It closes with its last body, which frees the disk.
    open: Mutex<Weak<SpoolFile>>,
}

struct SpoolFile {
    file: File,
    /// The end of each body, by its start.
    used: Mutex<BTreeMap<u64, u64>>,
}

/// One body's part of the file, which is free again when this is dropped.
pub(super) struct Extent {
    /// `None` only while it is dropped.
    spool: Option<Arc<SpoolFile>>,
    start: u64,
}

impl Spool {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, open: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// It blocks.
    pub fn write(&self, body: &[u8]) -> io::Result<Extent> {
        let spool = self.file()?;
        let extent = Extent { start: spool.allocate(body.len().max(1) as u64), spool: Some(spool.clone()) };
        spool.file.write_all_at(body, extent.start).map(|()| extent)
    }

    fn file(&self) -> io::Result<Arc<SpoolFile>> {
        let mut open = self.open.lock();
        if let Some(spool) = open.upgrade() {
            return Ok(spool);
        }
        // Its message would have a random name in it, and so look like a new problem each time.
        let file = tempfile::tempfile_in(&self.directory).map_err(|error| error.kind())?;
        let spool = Arc::new(SpoolFile { file, used: Mutex::default() });
        *open = Arc::downgrade(&spool);
        Ok(spool)
    }
}

impl SpoolFile {
    /// The first gap that fits.
    fn allocate(&self, size: u64) -> u64 {
        let (mut used, mut free) = (self.used.lock(), 0);
        for (&start, &end) in used.iter() {
            if start - free >= size {
                break;
            }
            free = end;
        }
        used.insert(free, free + size);
        free
    }
}

impl BodyFile for Extent {
    fn read(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        let spool = self.spool.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let read = spool.file.read_exact_at(buffer, self.start + offset as u64);
        read.map_err(|error| io::Error::other(format!("cannot read a body from the temporary file: {error}")))
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let Some(spool) = self.spool.take() else { return };
        spool.used.lock().remove(&self.start);
        // Closing a large file waits for the disk.
        if let (Some(last), Ok(runtime)) = (Arc::into_inner(spool), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(last));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_space_is_used_again_and_no_body_overwrites_another() {
        let directory = tempfile::tempdir().unwrap();
        let (spool, mut random) = (Spool::new(directory.path().into()), fastrand::Rng::with_seed(1));
        let mut held = Vec::new();
        for byte in (0..=u8::MAX).cycle().take(2000) {
            let body = vec![byte; random.usize(..1000)];
            held.push((spool.write(&body).unwrap(), body));
            if held.len() > 10 {
                let (extent, body) = held.swap_remove(random.usize(..held.len()));
                let mut read = vec![0; body.len()];
                extent.read(&mut read, 0).unwrap();
                assert_eq!(read, body);
            }
        }
        assert!(spool.file().unwrap().file.metadata().unwrap().len() < 22_000);
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
        held.clear();
        assert!(spool.open.lock().upgrade().is_none());
    }
}
