//! Lists of labels, modes and other indices.

/// The items in rising order, without repeats.
pub(crate) fn distinct(items: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}

/// The items to `keep`, in their order.
pub(crate) fn filtered(
    items: impl IntoIterator<Item = usize>,
    keep: impl Fn(usize) -> bool,
) -> Vec<usize> {
    items.into_iter().filter(|&item| keep(item)).collect()
}
