//! Cost profiles: how fast each device is, and what it costs to move between them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT: &str = "tensmith-profile";
const VERSION: u64 = 1;
const DEFAULT: &str = include_str!("default-profile.json");

/// No estimate is longer than this, which is about eleven days.
const LONGEST_NS: f64 = 1e15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    format: String,
    format_version: u64,
    /// What it describes, for people.
    pub description: String,
    pub cpu: Rates,
    pub webgpu: Rates,
    pub transfer: Transfers,
    host: Host,
}

/// An op takes its start, its multiply-adds and its bytes, one after the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub op_us: f64,
    pub product_gmacs: f64,
    pub integer_product_gmacs: f64,
    pub depthwise_gmacs: f64,
    pub memory_gbs: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfers {
    /// From handing a cluster to the GPU until its results can be read, were it to do nothing.
    pub submission_us: f64,
    /// For each tensor, in either direction.
    pub tensor_us: f64,
    pub upload_gbs: f64,
    pub download_gbs: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Host {
    call_us: f64,
}

impl Default for Profile {
    fn default() -> Self {
        Self::parse(DEFAULT.as_bytes()).expect("the default profile is valid")
    }
}

impl Profile {
    /// The error says which field is wrong, and how.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let json: Value = serde_json::from_slice(text).map_err(|error| format!("it is not JSON: {error}"))?;
        if json["format"] != FORMAT {
            return Err(format!("it is no cost profile: its \"format\" must be {FORMAT:?}"));
        }
        if json["format_version"] != VERSION {
            let found = &json["format_version"];
            return Err(format!(
                "its \"format_version\" is {found}, and this tensmith reads version {VERSION}"
            ));
        }
        for section in ["cpu", "webgpu", "transfer", "host"] {
            for (name, value) in json[section].as_object().into_iter().flatten() {
                let is_time = name.ends_with("_us");
                if !value.as_f64().is_some_and(|number| number > 0.0 || (is_time && number == 0.0)) {
                    let wanted = if is_time { "from 0 up" } else { "above 0" };
                    return Err(format!("{section}.{name} is {value}, and must be a number {wanted}"));
                }
            }
        }
        serde_json::from_slice(text).map_err(|error| error.to_string())
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a profile's keys are strings") + "\n"
    }

    pub(crate) fn submission(&self) -> u64 {
        nanoseconds(1e3 * self.transfer.submission_us)
    }

    pub(crate) fn upload(&self, bytes: u64) -> u64 {
        nanoseconds(1e3 * self.transfer.tensor_us + bytes as f64 / self.transfer.upload_gbs)
    }

    pub(crate) fn download(&self, bytes: u64) -> u64 {
        nanoseconds(1e3 * self.transfer.tensor_us + bytes as f64 / self.transfer.download_gbs)
    }

    /// Without the time that the application takes.
    pub(crate) fn host_call(&self, bytes: u64) -> u64 {
        nanoseconds(1e3 * self.host.call_us + bytes as f64 / self.cpu.memory_gbs)
    }
}

/// Times are whole numbers, so that the choice is exact.
pub fn nanoseconds(time: f64) -> u64 {
    time.min(LONGEST_NS).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_read_as_it_was_written() {
        let profile = Profile::default();
        assert_eq!(Profile::parse(profile.to_json().as_bytes()), Ok(profile));
    }

    #[test]
    fn a_fault_is_named() {
        let edited =
            |old: &str, new: &str| Profile::parse(DEFAULT.replacen(old, new, 1).as_bytes()).unwrap_err();
        for (old, new, message) in [
            ("{", "", "it is not JSON"),
            ("tensmith-profile", "other", "it is no cost profile"),
            (": 1,", ": 2,", "\"format_version\" is 2, and this tensmith reads version 1"),
            ("\"op_us\": ", "\"op_us\": -", "cpu.op_us is -"),
            (
                "\"upload_gbs\"",
                "\"upload_gbs\": 0, \"x\"",
                "transfer.upload_gbs is 0, and must be a number above 0",
            ),
            ("\"call_us\"", "\"call_us\": \"soon\", \"x\"", "host.call_us is \"soon\""),
            ("memory_gbs", "memory", "unknown field `memory`"),
            ("\"host\"", "\"cpu\"", "duplicate field `cpu`"),
        ] {
            assert!(edited(old, new).contains(message), "{}", edited(old, new));
        }
    }
}
