//! Loading the definitions that the configuration names, at every start.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use leveret_broker::access::Principal;
use leveret_broker::metadata::Provision;
use sha2::{Digest, Sha256};

use crate::State;
use crate::api::import;
use crate::json::Object;

const MAX_FILE_BYTES: u64 = 256 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const DIGEST_PARAMETER: &str = "imported_definition_hash";

/// Read and parsed before the node starts.
pub struct Definitions {
    files: Vec<(PathBuf, Object)>,
    /// As JSON. There only if unchanged files are to be skipped.
    digest: Option<Arc<str>>,
}

impl Definitions {
    /// A folder stands for the files in it, in order of name, but for hidden ones such as Kubernetes adds.
    pub fn read(path: &Path, skips_unchanged: bool) -> Result<Self, String> {
        let unreadable =
            |path: &Path, cause: io::Error| format!("cannot read definitions from {}: {cause}", path.display());
        let list = || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            paths = list().map_err(|cause| unreadable(path, cause))?;
            paths.retain(|path| {
                path.is_file() && !path.file_name().unwrap_or_default().to_string_lossy().starts_with('.')
            });
            paths.sort();
        }
        let (mut files, mut digest) = (Vec::new(), Sha256::new());
        for path in paths {
            let mut bytes = Vec::new();
            let read = File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
            if read.map_err(|cause| unreadable(&path, cause))? as u64 > MAX_FILE_BYTES {
                return Err(format!("{} is larger than {MAX_FILE_BYTES} bytes", path.display()));
            }
            digest.update(&bytes);
            let object = import::parse(&bytes).map_err(|failure| format!("{}: {}", path.display(), failure.reason))?;
            files.push((path, object));
        }
        Ok(Self { files, digest: skips_unchanged.then(|| format!("\"{:x}\"", digest.finalize()).into()) })
    }

    pub(crate) async fn load(self, state: Arc<State>) {
        let node = &state.node;
        if node.await_cluster().await.is_err() {
            return;
        }
        if let Some(excuse) = node.metadata().site().role.excuse() {
            tracing::warn!("the configured definitions are not loaded: {excuse}");
            return node.definitions_loaded(Ok(()));
        }
        let is_known =
            |(name, value): (&Arc<str>, _)| &**name == DIGEST_PARAMETER && Some(value) == self.digest.as_ref();
        if node.metadata().global_parameters().any(is_known) {
            tracing::info!("the definitions have not changed since they were last loaded");
            return node.definitions_loaded(Ok(()));
        }
        let digest =
            self.digest.map(|it| Provision::GlobalParameter { name: DIGEST_PARAMETER.into(), value: Some(it) });
        let (files, by) = (Arc::new(self.files), Principal::operator().name);
        let outcome = loop {
            let (planning, files, digest) = (state.clone(), files.clone(), digest.clone());
            let plan = move || {
                let mut plan = import::Plan::new(&planning);
                for (path, file) in files.iter() {
                    plan.add_file(file, None).map_err(|failure| failure.within(path.display()))?;
                }
                plan.provisions.extend(digest);
                Ok(plan.finish())
            };
            match import::carry_out(&state, by.clone(), plan).await {
                Err(failure) if failure.status == StatusCode::SERVICE_UNAVAILABLE => {
                    tracing::warn!("the definitions wait to be loaded: {}", failure.reason);
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                outcome => break outcome,
            }
        };
        node.definitions_loaded(outcome.map(drop).map_err(|it| format!("cannot load definitions: {}", it.reason)));
    }
}
