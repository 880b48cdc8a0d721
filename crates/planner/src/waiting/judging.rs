//! Where the users' caps and past use bear on the line. The planner does the judging; this keeps the result.

use super::{GroupId, Waiting};
use crate::Reason;
use crate::users::Standing;

impl Waiting {
    /// Gives a group its standing. While its author's cap is `reached`, it has no ticket.
    pub fn judge(&mut self, id: GroupId, standing: Standing, reached: Option<Reason>) {
        let group = &mut self.groups[id];
        let Some(queue) = group.route.queue.map(|queue| &mut self.queues[queue]) else { return };
        (group.standing, group.is_capped) = (standing, reached.is_some());
        match reached {
            Some(reason) => {
                queue.capped.insert(id);
                self.set_reason(id, reason);
            }
            // It keeps its reason until it is tried, so a cap that one job frees and the next fills is news to nobody.
            None => drop(queue.capped.remove(&id)),
        }
        self.refresh(id);
    }

    /// Lists a newly routed group under its holders, if its queue tells users apart.
    pub(super) fn list_by_holder(&mut self, id: GroupId) {
        let group = &mut self.groups[id];
        (group.standing, group.is_capped) = Default::default();
        let Some(queue) = group.route.queue.map(|queue| &mut self.queues[queue]) else { return };
        if queue.tells_users_apart {
            group.key.holders().into_iter().for_each(|it| _ = queue.by_holder.entry(it).or_default().insert(id));
            self.unjudged.insert(id);
        }
    }

    pub(super) fn unlist_by_holder(&mut self, id: GroupId) {
        let group = &self.groups[id];
        let Some(queue) = group.route.queue.map(|queue| &mut self.queues[queue]).filter(|it| it.tells_users_apart)
        else {
            return;
        };
        for holder in group.key.holders() {
            if queue.by_holder.get_mut(&holder).is_some_and(|groups| groups.remove(&id) && groups.is_empty()) {
                queue.by_holder.remove(&holder);
            }
        }
        queue.capped.remove(&id);
    }
}
