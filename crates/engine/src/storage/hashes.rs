//! The hashes that publishers give for whole files.

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{Error, ErrorCode, FileInfo, Result};

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn git_sha1(bytes: &[u8]) -> String {
    hex::encode(Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
}

pub(crate) fn mismatch(file: &str) -> Error {
    let copy = if cfg!(target_arch = "wasm32") { "" } else { ", in the Hugging Face cache too" };
    let message = format!(
        "{file} arrived damaged: its SHA-256 or SHA-1 is not the published one. Load the model again, or replace the damaged copy{copy}"
    );
    ErrorCode::DownloadFailed.with(message)
}

impl FileInfo {
    /// Whether these bytes have the file's published hash, if it has one.
    pub fn agrees_with(&self, bytes: &[u8]) -> bool {
        self.sha256.as_ref().is_none_or(|expected| sha256(bytes) == *expected)
            && self.git_sha1.as_ref().is_none_or(|expected| git_sha1(bytes) == *expected)
    }
}

/// Checks a file that is whole in memory. It may be longer than its size, if that was of its compressed form.
pub(super) fn check_whole(file: &str, bytes: &[u8], info: &FileInfo) -> Result<()> {
    // Compressing makes a very short file longer.
    if info.size.is_some_and(|size| bytes.len() as u64 + 32 < size) {
        return Err(ErrorCode::DownloadFailed.with(format!("{file} arrived cut short; load the model again")));
    }
    if info.agrees_with(bytes) { Ok(()) } else { Err(mismatch(file)) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sha1_is_that_of_git_hash_object() {
        assert_eq!(super::git_sha1(b"hello\n"), "ce013625030ba8dba906f756967f9e9ca394464a");
    }
}
