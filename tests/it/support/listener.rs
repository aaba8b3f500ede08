//! A server socket that can vanish and return at the same address.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

pub trait Socket: Read + Write + AsFd + Send {}

impl<T: Read + Write + AsFd + Send> Socket for T {}

#[derive(Clone)]
pub enum Address {
    Port(u16),
    Unix(PathBuf),
}

impl Address {
    /// Below the ephemeral range, so that no outgoing connection takes it while it is closed.
    pub fn free_port() -> Self {
        static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
        let mut taken = TAKEN.lock().unwrap();
        let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
        let port = ports
            .find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        taken.push(port);
        Self::Port(port)
    }

    pub fn port(&self) -> u16 {
        let Self::Port(port) = self else { panic!("a Unix socket has no port") };
        *port
    }
}

/// A process that another test is just starting holds a copy of every socket, even a closed one,
/// until it has loaded its program.
fn bind(port: u16) -> TcpListener {
    super::eventually("the port is free", || TcpListener::bind(("127.0.0.1", port)).ok())
}

pub struct Listener {
    pub address: Address,
    accepting: Mutex<Option<(Arc<AtomicBool>, JoinHandle<()>)>>,
    open: Arc<Mutex<HashMap<u64, OwnedFd>>>,
}

impl Listener {
    pub fn new(address: Address) -> Self {
        Self { address, accepting: Mutex::default(), open: Arc::default() }
    }

    /// Runs `serve` on a thread for each connection. Does nothing if already listening.
    pub fn start(&self, serve: impl Fn(Box<dyn Socket>) + Send + Sync + 'static) {
        let mut accepting = self.accepting.lock().unwrap();
        if accepting.is_some() {
            return;
        }
        let accept: Box<dyn Fn() -> Option<Box<dyn Socket>> + Send> = match &self.address {
            Address::Port(port) => {
                let listener = bind(*port);
                Box::new(move || {
                    let (socket, _) = listener.accept().ok()?;
                    socket.set_nodelay(true).ok();
                    Some(Box::new(socket))
                })
            }
            Address::Unix(path) => {
                std::fs::remove_file(path).ok();
                let listener = UnixListener::bind(path).unwrap();
                Box::new(move || Some(Box::new(listener.accept().ok()?.0)))
            }
        };
        let (stopping, open, serve) = (Arc::new(AtomicBool::new(false)), self.open.clone(), Arc::new(serve));
        let stop = stopping.clone();
        let thread = thread::spawn(move || {
            for socket in
                std::iter::repeat_with(accept).take_while(|_| !stopping.load(Ordering::SeqCst)).flatten()
            {
                let (key, open, serve) = (fastrand::u64(..), open.clone(), serve.clone());
                open.lock().unwrap().insert(key, socket.as_fd().try_clone_to_owned().unwrap());
                thread::spawn(move || {
                    serve(socket);
                    open.lock().unwrap().remove(&key).into_iter().for_each(disconnect);
                });
            }
        });
        *accepting = Some((stop, thread));
    }

    /// Refuses new connections, then cuts the open ones, as the death of a process does.
    pub fn stop(&self) {
        let mut accepting = self.accepting.lock().unwrap();
        if let Some((stop, thread)) = accepting.take() {
            stop.store(true, Ordering::SeqCst);
            match &self.address {
                Address::Port(port) => drop(TcpStream::connect(("127.0.0.1", *port))),
                Address::Unix(path) => drop(UnixStream::connect(path)),
            }
            thread.join().unwrap();
        }
        self.cut();
    }

    pub fn cut(&self) {
        self.open.lock().unwrap().drain().for_each(|(_, socket)| disconnect(socket));
    }

    pub fn open_connections(&self) -> usize {
        self.open.lock().unwrap().len()
    }
}

fn disconnect(socket: OwnedFd) {
    TcpStream::from(socket).shutdown(Shutdown::Both).ok();
}
