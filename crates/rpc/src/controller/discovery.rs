//! Finding the highest version that a controller accepts. It logs an error for each that it refuses,
//! so once it accepts one it is asked for its release.

use slurmd_wire::Version;

/// Every release accepts one of these, as do the three after our newest.
const FOOTHOLDS: [Version; 4] =
    [Version::NEWEST, Version::V24_11, Version::V22_05, Version::V23_02];

/// `None` if every version is refused. `release` asks in a version that was accepted; a standby
/// does not tell.
pub(super) async fn highest_accepted<
    E,
    F: Future<Output = Result<bool, E>>,
    R: Future<Output = Option<Version>>,
>(
    hint: Option<Version>,
    mut accepts: impl FnMut(Version) -> F,
    release: impl Fn(Version) -> R,
) -> Result<Option<Version>, E> {
    let footholds = FOOTHOLDS.into_iter().filter(move |&version| Some(version) != hint);
    for foothold in hint.into_iter().chain(footholds) {
        if !accepts(foothold).await? {
            continue;
        }
        let told = if foothold == Version::NEWEST { None } else { release(foothold).await };
        // A version refused earlier is asked again: that may have been a controller starting up.
        let mut highest = foothold;
        for next in Version::ALL.into_iter().filter(move |&version| version > foothold) {
            if told == Some(highest) || !accepts(next).await? {
                break;
            }
            highest = next;
        }
        return Ok(Some(highest));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::ready;

    use super::*;

    /// The result, and the number of refusals on the way.
    async fn search(hint: Option<Version>, accepted: &[Version]) -> (Option<Version>, usize) {
        search_told(hint, accepted, None).await
    }

    async fn search_told(
        hint: Option<Version>,
        accepted: &[Version],
        told: Option<Version>,
    ) -> (Option<Version>, usize) {
        let mut refusals = 0;
        let Ok(found) = highest_accepted(
            hint,
            |version| {
                refusals += usize::from(!accepted.contains(&version));
                ready(Ok::<_, Infallible>(accepted.contains(&version)))
            },
            |_| ready(told),
        )
        .await;
        (found, refusals)
    }

    fn window(release: Version) -> Vec<Version> {
        Version::ALL.into_iter().filter(|version| release.window().contains(version)).collect()
    }

    #[tokio::test]
    async fn every_release_is_found_from_every_hint() {
        for release in Version::ALL {
            for hint in Version::ALL.map(Some).into_iter().chain([None]) {
                assert_eq!(search(hint, &window(release)).await.0, Some(release));
            }
        }
    }

    #[tokio::test]
    async fn a_right_hint_costs_one_refusal_at_most() {
        for release in Version::ALL {
            let refusals = usize::from(release != Version::NEWEST);
            assert_eq!(search(Some(release), &window(release)).await, (Some(release), refusals));
        }
    }

    #[tokio::test]
    async fn a_controller_that_tells_its_release_refuses_nothing_even_after_an_upgrade() {
        for release in Version::ALL {
            for hint in window(release) {
                let found = search_told(Some(hint), &window(release), Some(release)).await;
                assert_eq!(found, (Some(release), 0));
            }
        }
    }

    #[tokio::test]
    async fn a_future_release_is_reached_through_our_newest() {
        let found = search(Some(Version::V24_11), &[Version::NEWEST]).await.0;
        assert_eq!(found, Some(Version::NEWEST));
        assert_eq!(search(None, &[]).await, (None, FOOTHOLDS.len()));
    }
}
