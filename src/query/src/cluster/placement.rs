//! Which worker reads which segment: rendezvous hashing with bounded loads.
//!
//! A new segment ranks the workers by a hash, and goes to the first that has room for it. So front
//! ends mostly agree, and a worker that joins or leaves moves little more than its own share. Who has
//! room depends on the query, so a front end remembers where each segment went. It sends it there again,
//! where it is cached, unless that is far from even.

use std::cmp::Reverse;
use std::net::SocketAddr;

use hashbrown::HashMap;
use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A worker has room for this much of the mean number of rows.
const MAX_LOAD: f64 = 1.1;

/// It keeps its segments up to this much of the mean, or up to so many rows above it.
const MAX_KEPT_LOAD: f64 = 1.25;
const MAX_KEPT_EXCESS_ROWS: f64 = 250_000.0;

/// Past this many segments, all are forgotten. Most then go where they went before.
const MAX_REMEMBERED: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Placement {
    workers: Vec<SocketAddr>,
    /// For each segment's id, an index into `workers`.
    owners: HashMap<u128, usize>,
}

impl Placement {
    /// For each segment, given by its id and its rows, the index of its worker. There must be one.
    pub(super) fn place(&mut self, segments: &[(u128, u64)], workers: &[SocketAddr]) -> Vec<usize> {
        if self.workers != workers || self.owners.len() > MAX_REMEMBERED {
            *self = Self { workers: workers.into(), owners: HashMap::new() };
        }
        let mean =
            segments.iter().map(|(_, rows)| *rows as f64).sum::<f64>() / workers.len() as f64;
        let room = (mean * MAX_LOAD) as u64;
        let kept = (mean * MAX_KEPT_LOAD).max(mean + MAX_KEPT_EXCESS_ROWS) as u64;
        let mut loads = vec![0; workers.len()];

        // The largest go first, so that small ones fill the gaps.
        let mut unplaced = segments.iter().sorted_by_key(|(_, rows)| Reverse(*rows)).collect_vec();
        unplaced.retain(|(id, rows)| {
            let stays_on = self.owners.get(id).filter(|&&owner| loads[owner] + rows <= kept);
            stays_on.inspect(|&&owner| loads[owner] += rows).is_none()
        });
        // New segments fill the gaps before any is moved.
        unplaced.sort_by_key(|(id, _)| self.owners.contains_key(id));
        let seeds = workers.iter().map(|own| xxh3_64(own.to_string().as_bytes())).collect_vec();
        for &(id, rows) in unplaced {
            let before = self.owners.get(&id);
            let preference = |worker: &usize| {
                let rank = xxh3_64_with_seed(&id.to_le_bytes(), seeds[*worker]);
                ((loads[*worker] + rows).saturating_sub(room), before != Some(worker), rank)
            };
            let owner = (0..workers.len()).min_by_key(preference).unwrap_or(0);
            self.owners.insert(id, owner);
            loads[owner] += rows;
        }
        segments.iter().map(|(id, _)| self.owners[id]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(segments: &[(u128, u64)], workers: &[SocketAddr]) -> Vec<usize> {
        Placement::default().place(segments, workers)
    }

    fn workers(count: u16) -> Vec<SocketAddr> {
        (0..count).map(|at| SocketAddr::from(([10, 0, 0, 1], 5533 + at))).collect()
    }

    fn segments(ids: std::ops::Range<u128>) -> Vec<(u128, u64)> {
        ids.map(|id| (id, 1_000_000)).collect()
    }

    fn moved(before: &[usize], after: &[usize]) -> usize {
        before.iter().zip(after).filter(|(before, after)| before != after).count()
    }

    #[test]
    fn no_worker_has_over_a_tenth_or_one_segment_more_than_its_share() {
        for (count, workers) in
            [1, 5, 6, 60, 1000].into_iter().cartesian_product([1, 3, 100].map(workers))
        {
            let counts = place(&segments(0..count), &workers).into_iter().counts();
            let share = count as f64 / workers.len() as f64;
            let most = *counts.values().max().unwrap() as f64;
            assert!(most <= (share * MAX_LOAD).max(share.ceil()), "{most} of {count}");
        }
    }

    #[test]
    fn a_new_worker_moves_about_its_share() {
        let all = segments(0..1000);
        let moved = moved(&place(&all, &workers(9)), &place(&all, &workers(10)));
        assert!((80..150).contains(&moved), "{moved}");
    }

    #[test]
    fn a_range_that_slides_keeps_its_segments_in_place() {
        let mut placement = Placement::default();
        let placed =
            (0..100).map(|first| placement.place(&segments(first..first + 7), &workers(3)));
        let moved: usize = placed.tuple_windows().map(|(old, new)| moved(&old[1..], &new)).sum();
        assert_eq!(moved, 0);
    }

    #[test]
    fn segments_that_were_placed_one_by_one_are_evened_out_and_then_stay() {
        let (mut placement, all) = (Placement::default(), segments(0..12));
        all.iter().for_each(|&one| drop(placement.place(&[one], &workers(3))));
        let together = placement.place(&all, &workers(3));
        assert!(together.iter().counts().values().all(|&count| count <= 5));
        assert_eq!(placement.place(&all, &workers(3)), together);
    }
}
