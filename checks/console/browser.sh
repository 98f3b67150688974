# shellcheck disable=SC2034,SC2154 # It shares variables with the check that sources it.
# The console's scripts for a check, sourced after checks/common.sh.

# Each such check uses this folder's scripts, and one copy of their packages.
here=$PWD/checks/console
cache=$(realpath -m "$CHECKS_CACHE/console")
scripts=$scratch/scripts

install_browser() {
  need chromium script
  install_scripts "$scripts"
}

in_node() {
  "${clean_env[@]}" TM="$binaries/tm" WORKSPACE="$here/workspace" CHROMIUM="$(command -v chromium)" \
    CONSOLE_SHOTS="${CONSOLE_SHOTS:+$(realpath -m "$CONSOLE_SHOTS")}" node "$@"
}

browser() {
  in_node --test --test-reporter spec "$scripts"/*.test.js
}
