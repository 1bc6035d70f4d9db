//! Localities, and rules about them. What is valid here is valid for Istio's admission webhook.

mod tiers;

use std::fmt;
use std::str::FromStr;

use serde_json::{Map, Value, json};

pub use self::tiers::{Replica, Tier};
use crate::resource::{Distribution, Failover, Rules};

/// A region, a zone and a subzone, or the first of those. As a pattern it matches all that begins with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Locality(Vec<String>);

impl Locality {
    /// From a node's labels. A part counts only with those before it, so it is empty without a region.
    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        Self(parts.into_iter().take(3).take_while(|part| !part.is_empty()).map(String::from).collect())
    }

    fn parse_pattern(text: &str) -> Result<Self, String> {
        let parts: Vec<_> = text.split('/').collect();
        let named = parts.iter().take_while(|&&part| part != "*").count();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let fault = if parts.len() > 3 {
            "has more than region/zone/subzone"
        } else if parts.contains(&"") {
            "has an empty part"
        } else if parts[named..].iter().any(|&part| part != "*") {
            "names a part after *, which Istio does not allow"
        } else if !parts[..named].iter().all(|part| part.len() <= 63 && part.bytes().all(is_allowed)) {
            "has a part that is neither * nor the value of a label"
        } else {
            return Ok(Self::from_parts(parts[..named].iter().copied()));
        };
        Err(format!("{text:?} {fault}"))
    }

    fn matches(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The part at a level, or the empty string.
    fn part(&self, level: usize) -> &str {
        self.0.get(level).map_or("", String::as_str)
    }

    /// Istio takes one `*` at most, and only in that form does it let a wide rule follow a narrow one.
    fn as_pattern(&self) -> String {
        Vec::from_iter(self.0.iter().map(String::as_str).chain(["*"]).take(3)).join("/")
    }
}

/// One place, with no wildcard.
impl FromStr for Locality {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('*') {
            return Err(format!("{text:?} must be one place, with no *"));
        }
        Self::parse_pattern(text)
    }
}

impl fmt::Display for Locality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.0.is_empty() { "(no locality)".into() } else { self.0.join("/") })
    }
}

/// Rules that have been checked.
pub enum Routing {
    Failover(Vec<Failover>),
    Weighted(Vec<Shares>),
}

pub struct Shares {
    from: Locality,
    to: Vec<(Locality, i32)>,
}

impl Routing {
    /// Each fault begins with the rest of its field's path.
    pub fn new(rules: &Rules) -> Result<Self, Vec<String>> {
        let mut faults = Vec::new();
        let routing =
            match (rules.failover.as_deref().unwrap_or(&[]), rules.distribute.as_deref().unwrap_or(&[])) {
                (failover, []) => {
                    for (index, rule) in failover.iter().enumerate() {
                        let fault = check_failover(rule, &failover[..index]).err();
                        faults.extend(fault.map(|fault| format!(".failover[{index}]: {fault}")));
                    }
                    Self::Failover(failover.into())
                }
                ([], distribute) => {
                    let mut checked = Vec::new();
                    for (index, rule) in distribute.iter().enumerate() {
                        match Shares::new(rule, &checked) {
                            Ok(shares) => checked.push(shares),
                            Err(fault) => faults.push(format!(".distribute[{index}]: {fault}")),
                        }
                    }
                    Self::Weighted(checked)
                }
                _ => return Err(vec![": failover and distribute exclude each other".into()]),
            };
        if faults.is_empty() { Ok(routing) } else { Err(faults) }
    }

    /// Whether it says more than that near replicas are best, which is all that a Service can say.
    pub fn needs_istio(&self) -> bool {
        !matches!(self, Self::Failover(rules) if rules.is_empty())
    }

    /// A DestinationRule's `localityLbSetting`.
    pub fn istio_setting(&self) -> Value {
        match self {
            Self::Failover(rules) if rules.is_empty() => json!({ "enabled": true }),
            Self::Failover(rules) => json!({ "enabled": true, "failover": rules }),
            Self::Weighted(rules) => {
                let rule = |Shares { from, to }: &Shares| {
                    let to =
                        Map::from_iter(to.iter().map(|(place, weight)| (place.as_pattern(), json!(weight))));
                    json!({ "from": from.as_pattern(), "to": to })
                };
                json!({ "enabled": true, "distribute": Vec::from_iter(rules.iter().map(rule)) })
            }
        }
    }
}

