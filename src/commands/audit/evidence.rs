//! A check's output, saved beside the log. The digest is that of the file, so `sha256sum` confirms it.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use spanbook_schema::Error;

pub(super) struct Evidence {
    path: PathBuf,
    /// A fault is kept for the end, since the command should not be disturbed by it.
    file: io::Result<File>,
    digest: Sha256,
}

pub(super) struct SavedEvidence {
    pub(super) reference: String,
    pub(super) sha256: String,
}

impl Evidence {
    pub(super) fn create(
        folder: &Path,
        decision: &str,
        check: &str,
        key_suffix: &str,
    ) -> Result<Self, Error> {
        let folder = folder.join(file_name(decision));
        let path = folder.join(format!("{}-{key_suffix}.log", file_name(check)));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let file = made.and_then(|()| File::create_new(&path)).map_err(|error| unsaved(&path, &error))?;
        Ok(Self { path, file: Ok(file), digest: Sha256::new() })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(bytes)
        {
            self.file = Err(error);
        }
    }

    pub(super) fn save(self) -> Result<SavedEvidence, Error> {
        self.file.and_then(|file| file.sync_all()).map_err(|error| unsaved(&self.path, &error))?;
        let reference = self.path.to_string_lossy().into_owned();
        Ok(SavedEvidence { reference, sha256: const_hex::encode(self.digest.finalize()) })
    }

    /// Removes the file of a command that never ran.
    pub(super) fn discard(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// An id is any text, and must not lead out of the folder.
fn file_name(id: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
    id.chars().take(80).map(safe).collect()
}

fn unsaved(path: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!("cannot save the evidence as {}: {error}", path.display()))
        .with_hint("free some space there, or choose another folder with --evidence-dir")
}
