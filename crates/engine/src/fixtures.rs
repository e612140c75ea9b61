//! The tiny checkpoints, for the tests of this crate.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use ocellus_gpu::GpuDriver;

use crate::{Choice, Clock, FileInfo, Platform, Result, Source};

pub(crate) const FIXTURES: &str = "../../tests/fixtures";

/// A folder of the fixtures as a host would serve it, with a version that never changes.
struct Hosted {
    folder: PathBuf,
    choice: Choice,
}

#[async_trait::async_trait(?Send)]
impl Source for Hosted {
    fn name(&self) -> &str {
        "owner/name"
    }

    fn is_local(&self) -> bool {
        false
    }

    fn choice(&self) -> Choice {
        self.choice.clone()
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        let found = self.folder.join(file).metadata().ok();
        Ok(found.map(|found| FileInfo::new(Some(found.len()), Some("\"1\"".to_owned()))))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = std::fs::read(self.folder.join(file)).unwrap();
        Ok(bytes[bytes.len().min(range.start as usize)..bytes.len().min(range.end as usize)].to_vec())
    }
}

#[async_trait::async_trait(?Send)]
impl Clock for Hosted {
    fn now(&self) -> f64 {
        0.0
    }

    async fn sleep(&self, _: u32) {}
}

/// The platform for a folder of the fixtures, or for a GGUF file with its projector. It has no cache.
pub(crate) fn platform(model: &str) -> Platform {
    let hosted = Rc::new(match model.strip_prefix("gguf/") {
        Some(file) => {
            let folder = PathBuf::from(FIXTURES).join("gguf");
            let projector = Some(format!("mmproj-{file}")).filter(|projector| folder.join(projector).exists());
            Hosted { folder, choice: Choice { model: Some(file.to_owned()), projector } }
        }
        None => Hosted { folder: PathBuf::from(FIXTURES).join(model), choice: Choice::default() },
    });
    let modules = Rc::new(crate::LinkedModules::default());
    Platform { source: hosted.clone(), store: None, clock: hosted, driver: Rc::new(GpuDriver), modules }
}
