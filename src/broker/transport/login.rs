//! The user and the secret with which a connection logs in.

use std::io;

use crate::config::{self, Node};
use crate::net::read_credential;

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub username: String,
    /// A password or a token.
    pub secret: String,
}

impl Login {
    /// As the settings and their files have it now.
    pub fn read(config: &config::Broker, node: &Node) -> io::Result<Self> {
        let in_url = &node.0.authority.userinfo;
        let read = |credential: &Option<_>, in_url: &String| {
            credential.as_ref().map_or_else(|| Ok(in_url.clone()), read_credential)
        };
        Ok(Self {
            username: read(&config.username, &in_url.username)?,
            secret: read(&config.password, &in_url.password)?,
        })
    }
}
