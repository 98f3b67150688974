//! Has the linker pack the binary's relocations. Unpacked, every command reads a megabyte of them.

use std::env;
use std::process::Command;

/// The first that can load such a binary.
const OLDEST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // With another target or linker, this machine's glibc says nothing of the one that will run it.
    let is_native = env::var_os("HOST") == env::var_os("TARGET")
        && env::var_os("RUSTC_LINKER").is_none()
        && env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|it| it == "gnu");
    if is_native && glibc().is_some_and(|version| version >= OLDEST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let text = String::from_utf8(answer.ok()?.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
