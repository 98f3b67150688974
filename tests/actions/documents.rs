//! Searches of a folder, and of a large skill.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};
use toolmill_testkit::{Project, Served, Server, assert_has, column, model};

use crate::support::*;

const SEARCH: &str = "search: {folder: docs, query: '{{ args.q }}', limit: '{{ args.n }}'}";

/// A PDF with one line on each page.
fn pdf(pages: &[&str]) -> String {
    let kids = String::from_iter((0..pages.len()).map(|index| format!("{} 0 R ", 4 + 2 * index)));
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for text in pages {
        let content = format!("BT /F1 12 Tf 72 720 Td ({text}) Tj ET");
        objects.push(format!("<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >> /Contents {} 0 R >>", objects.len() + 2));
        objects.push(format!(
            "<< /Length {} >>\nstream\n{content}\nendstream",
            content.len()
        ));
    }
    pdf_of(&objects)
}

fn pdf_of(objects: &[String]) -> String {
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let size = objects.len() + 1;
    format!(
        "{file}xref\n0 {size}\n{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n",
        file.len()
    )
}

fn library() -> Project {
    Project::new("")
        .with("tools/find.yaml", tool(SEARCH))
        .with("docs/policy.md", "# Policy\n\nBe kind.\n\n## Refunds\n\nWe pay back within 30 days.\n\n## Shipping\n\nA refund covers no postage.\n")
        .with("docs/de/hilfe.txt", b"Intro\r\n\r\nDie Gr\xf6\xdfe der Stra\xdfe \xe4ndert sich nicht.".as_slice())
        .with("docs/cafe.HTML", "<title>Menu</title><style>p {kind: 1}</style>\n<h2>Boissons</h2>\n<p>Caf&eacute; cr\u{e8}me")
        .with("docs/ja.md", "# 請求\n\n請求書は月末に発行されます。\n\n# 配送\n\n商品は三日で届きます。")
        .with("docs/th.md", "นโยบายการคืนเงินของร้าน")
        .with("docs/manual.pdf", pdf(&["Unpack the boiler.", "Bleed the radiator yearly."]))
        .with("docs/.draft.md", "zebra")
        .with("docs/code.js", "zebra")
}

#[track_caller]
fn find(project: &Project, words: &str) -> Value {
    call(project, 0, "find", json!({"q": words}))["result"].take()
}

#[test]
fn each_kind_of_file_and_of_script_is_found_with_its_place() {
    let project = library();
    let place = |file: &str, heading: Option<&str>, line: u32, text: &str| json!({"file": format!("docs/{file}"), "heading": heading, "line": line, "text": text});
    for (words, first) in [
        (
            "How do refunds work?",
            place(
                "policy.md",
                Some("Refunds"),
                7,
                "We pay back within 30 days.",
            ),
        ),
        (
            "GROSSE strasse",
            place(
                "de/hilfe.txt",
                None,
                1,
                "Intro\n\nDie Größe der Straße ändert sich nicht.",
            ),
        ),
        (
            "creme",
            place("cafe.HTML", Some("Boissons"), 3, "Café crème"),
        ),
        (
            "請求書の発行",
            place("ja.md", Some("請求"), 3, "請求書は月末に発行されます。"),
        ),
        (
            "届",
            place("ja.md", Some("配送"), 7, "商品は三日で届きます。"),
        ),
        ("คืนเงิน", place("th.md", None, 1, "นโยบายการคืนเงินของร้าน")),
        (
            "radiators",
            json!({"file": "docs/manual.pdf", "heading": null, "page": 2, "line": 1, "text": "Bleed the radiator yearly."}),
        ),
    ] {
        assert_eq!(find(&project, words)[0], first, "{words}");
    }
    assert_eq!(
        column(&find(&project, "kind"), "file"),
        json!(["docs/policy.md"])
    );
    for words in ["zebra", "", "\" OR * NEAR( ^ :", "\u{0}"] {
        assert_eq!(find(&project, words), json!([]), "{words}");
    }
    assert_eq!(
        call(&project, 0, "find", json!({"q": "refund", "n": 1}))["result"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_has(
        &call(&project, 2, "find", json!({"q": "refund", "n": -1}))["error"],
        &["from 1 to 100"],
    );
}

#[test]
fn the_index_follows_the_files_and_is_made_anew_if_it_is_damaged() {
    let project = library();
    assert_eq!(find(&project, "postage").as_array().unwrap().len(), 1);
    project.edit("docs/policy.md", "postage", "freight");
    project.write("docs/new.md", "Postage is free.");
    assert_eq!(
        column(&find(&project, "postage"), "file"),
        json!(["docs/new.md"])
    );
    std::fs::rename(project.path("docs/new.md"), project.path("docs/moved.md")).unwrap();
    assert_eq!(
        column(&find(&project, "postage"), "file"),
        json!(["docs/moved.md"])
    );
    std::fs::remove_file(project.path("docs/moved.md")).unwrap();
    assert_eq!(find(&project, "postage"), json!([]));

    let mut files = project
        .path(".tm")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path());
    let index = files
        .find(|path| path.to_str().unwrap().contains("/search-"))
        .unwrap();
    std::fs::write(index, [7; 5000]).unwrap();
    assert_eq!(find(&project, "freight")[0]["heading"], "Shipping");
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_rest_is_searched() {
    let project = library()
        .with("docs/broken.pdf", "%PDF-1.7 and no more")
        .with("docs/scan.pdf", pdf(&[""]));
    for _ in 0..2 {
        let reply = call(&project, 0, "find", json!({"q": "boiler"}));
        assert_has(
            &reply["warning"],
            &["docs/broken.pdf is damaged", "docs/scan.pdf has no text"],
        );
        assert_eq!(reply["result"][0]["page"], 1);
    }
    for (folder, said) in [
        ("../docs", "can be published"),
        (".tm", "can be published"),
        ("doc", "no folder `doc`"),
    ] {
        project.write("tools/find.yaml", tool(&SEARCH.replace("docs", folder)));
        assert_has(
            &call(&project, 2, "find", json!({"q": "a"}))["error"],
            &[said],
        );
    }
}

#[test]
fn searches_that_start_together_share_one_new_index() {
    let project = library();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(find(&project, "refund").as_array().unwrap().len(), 2));
        }
    });
}

