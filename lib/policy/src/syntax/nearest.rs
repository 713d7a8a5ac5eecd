//! Suggests what a mistyped name was meant to be.

/// The candidate that takes the fewest edits to reach from `typed`.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(64).collect();
    (candidates.into_iter()).min_by_key(|candidate| strsim::osa_distance(&typed, candidate))
}
