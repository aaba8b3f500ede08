//! Reads from RabbitMQ's management API. It sends nothing but GETs.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::{self, Credential, ManagementUrl};
use crate::net::{self, HttpClient};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_MIB: usize = 128;

/// The most that the broker allows.
const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 1000;

#[derive(Debug, thiserror::Error)]
#[error("GET {url}: {problem}")]
pub struct ManagementError {
    url: String,
    problem: String,
}

pub struct Management {
    client: HttpClient,
    /// A URL with no user or password, which ends in `/api/`.
    root: String,
    user: String,
    password: String,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    page_count: usize,
}

impl Management {
    /// What the URL lacks of a user and password comes from the broker's settings, as do the TLS files.
    pub fn new(ManagementUrl(url): &ManagementUrl, broker: &config::Broker) -> Result<Self, String> {
        let (user, password) = credentials(url, broker).map_err(|error| error.to_string())?;
        let prefix = url.path().trim_end_matches('/').trim_end_matches("/api");
        let tls = (url.scheme() == "https").then(|| broker.tls.clone());
        Ok(Self {
            client: HttpClient::new(tls, TIMEOUT, MAX_ANSWER_MIB),
            root: format!("{}{prefix}/api/", url.origin().ascii_serialization()),
            user,
            password,
        })
    }

    /// The path of a list, for one vhost or for all. A further call adds the name of an object.
    pub fn path(resource: &str, vhost: Option<&str>) -> String {
        match vhost {
            Some(vhost) => format!("{resource}/{}", utf8_percent_encode(vhost, NON_ALPHANUMERIC)),
            None => resource.to_owned(),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ManagementError> {
        self.read(path, &self.send(path).await?)
    }

    /// `None` if there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ManagementError> {
        let answer = self.send(path).await?;
        (answer.status() != StatusCode::NOT_FOUND).then(|| self.read(path, &answer)).transpose()
    }

    pub async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &str,
    ) -> Result<Vec<T>, ManagementError> {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let path = format!("{path}?page={number}&page_size={PAGE_SIZE}&{query}");
            let answer = self.send(&path).await?;
            // The list has shrunk since the page before.
            if answer.status() == StatusCode::BAD_REQUEST
                && String::from_utf8_lossy(answer.body()).contains("page_out_of_range")
            {
                return Ok(all);
            }
            let Page { items, page_count } = self.read(&path, &answer)?;
            all.extend::<Vec<T>>(items);
            if page_count > MAX_PAGES {
                break;
            } else if number >= page_count {
                return Ok(all);
            }
        }
        Err(self.error(path, format!("there are over {}, which is the limit", MAX_PAGES * PAGE_SIZE)))
    }

    async fn send(&self, path: &str) -> Result<Response<Bytes>, ManagementError> {
        let url = format!("{}{path}", self.root);
        let answer =
            self.client.send(|http| http.get(url).basic_auth(&self.user, Some(&self.password))).await;
        answer.map_err(|error| self.error(path, error.to_string()))
    }

    /// An error never quotes the body, which may be anything.
    fn read<T: DeserializeOwned>(&self, path: &str, answer: &Response<Bytes>) -> Result<T, ManagementError> {
        let (status, body) = (answer.status(), answer.body());
        let problem = match status {
            StatusCode::OK => {
                match serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body)) {
                    Ok(value) => return Ok(value),
                    Err(error) => {
                        format!("this is not the answer of a management API (at `{}`)", error.path())
                    }
                }
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => format!(
                "user {} was refused; check the password, the user's `monitoring` tag, and its access to the vhost",
                self.user
            ),
            StatusCode::NOT_FOUND => "not found; check the URL and the vhost".to_owned(),
            _ => format!("the answer was {status}"),
        };
        Err(self.error(path, problem))
    }

    fn error(&self, path: &str, problem: String) -> ManagementError {
        let path = path.split('?').next().unwrap_or_default();
        ManagementError { url: format!("{}{path}", self.root), problem }
    }
}

fn credentials(url: &Url, broker: &config::Broker) -> io::Result<(String, String)> {
    let in_broker_url =
        broker.nodes.first().map(|node| node.0.authority.userinfo.clone()).unwrap_or_default();
    let choose = |in_url: &str, setting: &Option<Credential>, otherwise: String| match setting {
        _ if !in_url.is_empty() => Ok(percent_decode_str(in_url).decode_utf8_lossy().into_owned()),
        Some(credential) => net::read_credential(credential),
        None => Ok(otherwise),
    };
    Ok((
        choose(url.username(), &broker.username, in_broker_url.username)?,
        choose(url.password().unwrap_or_default(), &broker.password, in_broker_url.password)?,
    ))
}