#[test]
fn a_server_searches_what_was_published() {
    let served = Served::start(Project::new(""));
    let laptop = library();
    let found = |words: &str| {
        served.admin.ok(
            "POST /api/v1/tools/find/runs",
            &json!({"args": {"q": words}}),
        )["result"]
            .take()
    };
    served.tm(&laptop, &["sync"]).exits(0);
    assert_eq!(found("boiler")[0]["file"], "docs/manual.pdf");
    laptop.write("docs/new.md", "A quokka");
    assert_eq!(found("quokka"), json!([]));
    served.tm(&laptop, &["sync"]).exits(0);
    assert_eq!(found("quokka")[0]["file"], "docs/new.md");
}

#[test]
fn a_large_skill_can_be_searched_and_a_recording_from_before_it_grew_still_replays() {
    let model = Server::start(|request| match request.text() {
        asked if asked.contains("search_skill") && !asked.contains("tool_call_id") => {
            model::calls(&[(
                "search_skill",
                json!({"name": "tax", "query": "mileage rate"}),
            )])
        }
        _ => model::says("Done"),
    });
    let project = Project::new(&model::settings(&model))
        .with("agents/clerk.md", "---\nskills: [tax]\n---\nHelp.")
        .with(
            "skills/tax/SKILL.md",
            "---\nname: tax\ndescription: Taxes\n---\nSee the rules.",
        )
        .with(
            "tests/t.yaml",
            "cases: [{name: small, agent: clerk, input: Hi, expect: {calls: []}}]",
        );
    project.json(0, &["test", "--record"]);
    project.write(
        "skills/tax/rules.md",
        "Filler.\n\n".repeat(5000) + "# Mileage\n\nThe rate is 30 cents.",
    );
    project.json(0, &["test", "--replay"]);
    project.json(0, &["test-chat", "clerk", "Hi"]);
    assert_has(
        &model.requests().last().unwrap().text(),
        &["rules.md", "The rate is 30 cents."],
    );
}

#[test]
fn a_word_that_most_passages_have_still_counts() {
    let project = Project::new("")
        .with("tools/find.yaml", tool(SEARCH))
        .with("docs/a.md", "# A\n\nA refund was paid.\n\n".repeat(2100))
        .with("docs/b.md", "# B\n\nThe parking policy.\n\n".repeat(30))
        .with("docs/c.md", "# C\n\nNothing of note.\n\n".repeat(9000))
        .with("docs/d.md", "# D\n\nThe refund policy, zebra.");
    assert_eq!(
        column(&find(&project, "refund policy"), "heading"),
        json!(["D", "B", "B", "B", "B"])
    );
    assert_eq!(
        column(&find(&project, "refund zebra"), "heading"),
        json!(["D", "A", "A", "A", "A"])
    );
}

