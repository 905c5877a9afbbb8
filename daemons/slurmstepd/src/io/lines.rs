//! Cutting a task's output into the pieces that srun takes.

use slurmd_wire::stdio::IoHeader;

/// Splits off the next piece that is ready, if any. With `whole_lines` a line is cut only where it
/// is longer than a piece, and an unfinished one waits.
pub fn next_piece<'a>(pending: &mut &'a [u8], whole_lines: bool) -> Option<&'a [u8]> {
    let window = pending.get(..IoHeader::MAX_DATA).unwrap_or(pending);
    let len = match window.iter().rposition(|byte| *byte == b'\n') {
        Some(last) if whole_lines => last + 1,
        None if whole_lines && window.len() < IoHeader::MAX_DATA => 0,
        _ => window.len(),
    };
    pending.split_off(..len).filter(|piece| !piece.is_empty())
}

/// Starts each line with `label`, and ends a line that was cut.
pub fn append_labelled(output: &mut Vec<u8>, label: &str, piece: &[u8]) {
    for line in piece.split_inclusive(|byte| *byte == b'\n') {
        output.extend_from_slice(label.as_bytes());
        output.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
        output.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lengths(mut bytes: &[u8], whole_lines: bool) -> Vec<usize> {
        std::iter::from_fn(|| next_piece(&mut bytes, whole_lines).map(<[u8]>::len)).collect()
    }

    #[test]
    fn lines_stay_whole_unless_too_long() {
        assert_eq!(lengths(b"a\nb\nunfinished", true), [4]);
        assert_eq!(lengths(b"a\nb\nunfinished", false), [14]);
        assert_eq!(
            lengths(&[b"a\n", &[b'x'; 2500][..], b"\n"].concat(), true),
            [2, 1024, 1024, 453]
        );
    }

    #[test]
    fn every_line_gets_its_label() {
        let mut output = Vec::new();
        append_labelled(&mut output, " 3: ", b"a\n\nb");
        assert_eq!(output, b" 3: a\n 3: \n 3: b\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_is_lost_and_little_waits(bytes in prop::collection::vec(any::<u8>(), 0..5000), whole_lines: bool) {
            let mut pending = bytes.as_slice();
            let pieces: Vec<_> = std::iter::from_fn(|| next_piece(&mut pending, whole_lines)).collect();
            prop_assert!(pieces.iter().all(|piece| (1..=IoHeader::MAX_DATA).contains(&piece.len())));
            prop_assert!(pending.len() < IoHeader::MAX_DATA && !pending.contains(&b'\n'));
            prop_assert_eq!([&pieces.concat(), pending].concat(), bytes);
        }
    }
}
