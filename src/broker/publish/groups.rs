//! Work that is ready at the same moment is done in one go, as in a database's group commit.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// How many messages share a channel at most. The broker confirms them together, for much less work.
const MAX_GROUP: usize = 64;

/// An item, and where its result goes.
pub(super) type Member<T, R> = (T, oneshot::Sender<R>);

/// `None` once it is closed.
type SharedList<T> = Arc<Mutex<Option<Vec<T>>>>;

/// Others can join until this is closed.
pub(super) struct Members<T, R> {
    list: SharedList<Member<T, R>>,
    /// Cancelled once the key's previous group has ended, or this one is full.
    is_ready: CancellationToken,
}

impl<T, R> Members<T, R> {
    /// Lets the group grow while the one ahead of it is at work, but no longer than `limit`.
    pub async fn wait_for_group_ahead(&self, limit: Duration) {
        tokio::time::timeout(limit, self.is_ready.cancelled()).await.ok();
    }

    /// Each that joins polls the work, so one yield would end with the first of them.
    pub async fn wait_for_ready_members(&self) {
        let (count, mut seen) = (|| self.list.lock().as_ref().map_or(0, Vec::len), 0);
        while seen < count() {
            seen = count();
            tokio::task::yield_now().await;
        }
    }

    /// Those that still wait for their result.
    pub fn close(self) -> Vec<Member<T, R>> {
        let mut members = self.list.lock().take().unwrap_or_default();
        members.retain(|(_, result)| !result.is_closed());
        members
    }
}

impl<T, R> Drop for Members<T, R> {
    fn drop(&mut self) {
        *self.list.lock() = None;
    }
}

struct Group<T, R> {
    members: SharedList<Member<T, R>>,
    /// Any member drives it, so it goes on while one still waits, and no longer.
    work: WeakShared<BoxFuture<'static, ()>>,
    is_ready: CancellationToken,
    has_ended: CancellationToken,
}

impl<T, R> Group<T, R> {
    fn start<F>(
        ahead: Option<&Self>,
        work: impl FnOnce(Members<T, R>) -> F,
    ) -> Option<(Self, Shared<BoxFuture<'static, ()>>)>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let is_ready = ahead.map(|ahead| ahead.has_ended.child_token()).unwrap_or_default();
        if ahead.is_none() {
            is_ready.cancel();
        }
        let (members, has_ended) = (Arc::new(Mutex::new(Some(Vec::new()))), CancellationToken::new());
        let ends = has_ended.clone().drop_guard();
        let work = work(Members { list: members.clone(), is_ready: is_ready.clone() });
        let work = work.map(move |()| drop(ends)).boxed().shared();
        Some((Self { members, work: work.downgrade()?, is_ready, has_ended }, work))
    }
}

pub(super) struct Groups<K, T, R> {
    max_size: usize,
    latest: Mutex<HashMap<K, Group<T, R>>>,
}

impl<K: Clone + Eq + Hash, T, R> Default for Groups<K, T, R> {
    fn default() -> Self {
        Self::new(MAX_GROUP)
    }
}

impl<K: Clone + Eq + Hash, T, R> Groups<K, T, R> {
    fn new(max_size: usize) -> Self {
        Self { max_size, latest: Mutex::default() }
    }

