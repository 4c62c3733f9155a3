//! Asks for moves that even out the servers' tablets, bytes and load.

use std::collections::BTreeMap;
use std::time::Duration;

use tabella_lockservice::catalog::{Edit, MoveRecord, View};
use tabella_proto::{Id, Result};
use tokio::time::sleep;

use crate::Master;
use crate::assign::TABLETS_PER_EDIT;

const PERIOD: Duration = Duration::from_secs(1);
/// Servers may differ by this share of the mean, which keeps tablets from going back and forth.
const TOLERANCE: f64 = 0.15;
/// Smaller totals count for less: a few kilobytes, or a few rows a second, are worth no move.
const NOTABLE_BYTES: f64 = 8e6;
const NOTABLE_ROWS_PER_SECOND: f64 = 500.0;

/// Each server's tablets, with their weights.
type Placement = BTreeMap<u64, Vec<(Id, f64)>>;

impl Master {
    pub(crate) async fn keep_balance(&self) {
        loop {
            sleep(PERIOD).await;
            let seen = self.catalog.view().revision;
            match self.balance().await {
                Ok(()) => self.catalog.reach(seen + 1).await,
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    async fn balance(&self) -> Result<()> {
        let edit = next_edit(&self.catalog.view());
        match edit {
            Some(edit) => self.commit(edit).await,
            None => Ok(()),
        }
    }
}

fn next_edit(view: &View) -> Option<Edit> {
    let takes_tablets = |server: u64| view.servers.get(&server).is_some_and(|it| !it.draining);
    let is_void = |wish: &MoveRecord| {
        !takes_tablets(wish.to)
            || view.tablets.get(&wish.tablet).is_none_or(|it| it.owner == wish.to)
    };
    let void: Vec<_> =
        view.moves.values().filter(|it| is_void(it)).take(TABLETS_PER_EDIT).collect();
    if !void.is_empty() {
        return Some(void.into_iter().fold(Edit::default(), |edit, wish| {
            edit.if_unchanged(wish).delete::<MoveRecord>(&wish.tablet)
        }));
    }
    if view.servers.len() < 2 || view.moves.len() >= TABLETS_PER_EDIT {
        return None;
    }
    // A tablet that is opening or moving already must settle first.
    let is_settled = |id: Id| {
        !view.moves.contains_key(&id)
            && view.tablets.get(&id).is_some_and(|it| it.log == Some(it.owner))
    };
    let moves = plan(weigh(view), is_settled);
    (!moves.is_empty()).then(|| moves.iter().fold(Edit::default(), Edit::put))
}

/// A tablet weighs its share of all tablets, plus its share of all bytes, plus its share of all
/// load. It counts where it is headed.
fn weigh(view: &View) -> Placement {
    let loads = view.servers.values().flat_map(|server| &server.loads);
    let loads: BTreeMap<Id, u64> = loads.map(|load| (load.tablet, load.rows_per_second)).collect();
    let all_load = (loads.values().sum::<u64>() as f64).max(NOTABLE_ROWS_PER_SECOND);
    let all_bytes =
        (view.tablets.values().map(|it| it.bytes()).sum::<u64>() as f64).max(NOTABLE_BYTES);
    let servers = view.servers.iter().filter(|(_, server)| !server.draining);
    let mut placement: Placement = servers.map(|(id, _)| (*id, Vec::new())).collect();
    for tablet in view.tablets.values() {
        let weight = 1.0 / view.tablets.len() as f64
            + tablet.bytes() as f64 / all_bytes
            + loads.get(&tablet.id).map_or(0.0, |load| *load as f64 / all_load);
        let server = view.moves.get(&tablet.id).map_or(tablet.owner, |wish| wish.to);
        placement.entry(server).and_modify(|tablets| tablets.push((tablet.id, weight)));
    }
    placement
}

/// Moves tablets from the heaviest servers to the lightest while that clearly narrows the gap.
fn plan(placement: Placement, is_movable: impl Fn(Id) -> bool) -> Vec<MoveRecord> {
    let mut servers: Vec<_> = (placement.into_iter())
        .map(|(id, tablets)| (tablets.iter().map(|(_, weight)| weight).sum::<f64>(), id, tablets))
        .collect();
    let mean = servers.iter().map(|(weight, ..)| weight).sum::<f64>() / servers.len() as f64;
    let mut moves = Vec::new();
    while moves.len() < TABLETS_PER_EDIT {
        servers.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(light, to, _), .., (heavy, _, tablets)] = &mut servers[..] else { break };
        let gap = *heavy - *light;
        if gap <= TOLERANCE * mean {
            break;
        }
        let miss = |weight: f64| (weight - gap / 2.0).abs();
        let best = (tablets.iter().enumerate())
            .filter(|(_, (id, weight))| *weight < gap * 0.7 && is_movable(*id))
            .min_by(|(_, a), (_, b)| miss(a.1).total_cmp(&miss(b.1)));
        let Some((index, &(tablet, weight))) = best else {
            servers.pop();
            continue;
        };
        tablets.swap_remove(index);
        (*heavy, *light) = (*heavy - weight, *light + weight);
        moves.push(MoveRecord { tablet, to: *to });
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(weights: &[&[f64]]) -> Vec<(u64, u64)> {
        let tablets = |(server, weights): (u64, &&[f64])| {
            let id = |counter| Id { incarnation: server, counter };
            (server, (0..).map(id).zip(weights.iter().copied()).collect())
        };
        let moves = plan((0..).zip(weights).map(tablets).collect(), |_| true);
        moves.iter().map(|wish| (wish.tablet.incarnation, wish.to)).collect()
    }

    #[test]
    fn a_new_server_gets_its_share() {
        assert_eq!(moved(&[&[1.0; 3], &[1.0; 3], &[]]), [(1, 2), (0, 2)]);
    }

    #[test]
    fn a_hot_tablet_stays_and_its_neighbours_leave() {
        assert_eq!(moved(&[&[10.0, 1.0, 1.0], &[1.0]]), [(0, 1), (0, 1)]);
    }

    #[test]
    fn nothing_moves_that_would_have_to_move_back() {
        assert_eq!(moved(&[&[1.0, 1.0], &[1.0]]), []);
        assert_eq!(moved(&[&[1.0], &[]]), []);
        assert_eq!(moved(&[&[1.0; 21], &[1.0; 19]]), []);
    }
}
