//! One limit on the memory of all that waits: bodies, requests, pictures, and answers that are not yet read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use indicatif::BinaryBytes;
use ocellus_engine::{ErrorCode, Result};

/// A claim larger than this leaves an eighth of the budget alone, so that uploads cannot keep plain requests out.
const LARGE_CLAIM: usize = 1 << 20;

#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A part of a budget, which goes back when this is dropped.
pub struct Claim {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn claim(&self, bytes: usize) -> Result<Claim> {
        let mut claim = Claim { budget: self.clone(), bytes: 0 };
        claim.grow(bytes).map(|()| claim)
    }

    /// Counts `bytes` until the last of them has been sent.
    pub fn hold(&self, bytes: impl Into<Bytes>) -> Result<Bytes> {
        struct Held {
            bytes: Bytes,
            _claim: Claim,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let bytes = bytes.into();
        Ok(Bytes::from_owner(Held { _claim: self.claim(bytes.len())?, bytes }))
    }
}

impl Claim {
    pub fn grow(&mut self, more: usize) -> Result<()> {
        let (Budget { used, limit }, bytes) = (&self.budget, self.bytes.saturating_add(more));
        let room = if bytes > LARGE_CLAIM { limit - limit / 8 } else { *limit };
        if bytes > room {
            let fault = format!("the request or its answer needs more than {} of memory", BinaryBytes(room as u64));
            return Err(ErrorCode::TooLarge.with(format!("{fault}; see --max-waiting-bytes")));
        }
        let add = |used: usize| used.checked_add(more).filter(|&used| used <= room);
        used.try_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| {
            ErrorCode::Busy.with("the requests that wait take all the memory that they may; try again later")
        })?;
        self.bytes = bytes;
        Ok(())
    }

    pub fn shrink(&mut self, less: usize) {
        let less = less.min(self.bytes);
        self.budget.used.fetch_sub(less, Ordering::Relaxed);
        self.bytes -= less;
    }

    /// Makes room for `more` bytes in a buffer whose capacity this claim covers.
    pub fn make_room(&mut self, buffer: &mut Vec<u8>, more: usize) -> Result<()> {
        if more > buffer.capacity() - buffer.len() {
            let more = more.max(buffer.len() / 16);
            self.grow(buffer.len() + more - buffer.capacity())?;
            buffer.reserve_exact(more);
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_claims_leave_room_for_small_ones_and_all_go_back() {
        let budget = Budget::new(16 << 20);
        let code = |bytes| budget.claim(bytes).err().map(|error| error.code);
        assert_eq!(code(15 << 20), Some(ErrorCode::TooLarge));
        let sent = budget.hold(vec![0; 13 << 20]).unwrap().slice(5..);
        assert_eq!((code(2 << 20), code(1 << 20)), (Some(ErrorCode::Busy), None));
        drop(sent);
        assert_eq!(code(14 << 20), None);
    }
}
