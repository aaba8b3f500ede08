//! Reads a request's body, within a size and a time, and its JSON fields.

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use axum::BoxError;
use axum::body::{Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, map_response};
use axum::response::Response;
use axum::routing::MethodRouter;
use http_body_util::{BodyExt, LengthLimitError};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::timeout::{RequestBodyDeadlineLayer, TimeoutError};

use super::Problem;

pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// Runs `handler` only once the whole body has arrived within the limits, even if it reads none.
pub(super) fn limited<S: Clone + Send + Sync + 'static>(
    handler: MethodRouter<S>,
    max_bytes: usize,
) -> MethodRouter<S> {
    let buffer = move |request: Request, next: Next| async move {
        let ((head, body), mut buffer) = (request.into_parts(), Vec::new());
        read_past(body, &mut buffer, max_bytes, max_bytes).await?;
        Ok::<_, Problem>(next.run(Request::from_parts(head, buffer.into())).await)
    };
    // The layer's own 413 does not say what the limit is.
    let name_limit = move |response: Response| async move {
        if response.status() == StatusCode::PAYLOAD_TOO_LARGE {
            Err(too_large(max_bytes))
        } else {
            Ok(response)
        }
    };
    handler
        .route_layer(from_fn(buffer))
        .route_layer(RequestBodyDeadlineLayer::new(DEADLINE))
        .route_layer(RequestBodyLimitLayer::new(max_bytes))
        .route_layer(map_response(name_limit))
}

/// Reads until the body ends, or `buffer` has over `enough` bytes. Returns whether it has ended.
pub(super) async fn read_past(
    body: impl HttpBody<Data = Bytes, Error: Into<BoxError>>,
    buffer: &mut Vec<u8>,
    enough: usize,
    max_bytes: usize,
) -> Result<bool, Problem> {
    let mut body = pin!(body);
    while buffer.len() <= enough {
        let Some(frame) = body.frame().await else { return Ok(true) };
        let frame = frame.map_err(|error| unreadable(&*error.into(), max_bytes))?;
        buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Ok(false)
}

fn unreadable(error: &(dyn Error + 'static), max_bytes: usize) -> Problem {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    if causes.clone().any(|cause| cause.is::<LengthLimitError>()) {
        too_large(max_bytes)
    } else if causes.any(|cause| cause.is::<TimeoutError>()) {
        Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {DEADLINE:?}")).closing()
    } else {
        Problem::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))
    }
}

pub(super) fn too_large(max_bytes: usize) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {max_bytes} bytes"))
        .closing()
}

/// To JSON Schema, and to many a JSON writer, `3.0` is an integer. To serde it is not.
pub(super) fn typed<T: DeserializeOwned>(mut fields: Map<String, Json>) -> Result<T, String> {
    for field in fields.values_mut().filter(|field| field.is_f64()) {
        if let Some(whole) = field.as_f64().and_then(|number| number.to_string().parse::<u64>().ok()) {
            *field = whole.into();
        }
    }
    serde_path_to_error::deserialize(Json::Object(fields)).map_err(|error| error.to_string())
}
