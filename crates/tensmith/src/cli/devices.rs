//! The arguments that split a model among devices.

use std::path::PathBuf;

use tensmith_package::Target;
use tensmith_placement::{Device, Options, Pin, Profile};

use super::model::{one_of, parse_dim};
use crate::failure::{Failure, Result};
use crate::files;
use crate::targets::Settings;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Devices")]
pub struct Devices {
    /// `webgpu,cpu` puts on the GPU what is faster there, and keeps the CPU's code to fall back on [default: cpu]
    #[arg(long, value_name = "DEVICE,…", value_delimiter = ',', value_parser = one_of(&[Device::WebGpu, Device::Cpu], Device::name))]
    devices: Vec<Device>,
    /// Put the ops of this name or kind on a device; a * stands for any text, and a later one overrides
    #[arg(long = "place", value_name = "PATTERN=DEVICE", requires = "devices")]
    pins: Vec<Pin>,
    /// Estimate with the costs that `bench --write-profile` has measured
    #[arg(long, value_name = "FILE", requires = "devices")]
    cost_profile: Option<PathBuf>,
    /// Estimate and tune for this length of a dimension, which stays open
    #[arg(long, value_name = "NAME=N", value_parser = parse_dim, requires = "devices")]
    typical: Vec<(String, usize)>,
    /// Never let the GPU compute a quantized op in floats
    #[arg(long, requires = "devices")]
    keep_quantized: bool,
}

impl Devices {
    pub fn has_gpu(&self) -> bool {
        self.devices.contains(&Device::WebGpu)
    }

    pub fn apply(&self, settings: Settings, is_exact: bool) -> Result<Settings> {
        let refuse = |message: &str, hint: &str| Err(Failure::usage(message).with_hint(hint));
        if !self.has_gpu() {
            if *self == (Self { devices: self.devices.clone(), ..Self::default() }) {
                return Ok(settings);
            }
            return refuse("there is nothing to place without a second device", "give --devices webgpu,cpu");
        }
        if !self.devices.contains(&Device::Cpu) {
            return refuse(
                "the CPU drives the GPU and stands in for it, so it must be a device too",
                "give --devices webgpu,cpu",
            );
        }
        if settings.target != Target::Wasm {
            return refuse("the device webgpu is for JavaScript", "compile for the target wasm");
        }
        if is_exact {
            return refuse(
                "--exact and the device webgpu exclude each other: GPUs round floats as they please",
                "leave one out",
            );
        }
        let read = |path: &PathBuf| {
            let hint = "`tensmith bench --write-profile FILE` writes a cost profile";
            Profile::parse(&files::read(path)?)
                .map_err(|it| Failure::refused(it).in_file(path).with_hint(hint))
        };
        let options = Options {
            profile: self.cost_profile.as_ref().map(read).transpose()?.unwrap_or_default(),
            pins: self.pins.clone(),
            typical: self.typical.clone(),
            keep_quantized: self.keep_quantized,
        };
        Ok(Settings { devices: Some(options), ..settings })
    }
}
