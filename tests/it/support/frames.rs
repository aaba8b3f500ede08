//! A relay in front of a broker that rewrites AMQP frames.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::listener::{Address, Listener};

#[derive(Clone)]
pub struct Frame {
    pub connection: usize,
    pub from_broker: bool,
    /// The type and the channel.
    pub prefix: [u8; 3],
    pub payload: Vec<u8>,
}

impl Frame {
    /// The fields, if it is the method with this class and id.
    pub fn method(&self, ids: [u8; 4]) -> Option<&[u8]> {
        self.payload.strip_prefix(&ids).filter(|_| self.prefix[0] == 1)
    }
}

pub struct FrameRelay(Listener);

impl FrameRelay {
    /// `rewrite` gives the frames to send in place of each.
    pub fn to(port: u16, rewrite: impl Fn(Frame) -> Vec<Frame> + Send + Sync + 'static) -> Self {
        let (listener, connections) = (Listener::new(Address::free_port()), AtomicUsize::new(0));
        listener.start(move |socket| {
            let near = TcpStream::from(socket.as_fd().try_clone_to_owned().unwrap());
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let connection = connections.fetch_add(1, SeqCst);
            let protocol_header = 8;
            io::copy(&mut (&near).take(protocol_header), &mut &far).ok();
            let relay = |from, to: &TcpStream, from_broker| {
                to.set_nodelay(true).ok();
                forward(from, to, |prefix, payload| {
                    rewrite(Frame { connection, from_broker, prefix, payload })
                })
                .ok();
                to.shutdown(Shutdown::Both).ok();
            };
            std::thread::scope(|scope| {
                scope.spawn(|| relay(&near, &far, false));
                relay(&far, &near, true);
            });
        });
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.address.port()
    }
}

impl Drop for FrameRelay {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn forward(
    mut from: &TcpStream,
    mut to: &TcpStream,
    rewrite: impl Fn([u8; 3], Vec<u8>) -> Vec<Frame>,
) -> io::Result<()> {
    loop {
        let (mut prefix, mut size) = ([0; 3], [0; 4]);
        from.read_exact(&mut prefix)?;
        from.read_exact(&mut size)?;
        let mut payload = vec![0; u32::from_be_bytes(size) as usize + 1];
        from.read_exact(&mut payload)?;
        payload.pop();
        for Frame { prefix, payload, .. } in rewrite(prefix, payload) {
            to.write_all(&[&prefix[..], &(payload.len() as u32).to_be_bytes(), &payload, &[0xCE]].concat())?;
        }
    }
}
