//! What a model wrote, as Markdown that can run nothing and load nothing.

use pulldown_cmark::{
    Alignment, CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd,
};
use url::Url;

use super::markup::Markup;

/// The deepest nesting that is drawn. A browser slows down on thousands of levels.
const DEEPEST: usize = 24;

/// A link to `address`, if that is on the web or an email's. One into the console could pose as a part of it.
fn link<'a>(kind: LinkType, address: &str) -> Option<Tag<'a>> {
    let url = match kind {
        LinkType::Email => Url::parse(&format!("mailto:{address}")),
        _ => Url::parse(address),
    };
    let url = url
        .ok()
        .filter(|url| ["http", "https", "mailto"].contains(&url.scheme()))?;
    Some(Tag::Link {
        link_type: LinkType::Inline,
        dest_url: url.to_string().into(),
        // A link's words may say anything, so pointing at it shows where it leads.
        title: url.to_string().into(),
        id: "".into(),
    })
}

/// What is drawn for `tag`, if anything.
fn allowed(tag: Tag<'_>) -> Option<Tag<'_>> {
    match tag {
        // An image's address could carry a conversation away, so it is a link too.
        Tag::Link {
            link_type,
            dest_url,
            ..
        }
        | Tag::Image {
            link_type,
            dest_url,
            ..
        } => link(link_type, &dest_url),
        // The page's own headings are the first two levels.
        Tag::Heading { level, .. } => Some(Tag::Heading {
            level: HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6),
            id: None,
            classes: Vec::new(),
            attrs: Vec::new(),
        }),
        // Alignment is written as an inline style, which the page's policy forbids.
        Tag::Table(columns) => Some(Tag::Table(vec![Alignment::None; columns.len()])),
        // A fence's language would become a class, by which an answer could pose as a part of the page.
        Tag::HtmlBlock | Tag::CodeBlock(_) => Some(Tag::CodeBlock(CodeBlockKind::Indented)),
        other => Some(other),
    }
}

pub(super) fn markdown(text: &str) -> Markup {
    let mut open: Vec<Option<TagEnd>> = Vec::new();
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    Markup::of_markdown(parser.flat_map(|event| {
        let mut label = None;
        let event = match event {
            Event::Start(tag) => {
                label = matches!(tag, Tag::Image { .. }).then(|| Event::Text("Image: ".into()));
                let tag = allowed(tag).filter(|_| open.len() < DEEPEST);
                open.push(tag.as_ref().map(Tag::to_end));
                tag.map(Event::Start)
            }
            Event::End(_) => open.pop().flatten().map(Event::End),
            // In a chat, a line break is meant as one.
            Event::SoftBreak => Some(Event::HardBreak),
            other => Some(other),
        };
        event.into_iter().chain(label)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn html(text: &str) -> String {
        markdown(text).to_string().replace('\n', "")
    }

    #[test]
    fn nothing_in_it_runs_or_loads() {
        for (text, drawn) in [
            (
                "# **a**\nb\nc",
                "<h3><strong>a</strong></h3><p>b<br />c</p>",
            ),
            ("a <b onclick=x>", "<p>a &lt;b onclick=x&gt;</p>"),
            (
                "<script>x</script>",
                "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>",
            ),
            ("```x\tnotice\ny\n```", "<pre><code>y</code></pre>"),
            ("[a](javascript:x) [b](/runs) [c](//d.test)", "<p>a b c</p>"),
            (
                "![a](https://b.test/c)",
                r#"<p><a href="https://b.test/c" title="https://b.test/c">Image: a</a></p>"#,
            ),
            ("![a](data:image/png,x)", "<p>Image: a</p>"),
        ] {
            assert_eq!(html(text), drawn);
        }
        assert!(!html("|a|\n|:-:|\n|b|").contains("style"));
        assert_eq!(
            html(&(">".repeat(5000) + "a"))
                .matches("<blockquote>")
                .count(),
            DEEPEST
        );
    }
}
