//! A plain HTTP client, for the sidecar's ports and the broker's management API.

use super::wait::TIMEOUT;

/// Keeps its connections open between requests.
pub fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(TIMEOUT)).build().new_agent()
}

/// The status and body, or `None` if nothing answers.
pub fn http(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Option<(u16, String)> {
    exchange(method, url, headers, body).map(|answer| (answer.status().as_u16(), answer.into_body()))
}

pub fn exchange(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl ureq::AsSendBody,
) -> Option<ureq::http::Response<String>> {
    let request = headers
        .iter()
        .fold(ureq::http::Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(*name, *value)
        });
    let (head, mut body) = http_client().run(request.body(body).unwrap()).ok()?.into_parts();
    Some(ureq::http::Response::from_parts(head, body.read_to_string().ok()?))
}
