//! A queue's subscription and its channels, as a source of events.

use std::task::{self, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Event;
use crate::broker::{ChannelWatch, Error, Subscription};
use crate::message::{ChannelId, Lane};
use crate::queue::Subscribed;
use crate::relay::context::Context;
use crate::relay::monitor::unless_disconnected;

#[derive(Default)]
pub(super) struct Consumers<'a> {
    starting: Option<BoxFuture<'a, Result<Subscription, Subscribed>>>,
    subscription: Option<Subscription>,
    failure_reported: bool,
    /// Those that have delivered a message. They can outlive their subscription.
    channels: Vec<(ChannelId, ChannelWatch)>,
}

impl<'a> Consumers<'a> {
    pub fn start(&mut self, context: &'a Context, prefetch: usize, redeclare: bool) {
        if redeclare {
            context.topology.invalidate_all();
        }
        self.starting = Some(subscribe(context, prefetch).boxed());
    }

    pub fn set_prefetch(&self, lane: Lane, prefetch: usize) {
        self.subscription.iter().for_each(|subscription| subscription.set_prefetch(lane, prefetch));
    }

    pub fn cancel(&mut self) {
        self.subscription.iter_mut().for_each(Subscription::cancel);
    }

    pub fn take_lost_channel(&mut self) -> Option<ChannelId> {
        self.channels.extract_if(.., |(_, channel)| channel.is_lost()).next().map(|(id, _)| id)
    }

    pub fn poll_event(&mut self, cx: &mut task::Context<'_>) -> Poll<Event> {
        if let Some(starting) = &mut self.starting {
            let result = ready!(starting.poll_unpin(cx));
            (self.starting, self.failure_reported) = (None, false);
            return Poll::Ready(Event::Subscribed(result.map_or_else(
                |not_open| not_open,
                |subscription| {
                    self.subscription = Some(subscription);
                    Subscribed::Open
                },
            )));
        }
        let Some(subscription) = &mut self.subscription else { return Poll::Pending };
        let next = subscription.poll_next(cx);
        if let Poll::Ready(Some(delivery)) = next {
            if !self.channels.iter().any(|(id, _)| *id == delivery.channel) {
                self.channels.push((delivery.channel, delivery.handle.watch_channel()));
            }
            return Poll::Ready(Event::Delivered(delivery));
        }
        if let Some(problem) = subscription.problem().filter(|_| !self.failure_reported) {
            self.failure_reported = true;
            return Poll::Ready(Event::SubscriptionFailing(problem.to_owned()));
        }
        ready!(next);
        self.subscription = None;
        Poll::Ready(Event::Unsubscribed)
    }
}

async fn subscribe(context: &Context, prefetch: usize) -> Result<Subscription, Subscribed> {
    let Context { topology, queue, .. } = context;
    let is_exclusive = queue.order().is_some();
    let failed = |error| match error {
        Error::Locked(_) if is_exclusive => Subscribed::Standby,
        error => Subscribed::Failed(unless_disconnected(&error)),
    };
    // Until the last consumer is gone, its messages are not back in their order. Asking this also
    // spares the broker's log an error for each try at the lock.
    if is_exclusive && topology.count(queue.name()).await.map_err(failed)?.is_some_and(|it| it.consumers > 0)
    {
        return Err(Subscribed::Standby);
    }
    topology.prepare().await.map_err(failed)?;
    if topology.is_paused().await.map_err(failed)? {
        return Err(Subscribed::Paused);
    }
    Subscription::open(topology, prefetch, &context.shared.bodies).await.map_err(failed)
}
