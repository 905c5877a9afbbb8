//! Checks a block of a broadcast file, and decompresses it.

use std::borrow::Cow;

use slurmd_wire::{BroadcastFlags, FileBlock, Frame};

/// No LZ4 block grows by more.
const GREATEST_RATIO: usize = 255;

/// The bytes that follow the `written` ones.
pub fn plain_data(block: &FileBlock, written: u64) -> Result<Cow<'_, [u8]>, String> {
    let stated = block.plain_length as usize;
    let data = match block.compression {
        FileBlock::LZ4 if !block.data.is_empty() => {
            let most = block.data.len().saturating_mul(GREATEST_RATIO);
            if stated > most.min(Frame::MAX_LENGTH as usize) {
                return Err("the block claims an impossible length".into());
            }
            let data = lz4_flex::block::decompress(&block.data, stated);
            Cow::Owned(data.map_err(|cause| format!("the block is damaged: {cause}"))?)
        }
        FileBlock::LZ4 | FileBlock::UNCOMPRESSED => Cow::Borrowed(block.data.as_slice()),
        other => return Err(format!("compression {other} is unknown")),
    };
    let end = written + data.len() as u64;
    let last = block.flags.contains(BroadcastFlags::LAST_BLOCK);
    if data.len() != stated {
        Err(format!("the block has {} bytes, and claims {stated}", data.len()))
    } else if block.offset != written || end > block.file_size || (last && end < block.file_size) {
        Err(format!("the block does not fit after byte {written} of {}", block.file_size))
    } else {
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = &[b'a'; 1000];

    fn outcome(change: impl FnOnce(&mut FileBlock)) -> Result<Vec<u8>, String> {
        let mut block = FileBlock {
            compression: FileBlock::LZ4,
            flags: BroadcastFlags::LAST_BLOCK,
            plain_length: 1000,
            offset: 7,
            file_size: 1007,
            data: lz4_flex::block::compress(TEXT),
            ..Default::default()
        };
        change(&mut block);
        plain_data(&block, 7).map(Vec::from)
    }

    #[test]
    fn only_a_block_that_is_what_it_claims_is_written() {
        assert_eq!(outcome(|_| {}).as_deref(), Ok(TEXT));
        let refused = |change: fn(&mut FileBlock), cause| {
            assert!(outcome(change).is_err_and(|said| said.contains(cause)), "{cause}");
        };
        refused(|block| block.plain_length = u32::MAX, "impossible");
        refused(|block| block.plain_length = 999, "damaged");
        refused(|block| block.plain_length = 1001, "claims 1001");
        refused(|block| block.data.truncate(5), "damaged");
        refused(|block| block.compression = 1, "unknown");
        refused(|block| block.offset = 8, "does not fit");
        refused(|block| block.file_size = 1006, "does not fit");
        refused(|block| block.file_size = 1008, "does not fit");
    }
}
