//! Estimates for the model calls under way, which budgets count until the calls are booked.

use jiff::Timestamp;

use crate::columns::{Count, params};
use crate::ledger::read_spent;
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
            Ok((key, read_spent(row)?))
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
        let tokens = Count(estimate.tokens);
        let sql = "INSERT INTO reservations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        for (scope, id) in spenders.iter().map(|spender| spender.columns()) {
            self.put(
                sql,
                params![call, scope, id, day, tokens, estimate.usd, until],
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
        let sums = self.row(sql, params![scope, id], read_spent)?;
        Ok(sums.unwrap_or_default())
    }
}
