//! Export and import.

use std::io::Write;

use serde_json::json;
use toolmill_store::*;

use crate::database::{Make, TestDatabase, append, change, read};
use crate::samples::*;

on_both!(
    a_store_moves_whole_to_and_from_sqlite,
    a_bad_file_imports_nothing,
    only_an_empty_store_takes_an_import,
    an_export_is_of_one_instant,
);

pub fn exported(store: &Store) -> String {
    let mut out = Vec::new();
    store.export(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn sample() -> String {
    let database = TestDatabase::sqlite();
    change(&database.open(), fill);
    exported(&database.open())
}

fn a_store_moves_whole_to_and_from_sqlite(make: Make) {
    for (from, to) in [
        (make(), TestDatabase::sqlite()),
        (TestDatabase::sqlite(), make()),
    ] {
        let (source, target) = (from.open(), to.open());
        change(&source, fill);
        let mut file = Vec::new();
        let counts = source.export(&mut file).unwrap();
        assert!(counts.values().all(|rows| *rows > 0), "{counts:?}");
        let mut tables = from.tables();
        // The search index is made anew from the runs, and servers serve only their own store.
        tables.retain(|name| !name.starts_with("search_") && name != "servers");
        assert_eq!(Vec::from_iter(counts.keys().cloned()), tables);
        assert_eq!(target.import(&mut &file[..]).unwrap(), counts);
        assert_eq!(exported(&target).as_bytes(), file);
        let next = |it: &Transaction<'_>| {
            it.add_event("tool", "ann", &json!({}))?;
            it.add_note(notebook(Some(None)), "next", 9)?;
            it.book(&booking("ann", None, &[]))?;
            let release = it.publish(&Files::new(), ANN)?.number;
            let note = it.notes(notebook(Some(None)))?[0].id;
            Ok((it.cursor_before_last(0, &[])?, note, release))
        };
        assert_eq!(
            [change(&source, next), change(&target, next)],
            [(8, 3, 2); 2]
        );
    }
}

fn a_bad_file_imports_nothing(make: Make) {
    let (database, file) = (make(), sample());
    let store = database.open();
    let empty = exported(&store);
    let lines: Vec<_> = file.split_inclusive('\n').collect();
    let mut bad = vec![
        (String::new(), "not a file that"),
        (file[..file.len() - 3].to_owned(), "cut short"),
        (file.replacen(lines[1], "", 1), "agents should have 1 rows"),
        (file.replacen(lines[1], "nonsense\n", 1), "Line 2"),
        (
            file.replacen(lines[1], &lines[1].repeat(2), 1),
            "Nothing was imported",
        ),
        (
            file.replacen(r#""version":"#, r#""version":99"#, 1),
            "upgrade tm",
        ),
        (
            file.replacen(r#""owner":"ann""#, r#""owner":7"#, 1),
            "agents.owner",
        ),
        (
            file.replacen(r#""owner""#, r#""new":1,"owner""#, 1),
            "no column 'new'",
        ),
        (
            file.replacen(r#""agents""#, r#""others""#, 1),
            "no table 'others'",
        ),
        (file.repeat(2), "more after the end"),
    ];
    bad.extend((1..lines.len()).map(|count| (lines[..count].concat(), "cut short")));
    for (text, expected) in bad {
        let error = store.import(&mut text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error} lacks {expected}");
        assert_eq!(exported(&store), empty);
    }
    store
        .import(&mut file.replace('\n', "\r\n").as_bytes())
        .unwrap();
    assert_eq!(exported(&store), file);
}

fn only_an_empty_store_takes_an_import(make: Make) {
    let database = make();
    let store = database.open();
    append(&store, |it| it.add_run(&stored_run("mine", 1)));
    let before = exported(&store);
    assert!(matches!(
        store.import(&mut sample().as_bytes()),
        Err(Error::NotEmpty("runs"))
    ));
    assert_eq!(exported(&store), before);
}

fn an_export_is_of_one_instant(make: Make) {
    /// Adds a run each time that it is written to.
    struct Meddler(Store, u32);
    impl Write for Meddler {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.1 += 1;
            append(&self.0, |it| {
                it.add_run(&stored_run(&self.1.to_string(), 1))
            });
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let database = make();
    let store = database.open();
    change(&store, |it| {
        it.publish(&files(&[("large", &[0; 1 << 20])]), ANN)
    });
    assert_eq!(
        store.export(&mut Meddler(database.open(), 0)).unwrap()["runs"],
        0
    );
    assert!(read(&store, |it| it.has_run("2")));
}