    /// Joins the open group of `key`, or else starts one that does `work`. `None` if that gave no result.
    pub async fn join<F>(&self, key: K, item: T, work: impl FnOnce(Members<T, R>) -> F) -> Option<R>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, mut result) = oneshot::channel();
        let work = {
            let mut latest = self.latest.lock();
            let open = latest.get(&key).and_then(|group| {
                let work = group.work.upgrade()?;
                let has_room = group.members.lock().as_ref().is_some_and(|all| all.len() < self.max_size);
                has_room.then_some(work)
            });
            let work = match open {
                Some(work) => work,
                None => {
                    let (group, work) = Group::start(latest.get(&key), work)?;
                    if latest.len() == latest.capacity() {
                        latest.retain(|_, group| !group.has_ended.is_cancelled());
                    }
                    latest.insert(key.clone(), group);
                    work
                }
            };
            let Group { members, is_ready, .. } = latest.get(&key)?;
            let mut members = members.lock();
            members.as_mut()?.push((item, sender));
            if members.as_ref()?.len() == self.max_size {
                is_ready.cancel();
            }
            work
        };
        work.await;
        result.try_recv().ok()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::{join_all, pending, poll_immediate};
    use tokio::task::yield_now;

    use super::*;

    /// Tells each member who was in its group.
    async fn introduce(members: Members<u8, Vec<u8>>) {
        members.wait_for_ready_members().await;
        let members = members.close();
        yield_now().await;
        let all: Vec<_> = members.iter().map(|(item, _)| *item).collect();
        members.into_iter().for_each(|(_, result)| drop(result.send(all.clone())));
    }

    #[tokio::test]
    async fn those_with_one_key_go_together_up_to_the_size() {
        let groups = Groups::new(2);
        let joined =
            [('a', 1), ('b', 2), ('a', 3), ('a', 4)].map(|(key, item)| groups.join(key, item, introduce));
        assert_eq!(join_all(joined).await, [vec![1, 3], vec![2], vec![1, 3], vec![4]].map(Some));
    }

    #[tokio::test]
    async fn all_that_are_ready_join_one_group() {
        let groups = Groups::new(20);
        let joined = join_all((0..10).map(|item| groups.join((), item, introduce))).await;
        assert_eq!(joined, vec![Some(Vec::from_iter(0..10)); 10]);
    }

    #[tokio::test]
    async fn the_keys_of_ended_groups_do_not_pile_up() {
        let groups = Groups::new(9);
        for key in 0..1000 {
            assert_eq!(groups.join(key, 1, introduce).await, Some(vec![1]));
        }
        assert!(groups.latest.lock().len() < 10);
    }

    #[tokio::test]
    async fn a_closed_group_takes_nobody() {
        let groups = Groups::new(9);
        let mut first = Box::pin(groups.join((), 1, introduce));
        for _ in 0..2 {
            assert_eq!(poll_immediate(&mut first).await, None);
        }
        assert_eq!(groups.join((), 2, introduce).await, Some(vec![2]));
        assert_eq!(first.await, Some(vec![1]));
    }

    #[tokio::test]
    async fn a_group_grows_until_the_one_ahead_ends_or_it_is_full_or_its_limit_passes() {
        let never = async |members: Members<u8, Vec<u8>>| drop((members.close(), pending::<()>().await));
        let patient = |limit| {
            async move |members: Members<u8, Vec<u8>>| {
                members.wait_for_group_ahead(limit).await;
                introduce(members).await
            }
        };
        for (max_size, ahead_ends) in [(9, true), (2, false)] {
            let groups = Groups::new(max_size);
            let mut ahead = Some(Box::pin(groups.join((), 1, never)));
            let mut behind = Box::pin(groups.join((), 2, patient(Duration::MAX)));
            for _ in 0..10 {
                assert_eq!(poll_immediate(ahead.as_mut().unwrap()).await, None);
                assert_eq!(poll_immediate(&mut behind).await, None);
            }
            ahead.take_if(|_| ahead_ends);
            assert_eq!(groups.join((), 3, introduce).await, Some(vec![2, 3]));
        }

        let groups = Groups::new(9);
        let mut ahead = Box::pin(groups.join((), 1, never));
        assert_eq!(poll_immediate(&mut ahead).await, None);
        assert_eq!(groups.join((), 2, patient(Duration::from_millis(1))).await, Some(vec![2]));
    }

    #[tokio::test]
    async fn a_group_goes_on_without_the_member_that_started_it_and_ends_with_its_last() {
        let (groups, item) = (Groups::new(9), Arc::new(()));
        let [mut first, mut second] = [1, 2].map(|item| Box::pin(groups.join((), item, introduce)));
        let gate = Groups::<(), Arc<()>, ()>::new(9);
        let never = async |members| drop((members, pending::<()>().await));
        assert_eq!(gate.join((), item.clone(), never).now_or_never(), None);
        assert_eq!(Arc::strong_count(&item), 1);

        assert_eq!(poll_immediate(&mut first).await, None);
        assert_eq!(poll_immediate(&mut second).await, None);
        drop(first);
        assert!(second.await.is_some_and(|group| group.contains(&2)));
    }
}
