//! Which replicas a client reaches. This predicts what Istio and kube-proxy do, and takes no part in it.

use super::{Locality, Routing};

#[derive(Clone, Debug)]
pub struct Replica {
    pub name: String,
    pub locality: Locality,
    pub is_ready: bool,
}

pub struct Tier<'a> {
    pub label: String,
    pub replicas: Vec<&'a Replica>,
    /// Its part of the client's requests while the replicas stay as they are, from 0 to 1.
    pub share: f64,
}

type Test<'a> = Box<dyn Fn(&Locality) -> bool + 'a>;

/// Puts each replica in the first tier that takes it, or else in the last.
fn sort<'a>(replicas: &'a [Replica], tests: Vec<(String, Test<'_>)>, last: &str) -> Vec<Tier<'a>> {
    let labels = tests.iter().map(|(label, _)| label.as_str()).chain([last]);
    let mut tiers =
        Vec::from_iter(labels.map(|label| Tier { label: label.into(), replicas: vec![], share: 0.0 }));
    for replica in replicas {
        let index = tests.iter().position(|(_, takes)| takes(&replica.locality));
        tiers[index.unwrap_or(tests.len())].replicas.push(replica);
    }
    tiers
}

fn in_turn<'a>(replicas: &'a [Replica], tests: Vec<(String, Test<'_>)>, last: &str) -> Vec<Tier<'a>> {
    let mut tiers = sort(replicas, tests, last);
    if let Some(first) = tiers.iter_mut().find(|tier| tier.can_serve()) {
        first.share = 1.0;
    }
    tiers
}

impl Tier<'_> {
    fn can_serve(&self) -> bool {
        self.replicas.iter().any(|replica| replica.is_ready)
    }
}

impl Routing {
    pub fn tiers<'a>(&self, client: &Locality, replicas: &'a [Replica], has_istio: bool) -> Vec<Tier<'a>> {
        let same = |label: &str, levels: std::ops::Range<usize>| -> (String, Test<'_>) {
            let test =
                move |other: &Locality| levels.clone().all(|level| other.part(level) == client.part(level));
            (label.into(), Box::new(test))
        };
        match self {
            // Kubernetes compares the names of zones, and nothing else.
            _ if !has_istio => {
                let near = (!client.part(1).is_empty()).then(|| same("same zone", 1..2));
                in_turn(replicas, near.into_iter().collect(), "the rest")
            }
            Self::Failover(rules) => {
                let mut tests =
                    vec![same("same subzone", 0..3), same("same zone", 0..2), same("same region", 0..1)];
                if let Some(rule) = rules.iter().find(|rule| rule.from == client.part(0)) {
                    tests.push((
                        format!("failover to {}", rule.to),
                        Box::new(|other| other.part(0) == rule.to),
                    ));
                }
                in_turn(replicas, tests, "the rest")
            }
            Self::Weighted(rules) => {
                let Some(rule) = rules.iter().find(|rule| rule.from.matches(client)) else {
                    return in_turn(replicas, Vec::new(), "no rule matches, so all");
                };
                let tests = rule.to.iter().map(|(place, weight)| -> (String, Test<'_>) {
                    (
                        format!("{} with weight {weight}", place.as_pattern()),
                        Box::new(|other| place.matches(other)),
                    )
                });
                let mut tiers = sort(replicas, tests.collect(), "never");
                // The weight of a place with no replica goes to the others.
                let live = tiers.iter_mut().zip(&rule.to).filter(|(tier, _)| tier.can_serve());
                let live = Vec::from_iter(live.map(|(tier, &(_, weight))| (tier, f64::from(weight))));
                let total: f64 = live.iter().map(|(_, weight)| weight).sum();
                live.into_iter().for_each(|(tier, weight)| tier.share = weight / total);
                tiers
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::tests::routing;
    use super::*;

    /// Each tier's replicas and percentage. The replicas are named by position, and number 0 is not ready.
    fn tiers(rules: &Value, client: &str, has_istio: bool) -> String {
        let places = ["us/a/r1", "us/a/r2", "us/b", "eu/c", "asia/d", "/a"].into_iter().enumerate();
        let replicas = Vec::from_iter(places.map(|(index, place)| Replica {
            name: index.to_string(),
            locality: Locality::from_parts(place.split('/')),
            is_ready: index > 0,
        }));
        let tiers = routing(rules.clone()).unwrap().tiers(&client.parse().unwrap(), &replicas, has_istio);
        let show = |tier: &Tier<'_>| {
            format!("[{}]{}", String::from_iter(tier.replicas.iter().map(|it| &*it.name)), tier.share * 100.0)
        };
        Vec::from_iter(tiers.iter().map(show)).join(" ")
    }

    #[test]
    fn failover_goes_outwards() {
        let rules = json!({ "failover": [{ "from": "us", "to": "eu" }, { "from": "za", "to": "asia" }] });
        assert_eq!(tiers(&rules, "us/a/r1", true), "[0]0 [1]100 [2]0 [3]0 [45]0");
        assert_eq!(tiers(&rules, "za/a", true), "[]0 []0 []0 [4]100 [01235]0");
        assert_eq!(tiers(&rules, "eu/c", true), "[3]100 []0 []0 [01245]0");
    }

    #[test]
    fn the_first_matching_distribution_applies() {
        let rules = json!({ "distribute": [
            { "from": "us/a", "to": { "eu": 20, "us/a": 60, "za": 20 } },
            { "from": "us", "to": { "*": 100 } },
        ]});
        assert_eq!(tiers(&rules, "us/a/r9", true), "[3]25 [01]75 []0 [245]0");
        assert_eq!(tiers(&rules, "us/b", true), "[012345]100 []0");
        assert_eq!(tiers(&rules, "eu", true), "[012345]100");
    }

    #[test]
    fn a_service_knows_only_zones() {
        assert_eq!(tiers(&json!({}), "us/a/r1", false), "[01]100 [2345]0");
        assert_eq!(tiers(&json!({}), "us", false), "[012345]100");
    }
}
