//! Testing every kernel that a model will use, before it does.

use ocellus_gpu::{Subject, Tuning, Verdict};

use super::Device;
use crate::checkpoint::Checkpoint;
use crate::load::Blueprint;
use crate::{ErrorCode, Event, Inspection, LoadOptions, Result};

/// The note with the fingerprints of the kernels that have passed, the latest last.
const PASSED: &str = "kernels that passed";
/// Those of some hundred models.
const MOST_REMEMBERED: usize = 4096;

struct Failure {
    subject: Subject,
    fault: String,
}

impl Device {
    /// Plans a load that fits, with kernels that compute rightly on this device.
    pub async fn plan_and_test(
        &mut self,
        model: &str,
        checkpoint: &Checkpoint,
        options: &LoadOptions,
        notify: &dyn Fn(Event),
    ) -> Result<(Blueprint, Inspection)> {
        let mut passed: Vec<u64> = self.notes.read(PASSED).await.unwrap_or_default();
        loop {
            let (blueprint, info) = self.plan(model, checkpoint, options)?;
            blueprint.check_fit()?;
            let failure = self.first_failure(&blueprint, &mut passed, options).await;
            match failure.map_err(|error| blueprint.explain(error))? {
                Some(failure) => self.fall_back(failure, notify).await?,
                None => return Ok((blueprint, info)),
            }
        }
    }

    /// Tests the kernels that have not `passed` before.
    async fn first_failure(
        &self,
        blueprint: &Blueprint,
        passed: &mut Vec<u64>,
        options: &LoadOptions,
    ) -> Result<Option<Failure>> {
        let mut subjects = blueprint.subjects();
        subjects.retain(|subject| !passed.contains(&subject.fingerprint()));
        if subjects.is_empty() {
            return Ok(None);
        }
        self.compile_for_tests(&subjects).await;
        let mut failure = None;
        for subject in subjects {
            options.cancel.check()?;
            if let Verdict::Failed(fault) = self.gpu.test(&subject).await? {
                failure = Some(Failure { subject, fault });
                break;
            }
            passed.push(subject.fingerprint());
        }
        self.notes.write(PASSED, &&passed[passed.len().saturating_sub(MOST_REMEMBERED)..]).await;
        Ok(failure)
    }

    /// Natively, that uses all cores. A browser would report a kernel's errors outside its test.
    pub async fn compile_for_tests(&self, subjects: &[Subject]) {
        if cfg!(not(target_arch = "wasm32")) {
            self.gpu.compile_ahead(subjects.iter().flat_map(Subject::kernels)).await;
        }
    }

    /// Gives up as little as makes the failed kernels right.
    async fn fall_back(&mut self, Failure { subject, fault }: Failure, notify: &dyn Fn(Event)) -> Result<()> {
        let (adapter, kernel) = (&self.gpu.adapter().name, subject.name());
        let mut failed = vec![subject.fingerprint()];
        for Fallback { tuning, dropped } in fallbacks(self.tuning, self.gpu.tuning()) {
            let other = subject.with(tuning);
            if failed.contains(&other.fingerprint()) {
                continue;
            }
            failed.push(other.fingerprint());
            if self.gpu.test(&other).await? == Verdict::Passed {
                let warning =
                    format!("{adapter} fails a self-test of {kernel} with {dropped}, so the baseline is used");
                notify(Event::Warning(format!("{warning} in its place ({fault})")));
                // Trials would start from kernels that are known to be wrong.
                (self.tuning, self.trials) = (tuning, None);
                return Ok(());
            }
        }
        let message = format!("{adapter} computes wrong values in a self-test of {kernel} ({fault})");
        Err(ErrorCode::GpuFailure.with(format!("{message}; update its driver or the browser")))
    }
}

/// A tuning that asks less of the driver.
struct Fallback {
    tuning: Tuning,
    dropped: String,
}

/// What to try after `tuning` has failed, mildest first. Each is nearer to the baseline of `usual`, so falling back ends.
fn fallbacks(tuning: Tuning, usual: Tuning) -> Vec<Fallback> {
    let without = |name| {
        let tuning = tuning.with(&format!("{name}=0")).ok()?;
        Some(Fallback { tuning, dropped: format!("the variant {name}") })
    };
    let baselines = [tuning.baseline(), usual.baseline()]
        .map(|baseline| Fallback { tuning: baseline, dropped: format!("the tuning \"{tuning}\"") });
    tuning.variants.names().into_iter().filter_map(without).chain(baselines).collect()
}
