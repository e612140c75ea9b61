//! Testing a model's kernels on request, with a report on each.

use std::fmt;

use ocellus_plan::Check;
use serde::Serialize;

use crate::load::{Blueprint, look_at, open_device};
use crate::{AdapterReport, Event, LoadOptions, Platform, Result};

/// The self-test of a model's kernels.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct SelfTestReport {
    /// The adapter that was tested.
    pub adapter: AdapterReport,
    /// The kernel parameters and variants, as the `tuning` option takes them.
    pub tuning: String,
    /// One for each operation that has kernels of its own.
    pub checks: Vec<KernelCheck>,
}

/// The test of one operation.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct KernelCheck {
    /// The files of its kernels, with their weight formats and sizes.
    pub kernel: String,
    /// What is wrong, if anything.
    pub fault: Option<String>,
}

/// Tests every kernel that a model would use, whether or not it has passed before, and drops none that fails. No weight
/// is fetched. With `synthetic`, only `config.json` is read.
pub async fn self_test(
    platform: &Platform,
    options: &LoadOptions,
    synthetic: bool,
    notify: &dyn Fn(Event),
) -> Result<SelfTestReport> {
    let checkpoint = look_at(platform, options, synthetic, notify).await?;
    let device = open_device(platform, options, notify).await?;
    let blueprint = Blueprint::new(&checkpoint, options, device.target())?;
    blueprint.check_fit()?;
    let checks = device.self_test(&blueprint.plan, &options.cancel.goes_on()).await?;
    Ok(SelfTestReport {
        adapter: AdapterReport::of(device.hardware()),
        tuning: device.target().tuning(),
        checks: checks.into_iter().map(|Check { kernel, fault }| KernelCheck { kernel, fault }).collect(),
    })
}

impl SelfTestReport {
    /// How many checks have a fault.
    pub fn failures(&self) -> usize {
        self.checks.iter().filter(|check| check.fault.is_some()).count()
    }
}

impl fmt::Display for SelfTestReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "adapter    {}", self.adapter)?;
        writeln!(out, "driver     {}", self.adapter.driver)?;
        writeln!(out, "kernels    {}", self.tuning)?;
        for KernelCheck { kernel, fault } in &self.checks {
            match fault {
                Some(fault) => writeln!(out, "FAILED     {kernel}: {fault}")?,
                None => writeln!(out, "passed     {kernel}")?,
            }
        }
        write!(out, "{} of {} checks passed", self.checks.len() - self.failures(), self.checks.len())
    }
}
