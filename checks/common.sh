# shellcheck disable=SC2034,SC2154 # It shares variables with the check that sources it.
# What the checks share. Each sources this from the repository's root, and ends with `run_steps`.
# Its first step is `install`, which needs no Rust build. With `--install`, that is the only one.
set -euo pipefail
source checks/need.sh

: "${CHECKS_CACHE:?set it to a folder outside the checkout, for programs and models}"

first_argument=${1-}
check=$(basename "$(dirname "$(realpath "$0")")")
here=$PWD/checks/$check
cache=$(realpath -m "$CHECKS_CACHE/$check")
binaries=$(realpath -m "${CARGO_TARGET_DIR:-target}/debug")
mkdir -p "$cache"

scratch=$(mktemp -d)
server=
stop_server() {
  if [[ $server ]]; then
    kill "$server" 2>/dev/null || true
    wait "$server" || true
    server=
  fi
}
finish() {
  stop_server
  rm -rf "$scratch"
}
trap finish EXIT

# Other people's programs see no keys and no settings of the user.
clean_env=(env -i PATH="$PATH" HOME="$scratch" TMPDIR="$scratch" PYTHONDONTWRITEBYTECODE=1
  DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1)
download_env=("${clean_env[@]}")
for name in $(compgen -e); do
  case $name in
    HF_HUB_* | HF_ENDPOINT | SSL_CERT_* | *_CA_BUNDLE | *_PROXY | *_proxy)
      download_env+=("$name=${!name}") ;;
  esac
done

digest() { cat "$@" | sha256sum | cut -c1-12; }

# The interpreter itself, since a version manager's shim does not work in `clean_env`.
find_python() { need python3 && python3 -c 'import sys; print(sys.executable)'; }

# The folder of the Python environment for a requirements file of any check.
venv_of() { realpath -m "$CHECKS_CACHE/python/venv-$(digest "$1" <(python3 --version))"; }

# Takes a requirements file, and options for pip.
install_venv() {
  local requirements=$1 venv
  venv=$(venv_of "$requirements")
  if [[ ! -e $venv/installed ]]; then
    need python3
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --only-binary :all: --no-deps --requirement "$requirements" "${@:2}"
    touch "$venv/installed"
  fi
}

# The folder of the npm packages in the check's package-lock.json.
packages_folder() { echo "$cache/node-$(digest "$here/package-lock.json" <(node --version))"; }

install_npm_packages() {
  local packages
  packages=$(packages_folder)
  if [[ ! -e $packages/installed ]]; then
    need node npm
    mkdir -p "$packages"
    cp "$here"/package{,-lock}.json "$packages"
    (cd "$packages" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error)
    touch "$packages/installed"
  fi
}

# Node looks for packages beside a script, so the check's scripts run from a folder that links to them.
install_scripts() {
  local folder=$1
  install_npm_packages
  mkdir "$folder"
  cp "$here"/*.js "$here/package.json" "$folder"
  ln -s "$(packages_folder)/node_modules" "$folder"
}

install_conda() {
  local prefix=$1 package=$2
  if [[ ! -e $prefix/installed ]]; then
    need micromamba
    rm -rf "$prefix"
    # With --quiet, it would not say why it failed.
    micromamba create --yes --root-prefix "$cache/mamba" --prefix "$prefix" \
      --override-channels --channel conda-forge "$package" >"$scratch/conda.log" 2>&1 ||
      { cat "$scratch/conda.log" >&2 && return 1; }
    touch "$prefix/installed"
  fi
}

# Puts Node.js 22 first on the PATH, for packages that refuse an older one.
use_node_22() {
  local version=22.22.3 prefix
  prefix=$(realpath -m "$CHECKS_CACHE/nodejs-$version")
  install_conda "$prefix" "nodejs=$version"
  PATH=$prefix/bin:$PATH
  clean_env+=(PATH="$PATH")
}

# Runs a command in a new network namespace, where not even loopback is up.
offline() {
  local isolate=(unshare --net)
  ((EUID == 0)) || isolate+=(--map-current-user --keep-caps)
  "${isolate[@]}" "$@"
}

with_only_loopback() {
  offline sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@"
}

# For the part of a check that runs itself again under `with_only_loopback`.
require_only_loopback() {
  if [[ $(ip -oneline link show up | grep -v LOOPBACK) || $(ip route) ]]; then
    echo "This is not a new network namespace. Run the check with no argument." >&2
    exit 1
  fi
}

# Every target, since that gives the features of the test build, and so nothing is compiled twice.
build() { cargo build --locked --workspace --all-targets; }

# Cargo succeeds when a filter matches nothing, hence the expected number of tests. Options may follow that.
ignored_tests() {
  local target=$1 filter=$2 expected=$3
  cargo test --locked --workspace --test "$target" -- --ignored "$filter" "${@:4}" | tee "$scratch/tests.log"
  if ! grep -q "ok\. $expected passed" "$scratch/tests.log"; then
    echo "Expected $expected tests of '$target' to match '$filter'." >&2
    return 1
  fi
}

# Starts a command, which ends with the check. Sets `address` to what `pattern` finds in its output.
start_server() {
  local pattern=$1 log=$scratch/server.log deadline=$((SECONDS + 120))
  shift
  : >"$log"
  "${clean_env[@]}" "$@" >"$log" 2>&1 &
  server=$!
  until address=$(grep -oP "$pattern" "$log"); do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > deadline)); then
      cat "$log" >&2
      echo "$1 did not start." >&2
      return 1
    fi
    sleep 0.2
  done
}

run_steps() {
  local step began
  [[ $first_argument != --install ]] || set -- install
  for step in "$@"; do
    began=$SECONDS
    "$step"
    echo "$check: $step passed in $((SECONDS - began)) s"
  done
}
