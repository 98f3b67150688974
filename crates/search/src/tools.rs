//! How well a tool matches the words of a search.

use heck::ToSnakeCase;

/// Words that say nothing about a tool.
const FILLER: [&str; 27] = [
    "a", "an", "the", "of", "for", "to", "by", "in", "from", "and", "i", "me", "my", "we", "our",
    "s", "is", "it", "its", "on", "at", "as", "with", "that", "this", "their", "please",
];

/// The verbs that people use for what each method does.
const VERBS: [(&str, &[&str]); 5] = [
    ("GET", &["list", "read", "fetch", "retrieve", "show"]),
    ("POST", &["create", "add", "new"]),
    ("PUT", &["update", "replace"]),
    ("PATCH", &["update", "edit", "change"]),
    ("DELETE", &["remove"]),
];

/// What a tool is found by.
pub struct ToolText<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub method: &'a str,
    pub path: &'a str,
}

/// A word without the ending of a plural. Both sides of a comparison lose the same.
fn stem(word: &str) -> String {
    match word.strip_suffix("ies") {
        Some(start) if start.len() > 1 => format!("{start}y"),
        _ if word.len() > 3 && !word.ends_with("ss") => word.trim_end_matches('s').to_owned(),
        _ => word.to_owned(),
    }
}

/// The stems of a text, or of a name in any style.
fn stems(text: &str) -> Vec<String> {
    let words = text.to_snake_case();
    let words = words.split('_').filter(|word| !word.is_empty());
    words
        .filter(|word| !FILLER.contains(word))
        .map(stem)
        .collect()
}

/// A search, ready to be compared with many tools.
pub struct ToolSearch {
    /// As it was typed, in lower case.
    phrase: String,
    stems: Vec<String>,
}

impl ToolSearch {
    pub fn new(text: &str) -> Self {
        Self {
            phrase: text.to_lowercase(),
            stems: stems(text),
        }
    }

    /// How well `tool` matches each word.
    fn fits(&self, tool: &ToolText<'_>) -> Vec<f64> {
        let text = format!("{} {}", tool.name, tool.description).to_lowercase();
        let summary = tool.description.split(['.', '\n']).next();
        // A placeholder names an argument, and says little about what the path is.
        let path = tool.path.split('/').filter(|part| !part.contains('{'));
        let parts = [
            (3.0, stems(tool.name)),
            (3.0, stems(summary.unwrap_or_default())),
            (2.0, path.flat_map(stems).collect()),
        ];
        let (_, verbs) = VERBS
            .iter()
            .find(|(method, _)| *method == tool.method)
            .unwrap_or(&("", &[]));
        let fit_of = |wanted: &String| {
            let fit = |word: &String| match word {
                _ if word == wanted => 1.0,
                _ if word.starts_with(wanted) => 0.5,
                _ => 0.0,
            };
            // A word counts for more where it is one of few.
            let in_parts = parts.iter().map(|(weight, words)| {
                let best = words.iter().map(fit).fold(0.0, f64::max);
                weight * best * (0.25 + 1.0 / words.len().max(1) as f64)
            });
            let mut own: f64 = in_parts.sum();
            if tool.method.eq_ignore_ascii_case(wanted) {
                own += 2.0;
            } else if verbs.contains(&wanted.as_str()) {
                own += 0.5;
            }
            if text.contains(wanted) {
                own += 0.1;
            }
            own
        };
        self.stems.iter().map(fit_of).collect()
    }

    /// Higher for a better match. `None` unless the tool has every word, or the phrase as it is.
    pub fn score(&self, tool: &ToolText<'_>) -> Option<f64> {
        let name = tool.name.to_lowercase();
        // `server__` asks for the tools of one MCP server, and not for a word.
        let is_literal = self.stems.is_empty() || self.phrase.ends_with("__");
        let fits = self.fits(tool);
        if is_literal || fits.contains(&0.0) {
            let has_phrase = name.contains(&self.phrase)
                || tool.description.to_lowercase().contains(&self.phrase);
            return has_phrase.then_some(0.0);
        }
        Some(if name == self.phrase { 100.0 } else { 0.0 } + fits.iter().sum::<f64>())
    }

    /// The indexes of the `tools` that have any of the words, the best first. A word counts for more if few tools have it.
    pub fn rank(&self, tools: &[ToolText<'_>]) -> Vec<usize> {
        let fits = Vec::from_iter(tools.iter().map(|tool| self.fits(tool)));
        let rarity = |word: usize| {
            let holders = fits.iter().filter(|own| own[word] > 0.0).count();
            (1.0 + tools.len() as f64 / holders.max(1) as f64).ln()
        };
        let rarities = Vec::from_iter((0..self.stems.len()).map(rarity));
        // With the root, having each word matters more than having one of them everywhere.
        let score = |own: &Vec<f64>| {
            own.iter()
                .zip(&rarities)
                .map(|(fit, rarity)| fit.sqrt() * rarity)
                .sum()
        };
        let mut scored: Vec<(usize, f64)> = fits.iter().map(score).enumerate().collect();
        scored.retain(|(_, score)| *score > 0.0);
        scored.sort_by(|(_, left), (_, right)| right.total_cmp(left));
        scored.into_iter().map(|(index, _)| index).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOLS: [[&str; 4]; 5] = [
        [
            "PostCustomersCustomerSources",
            "Create a card. It belongs to a customer.",
            "POST",
            "/v1/customers/{{ args.customer }}/sources",
        ],
        [
            "PostCustomers",
            "Create a customer.",
            "POST",
            "/v1/customers",
        ],
        [
            "GetCustomers",
            "List all customers.",
            "GET",
            "/v1/customers",
        ],
        [
            "drop",
            "Ends it for good.",
            "DELETE",
            "/v1/companies/{{ args.id }}",
        ],
        ["files__read", "Reads 請求書.", "", ""],
    ];

    fn found(search: &str) -> Vec<&'static str> {
        let search = ToolSearch::new(search);
        let score = |[name, description, method, path]: [&'static str; 4]| {
            let tool = ToolText {
                name,
                description,
                method,
                path,
            };
            Some((search.score(&tool)?, name))
        };
        let mut found = Vec::from_iter(TOOLS.into_iter().filter_map(score));
        found.sort_by(|left, right| right.0.total_cmp(&left.0));
        found.into_iter().map(|(_, name)| name).collect()
    }

    #[test]
    fn the_tool_that_is_mostly_about_the_words_comes_first() {
        let both = ["PostCustomers", "PostCustomersCustomerSources"];
        assert_eq!(found("create customer"), both);
        assert_eq!(found("Customers: create a"), both);
        assert_eq!(found("postcustomers"), both);
        assert_eq!(found("GET /v1/customers"), ["GetCustomers"]);
        assert_eq!(found("remove company"), ["drop"]);
        assert_eq!(found("create company"), [""; 0]);
    }

    #[test]
    fn a_part_of_a_name_or_a_description_is_found_as_it_is() {
        for search in ["iles__r", "files__", "__", "請求"] {
            assert_eq!(found(search), ["files__read"], "{search}");
        }
        assert_eq!(found("customers__"), [""; 0]);
    }
}
