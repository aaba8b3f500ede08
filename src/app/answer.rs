//! What the app's answer says: its status, its wishes, and whether its body means success.

use std::time::{Duration, SystemTime};

use hyper::header::CONTENT_ENCODING;
use hyper::{HeaderMap, Response, StatusCode};
use serde_json::Value as Json;

use super::client::MAX_JUDGED_BYTES;
use super::results;
use crate::config::SuccessWhen;
use crate::message::{MAX_DETAIL_BYTES, clipped};
use crate::policy::{Action, Decision, Outcome, Reply};
use crate::seconds::Seconds;

pub(super) const MAX_REASON_BYTES: usize = 128;

#[derive(Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub headers: HeaderMap,
    /// The start of the answer's body, or the transport error.
    pub detail: String,
    /// The app's own word for the failure.
    pub reason: Option<String>,
    /// The headers that were ignored, and why.
    pub malformed: Vec<String>,
    /// One for each message of a batch, unless the status speaks for all.
    pub results: Vec<Self>,
}

/// What an answer is read for.
#[derive(Clone, Copy)]
pub(super) struct Question<'a> {
    pub success_when: Option<&'a SuccessWhen>,
    pub batch_size: Option<usize>,
    /// For a lease whose length cannot be read.
    pub usual_lease: Duration,
}

impl Answer {
    pub fn none(outcome: Outcome, detail: String) -> Self {
        Self {
            outcome,
            headers: HeaderMap::new(),
            detail,
            reason: None,
            malformed: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn told(word: Decision, reason: Option<String>, detail: String) -> Self {
        Self { reason, ..Self::none(Outcome::Told(word), detail) }
    }

    pub(super) fn read(response: Response<Vec<u8>>, question: Question, now: SystemTime) -> Self {
        let (head, body) = response.into_parts();
        let mut wishes = Wishes { headers: &head.headers, malformed: Vec::new() };
        let judged = question.success_when.filter(|_| head.status.is_success());
        let reply = Reply {
            status: head.status.as_u16(),
            action: wishes.read("backstop-action", "retry or dead-letter", action),
            retry_after: wishes
                .read("retry-after", "whole seconds or an HTTP date", |text| retry_after(text, now)),
            unsuccessful_body: judged.is_some_and(|wanted| !holds(wanted, &body)),
        };
        let lease = wishes.lease(head.status, question.usual_lease).filter(|_| reply.action.is_none());
        let reason = wishes.read("backstop-reason", "1 to 128 bytes of text", reason);
        let detail = match judged {
            Some(_) if body.len() > MAX_JUDGED_BYTES => {
                "the answer is over 1 MiB, the most that successWhen reads".to_owned()
            }
            _ => clipped(&body, MAX_DETAIL_BYTES),
        };
        let mut answer = Self {
            outcome: lease.map_or(Outcome::Answered(reply), Outcome::Leased),
            malformed: wishes.malformed,
            headers: head.headers,
            detail,
            reason,
            results: Vec::new(),
        };
        if let Some(count) = question.batch_size.filter(|_| answer.outcome.is_success()) {
            answer.read_results(reply, &body, count);
        }
        answer
    }

    fn read_results(&mut self, reply: Reply, body: &[u8], count: usize) {
        let encoded = self.headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        let results = if encoded && !body.is_empty() {
            Err("it has a Content-Encoding".to_owned())
        } else {
            results::read(body, count)
        };
        let failed = match results {
            Ok(results) => {
                self.results = results.unwrap_or_default();
                !self.results.is_empty() && self.results.iter().all(|result| result.outcome.is_failure())
            }
            Err(problem) => {
                self.detail = format!("the answer to the batch cannot be read: {problem}");
                self.malformed.push(self.detail.clone());
                true
            }
        };
        self.outcome = Outcome::Answered(Reply { unsuccessful_body: failed, ..reply });
    }

    /// Whether it failed for any message.
    pub fn has_failure(&self) -> bool {
        self.outcome.is_failure() || self.results.iter().any(Self::has_failure)
    }

    /// What may be logged. A body may not: apps echo the message in it.
    pub fn transport_error(&self) -> Option<String> {
        (!self.outcome.is_answer()).then(|| self.detail.clone())
    }
}

struct Wishes<'a> {
    headers: &'a HeaderMap,
    malformed: Vec<String>,
}

impl Wishes<'_> {
    fn read<T>(&mut self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let bytes = self.headers.get(name)?.as_bytes();
        let wish = str::from_utf8(bytes).ok().and_then(parse);
        if wish.is_none() {
            self.malformed.push(format!("{name} is `{}`; send {expected}", clipped(bytes, 40)));
        }
        wish
    }

    /// A 202 that names a lease is never an ack, however it is written.
    fn lease(&mut self, status: StatusCode, usual: Duration) -> Option<Duration> {
        const NAME: &str = "backstop-lease";
        self.headers.get(NAME)?;
        if status != StatusCode::ACCEPTED {
            return self.read(NAME, "it with status 202 only", |_| None);
        }
        let asked =
            self.read(NAME, "seconds above 0", |text| Seconds::parse(text).filter(|term| !term.0.is_zero()));
        Some(asked.map_or(usual, |term| term.0))
    }
}

fn action(text: &str) -> Option<Action> {
    let known = [("retry", Action::Retry), ("dead-letter", Action::DeadLetter)];
    known.into_iter().find(|(name, _)| text.eq_ignore_ascii_case(name)).map(|(_, action)| action)
}

fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
    }
    Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default())
}

/// The app's word for a failure, if it is fit for a header and a log.
pub fn reason(text: &str) -> Option<String> {
    ((1..=MAX_REASON_BYTES).contains(&text.len()) && !text.contains(char::is_control))
        .then(|| text.to_owned())
}

fn holds(wanted: &SuccessWhen, body: &[u8]) -> bool {
    let found = wanted.pointer.find(body).filter(|_| body.len() <= MAX_JUDGED_BYTES);
    match (found.and_then(|found| serde_json::from_str(found).ok()), &wanted.equals) {
        (Some(Json::Number(a)), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (found, equals) => found.as_ref() == Some(equals),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Wed, 21 Oct 2026 07:28:00 GMT").unwrap();
        let seconds = |text: &str| retry_after(text, now).map(|delay| delay.as_secs());
        let good =
            ["0", "120", &"9".repeat(30), "Wed, 21 Oct 2026 07:29:30 GMT", "Tue, 20 Oct 2026 07:28:00 GMT"];
        assert_eq!(good.map(seconds), [0, 120, u64::MAX, 90, 0].map(Some));
        assert_eq!(["", "-1", "+1", "1.5", "10s", "tomorrow"].map(seconds), [None; 6]);
    }

    #[test]
    fn success_needs_the_very_value() {
        let holds = |equals: &str, body: &str| {
            let settings =
                format!("queues: {{q: {{successWhen: {{jsonPointer: /code, equals: {equals}}}}}}}");
            holds(
                Config::from_yaml(&settings).unwrap().queues[0].success_when.as_ref().unwrap(),
                body.as_bytes(),
            )
        };
        for (equals, code) in
            [("0", "0"), ("0", "0.0"), ("'0'", "\"0\""), ("no", "\"no\""), ("true", "true"), ("null", "null")]
        {
            assert!(holds(equals, &format!("{{\"code\": {code}}}")), "{equals}");
        }
        for body in
            ["", "ok", "{}", r#"{"code": "0"}"#, r#"{"code": 1}"#, r#"{"code": false}"#, r#"{"code": 0"#]
        {
            assert!(!holds("0", body), "{body}");
        }
        assert!(!holds("null", "{}"));
    }
}
