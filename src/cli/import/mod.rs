//! `tm import`.

use clap::Subcommand;
use toolmill_workbench::Result;

use super::Desk;
use super::output::Shown;

#[derive(Subcommand)]
pub enum Import {}

pub async fn run(_: &Desk, command: Import) -> Result<Shown> {
    match command {}
}
