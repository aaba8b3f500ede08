//! An AMQP client that does as little as it can: one channel, no heartbeats, and no look at a message.

use std::net::Ipv4Addr;

use bytes::{Buf, Bytes, BytesMut};
use lapin::uri::AMQPUri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use crate::Result;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;

/// Classes and methods.
const START_OK: &[u8] = &[0, 10, 0, 11];
const TUNE_OK: &[u8] = &[0, 10, 0, 31];
const OPEN: &[u8] = &[0, 10, 0, 40];
const OPEN_CHANNEL: &[u8] = &[0, 20, 0, 10];
pub const QOS: &[u8] = &[0, 60, 0, 10];
pub const CONSUME: &[u8] = &[0, 60, 0, 20];
pub const PUBLISH: &[u8] = &[0, 60, 0, 40];
pub const DELIVER: &[u8] = &[0, 60, 0, 60];
pub const ACK: &[u8] = &[0, 60, 0, 80];
pub const SELECT_CONFIRMS: &[u8] = &[0, 85, 0, 10];

const FRAME_MAX: u32 = 128 * 1024;

pub struct Reader {
    socket: OwnedReadHalf,
    received: BytesMut,
}

impl Reader {
    /// The payload of the next frame.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            let size = self.received.get(3..7).map(|mut size| size.get_u32() as usize);
            if let Some(size) = size.filter(|size| self.received.len() >= size + 8) {
                return Ok(self.received.split_to(size + 8).freeze().slice(7..size + 7));
            }
            self.received.reserve(FRAME_MAX as usize);
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err("the broker closed the connection".into());
            }
        }
    }

    /// The fields of the next frame, which must be this method.
    pub async fn expect(&mut self, method: &[u8]) -> Result<Bytes> {
        let payload = self.next().await?;
        if payload.starts_with(method) { Ok(payload.slice(4..)) } else { Err(format!("{payload:?}").into()) }
    }
}

pub fn put_frame(out: &mut Vec<u8>, kind: u8, channel: u8, parts: &[&[u8]]) {
    out.extend([kind, 0, channel]);
    out.extend((parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.push(0xCE);
}

pub fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

/// Opens channel 1, and calls `method` on it.
pub async fn connect(url: &str, method: &[&[u8]]) -> Result<(Reader, OwnedWriteHalf)> {
    let AMQPUri { authority, vhost, .. } = url.parse::<AMQPUri>()?;
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, authority.port)).await?;
    socket.set_nodelay(true)?;
    let (socket, mut writer) = socket.into_split();
    let mut reader = Reader { socket, received: BytesMut::new() };
    let login = format!("\0{}\0{}", authority.userinfo.username, authority.userinfo.password);

    let mut steps = [b"AMQP\0\0\x09\x01".to_vec(), vec![], vec![], vec![], vec![]];
    let [_, start, open, open_channel, call] = &mut steps;
    put_frame(
        start,
        METHOD,
        0,
        &[START_OK, &[0; 4], &short("PLAIN"), &[0; 3], &short(&login), &short("en_US")],
    );
    put_frame(open, METHOD, 0, &[TUNE_OK, &[0, 1], &FRAME_MAX.to_be_bytes(), &[0, 0]]);
    put_frame(open, METHOD, 0, &[OPEN, &short(&vhost), &[0, 0]]);
    put_frame(open_channel, METHOD, 1, &[OPEN_CHANNEL, &[0]]);
    put_frame(call, METHOD, 1, method);
    for step in steps {
        writer.write_all(&step).await?;
        reader.next().await?;
    }
    Ok((reader, writer))
}
