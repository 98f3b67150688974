use std::path::Path;

use crate::markdown::{Page, checkout, pages};

/// As GitHub spells them.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose().filter(|it| it.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        words.replace(|c| !kept(c), "").replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_within_the_checkout_leads_somewhere() {
    let pages = pages();
    let place = |name: &Path| checkout().join(name).canonicalize().ok();
    let (mut count, mut broken) = (0, Vec::new());
    for page in &pages {
        let tails = page.prose().flat_map(|line| line.split("](").skip(1));
        let links = tails.filter_map(|it| Some(it.split_once(')')?.0));
        for link in links.filter(|it| !it.contains("://")) {
            count += 1;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(&page.name);
            let target = match file {
                "" => place(own),
                file => place(&own.with_file_name(file)),
            };
            let has_anchor = |it: &Page| {
                place(it.name.as_ref()) == target && anchors(it).iter().any(|it| it == anchor)
            };
            if target.is_none() || !(anchor.is_empty() || pages.iter().any(has_anchor)) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(count > 100);
    assert_eq!(broken, [""; 0]);
}
