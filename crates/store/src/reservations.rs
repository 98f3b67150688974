//! Estimates for the model calls under way, which budgets count until the calls are booked.

use jiff::Timestamp;

use crate::columns::{Count, params};
use crate::{Result, Spender, Spent, Transaction};

impl Transaction<'_> {
    /// Makes this the only transaction that reserves, until it ends. A reservation that nobody
    /// renewed is then counted as spent, since its call was made and never booked.
    pub fn begin_reserving(&self) -> Result<()> {
        self.sql.exclude_writers()?;
        let sql = "DELETE FROM reservations WHERE expires_at <= ?1 RETURNING *";
        let mut lapsed = self.rows(sql, params![self.now], |row| {
            let key: (String, String, String) =
                (row.get("scope")?, row.get("id")?, row.get("day")?);
            let (tokens, usd) = (row.get("tokens")?, row.get("usd")?);
            Ok((key, Spent { tokens, usd }))
        })?;
        // In the order in which a booking takes these rows.
        lapsed.sort_by(|a, b| b.0.cmp(&a.0));
        for ((scope, id, day), estimate) in &lapsed {
            self.add_spend((scope, id), day, *estimate)?;
        }
        Ok(())
    }

    pub fn reserve(
        &self,
        call: &str,
        spenders: &[Spender<'_>],
        estimate: Spent,
        until: Timestamp,
    ) -> Result<()> {
        let day = self.today().to_string();
        for (scope, id) in spenders.iter().map(|spender| spender.columns()) {
            self.put(
                "INSERT INTO reservations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![
                    call,
                    scope,
                    id,
                    day,
                    Count(estimate.tokens),
                    estimate.usd,
                    until
                ],
            )?;
        }
        Ok(())
    }

    pub fn renew_reservation(&self, call: &str, until: Timestamp) -> Result<()> {
        let sql = "UPDATE reservations SET expires_at = ?2 WHERE call = ?1";
        self.put(sql, params![call, until])
    }

    pub fn end_reservation(&self, call: &str) -> Result<()> {
        self.put("DELETE FROM reservations WHERE call = ?1", params![call])
    }

    pub fn reserved(&self, spender: Spender<'_>) -> Result<Spent> {
        let (scope, id) = spender.columns();
        let sql = "SELECT CAST(coalesce(sum(tokens), 0) AS BIGINT) AS tokens, coalesce(sum(usd), 0.0) AS usd
                   FROM reservations WHERE scope = ?1 AND id = ?2";
        let mut sums = self.rows(sql, params![scope, id], |row| {
            let (tokens, usd) = (row.get("tokens")?, row.get("usd")?);
            Ok(Spent { tokens, usd })
        })?;
        Ok(sums.pop().unwrap_or_default())
    }
}
