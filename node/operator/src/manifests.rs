//! The one file that installs the operator.

use serde_json::json;

use crate::{cluster, topology};

pub const DEFAULT_IMAGE: &str = concat!("leveret-operator:", env!("CARGO_PKG_VERSION"));
const WORKLOADS: &str = include_str!("workloads.yaml");

pub fn render(image: &str) -> Result<String, String> {
    let mut text = "# Written by `leveret-operator manifests`.\n".to_owned();
    text += &WORKLOADS.replace("OPERATOR_IMAGE", &json!(image).to_string());
    for definition in [cluster::definition()].into_iter().chain(topology::KINDS.iter().map(|it| (it.definition)())) {
        text += "---\n";
        text += &serde_saphyr::to_string(&definition).map_err(|cause| format!("cannot write YAML: {cause}"))?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_is_current() {
        let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes/leveret-operator.yaml");
        let is_current = std::fs::read_to_string(shipped).unwrap() == render(DEFAULT_IMAGE).unwrap();
        assert!(is_current, "run `cargo run -- manifests > {shipped}`");
    }
}