#[test]
fn names_that_are_not_unicode_are_reported_and_an_empty_folder_is_published() {
    let project = library();
    for name in [b"caf\xe8.txt", b"caf\xe9.txt"] {
        std::fs::write(project.path("docs").join(OsStr::from_bytes(name)), "tea").unwrap();
    }
    let reply = call(&project, 0, "find", json!({"q": "boiler"}));
    assert_has(&reply["warning"], &["docs/caf"]);
    assert_eq!(reply["result"][0]["page"], 1);

    let project = Project::new("")
        .with("tools/find.yaml", tool(SEARCH))
        .with("docs/.keep", "");
    project.json(0, &["sync"]);
    let reply = Served::start(project).admin.ok(
        "POST /api/v1/tools/find/runs",
        &json!({"args": {"q": "tea"}}),
    );
    assert_eq!(
        (&reply["result"], &reply["warning"]),
        (&json!([]), &Value::Null)
    );
}

#[test]
fn an_agents_own_search_skill_is_not_replaced() {
    let model = Server::replying([model::says("Done")]);
    Project::new(&model::settings(&model))
        .with(
            "agents/clerk.md",
            "---\nskills: [tax]\ntools: [search_skill]\n---\nHelp.",
        )
        .with("tools/search_skill.yaml", tool("handler: return 1"))
        .with(
            "skills/tax/SKILL.md",
            "---\nname: tax\ndescription: Taxes\n---\nSee the rules.",
        )
        .with("skills/tax/rules.md", "Filler.\n\n".repeat(5000))
        .json(0, &["test-chat", "clerk", "Hi"]);
    let offered = model.requests()[0].json()["tools"].take();
    assert_eq!(
        column(&offered, "function/name"),
        json!(["search_skill", "load_skill"])
    );
    assert_eq!(offered[0]["function"]["description"], "Works");
}

#[test]
fn a_font_with_a_range_of_widths_splits_no_word() {
    let stream = |text: &str| format!("<< /Length {} >>\nstream\n{text}\nendstream", text.len());
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 5 0 R >> >> /Contents 4 0 R >>",
        &stream("BT /F1 10 Tf 72 720 Td <00320030> Tj 10 0 Td <00320034> Tj ET"),
        "<< /Type /Font /Subtype /Type0 /BaseFont /A /Encoding /Identity-H /DescendantFonts [6 0 R] /ToUnicode 7 0 R >>",
        "<< /Type /Font /Subtype /CIDFontType2 /BaseFont /A /FontDescriptor << >> /DW 0 /W [0 [600] 48 57 500] >>",
        &stream("1 beginbfrange\n<0030> <0039> <0030>\nendbfrange\n"),
    ];
    let project = library().with("docs/year.pdf", pdf_of(&objects.map(str::to_owned)));
    assert_eq!(column(&find(&project, "2024"), "text"), json!(["2024"]));
}

#[test]
fn the_warning_about_a_file_goes_with_the_file() {
    let project = library();
    let warning = || call(&project, 0, "find", json!({"q": "boiler"}))["warning"].take();
    std::os::unix::fs::symlink("nowhere", project.path("docs/dead.md")).unwrap();
    assert_has(&warning(), &["docs/dead.md"]);
    std::fs::remove_file(project.path("docs/dead.md")).unwrap();
    assert_eq!(warning(), Value::Null);
}

#[test]
fn a_passage_is_the_same_with_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let page = ["# Zoo", "", "## Stripes", "", "A zebra", "has them."].join(end);
        let project = library().with("docs/zoo.md", page);
        assert_eq!(
            find(&project, "zebra"),
            json!([{"file": "docs/zoo.md", "heading": "Stripes", "line": 5, "text": "A zebra\nhas them."}])
        );
    }
}

#[test]
fn an_edit_is_seen_anywhere_in_a_large_folder() {
    let project = library();
    let page = |number: usize| format!("docs/many/{number}.txt");
    (0..2500).for_each(|number| project.write(&page(number), "Plain."));
    assert_eq!(find(&project, "zebra"), json!([]));
    (0..2500)
        .step_by(100)
        .for_each(|number| project.write(&page(number), "A zebra."));
    let found = call(&project, 0, "find", json!({"q": "zebra", "n": 100}));
    assert_eq!(found["result"].as_array().unwrap().len(), 25);
}
