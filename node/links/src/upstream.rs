//! Federation's upstreams and their sets, read from their parameters.

use leveret_broker::message::MAX_TTL_MS;
use leveret_broker::metadata::QueueKind;
use serde_json::Value as Json;

use crate::fields::{Fields, Read, required, wrong};
use crate::link::USUAL_PREFETCH;
use crate::{AckMode, Pace, Uri};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub uris: Vec<Uri>,
    pub pace: Pace,
    /// Without these, the names are those downstream.
    pub exchange: Option<String>,
    pub queue: Option<String>,
    consumer_tag: Option<String>,
    pub trusts_user_id: bool,
    pub max_hops: i64,
    /// These three are of the queue in which an exchange's messages wait upstream.
    pub expires_ms: Option<i64>,
    pub message_ttl_ms: Option<i64>,
    pub queue_kind: QueueKind,
    /// What it has declared upstream stays there when the link is removed.
    pub leaves_resources: bool,
    pub binds_without_answer: bool,
    pub uses_one_channel: bool,
}

/// An upstream's name, and the keys that the set overrides.
pub(crate) type SetMember = (String, Fields);

impl Upstream {
    pub fn parse(value: &Json) -> Read<Self> {
        Self::with_overrides(value, &Fields::default())
    }

    pub(crate) fn with_overrides(value: &Json, overrides: &Fields) -> Read<Self> {
        let mut fields = Fields::of("value", value.clone())?;
        fields.0.extend(overrides.0.clone());
        Self::read(fields.uris("uri")?, fields)
    }

    fn read(uris: Vec<Uri>, mut fields: Fields) -> Read<Self> {
        let kinds = [("classic", QueueKind::Classic), ("quorum", QueueKind::Quorum)];
        let upstream = Self {
            uris,
            pace: Pace {
                ack_mode: fields.word("ack-mode", &AckMode::WORDS)?.unwrap_or_default(),
                prefetch: fields.number("prefetch-count", 0, u16::MAX.into())?.unwrap_or(USUAL_PREFETCH),
                reconnect_delay: fields.reconnect_delay("reconnect-delay")?,
            },
            exchange: fields.text("exchange")?.filter(|name| !name.is_empty()),
            queue: fields.text("queue")?.filter(|name| !name.is_empty()),
            consumer_tag: fields.text("consumer-tag")?.filter(|tag| !tag.is_empty()),
            trusts_user_id: fields.is_set("trust-user-id")?,
            max_hops: fields.number("max-hops", 1, i16::MAX as u64)?.unwrap_or(1),
            expires_ms: fields.number("expires", 1, MAX_TTL_MS)?,
            message_ttl_ms: fields.number("message-ttl", 0, MAX_TTL_MS)?,
            queue_kind: fields.word("queue-type", &kinds)?.unwrap_or(QueueKind::Classic),
            leaves_resources: fields.word("resource-cleanup-mode", &[("default", false), ("never", true)])?
                == Some(true),
            binds_without_answer: fields.is_set("bind-nowait")?,
            uses_one_channel: fields.word("channel-use-mode", &[("multiple", false), ("single", true)])? == Some(true),
        };
        fields.finish().map(|()| upstream)
    }

    pub fn consumer_tag(&self, name: &str) -> String {
        self.consumer_tag.clone().unwrap_or_else(|| format!("federation-link-{name}"))
    }

    pub fn check_set(value: &Json) -> Read<()> {
        Self::set(value).map(drop)
    }

    pub(crate) fn set(value: &Json) -> Read<Vec<SetMember>> {
        let member = |json: &Json| {
            let mut fields = Fields::of("each member", json.clone())?;
            let name = required("upstream", fields.text("upstream")?)?;
            Self::read(Vec::new(), fields.clone()).map(|_| (name, fields))
        };
        let members = value.as_array().ok_or_else(|| wrong("value", r#"a list such as [{"upstream": "name"}]"#))?;
        members.iter().map(member).collect()
    }
}
