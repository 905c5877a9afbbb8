//! The latest output: what a new sattach is shown first, and what srun may not have read.

use std::collections::VecDeque;
use std::rc::Rc;

use slurmd_wire::stdio::{IoHeader, IoKind};

const REPLAYED_FRAMES: usize = 128;
/// Smaller batches are joined, so that each line does not cost an allocation.
const SMALL: usize = 4 << 10;
/// What is added to the output that is held.
const MOST_AFTER_HOLD: usize = 1 << 20;

/// Whole frames. Batches are shared, so keeping a large one copies nothing.
pub type Batch = Rc<Vec<u8>>;

#[derive(Default)]
pub struct History {
    /// Each with its number of frames.
    batches: VecDeque<(Batch, usize)>,
    frames: usize,
    bytes: usize,
    /// The last batch that was let go.
    spare: Vec<u8>,
    /// Output that later output must not displace, and how many bytes may still follow it.
    held: Option<(Vec<u8>, usize)>,
}

impl History {
    /// Keeps at least the last `untaken` bytes.
    pub fn push(&mut self, batch: &Batch, untaken: impl FnOnce() -> usize) {
        if let Some((held, room @ 1..)) = &mut self.held {
            held.extend_from_slice(batch);
            *room = room.saturating_sub(batch.len());
        }
        let count = frames(batch).count();
        (self.frames, self.bytes) = (self.frames + count, self.bytes + batch.len());
        let last = self.batches.back_mut().filter(|(last, _)| last.len() + batch.len() <= SMALL);
        match last.and_then(|(last, frames)| Some((Rc::get_mut(last)?, frames))) {
            Some((last, frames)) => {
                last.extend_from_slice(batch);
                return *frames += count;
            }
            None => self.batches.push_back((Rc::clone(batch), count)),
        }
        let untaken = if self.frames > REPLAYED_FRAMES { untaken() } else { return };
        while let Some((oldest, count)) = self.batches.front()
            && self.frames - count >= REPLAYED_FRAMES
            && self.bytes - oldest.len() >= untaken
        {
            (self.frames, self.bytes) = (self.frames - count, self.bytes - oldest.len());
            let unshared = self.batches.pop_front().and_then(|(batch, _)| Rc::into_inner(batch));
            self.spare = unshared.unwrap_or_default();
        }
    }

    /// What is kept now stays in [`output`](Self::output), with the start of what follows.
    pub fn hold(&mut self) {
        if self.held.is_none() {
            self.held = Some((Vec::from_iter(self.all_frames()).concat(), MOST_AFTER_HOLD));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.frames == 0
    }

    /// An old batch's memory if there is one, so that a flood does not keep moving the heap's end.
    pub fn empty_batch(&mut self, capacity: usize) -> Vec<u8> {
        let mut batch = std::mem::take(&mut self.spare);
        batch.clear();
        // The next ones may be kept for long, and must not each hold a flood's worth.
        if batch.capacity() > 2 * capacity {
            batch.shrink_to(capacity);
        }
        batch.reserve_exact(capacity);
        batch
    }

    fn all_frames(&self) -> impl Iterator<Item = &[u8]> {
        self.batches.iter().flat_map(|(batch, _)| frames(batch))
    }

    pub fn replay(&self) -> Vec<u8> {
        self.all_frames()
            .skip(self.frames.saturating_sub(REPLAYED_FRAMES))
            .collect::<Vec<_>>()
            .concat()
    }

    /// All that is kept, as the tasks wrote it.
    pub fn output(&self) -> impl Iterator<Item = &[u8]> {
        let held = self.held.iter().flat_map(|(held, _)| frames(held));
        let latest = self.all_frames().take_while(|_| self.held.is_none());
        held.chain(latest).map(|frame| &frame[IoHeader::SIZE..])
    }
}

pub fn frame(kind: IoKind, data: &[u8]) -> Vec<u8> {
    let length = u32::try_from(data.len()).unwrap_or_default();
    [&IoHeader { kind, length, ..Default::default() }.encode(), data].concat()
}

fn frames(mut batch: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let header = IoHeader::decode(*batch.first_chunk()?).ok()?;
        batch.split_off(..IoHeader::SIZE + header.length as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(numbers: std::ops::Range<u32>) -> Vec<u8> {
        numbers
            .flat_map(|number| frame(IoKind::Stdout, format!("{number:9}\n").as_bytes()))
            .collect()
    }

    fn after_many_lines(untaken: usize) -> History {
        let mut history = History::default();
        (0..10_000)
            .for_each(|batch| history.push(&numbered(batch * 7..batch * 7 + 7).into(), || untaken));
        history
    }

    #[test]
    fn exactly_the_last_frames_are_replayed_and_little_more_is_kept() {
        let history = after_many_lines(0);
        assert_eq!(history.replay(), numbered(70_000 - 128..70_000));
        assert!(history.bytes < 3 * SMALL && history.batches.len() <= 3);
    }

    #[test]
    fn a_flood_does_not_displace_what_is_held() {
        let mut history = History::default();
        for number in 0..100_000 {
            if number >= 100 {
                history.hold();
            }
            history.push(&numbered(number..number + 1).into(), || 0);
        }
        let numbers = history.output().map(|line| str::from_utf8(line).unwrap().trim().parse());
        assert!(numbers.eq((0..100 + MOST_AFTER_HOLD.div_ceil(numbered(0..1).len())).map(Ok)));
        assert_eq!(history.replay(), numbered(100_000 - 128..100_000));
    }

    #[test]
    fn what_srun_may_not_have_read_is_kept_without_a_gap() {
        let history = after_many_lines(100_000);
        let lines =
            Vec::from_iter(history.output().map(|line| str::from_utf8(line).unwrap().trim()));
        assert!((5000..5500).contains(&lines.len()));
        assert!(
            lines
                .iter()
                .rev()
                .zip((0..70_000).rev())
                .all(|(line, number)| line.parse() == Ok(number))
        );
    }
}
