//! The files of examples/billing, built into the program.

macro_rules! files {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("../../../examples/billing/", $name)))),+]
    };
}

pub const FILES: &[(&str, &str)] = files![
    "agents/support_client.md",
    "recordings/support/looks-the-invoice-up.json",
    "recordings/support/says-so-when-billing-is-down.json",
    "recordings/support/sends-an-invoice-with-no-mail-leaving.json",
    "recordings/tools/an-unknown-invoice-is-an-error.json",
    "recordings/tools/classifies-billing.json",
    "recordings/tools/classifies-other.json",
    "recordings/tools/classifies-refund.json",
    "recordings/tools/ids-are-sent-in-upper-case.json",
    "recordings/tools/invoice-shape.json",
    "recordings/tools/orders-of-one-customer.json",
    "snapshots/tools/invoice-shape.json",
    "tests/emails.csv",
    "tests/support.yaml",
    "tests/tools.yaml",
    "tm.yaml",
    "tools/classifyEmail.yaml",
    "tools/getInvoice.yaml",
    "tools/listOrders.yaml",
    "tools/sendInvoice.yaml",
];
