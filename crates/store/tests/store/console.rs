//! Sign-ins, work under way, test reports and sums for budgets.

use serde_json::json;
use toolmill_store::*;

use crate::database::{Make, change};
use crate::samples::*;

on_both!(
    a_sign_in_is_taken_once_and_not_after_it_expires,
    the_newest_reports_events_and_spenders_are_found,
);

fn a_sign_in_is_taken_once_and_not_after_it_expires(make: Make) {
    let database = make();
    change(&database.open(), |store| {
        let live = SignIn {
            token_hash: Some("hash".to_owned()),
            owns_token: true,
            expires_at: second(4_000_000_000),
        };
        store.add_sign_in("live", &live)?;
        store.add_sign_in(
            "old",
            &SignIn {
                expires_at: second(1),
                ..live.clone()
            },
        )?;
        assert_eq!(
            (store.sign_in("old")?, store.take_sign_in("old")?),
            (None, None)
        );
        assert_eq!(store.sign_in("live")?, Some(live.clone()));
        assert_eq!(
            (store.take_sign_in("live")?, store.take_sign_in("live")?),
            (Some(live), None)
        );
        Ok(())
    });
}

fn the_newest_reports_events_and_spenders_are_found(make: Make) {
    let database = make();
    change(&database.open(), |store| {
        fill(store)?;
        store.add_test_report("t2", &json!({}), &[1])?;
        assert_eq!(store.newest_test_report()?.as_deref(), Some("t2"));
        assert_eq!(
            store.test_reports::<serde_json::Value>()?,
            [json!({}), json!({"filter": AWKWARD})]
        );
        assert_eq!(store.test_cases::<String>("t1")?, [AWKWARD]);
        assert!(store.newest_event("token")? > store.newest_event("agent")?);
        assert_eq!(store.newest_event("run")?, 0);
        let spenders = store.spenders("user", store.today())?;
        let spent = store.spent(Spender::User(Some(AWKWARD)), store.today())?;
        assert_eq!(
            (spenders.len(), &*spenders[0].0, spenders[0].1.tokens),
            (1, AWKWARD, spent.tokens)
        );
        Ok(())
    });
}
