//! Writes a connection: lapin's frames from its thread, and between them acks and publishes from ours.
//!
//! A way through lapin's thread would add two switches of thread to each round trip, and a copy of each body.
//! No alarm blocks a connection that acks, since none of those publishes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, WriteHalf};

use super::encoder::Frames;
use super::frame::FramePosition;
use crate::net::Stream;

const PIECES_PER_WRITE: usize = 16;

pub struct SocketWriter {
    outgoing: Mutex<Outgoing>,
    waiters: Arc<Waiters>,
    /// One of our tasks waits at a time.
    turn: tokio::sync::Mutex<()>,
}

struct Outgoing {
    /// `None` once lapin has let go of the connection.
    stream: Option<WriteHalf<Stream>>,
    lapin_is_at: FramePosition,
    /// It found the socket full, and goes before any more of ours.
    lapin_waits: bool,
    /// The rest of one insertion. It goes before lapin's next frame, even if its caller has left.
    inserted: VecDeque<Bytes>,
}

/// A socket remembers only one waker, so that one wakes both.
#[derive(Default)]
struct Waiters {
    lapin: AtomicWaker,
    inserter: AtomicWaker,
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.lapin.wake();
        self.inserter.wake();
    }
}

impl Outgoing {
    fn stream(&mut self) -> io::Result<Pin<&mut WriteHalf<Stream>>> {
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    /// Only between two of lapin's frames.
    fn poll_write_inserted(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.inserted.is_empty() {
            let stream = self.stream.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
            let slices: [_; PIECES_PER_WRITE] = std::array::from_fn(|place| {
                IoSlice::new(self.inserted.get(place).map_or(&[], |piece| piece))
            });
            let slices = slices.get(..self.inserted.len()).unwrap_or(&slices);
            let mut written = match ready!(Pin::new(stream).poll_write_vectored(cx, slices))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => written,
            };
            while let Some(piece) = self.inserted.front_mut().filter(|_| written > 0) {
                let part = written.min(piece.len());
                piece.advance(part);
                written -= part;
                if piece.is_empty() {
                    self.inserted.pop_front();
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_finish_insertion(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?;
        if !self.inserted.is_empty() && !self.lapin_is_at.is_between_frames() {
            return Poll::Pending;
        }
        self.poll_write_inserted(cx)
    }

    fn poll_write_lapins(&mut self, cx: &mut Context<'_>, mut bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.lapin_is_at.is_between_frames() {
            ready!(self.poll_write_inserted(cx))?;
        } else if !self.inserted.is_empty() {
            bytes = bytes.get(..self.lapin_is_at.known_rest()).unwrap_or(bytes);
        }
        let written = ready!(self.stream()?.poll_write(cx, bytes))?;
        self.lapin_is_at.advance(bytes.get(..written).unwrap_or(bytes));
        Poll::Ready(Ok(written))
    }
}

impl SocketWriter {
    pub(super) fn new(stream: WriteHalf<Stream>) -> (Arc<Self>, LapinWriter) {
        let outgoing = Outgoing {
            stream: Some(stream),
            lapin_is_at: FramePosition::start(),
            lapin_waits: false,
            inserted: VecDeque::new(),
        };
        let this = Arc::new(Self { outgoing: outgoing.into(), waiters: Arc::default(), turn: ().into() });
        (this.clone(), LapinWriter(this))
    }

    /// Writes whole frames of one channel, unless it is no longer open. After `false` they may not have arrived.
    ///
    /// lapin marks a channel as closing before it writes the close, which takes the same lock as the question
    /// here. So the frames never follow a close, nor reach a later channel of the same number.
    pub async fn insert(&self, frames: Frames, is_open: impl Fn() -> bool) -> bool {
        let (_turn, mut unqueued) = (self.turn.lock().await, Some(frames));
        let written = poll_fn(|cx| {
            self.poll(&self.waiters.inserter, cx, |outgoing, cx| {
                ready!(outgoing.poll_finish_insertion(cx))?;
                if unqueued.is_some() && outgoing.lapin_waits {
                    return Poll::Pending;
                }
                if let Some(frames) = unqueued.take() {
                    if !is_open() {
                        return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
                    }
                    outgoing.inserted.extend(frames.into_pieces());
                    ready!(outgoing.poll_finish_insertion(cx))?;
                }
                outgoing.stream()?.poll_flush(cx)
            })
        });
        written.await.is_ok()
    }

    fn poll<T>(
        &self,
        waiter: &AtomicWaker,
        cx: &Context<'_>,
        step: impl FnOnce(&mut Outgoing, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        waiter.register(cx.waker());
        let both = Waker::from(self.waiters.clone());
        step(&mut self.outgoing.lock(), &mut Context::from_waker(&both))
    }
}

/// The side that lapin writes to.
pub(super) struct LapinWriter(Arc<SocketWriter>);

impl AsyncWrite for LapinWriter {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let waiters = &self.0.waiters;
        self.0.poll(&waiters.lapin, cx, |outgoing, cx| {
            let is_awaited = outgoing.lapin_waits || !outgoing.inserted.is_empty();
            let written = outgoing.poll_write_lapins(cx, bytes);
            outgoing.lapin_waits = written.is_pending();
            if is_awaited && written.is_ready() {
                waiters.inserter.wake();
            }
            written
        })
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll(&self.0.waiters.lapin, cx, |outgoing, cx| outgoing.stream()?.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll(&self.0.waiters.lapin, cx, |outgoing, cx| outgoing.stream()?.poll_shutdown(cx))
    }
}

impl Drop for LapinWriter {
    fn drop(&mut self) {
        let mut outgoing = self.0.outgoing.lock();
        (outgoing.stream, outgoing.inserted) = (None, VecDeque::new());
        self.0.waiters.inserter.wake();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

    use super::super::frame::PROTOCOL_HEADER_BYTES;
    use super::*;
    use crate::message::arbitrary::seeded;

    /// With the broker's end, of a socket that takes `capacity` bytes at a time.
    fn connection(capacity: usize) -> (Arc<SocketWriter>, LapinWriter, DuplexStream) {
        let (ours, brokers) = tokio::io::duplex(capacity);
        let (writer, lapin) = SocketWriter::new(tokio::io::split(Box::new(ours) as Stream).1);
        (writer, lapin, brokers)
    }

    fn ack_frames(channel: u16, tags: impl Iterator<Item = u64>) -> Frames {
        let mut frames = Frames::on(channel);
        tags.for_each(|tag| frames.ack(tag, false));
        frames
    }

    fn acks(channel: u16, tags: impl Iterator<Item = u64>) -> Vec<u8> {
        ack_frames(channel, tags).into_pieces().flatten().collect()
    }

    async fn interleave(capacity: usize, piece: usize) -> Vec<u8> {
        let (writer, mut lapin, mut broker) = connection(capacity);
        let lapins = tokio::spawn(async move {
            for piece in [vec![0; PROTOCOL_HEADER_BYTES], acks(1, 0..20)].concat().chunks(piece) {
                lapin.write_all(piece).await.unwrap();
                tokio::task::yield_now().await;
            }
            lapin
        });
        tokio::spawn(async move {
            for tag in 0..20 {
                assert!(writer.insert(ack_frames(2, tag..tag + 1), || true).await);
            }
            drop(lapins.await);
        });
        let mut written = Vec::new();
        broker.read_to_end(&mut written).await.unwrap();
        written.split_off(PROTOCOL_HEADER_BYTES)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn frames_stay_whole_and_in_order_however_the_writes_are_cut(capacity in 1..60usize, piece in 1..60usize) {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let written = runtime.block_on(interleave(capacity, piece));
            for channel in [1, 2] {
                let frames = written.chunks(acks(1, 0..1).len()).filter(|frame| frame[2] == channel);
                prop_assert_eq!(Vec::from_iter(frames.flatten().copied()), acks(channel.into(), 0..20));
            }
        }
    }

    #[tokio::test]
    async fn nothing_is_written_for_a_closed_channel_or_behind_a_frame_that_never_ends() {
        let (writer, mut lapin, mut broker) = connection(100);
        let ack = acks(2, 0..1);
        lapin.write_all(&[0; PROTOCOL_HEADER_BYTES]).await.unwrap();
        assert!(!writer.insert(ack_frames(2, 0..1), || false).await);

        lapin.write_all(&ack[..10]).await.unwrap();
        let mut waiting = Box::pin(writer.insert(ack_frames(2, 0..1), || true));
        assert_eq!((&mut waiting).now_or_never(), None);
        drop(lapin);
        assert!(!waiting.await);
        assert_eq!(broker.read_to_end(&mut Vec::new()).await.unwrap(), PROTOCOL_HEADER_BYTES + 10);
    }

    #[tokio::test]
    async fn an_abandoned_insertion_is_finished_and_none_piles_up_behind_it_or_starves_lapin() {
        let (writer, mut lapin, mut broker) = connection(30);
        lapin.write_all(&[0; PROTOCOL_HEADER_BYTES]).await.unwrap();
        for channel in [2, 3] {
            assert_eq!(writer.insert(ack_frames(channel, 0..5), || true).now_or_never(), None);
        }
        let lapins = acks(1, 0..1);
        assert!(lapin.write_all(&lapins).now_or_never().is_none());

        let expected = [vec![0; PROTOCOL_HEADER_BYTES], acks(2, 0..5), acks(1, 0..1), acks(4, 0..5)].concat();
        let mut written = vec![0; expected.len()];
        let ours = tokio::spawn(async move { writer.insert(ack_frames(4, 0..5), || true).await });
        let late = async {
            for _ in 0..50 {
                tokio::task::yield_now().await;
            }
            lapin.write_all(&lapins).await
        };
        tokio::try_join!(late, broker.read_exact(&mut written)).unwrap();
        assert!(ours.await.unwrap());
        assert_eq!(written, expected);
    }
}
