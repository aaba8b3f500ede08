//! The control API's errors, as RFC 9457 describes them.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";
const RETRY_SECONDS: &str = "1";
const MAX_PLAIN_BYTES: usize = 4096;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    status: u16,
    title: String,
    pub detail: String,
    /// The id of a message that may have been published all the same. Send it again under this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
    #[serde(skip)]
    closes: bool,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self { status: status.as_u16(), title, detail: detail.to_string(), id: None, closes: false }
    }

    /// For a request whose body is left unread, so that its connection cannot be used again.
    pub(super) fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    pub(super) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        let retry_after = may_pass(self.status).then_some([(RETRY_AFTER, RETRY_SECONDS)]);
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let close = self.closes.then_some([(CONNECTION, "close")]);
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], retry_after, challenge, close, Json(self)).into_response()
    }
}

/// Whether the same request may succeed later.
pub(super) fn may_pass(status: u16) -> bool {
    matches!(status, 429 | 503)
}

/// Rewrites the errors that axum makes, which are plain text or empty. It adds `Allow` afterwards.
pub(super) async fn from_plain_errors(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400 || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE) {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MAX_PLAIN_BYTES).await.unwrap_or_default();
    let detail = match status {
        _ if !text.is_empty() => String::from_utf8_lossy(&text),
        StatusCode::NOT_FOUND => "there is no such path".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this path takes only the methods in the Allow header".into(),
        _ => "the request cannot be used".into(),
    };
    Problem::new(status, detail).into_response()
}
