//! One thread checks tokens. Those whose key is unknown go to a second, which downloads keys, so that a slow key
//! server holds up no one else.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use leveret_broker::access::Token;
use leveret_config::oauth::OAuth;
use leveret_server::TokenAuthority;

use crate::claims;
use crate::jwt::Jwt;
use crate::key::Key;
use crate::key_server::KeyServer;

const MAX_TOKEN_BYTES: usize = 64 << 10;
/// For each of the two threads.
const MAX_WAITING: usize = 1024;
/// Anyone can send a token that names an unknown key.
const MIN_DOWNLOAD_INTERVAL: Duration = Duration::from_secs(1);
/// How long a key that has been withdrawn may still be believed.
const MAX_DOWNLOAD_INTERVAL: Duration = Duration::from_secs(300);

struct Job {
    token: Vec<u8>,
    done: Box<dyn FnOnce(Result<Token, String>) + Send>,
}

struct Queue(SyncSender<Job>);

struct Checker {
    config: OAuth,
    configured: Vec<Key>,
    downloaded: RwLock<Vec<Key>>,
}

enum Failure {
    UnknownKey,
    Invalid(&'static str),
}

/// Reads the configured files, and begins to download keys.
pub fn start(config: OAuth) -> anyhow::Result<Arc<dyn TokenAuthority>> {
    let (configured, server) = sources_of_keys(&config)?;
    let checker = Arc::new(Checker { config, configured, downloaded: RwLock::default() });
    let downloader = server.map(|server| {
        let checker = checker.clone();
        Queue::served_by("oauth-keys", move |jobs| checker.download_keys(&server, &jobs))
    });
    let downloader = downloader.transpose()?;
    Ok(Arc::new(Queue::served_by("oauth", move |jobs| {
        for job in jobs {
            match (checker.check(&job.token), &downloader) {
                (Err(Failure::UnknownKey), Some(downloader)) => downloader.push(job),
                (verdict, _) => job.finish(verdict),
            }
        }
    })?))
}

/// Fails where [`start`] would, and downloads nothing.
pub fn check(config: &OAuth) -> anyhow::Result<()> {
    sources_of_keys(config).map(drop)
}

fn sources_of_keys(config: &OAuth) -> anyhow::Result<(Vec<Key>, Option<KeyServer>)> {
    let configured = config.signing_keys.iter().map(|(id, path)| {
        Key::from_file(id, path).with_context(|| format!("`auth_oauth2.signing_keys.{id}`: {}", path.display()))
    });
    Ok((configured.collect::<Result<_, _>>()?, config.key_server.clone().map(KeyServer::new).transpose()?))
}

impl TokenAuthority for Queue {
    fn verify(&self, token: &[u8], done: Box<dyn FnOnce(Result<Token, String>) + Send>) {
        if token.len() > MAX_TOKEN_BYTES {
            return done(Err(format!("the token is longer than {} KiB", MAX_TOKEN_BYTES >> 10)));
        }
        self.push(Job { token: token.to_vec(), done });
    }
}

impl Queue {
    fn served_by(name: &str, serve: impl FnOnce(Receiver<Job>) + Send + 'static) -> std::io::Result<Self> {
        let (sender, jobs) = mpsc::sync_channel(MAX_WAITING);
        thread::Builder::new().name(name.to_owned()).spawn(move || serve(jobs))?;
        Ok(Self(sender))
    }

    fn push(&self, job: Job) {
        if let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) = self.0.try_send(job) {
            job.finish(Err("too many tokens are waiting to be checked".into()));
        }
    }
}

impl Job {
    fn finish(self, verdict: Result<Token, Failure>) {
        (self.done)(verdict.map_err(|failure| match failure {
            Failure::UnknownKey => "the token names a signing key that is not known".to_owned(),
            Failure::Invalid(why) => why.to_owned(),
        }));
    }
}

impl From<&'static str> for Failure {
    fn from(why: &'static str) -> Self {
        Self::Invalid(why)
    }
}

impl Checker {
    fn check(&self, token: &[u8]) -> Result<Token, Failure> {
        let jwt = Jwt::parse(token)?;
        if !self.config.algorithms.contains(&jwt.algorithm.as_str()) {
            return Err("the token's signature algorithm is not one of those allowed".into());
        }
        // First, so that a token which is useless anyway causes no download.
        let expires_at_ms = claims::check(&jwt.claims, &self.config)?;
        let id = jwt.key_id.as_ref().unwrap_or(&self.config.default_key);
        let downloaded = self.downloaded.read().unwrap_or_else(PoisonError::into_inner);
        let mut keys = self.configured.iter().chain(downloaded.iter()).filter(|key| key.id == *id).peekable();
        keys.peek().ok_or(Failure::UnknownKey)?;
        if !keys.any(|key| key.has_signed(&jwt)) {
            return Err("the token's signature is wrong".into());
        }
        Ok(claims::token(&jwt.claims, &self.config, expires_at_ms))
    }

    /// Each download answers all the tokens that came before it began. One that fails leaves the keys as they were.
    fn download_keys(&self, server: &KeyServer, jobs: &Receiver<Job>) {
        let (mut waiting, mut complaint) = (Vec::<Job>::new(), None);
        loop {
            match server.keys(&self.config.default_key) {
                Ok(keys) => {
                    tracing::debug!("downloaded {} OAuth 2 signing keys", keys.len());
                    *self.downloaded.write().unwrap_or_else(PoisonError::into_inner) = keys;
                    complaint = None;
                }
                Err(error) => {
                    let problem = format!("cannot download the OAuth 2 signing keys: {error:#}");
                    if complaint.as_ref() != Some(&problem) {
                        tracing::warn!("{problem}");
                    }
                    complaint = Some(problem);
                }
            }
            let downloaded_at = Instant::now();
            for job in waiting.drain(..) {
                let verdict = self.check(&job.token);
                job.finish(verdict);
            }
            while waiting.is_empty() {
                let job = match jobs.recv_timeout(MAX_DOWNLOAD_INTERVAL.saturating_sub(downloaded_at.elapsed())) {
                    Ok(job) => job,
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                // Its key may have come while it waited.
                match self.check(&job.token) {
                    Err(Failure::UnknownKey) => waiting.push(job),
                    verdict => job.finish(verdict),
                }
            }
            thread::sleep(MIN_DOWNLOAD_INTERVAL.saturating_sub(downloaded_at.elapsed()));
            waiting.extend(jobs.try_iter().take(MAX_WAITING));
        }
    }
}
