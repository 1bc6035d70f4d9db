//! What can be known to be wrong without asking the cluster.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;

use crate::locality::Routing;
use crate::resource::{File, Quantity, Quantization, Resources, Server, Spec};

const MODES: [&str; 6] =
    ["int8", "int8-static", "int8-dynamic", "int8-weights", "int4-weights", "f16-weights"];

/// A resource from which objects can be made.
pub struct Valid {
    pub name: String,
    pub spec: Spec,
    pub routing: Routing,
}

/// The error names every field that is wrong.
pub fn validate(name: &str, spec: &Value) -> Result<Valid, String> {
    let spec = Spec::deserialize(spec).map_err(|error| format!("spec: {error}"))?;
    let mut faults = Vec::new();
    if !is_label(name) || !name.starts_with(|first: char| first.is_ascii_lowercase()) {
        let rule =
            "a Service's name has up to 63 small letters, digits and hyphens, and begins with a letter";
        faults.push(format!("metadata.name: {rule}"));
    }
    let files = spec.all_files();
    for (index, (field, file)) in files.iter().enumerate() {
        let place = |file: &File| (file.claim.clone(), file.relative_path().to_owned());
        let earlier = files[..index].iter().find(|(_, other)| place(other) == place(file));
        let clash = earlier.map(|(other, _)| format!("it has the same path as spec.{other}"));
        faults.extend(
            file_fault(file).map(String::from).or(clash).map(|fault| format!("spec.{field}: {fault}")),
        );
    }
    faults.extend(
        spec.quantization.as_ref().and_then(quantization_fault).map(|it| format!("spec.quantization: {it}")),
    );
    faults
        .extend(spec.resources.as_ref().and_then(resources_fault).map(|it| format!("spec.resources: {it}")));
    faults.extend(spec.server.as_ref().and_then(server_fault).map(|it| format!("spec.server: {it}")));
    match Routing::new(&spec.locality.clone().unwrap_or_default()) {
        Ok(routing) if faults.is_empty() => return Ok(Valid { name: name.into(), spec, routing }),
        Ok(_) => {}
        Err(more) => faults.extend(more.iter().map(|fault| format!("spec.locality{fault}"))),
    }
    Err(faults.join("; "))
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

fn file_fault(file: &File) -> Option<&'static str> {
    let is_web = |url: &str| {
        let rest = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
        !rest.is_empty() && !rest.starts_with('/') && rest.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let path = file.relative_path();
    Some(match (&file.url, &file.claim) {
        (None, None) | (Some(_), Some(_)) => "it needs either a url or a claim",
        (Some(url), _) if !is_web(url) => {
            "the url must begin with https:// or http:// and a host, and have no spaces"
        }
        (_, Some(claim)) if !claim.split('.').all(is_label) => "the claim is not a valid name",
        _ if path.is_empty() => "it needs a path",
        _ if path.split('/').any(|part| ["", ".", ".."].contains(&part))
            || path.contains(char::is_control) =>
        {
            "the path must be relative, with no . or .. in it"
        }
        _ if file.sha256.len() != 64 || !file.sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            "sha256 must have 64 hexadecimal digits"
        }
        _ => return None,
    })
}

fn quantization_fault(Quantization { mode, calibration, recipe }: &Quantization) -> Option<String> {
    Some(match (mode.as_deref(), calibration, recipe) {
        (None, _, None) | (Some(_), _, Some(_)) => "it needs either a mode or a recipe".into(),
        (Some(mode), ..) if !MODES.contains(&mode) => {
            format!("the mode {mode:?} is none of {}", MODES.join(", "))
        }
        (Some("int8-static"), None, _) => "int8-static needs a calibration".into(),
        (None, Some(_), _) => "a recipe takes no calibration".into(),
        _ => return None,
    })
}

/// The API server would call this an error of its own.
fn resources_fault(Resources { requests, limits }: &Resources) -> Option<String> {
    const UNITS: [&str; 16] =
        ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let is_number = |text: &str| text.parse().is_ok_and(f64::is_finite);
    requests.iter().chain(limits).flatten().find_map(|(name, Quantity(amount))| match amount {
        IntOrString::String(text)
            if !UNITS.iter().any(|unit| text.strip_suffix(unit).is_some_and(is_number)) =>
        {
            Some(format!("{text:?} is no quantity of {name}; they look like 2, 500m or 1Gi"))
        }
        _ => None,
    })
}

fn server_fault(server: &Server) -> Option<&'static str> {
    if server.threads.is_some_and(|threads| !(1..=1024).contains(&threads)) {
        return Some("threads must be from 1 to 1024");
    }
    let has_zero = server.max_request_bytes == Some(0) || server.timeout_seconds == Some(0);
    has_zero.then_some("maxRequestBytes and timeoutSeconds must be more than 0")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn file(mut fields: Value) -> Value {
        fields["sha256"] = "0".repeat(64).into();
        fields
    }

    #[test]
    fn each_fault_is_named_with_its_field() {
        let good = file(json!({ "url": "https://example.com/a/m.onnx?token=x/y" }));
        assert_eq!(validate("m", &json!({ "model": good })).unwrap().spec.model.relative_path(), "m.onnx");
        for (field, value, cause) in [
            ("model", file(json!({})), "spec.model: it needs either"),
            ("model", file(json!({ "url": "file:///m.onnx" })), "must begin with https://"),
            ("model", file(json!({ "url": "https://example.com" })), "needs a path"),
            ("model", file(json!({ "claim": "c", "path": "a/../../m" })), "must be relative"),
            ("model", file(json!({ "claim": "C", "path": "m" })), "not a valid name"),
            ("model", json!({ "claim": "c", "path": "m", "sha256": "abc" }), "64 hexadecimal"),
            ("files", json!([good]), "spec.files[0]: it has the same path as spec.model"),
            ("quantization", json!({ "mode": "int3" }), "none of int8, "),
            ("quantization", json!({ "mode": "int8-static" }), "needs a calibration"),
            ("quantization", json!({}), "either a mode or a recipe"),
            ("server", json!({ "threads": 0 }), "spec.server: threads"),
            ("locality", json!({ "failover": [{ "from": "a", "to": "a" }] }), "spec.locality.failover[0]"),
            ("replica", json!(1), "unknown field `replica`"),
        ] {
            let mut spec = json!({ "model": good });
            spec[field] = value;
            let message = validate("m", &spec).err().unwrap();
            assert!(message.contains(cause), "{message}");
        }
        let message = validate("m.v2", &json!({ "model": file(json!({})) })).err().unwrap();
        assert!(message.starts_with("metadata.name: ") && message.contains("; spec.model: "), "{message}");
    }
}
