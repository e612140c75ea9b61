//! Testing every kernel that a model will use, before it does.

use ocellus_plan::{Check, Error, GoesOn, Plan, Result};

use super::GpuDevice;
use crate::{Subject, Tuning, Verdict};

/// The note with the fingerprints of the kernels that have passed, the latest last.
const PASSED: &str = "kernels that passed";
/// Those of some hundred models.
const MOST_REMEMBERED: usize = 4096;

pub(super) struct Failure {
    subject: Subject,
    fault: String,
}

impl GpuDevice {
    /// Tests the kernels that have not passed before.
    pub(super) async fn first_failure(&self, plan: &Plan, goes_on: GoesOn<'_>) -> Result<Option<Failure>> {
        let mut passed: Vec<u64> = self.notes.read(PASSED).await.unwrap_or_default();
        let mut subjects = Subject::all_of(plan, self.target.tuning);
        subjects.retain(|subject| !passed.contains(&subject.fingerprint()));
        if subjects.is_empty() {
            return Ok(None);
        }
        self.compile_for_tests(&subjects).await;
        let mut failure = None;
        for subject in subjects {
            if let Some(fault) = self.fault_of(&subject, goes_on).await? {
                failure = Some(Failure { subject, fault });
                break;
            }
            passed.push(subject.fingerprint());
        }
        self.notes.write(PASSED, &&passed[passed.len().saturating_sub(MOST_REMEMBERED)..]).await;
        Ok(failure)
    }

    pub(super) async fn check_all(&self, plan: &Plan, goes_on: GoesOn<'_>) -> Result<Vec<Check>> {
        let subjects = Subject::all_of(plan, self.target.tuning);
        self.compile_for_tests(&subjects).await;
        let mut checks = Vec::new();
        for subject in subjects {
            checks.push(Check { kernel: subject.name(), fault: self.fault_of(&subject, goes_on).await? });
        }
        Ok(checks)
    }

    /// Natively, that uses all cores. A browser would report a kernel's errors outside its test.
    async fn compile_for_tests(&self, subjects: &[Subject]) {
        if cfg!(not(target_arch = "wasm32")) {
            self.gpu.compile_ahead(&mut subjects.iter().flat_map(Subject::kernels)).await;
        }
    }

    async fn fault_of(&self, subject: &Subject, goes_on: GoesOn<'_>) -> Result<Option<String>> {
        if !goes_on() {
            return Err(Error::Stopped);
        }
        Ok(match self.gpu.test(subject).await? {
            Verdict::Passed => None,
            Verdict::Failed(fault) => Some(fault),
        })
    }

    /// Gives up as little as makes the failed kernels right, and says what that was.
    pub(super) async fn fall_back(&mut self, Failure { subject, fault }: Failure) -> Result<String> {
        let adapter = &self.gpu.adapter().name;
        let kernel = subject.name();
        let mut failed = vec![subject.fingerprint()];
        for Fallback { tuning, dropped } in fallbacks(self.target.tuning, self.gpu.tuning()) {
            let other = subject.with(tuning);
            if failed.contains(&other.fingerprint()) {
                continue;
            }
            failed.push(other.fingerprint());
            if self.gpu.test(&other).await? == Verdict::Passed {
                let warning =
                    format!("{adapter} fails a self-test of {kernel} with {dropped}, so the baseline is used");
                self.target.tuning = tuning;
                // Trials would start from kernels that are known to be wrong.
                self.trials = None;
                return Ok(format!("{warning} in its place ({fault})"));
            }
        }
        let message = format!("{adapter} computes wrong values in a self-test of {kernel} ({fault})");
        Err(Error::WrongValues(format!("{message}; update its driver or the browser")))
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
