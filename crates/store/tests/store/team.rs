//! Tokens and revisions.

use toolmill_store::*;

use crate::database::{Make, change, read};
use crate::samples::*;

on_both!(
    a_revoked_token_stays_on_record,
    revisions_share_their_files_and_can_come_back
);

fn a_revoked_token_stays_on_record(make: Make) {
    let database = make();
    change(&database.open(), |it| {
        let expired = Token {
            expires_at: Some(second(2)),
            ..token("old")
        };
        it.create_token(&expired, "h0")?;
        it.create_token(&token("ci"), "h1")?;
        assert!(expired.is_live(second(1)) && !expired.is_live(second(2)));
        assert_eq!(it.token_by_hash("h1")?, Some(token("ci")));
        assert!(it.revoke_token("ci", "bob")?);
        assert!(!it.revoke_token("ci", "bob")? && !it.revoke_token("old", "bob")?);
        it.create_token(&token("ci"), "h2")?;
        assert_eq!(it.token_by_hash("h1")?.unwrap().revoked_at, Some(it.now));
        let live: Vec<_> = it.tokens()?.iter().map(|one| one.is_live(it.now)).collect();
        assert_eq!(live, [false, true, false]);
        assert_eq!(it.token_by_hash("h3")?, None);
        Ok(())
    });
}

fn revisions_share_their_files_and_can_come_back(make: Make) {
    let database = make();
    let store = database.open();
    let old = files(&[("a", b"\0\xff"), (AWKWARD, b"\0\xff"), ("empty", b"")]);
    let new = files(&[("a", b"\0\xff"), ("b", b"new")]);
    let first = change(&store, |it| it.publish(&old, ANN));
    let second = change(&store, |it| it.publish(&new, ANN));
    let third = change(&store, |it| it.release_again(&first.revision, ANN));
    assert_eq!(first.revision, revision_id(&manifest_of(&old)));
    assert_eq!((third.number, &third.revision), (3, &first.revision));
    read(&store, |it| {
        assert_eq!(it.manifest(&second.revision)?, Some(manifest_of(&new)));
        assert_eq!(it.revision_files(&first.revision)?, Some(old));
        assert_eq!(it.revision_files("none")?, None);
        assert_eq!(it.releases(2)?, [third, second]);
        Ok(())
    });
    assert_eq!(store.export(&mut Vec::new()).unwrap()["contents"], 3);
    let unknown = store.write(Durability::PowerLoss, |it| it.release_again("none", ANN));
    assert!(matches!(unknown, Err(Error::NoRevision(_))));
}

#[test]
fn a_revision_id_is_the_hash_of_its_manifest() {
    let manifest = manifest_of(&files(&[("a", b"")]));
    assert_eq!(
        manifest["a"],
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    );
    assert_eq!(
        revision_id(&manifest),
        "523f948e1f09ce6fd9d8c985125d78a9b2e8165064fdda864d3b9a95f03642aa"
    );
}
