# Makes sure of programs. It installs those that Debian has, and fails with the name of any other.
need() {
  local program packages=() as_root=()
  for program in "$@"; do
    command -v "$program" >/dev/null && continue
    case $program in
      chromium | curl | jq | openssl) packages+=("$program") ;;
      c++) packages+=(g++) ;;
      ip) packages+=(iproute2) ;;
      man) packages+=(man-db) ;;
      script) packages+=(bsdutils) ;;
      prlimit | setpriv | unshare) packages+=(util-linux) ;;
      readelf | strip) packages+=(binutils) ;;
      /usr/bin/time) packages+=(time) ;;
      /usr/sbin/nginx) packages+=(nginx) ;;
      *) echo "$0 needs $program, which is not on the PATH." >&2 && return 1 ;;
    esac
  done
  ((${#packages[@]})) || return 0

  ((EUID == 0)) || as_root=(sudo --non-interactive)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  if ! { "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${packages[@]}"; }; then
    echo "$0 needs these Debian packages, and could not install them: ${packages[*]}" >&2
    return 1
  fi
}
