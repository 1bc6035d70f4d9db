//! `--place PATTERN=DEVICE`

use std::fmt;
use std::str::FromStr;

use tensmith_ir::Node;

use crate::Device;
use crate::work::kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub pattern: String,
    pub device: Device,
}

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pattern, name) =
            text.rsplit_once('=').ok_or("write it as PATTERN=DEVICE, such as '/head/*=cpu'")?;
        let unknown = || format!("there is no device {name:?}: choose webgpu, cpu or host");
        let device = Device::ALL.into_iter().find(|device| device.name() == name).ok_or_else(unknown)?;
        Ok(Self { pattern: pattern.into(), device })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--place '{}={}'", self.pattern, self.device.name())
    }
}

impl Pin {
    /// Whether the pattern is the op's kind in letters of either case, or the name of a node of the model that it came from.
    pub(crate) fn covers(&self, node: &Node) -> bool {
        node.location.names().iter().any(|name| matches(&self.pattern, name))
            || self.pattern.eq_ignore_ascii_case(kind(&node.op))
            || matches(&self.pattern, kind(&node.op))
    }
}

/// A `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut parts = head.split('*');
    let between =
        name.strip_prefix(parts.next().unwrap_or_default()).and_then(|rest| rest.strip_suffix(tail));
    between.is_some_and(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_any_text() {
        for (pattern, name) in
            [("a", "a"), ("*", ""), ("a*", "ab"), ("*b", "ab"), ("a*b*c", "a.b.b.c"), ("**", "é")]
        {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a", "ab"), ("a*a", "a"), ("*b*a*", "ab"), ("", "a"), ("a.", "ab")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }

    #[test]
    fn the_last_equals_sign_separates() {
        assert_eq!("a=b=cpu".parse(), Ok(Pin { pattern: "a=b".into(), device: Device::Cpu }));
        assert!("a=tpu".parse::<Pin>().unwrap_err().contains("no device \"tpu\""));
    }
}
