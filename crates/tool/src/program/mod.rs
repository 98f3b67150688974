//! What a program behind the gateway shares with tools: placeholders, services and the seam.

mod bodies;
mod forward;
mod launch;
mod request;
mod withheld;

use toolmill_script::Template;
use toolmill_trace::StepKind;
use url::Url;

use crate::address::Address;
use crate::scope::variable_name;
use crate::{Context, Scope};

pub use forward::{ForwardError, ProgramResponse};
pub use launch::ProgramScope;
pub use request::{Destination, ProgramRequest};
pub use withheld::{headers_without_secrets, without_secrets};

/// What a program gets in the place of a real key.
pub const STAND_IN_KEY: &str = "tm-stand-in-key";

impl Context<'_> {
    /// The path and query of `url` below `base_url`, if it lies there.
    pub fn path_below(self, base_url: &Template, url: &Url) -> Option<String> {
        // A replay knows only the addresses that its recorded run found a use for.
        let is_recorded = |name: &str| self.seam.recall(StepKind::Variable, &name.into()).is_some();
        let needed = base_url.references().filter(|read| !read.optional);
        if self.seam.is_replay() && !needed.filter_map(variable_name).all(is_recorded) {
            return None;
        }
        let mut scope = Scope::of_request(self, false);
        scope.look_up(base_url.references()).ok()?;
        let base = Address::as_written(base_url, &scope)
            .ok()?
            .parse(&scope)
            .ok()?;
        let rest =
            url[url::Position::BeforePath..].strip_prefix(base.path().trim_end_matches('/'))?;
        let is_below = rest.is_empty() || rest.starts_with(['/', '?']);
        (url.origin() == base.origin() && is_below).then(|| {
            scope.record_reads(self.tracer, base_url.references());
            rest.to_owned()
        })
    }
}
