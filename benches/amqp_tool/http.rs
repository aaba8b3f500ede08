//! An HTTP client that does as little as it can, so that it is not the limit.

use std::fmt::Display;
use std::io::Write;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Result;

pub struct Client {
    socket: TcpStream,
    buffer: Vec<u8>,
}

impl Client {
    pub async fn connect(port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, buffer: Vec::with_capacity(64 * 1024) })
    }

    /// Returns the body of a 2xx answer. Any other answer is an error.
    pub async fn post(&mut self, path: &str, json: &[u8]) -> Result<&[u8]> {
        match self.exchange(path, "", json).await? {
            (200..300, body) => Ok(body),
            (status, body) => Err(format!("{status}: {}", String::from_utf8_lossy(body)).into()),
        }
    }

    /// `more` is whole lines of headers. Returns the status and the body.
    pub async fn exchange(&mut self, path: &str, more: impl Display, json: &[u8]) -> Result<(u16, &[u8])> {
        self.buffer.clear();
        let headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length";
        write!(self.buffer, "POST {path} HTTP/1.1\r\n{more}{headers}: {}\r\n\r\n", json.len())?;
        self.buffer.extend_from_slice(json);
        self.socket.write_all(&self.buffer).await?;
        self.buffer.clear();
        loop {
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Err("the server closed the connection".into());
            }
            if let Some((status, start)) = whole_answer(&self.buffer)? {
                return Ok((status, &self.buffer[start..]));
            }
        }
    }
}

/// The status and where the body starts, once all of it has come.
fn whole_answer(received: &[u8]) -> Result<Option<(u16, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut answer = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = answer.parse(received)? else { return Ok(None) };
    let length: usize =
        match answer.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
            Some(header) => str::from_utf8(header.value)?.parse()?,
            None => 0,
        };
    Ok(answer.code.filter(|_| received.len() >= start + length).map(|status| (status, start)))
}
