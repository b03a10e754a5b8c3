//! The nodes' volumes. They can grow, and change in no other way.

use serde_json::{Value as Json, json};

use super::identity::Cluster;
use super::overrides::merge;
use super::spec::Spec;
use crate::kubernetes::{Fields, Kind};
use crate::trouble::{Attempt, Reason};

pub const VOLUME: &str = "persistence";
const TEMPLATES: &str = "/spec/volumeClaimTemplates";

fn bytes(quantity: &Json) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().filter(|bytes| *bytes >= 0.0) };
    let (number, unit) = text.split_at(text.trim_end_matches(|it: char| it.is_ascii_alphabetic()).len());
    let power = |units: [&str; 7], base: f64| Some(base.powi(units.iter().position(|it| *it == unit)? as i32));
    let decimal = power(["", "k", "M", "G", "T", "P", "E"], 1000.0);
    let factor = decimal.or(power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024.0)).or((unit == "m").then_some(1e-3));
    Some(number.parse::<f64>().ok()? * factor?).filter(|bytes| *bytes >= 0.0)
}

fn requested(claim: &Json) -> &Json {
    &claim["spec"]["resources"]["requests"]["storage"]
}

/// `None` if the data is to go with the pod.
fn size(spec: &Spec) -> Attempt<Option<Json>> {
    let given = &spec.persistence;
    let size = given.storage.as_ref().map_or(json!("10Gi"), |quantity| quantity.0.clone());
    Err(Reason::InvalidSpec.because(match bytes(&size).map(|bytes| bytes > 0.0) {
        None => "`persistence.storage` must be a size, such as 10Gi",
        Some(true) if given.empty_dir.is_some() => "`persistence.emptyDir` needs a `storage` of 0",
        Some(false) if given.storage_class_name.is_some() => "`persistence.storageClassName` needs a `storage` over 0",
        Some(is_lasting) => return Ok(is_lasting.then_some(size)),
    }))
}

pub fn empty_dir(spec: &Spec) -> Attempt<Option<Json>> {
    let options = spec.persistence.empty_dir.clone().unwrap_or_default();
    Ok(size(spec)?.is_none().then(|| json!({ "name": VOLUME, "emptyDir": options })))
}

pub fn claim_template(spec: &Spec) -> Attempt<Option<Json>> {
    Ok(size(spec)?.map(|size| {
        let (class, resources) = (&spec.persistence.storage_class_name, json!({ "requests": { "storage": size } }));
        let spec = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": resources });
        json!({ "metadata": { "name": VOLUME }, "spec": spec })
    }))
}

/// The data then goes with the LeveretCluster, and outlives its StatefulSet.
pub fn tie_claims_to(cluster: &Cluster, set: &mut Json) {
    let owner = cluster.resource;
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": cluster.name, "uid": owner["metadata"]["uid"],
    });
    for template in set.pointer_mut(TEMPLATES).and_then(Json::as_array_mut).into_iter().flatten() {
        merge(template, &json!({ "metadata": { "ownerReferences": [reference] } }));
    }
}

fn templates(set: &Json) -> &[Json] {
    set["spec"]["volumeClaimTemplates"].items()
}

/// Puts the existing templates in the wanted set, since Kubernetes lets none change. `grow` sees to their sizes.
pub fn with_existing_templates(wanted: &Json, existing: Option<&Json>) -> Attempt<Json> {
    let Some(existing) = existing else { return Ok(wanted.clone()) };
    let but_for_size = |set| {
        let essence = |template: &Json| {
            let (mut spec, metadata) = (json!({ "volumeMode": "Filesystem" }), &template["metadata"]);
            merge(&mut spec, &template["spec"]);
            merge(&mut spec, &json!({ "resources": null }));
            let marks = ["labels", "annotations"].map(|key| metadata[key].as_object().cloned().unwrap_or_default());
            json!([metadata["name"], marks, spec])
        };
        templates(set).iter().map(essence).collect::<Vec<_>>()
    };
    if but_for_size(wanted) != but_for_size(existing) {
        let rule = "of `persistence` and the volume claim templates, only the size can change, and not from or to 0";
        return Err(Reason::ImmutableField.because(rule));
    }
    let mut set = wanted.clone();
    merge(&mut set, &json!({ "spec": { "volumeClaimTemplates": templates(existing) } }));
    Ok(set)
}

async fn claims(cluster: &Cluster<'_>, set: &Json, ordinal: u32) -> Attempt<Vec<(Json, Json)>> {
    let mut found = Vec::new();
    for template in templates(set) {
        let name = format!("{}-{}", template.name(), cluster.pod_name(ordinal));
        found.extend(cluster.namespace.get(Kind::CLAIM, &name).await?.map(|claim| (claim, template.clone())));
    }
    Ok(found)
}

/// The claims that are too small, each with its new size.
pub async fn growth(cluster: &Cluster<'_>, wanted: &Json, nodes: u32) -> Attempt<Vec<(String, Json)>> {
    let mut growth = Vec::new();
    for ordinal in 0..nodes {
        for (claim, template) in claims(cluster, wanted, ordinal).await? {
            let (has, wants) = (requested(&claim), requested(&template));
            if bytes(wants) < bytes(has) {
                let fault = format!("volumes cannot shrink, and `{}` has {has}", claim.name());
                return Err(Reason::ImmutableField.because(fault));
            }
            // Kubernetes lets only a bound claim grow.
            if bytes(wants) > bytes(has) && claim["status"]["phase"] == "Bound" {
                growth.push((claim.name().to_owned(), wants.clone()));
            }
        }
    }
    Ok(growth)
}

pub async fn grow(cluster: &Cluster<'_>, growth: Vec<(String, Json)>) -> Attempt<()> {
    for (claim, size) in growth {
        let change = json!({ "spec": { "resources": { "requests": { "storage": size } } } });
        cluster.namespace.merge(Kind::CLAIM, &claim, change).await?;
    }
    Ok(())
}

/// Says whether that pod's claims are gone.
pub async fn discard(cluster: &Cluster<'_>, set: &Json, ordinal: u32) -> Attempt<bool> {
    let claims = claims(cluster, set, ordinal).await?;
    for (claim, _) in &claims {
        cluster.namespace.delete(Kind::CLAIM, claim).await?;
    }
    Ok(claims.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_compare_across_units() {
        let read = |text: &str| bytes(&json!(text));
        assert_eq!(["1.5Ki", "2k", "1e3", "0Gi"].map(read), [1536.0, 2000.0, 1000.0, 0.0].map(Some));
        assert_eq!(["", "Gi", "10GB", "-1Gi", "NaN", "1é"].map(read), [None; 6]);
        assert_eq!(bytes(&json!(0)), Some(0.0));
    }

    #[test]
    fn only_the_size_of_a_claim_can_change() {
        let set = |class: &str, size: &str| {
            let spec = json!({ "storageClassName": class, "resources": { "requests": { "storage": size } } });
            json!({ "spec": { "volumeClaimTemplates": [{ "metadata": { "name": VOLUME }, "spec": spec }] } })
        };
        let existing = set("fast", "1Gi");
        assert_eq!(with_existing_templates(&set("fast", "2Gi"), Some(&existing)).unwrap(), existing);
        for wanted in [set("slow", "1Gi"), json!({})] {
            assert_eq!(with_existing_templates(&wanted, Some(&existing)).unwrap_err().reason, Reason::ImmutableField);
        }
    }
}
