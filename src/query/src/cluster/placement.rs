//! Which worker reads which segment: rendezvous hashing with bounded loads.
//!
//! Each segment ranks the workers by a hash, and goes to the first that has room for it. So most
//! segments always go to one worker, which has them cached, and a worker that joins or leaves moves
//! little more than its own share. Nothing is remembered, so front ends that see the same workers
//! agree.

use std::cmp::Reverse;
use std::net::SocketAddr;

use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A worker has room for this much of the mean number of rows.
const MAX_LOAD: f64 = 1.1;

/// For each segment, given by its id and its rows, the index of its worker. There must be one.
pub(super) fn place(segments: &[(u128, u64)], workers: &[SocketAddr]) -> Vec<usize> {
    let seeds = workers.iter().map(|address| xxh3_64(address.to_string().as_bytes())).collect_vec();
    let total: u64 = segments.iter().map(|(_, rows)| rows).sum();
    let room = (total as f64 / workers.len() as f64 * MAX_LOAD) as u64;
    let (mut loads, mut owners) = (vec![0; workers.len()], vec![0; segments.len()]);
    // The largest go first, so that small ones fill the gaps and new ones displace nothing.
    for (at, &(id, rows)) in segments.iter().enumerate().sorted_by_key(|(_, own)| Reverse(own.1)) {
        let preference = |worker: &usize| {
            let excess = (loads[*worker] + rows).saturating_sub(room);
            (excess, xxh3_64_with_seed(&id.to_le_bytes(), seeds[*worker]))
        };
        owners[at] = (0..workers.len()).min_by_key(preference).unwrap_or(0);
        loads[owners[at]] += rows;
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workers(count: u16) -> Vec<SocketAddr> {
        (0..count).map(|at| SocketAddr::from(([10, 0, 0, 1], 5533 + at))).collect()
    }

    fn segments(ids: std::ops::Range<u128>) -> Vec<(u128, u64)> {
        ids.map(|id| (id, 1000)).collect()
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
        let placed = |first| place(&segments(first..first + 60), &workers(3));
        let moved: usize = (0..100).map(|day| moved(&placed(day)[1..], &placed(day + 1))).sum();
        assert!(moved < 100, "{moved} segments moved in 100 days");
    }
}
