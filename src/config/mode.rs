//! How a queue's messages reach the app, checked. Keys in errors are relative.

use std::time::Duration;

use humantime::format_duration;

use super::matching::selector;
use super::scalars::Span;
use super::settings::{BatchSettings, BroadcastSettings, Format, QueueSettings, RuleSettings};
use super::{Error, Order, names};
use crate::policy::Serving;

const MAX_ROUTING_KEYS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One POST for each message.
    Push,
    Ordered(Order),
    Batch(Batch),
    Pull,
    Broadcast(Broadcast),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub max_size: u16,
    pub max_wait: Duration,
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broadcast {
    pub exchange: String,
    pub routing_keys: Vec<String>,
    pub max_length: u16,
}

impl Mode {
    pub fn token(&self) -> &'static str {
        match self {
            Self::Push | Self::Ordered(_) => "push",
            Self::Batch(_) => "batch",
            Self::Pull => "pull",
            Self::Broadcast(_) => "broadcast",
        }
    }

    pub(super) fn check(settings: &mut QueueSettings) -> Result<Self, Error> {
        let pull = settings.pull == Some(true);
        let chosen = [
            ("ordered", settings.ordered.as_ref().is_some_and(|ordered| ordered.0.is_some())),
            ("batch", settings.batch.is_some()),
            ("pull", pull),
            ("broadcast", settings.broadcast.is_some()),
        ];
        let mut chosen = chosen.into_iter().filter_map(|(key, set)| set.then_some(key));
        if let (Some(first), Some(second)) = (chosen.next(), chosen.next()) {
            return Err(Error::at(second, format!("cannot be set with `{first}`; keep one")));
        }
        let ordered = settings.ordered.take().and_then(|ordered| ordered.0).map(|by| by.key);
        let mode = match (ordered, &settings.batch, &settings.broadcast) {
            (Some(Some(key)), ..) => Self::Ordered(Order::ByKey(selector(key, "ordered.key")?)),
            (Some(None), ..) => Self::Ordered(Order::Whole),
            (_, Some(batch), _) => Self::Batch(Batch::check(batch)),
            (.., Some(broadcast)) => Self::Broadcast(Broadcast::check(broadcast)?),
            _ if pull => Self::Pull,
            _ => Self::Push,
        };
        mode.refuse_unused(settings).map(|()| mode)
    }

    /// A setting that would be ignored is a misunderstanding, so it is an error.
    fn refuse_unused(&self, settings: &QueueSettings) -> Result<(), Error> {
        let in_rules = |is_set: fn(&RuleSettings) -> bool| settings.rules.iter().flatten().any(is_set);
        let shape = [
            ("format", settings.format.is_some_and(|format| format != Format::Json)),
            ("contentType", settings.content_type.is_some()),
            ("rules.path", in_rules(|rule| rule.path.is_some())),
            ("rules.timeout", in_rules(|rule| rule.timeout.is_some())),
        ];
        let calling = [
            ("path", settings.path.is_some()),
            ("successWhen", settings.success_when.is_some()),
            (
                "deadLetter.onStatus",
                settings.dead_letter.as_ref().is_some_and(|dead| dead.on_status.is_some()),
            ),
            ("rules.deadLetter", in_rules(|rule| rule.dead_letter.is_some())),
        ];
        let keeping = [
            ("retry", settings.retry.is_some()),
            ("deadLetter", settings.dead_letter.is_some()),
            ("declare", settings.declare.is_some()),
            ("rules.retry", in_rules(|rule| rule.retry.is_some())),
            ("rules.deadLetter", in_rules(|rule| rule.dead_letter.is_some())),
        ];
        let (unused, why) = match self {
            Self::Push | Self::Ordered(_) => return Ok(()),
            Self::Batch(_) => (shape.to_vec(), "`batch`, whose messages share one JSON request"),
            Self::Pull => ([shape, calling].concat(), "`pull`, where the app asks and gets JSON"),
            Self::Broadcast(_) => {
                (keeping.to_vec(), "`broadcast`, which makes its own queue and keeps no failure")
            }
        };
        match unused.into_iter().find(|(_, set)| *set) {
            Some((key, _)) => Err(Error::at(key, format!("has no effect with {why}; remove it"))),
            None => Ok(()),
        }
    }

    pub(super) fn serving(&self) -> Serving {
        match *self {
            Self::Push | Self::Ordered(_) | Self::Broadcast(_) => Serving::Singly,
            Self::Batch(Batch { max_size, max_wait, .. }) => {
                Serving::InBatches { max_size: max_size.into(), max_wait }
            }
            Self::Pull => Serving::OnRequest,
        }
    }

    /// `most` is how long a message may wait for its call.
    pub(super) fn check_wait(&self, most: Duration) -> Result<(), Error> {
        match self {
            Self::Batch(Batch { max_wait, .. }) if *max_wait >= most => Err(Error::at(
                "batch.maxWait",
                format!(
                    "{} and timeout together come too near broker.consumerTimeout; keep it under {}",
                    format_duration(*max_wait),
                    format_duration(most)
                ),
            )),
            _ => Ok(()),
        }
    }
}

impl Batch {
    fn check(settings: &BatchSettings) -> Self {
        Self {
            max_size: settings.max_size.map_or(50, |size| size.0),
            max_wait: settings.max_wait.map_or(Duration::from_millis(100), Span::duration),
            max_bytes: settings.max_bytes.map_or(1024 * 1024, |size| size.0),
        }
    }
}

impl Broadcast {
    fn check(settings: &BroadcastSettings) -> Result<Self, Error> {
        if let Some(problem) = names::fault(&settings.exchange) {
            return Err(Error::at("broadcast.exchange", problem));
        }
        let routing_keys = settings.routing_keys.clone().unwrap_or_else(|| vec!["#".to_owned()]);
        let miscounted = (!(1..=MAX_ROUTING_KEYS).contains(&routing_keys.len()))
            .then(|| format!("there are {}; give 1 to {MAX_ROUTING_KEYS}", routing_keys.len()));
        if let Some(problem) =
            miscounted.or_else(|| routing_keys.iter().find_map(|key| names::key_fault(key)))
        {
            return Err(Error::at("broadcast.routingKeys", problem));
        }
        let max_length = settings.max_length.map_or(10_000, |length| length.0);
        Ok(Self { exchange: settings.exchange.clone(), routing_keys, max_length })
    }
}
