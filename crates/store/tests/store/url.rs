//! Database URLs, with no database.

use toolmill_store::Store;
use toolmill_testkit::assert_has;

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, expected) in [
        ("mysql://u:hunter2@db/x", "must look like postgres://"),
        ("postgres://u:x@hunter2@db/x", "%40"),
        ("postgres://u:hunter2/x@db/x", "%2F"),
        ("postgres://db/x?password=x@hunter2", "%40"),
        ("postgres://u:hunter2", "port"),
        ("postgres://u:hunter2@/x", "names no host"),
        (
            "postgres://u:hunter2@db/x?sslmode=on",
            "verify-ca or verify-full",
        ),
        (
            "postgres://u:hunter2@db/x?sslmode=verify-ca",
            "needs sslrootcert",
        ),
        (
            "postgres://u:hunter2@db/x?sslmode=require&sslrootcert=system",
            "needs sslmode=verify-full",
        ),
        (
            "postgres://u:hunter2@db/x?sslrootcert=ca.pem",
            "verify-full or verify-ca",
        ),
        (
            "postgres://u:hunter2@db/x?sslmode=prefer&sslrootcert=ca.pem",
            "verify-full or verify-ca",
        ),
        ("postgres://u:hunter2@db/x?pool_size=0", "above 0"),
        ("postgres://u:hunter2@db/x?colour=red", "colour"),
    ] {
        let error = Store::postgres(url).err().expect(url).to_string();
        assert_has(&error, &[expected]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn nothing_connects_before_the_first_use() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().to_str().unwrap();
    let store = Store::postgres(&format!("postgresql://u:hunter2@/x?host={folder}")).unwrap();
    assert!(store.is_shared());
    let error = store.check_format().unwrap_err();
    assert!(error.is_unavailable() && !format!("{error} {error:?}").contains("hunter2"));
    assert_has(&error.to_string(), &[folder, "not available"]);
}
