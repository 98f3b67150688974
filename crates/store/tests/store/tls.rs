//! How a connection is secured.

use toolmill_store::Store;
use toolmill_testkit::assert_has;

use crate::database::{TestDatabase, setting};
use crate::postgres::sessions;

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn each_sslmode_accepts_what_it_should() {
    let folder = setting("FOLDER");
    let cases = [
        ("127.0.0.1", "sslmode=disable", Ok("f")),
        ("127.0.0.1", "", Ok("t")),
        (
            "127.0.0.1",
            "sslmode=require&channel_binding=require",
            Ok("t"),
        ),
        (
            "127.0.0.1",
            "sslmode=require&sslrootcert=DIR/stranger.crt",
            Err("certificate"),
        ),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=DIR/root.crt",
            Ok("t"),
        ),
        (
            "127.0.0.1",
            "sslmode=verify-ca&sslrootcert=DIR/stranger.crt",
            Err("certificate"),
        ),
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=DIR/root.crt",
            Err("not valid for name"),
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=DIR/root.crt",
            Ok("t"),
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=DIR/absent.crt",
            Err("absent.crt"),
        ),
        ("localhost", "sslmode=verify-full", Err("certificate")),
        (&folder.replace('/', "%2F"), "sslmode=verify-full", Ok("f")),
        (
            "127.0.0.1",
            "password=hunter2",
            Err("password authentication failed"),
        ),
    ];
    for (host, query, expected) in cases {
        let database = TestDatabase::postgres();
        // The name is only checked: the socket goes to the server's own address.
        let pinned = if host == "localhost" {
            "hostaddr=127.0.0.1"
        } else {
            ""
        };
        let query = query.replace("DIR", &folder);
        let url = format!(
            "{}?{query}&{pinned}",
            database.url().replace("127.0.0.1", host)
        );
        let store = Store::postgres(&url).unwrap();
        match (store.check_format(), expected) {
            (Ok(()), Ok(is_encrypted)) => {
                assert_eq!(sessions(&database, "ssl"), [is_encrypted], "{query}")
            }
            (Err(error), Err(reason)) => {
                assert_has(&error.to_string(), &[reason]);
                assert!(!error.is_unavailable() && !error.to_string().contains("hunter2"));
            }
            (outcome, _) => panic!("{query}: {outcome:?}"),
        }
    }
}
