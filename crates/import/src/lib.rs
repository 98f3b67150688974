//! Internal to Toolmill: OpenAPI documents and curl commands as tool files.
