//! Searching a listing, and cutting a page out of it.

use toolmill_api::{Page, Paging, non_blank};

pub(crate) const USUAL_LIMIT: u32 = 200;

/// Whether the listing's search, if it has one, is found in one of an item's `texts`.
pub(crate) fn is_match<const N: usize>(paging: &Paging, texts: [Option<&String>; N]) -> bool {
    let Some(search) = non_blank(&paging.search).map(str::to_lowercase) else {
        return true;
    };
    let mut texts = texts.into_iter().flatten();
    texts.any(|text| text.to_lowercase().contains(&search))
}

/// The part of `items` that `limit` and `offset` ask for.
pub(crate) fn page_of<T>(items: Vec<T>, paging: &Paging, usual_limit: u32) -> (Page, Vec<T>) {
    let total = items.len();
    let offset = paging.offset.unwrap_or(0) as usize;
    let limit = paging.limit.unwrap_or(usual_limit) as usize;
    let shown: Vec<_> = items.into_iter().skip(offset).take(limit).collect();
    let next_offset = Some(offset + shown.len()).filter(|next| *next < total);
    let page = Page {
        count: shown.len(),
        total,
        next_offset,
    };
    (page, shown)
}
