//! What the pages and their templates have in common.

pub(super) use askama::Template;
pub(super) use toolmill_api::agents::GetAgent;
pub(super) use toolmill_api::{Error, Operation, Result};

pub(super) use super::format::{Amount, Count, Json, Text};
pub(super) use super::markdown::markdown;
pub(super) use super::markup::Markup;
pub(super) use super::request::{ConsoleRequest, PAGE_SIZE, Pager};
pub(super) use super::shell::View;
pub(super) use super::timeline::{self, Item};
pub(super) use super::{assets, avatar};
pub(super) use crate::http::HttpError;
