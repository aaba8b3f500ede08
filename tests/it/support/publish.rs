//! An app's calls to `POST /v1/publish`.

use serde_json::Value as Json;

use super::http::exchange;
use super::{Sidecar, json, until};

#[derive(Debug)]
pub struct Published {
    pub status: u16,
    pub retry_after: Option<String>,
    pub body: Json,
}

impl Published {
    #[track_caller]
    pub fn id(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.body["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, fragment: &str) {
        assert!(
            self.status == status && self.body["detail"].as_str().unwrap().contains(fragment),
            "{self:?}"
        );
        assert_eq!(self.retry_after.is_some(), status == 503);
    }
}

impl Sidecar {
    #[track_caller]
    pub fn await_publishing_nodes(&self, count: usize) {
        until(&format!("{count} nodes are connected for publishing"), || {
            let nodes = self.whole_status()["publishing"].take();
            nodes.as_array().unwrap().iter().filter(|node| node["connected"] == true).count() == count
        });
    }

    pub fn publish(&self, form: Json) -> Published {
        self.publish_raw("", &[("content-type", "application/json")], form.to_string().as_bytes())
    }

    /// Through the default exchange, with `text` as the id and the body.
    pub fn publish_to(&self, queue: &str, text: &str) -> Published {
        self.publish(json!({"exchange": "", "routingKey": queue, "id": text, "body": text}))
    }

    pub fn publish_raw(
        &self,
        query: &str,
        headers: &[(&str, &str)],
        body: impl ureq::AsSendBody,
    ) -> Published {
        let url = format!("http://{}/v1/publish?{query}", self.control_address);
        let answer = exchange("POST", &url, headers, body).unwrap();
        Published {
            status: answer.status().as_u16(),
            retry_after: answer.headers().get("retry-after").map(|value| value.to_str().unwrap().to_owned()),
            body: serde_json::from_str(answer.body()).unwrap(),
        }
    }
}
