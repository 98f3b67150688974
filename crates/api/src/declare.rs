//! The macros that declare operations and their replies.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{Endpoint, Result};

/// An operation, as the struct of its arguments.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send;

    fn endpoint() -> &'static Endpoint;

    /// Its arguments as JSON, without those that are not set.
    fn arguments(&self) -> Map<String, Value> {
        let mut args = json!(self).as_object().cloned().unwrap_or_default();
        args.retain(|_, value| !value.is_null());
        args
    }

    /// Checks arguments that came as JSON on REST or the command line, and decodes them.
    fn decode(args: Map<String, Value>) -> Result<Self> {
        Self::endpoint().decode(Self::endpoint().parameters(), args)
    }
}

/// Code that is run for the operation `O` by [`crate::visit_operations`].
///
/// A visitor must cover every operation, so an operation without a handler does not compile.
pub trait Visit<O: Operation> {
    fn visit(&mut self);
}

/// Declares structs whose fields are public, and in camelCase as JSON.
macro_rules! records {
    ($($(#[$meta:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($(#[$inner])* pub $field: $type,)* }
    )*};
}

/// Declares a module's operations, each as `Type(name, route, rule[, effect]) -> Reply { arguments }`.
///
/// One with an effect is an MCP tool too. Doc comments are what models and API clients are told.
macro_rules! operations {
    ($(
        $(#[$meta:meta])*
        $type:ident($name:literal, $route:literal, $rule:ident $(, $effect:ident)?) -> $reply:ty { $($fields:tt)* }
    )*) => {
        $(
            records! { $(#[$meta])* #[derive(Default)] struct $type { $($fields)* } }

            impl $crate::Operation for $type {
                type Reply = $reply;

                fn endpoint() -> &'static $crate::Endpoint {
                    static ENDPOINT: $crate::Endpoint =
                        $crate::Endpoint::new::<$type>($name, $route, $crate::Rule::$rule)
                            $(.with_effect($crate::Effect::$effect))?;
                    &ENDPOINT
                }
            }
        )*

        /// A visitor that covers this module's operations.
        pub trait Visitor: $($crate::Visit<$type> +)* Sized {
            fn visit_each(&mut self) {
                $(<Self as $crate::Visit<$type>>::visit(self);)*
            }
        }

        impl<V: $($crate::Visit<$type> +)* Sized> Visitor for V {}
    };
}

/// Lists the modules that declare operations.
macro_rules! areas {
    ($($area:ident),* $(,)?) => {
        /// Shows `visitor` every operation, in the order of their declarations.
        pub fn visit_operations<V: $($area::Visitor +)* Sized>(visitor: &mut V) {
            $($area::Visitor::visit_each(visitor);)*
        }
    };
}
