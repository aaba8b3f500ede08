//! Files that hold one secret, which may be replaced while Backstop runs.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hyper::header::HeaderValue;
use parking_lot::Mutex;

use crate::config::Credential;

const MAX_SECRET_BYTES: u64 = 64 * 1024;
const REREAD_AFTER: Duration = Duration::from_secs(1);

pub(super) fn unusable(path: &Path, problem: impl Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {problem}", path.display()))
}

/// A file's text, less the byte-order mark that some editors add.
pub(super) fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut text = String::new();
    let length = File::open(path).and_then(|file| file.take(limit + 1).read_to_string(&mut text));
    if length.map_err(|error| unusable(path, error))? as u64 > limit {
        return Err(unusable(path, format!("it is larger than {} KiB", limit / 1024)));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The text as it is, less one final line ending.
pub fn read_secret(path: &Path) -> io::Result<String> {
    let text = read_text(path, MAX_SECRET_BYTES)?;
    match text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text) {
        "" => Err(unusable(path, "it is empty")),
        secret => Ok(secret.to_owned()),
    }
}

pub fn read_credential(credential: &Credential) -> io::Result<String> {
    match credential {
        Credential::Given(text) => Ok(text.clone()),
        Credential::File(path) => read_secret(path),
    }
}

/// A token that is needed too often to read each time.
pub struct SecretFile {
    path: PathBuf,
    last_read: Mutex<Option<(Instant, HeaderValue)>>,
}

impl SecretFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last_read: Mutex::new(None) }
    }

    /// The value of an `Authorization` header that carries the token.
    pub fn bearer(&self) -> io::Result<HeaderValue> {
        let mut last_read = self.last_read.lock();
        if let Some((_, bearer)) = last_read.as_ref().filter(|(at, _)| at.elapsed() < REREAD_AFTER) {
            return Ok(bearer.clone());
        }
        let bearer = HeaderValue::try_from(format!("Bearer {}", read_secret(&self.path)?.trim()));
        let bearer = bearer.map_err(|_| unusable(&self.path, "a token must be one line of text"))?;
        *last_read = Some((Instant::now(), bearer.clone()));
        Ok(bearer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_editor_adds_is_dropped() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [" p%40ss ", " p%40ss \n", "\u{feff} p%40ss \r\n"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(read_secret(file.path()).unwrap(), " p%40ss ");
        }
    }
}