fn check_failover(Failover { from, to }: &Failover, earlier: &[Failover]) -> Result<(), String> {
    for region in [from, to] {
        if region.parse::<Locality>()?.0.len() > 1 {
            return Err(format!("{region:?} must be a region alone"));
        }
    }
    if from == to {
        return Err(format!("{from:?} fails over to itself"));
    }
    if earlier.iter().any(|rule| rule.from == *from) {
        return Err(format!("it never applies, since an earlier rule is from {from:?} too"));
    }
    Ok(())
}

impl Shares {
    fn new(rule: &Distribution, earlier: &[Self]) -> Result<Self, String> {
        let from = Locality::parse_pattern(&rule.from)?;
        if let Some(wider) = earlier.iter().find(|other| other.from.matches(&from)) {
            return Err(format!(
                "it never applies, since the rule from {:?} comes first",
                wider.from.as_pattern()
            ));
        }
        let mut to: Vec<(Locality, i32)> = Vec::new();
        for (text, &weight) in &rule.to {
            let place = Locality::parse_pattern(text)?;
            if !(1..=100).contains(&weight) {
                return Err(format!("the weight of {text:?} is {weight}, and must be from 1 to 100"));
            }
            if let Some((other, _)) =
                to.iter().find(|(other, _)| other.matches(&place) || place.matches(other))
            {
                return Err(format!("{text:?} overlaps {:?}", other.as_pattern()));
            }
            to.push((place, weight));
        }
        match to.iter().map(|(_, weight)| weight).sum() {
            100 => Ok(Self { from, to }),
            total => Err(format!("the weights sum to {total}, and must sum to 100")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn routing(rules: Value) -> Result<Routing, Vec<String>> {
        Routing::new(&serde_json::from_value(rules).unwrap())
    }

    #[test]
    fn patterns_take_the_form_that_istio_accepts() {
        let rules = json!({ "distribute": [
            { "from": "us/a/r1", "to": { "us/a": 70, "us/b/*": 30 } },
            { "from": "us", "to": { "us/*/*": 100 } },
            { "from": "*/*", "to": { "*": 100 } },
        ]});
        let expected = json!([
            { "from": "us/a/r1", "to": { "us/a/*": 70, "us/b/*": 30 } },
            { "from": "us/*", "to": { "us/*": 100 } },
            { "from": "*", "to": { "*": 100 } },
        ]);
        assert_eq!(routing(rules).unwrap().istio_setting()["distribute"], expected);
    }

    #[test]
    fn bad_rules_are_refused_with_their_place() {
        let weighted = |from: &str, to: Value| json!({ "distribute": [{ "from": from, "to": to }] });
        let first = json!({ "from": "x", "to": "y" });
        let failover = |from: &str, to: &str| json!({ "failover": [first, { "from": from, "to": to }] });
        let all = json!({ "from": "us", "to": { "*": 100 } });
        for (rules, cause) in [
            (weighted("*/a", json!({ "*": 100 })), ".distribute[0]: \"*/a\" names a part after *"),
            (weighted("us-*", json!({ "*": 100 })), "neither * nor"),
            (weighted("us//r", json!({ "*": 100 })), "empty part"),
            (weighted("", json!({ "*": 100 })), "empty part"),
            (weighted("a/b/c/d", json!({ "*": 100 })), "more than"),
            (weighted("us", json!({ "us": 60, "eu": 30 })), "sum to 90"),
            (weighted("us", json!({})), "sum to 0"),
            (weighted("us", json!({ "us": 110, "eu": -10 })), "from 1 to 100"),
            (weighted("us", json!({ "us/*": 50, "us/a": 50 })), "overlaps"),
            (json!({ "distribute": [all, { "from": "us/a", "to": { "*": 100 } }] }), "[1]: it never applies"),
            (failover("us", "*"), ".failover[1]: \"*\" must be one place"),
            (failover("us/a", "eu"), "a region alone"),
            (failover("us", "us"), "to itself"),
            (failover("x", "z"), "never applies"),
            (json!({ "failover": [{ "from": "a", "to": "b" }], "distribute": [all] }), "exclude each other"),
        ] {
            let faults = routing(rules).err().unwrap();
            assert!(faults.len() == 1 && faults[0].contains(cause), "{faults:?}");
        }
    }
}
