# shellcheck disable=SC2034,SC2154 # It shares variables with the check that sources it.
# PostgreSQL for a check, sourced after checks/common.sh. It needs micromamba, openssl and python3.
#
# `install_postgres`, then `start_postgres [SETTING]...`, which sets:
#   postgres_url      a superuser's URL on 127.0.0.1, ending in /postgres
#   postgres_folder   the Unix socket; root.crt, which signed the server's certificate for localhost;
#                     stranger.crt, which did not
#   postgres_control  pg_ctl for this server: "$postgres_control" stop --mode immediate, or start
# The server ends with the check. A check that sets its own EXIT trap calls `stop_postgres` in it.

postgres_version=18.6
postgres_cache=$(realpath -m "$CHECKS_CACHE/postgres")
postgres_prefix=$postgres_cache/postgresql-$postgres_version
postgres_folder=

install_postgres() {
  need openssl python3 setpriv
  install_conda "$postgres_prefix" "postgresql=$postgres_version"
}

make_postgres_certificate() {
  local name=$1
  shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -subj "/CN=$name" \
    -keyout "$postgres_folder/$name.key" -out "$postgres_folder/$name.crt" "$@" 2>"$scratch/openssl.log" ||
    { cat "$scratch/openssl.log" >&2 && return 1; }
}

start_postgres() {
  local port password data as_owner=(env -i -C / PATH="$PATH")
  # Not in $scratch, which only its owner may enter.
  postgres_folder=$(mktemp -d)
  postgres_control=$postgres_folder/control
  data=$postgres_folder/data
  trap 'stop_postgres; finish' EXIT

  password=$(openssl rand -hex 16)
  echo "$password" >"$postgres_folder/password"
  make_postgres_certificate root
  make_postgres_certificate stranger
  make_postgres_certificate server -CA "$postgres_folder/root.crt" -CAkey "$postgres_folder/root.key" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost

  # PostgreSQL does not run as root.
  if ((EUID == 0)); then
    as_owner+=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
    if ! "${as_owner[@]}" test -x "$postgres_prefix/bin/postgres"; then
      echo "The user nobody cannot read $postgres_prefix. Set CHECKS_CACHE to a folder that it can." >&2
      return 1
    fi
    chown -R nobody "$postgres_folder"
  fi
  "${as_owner[@]}" "$postgres_prefix/bin/initdb" --pgdata "$data" --username toolmill --no-sync \
    --auth scram-sha-256 --pwfile "$postgres_folder/password" --encoding UTF8 --locale C >/dev/null

  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  cat >>"$data/postgresql.conf" <<SETTINGS
listen_addresses = '127.0.0.1'
port = $port
max_connections = 300
unix_socket_directories = '$postgres_folder'
ssl = on
ssl_cert_file = '$postgres_folder/server.crt'
ssl_key_file = '$postgres_folder/server.key'
$(printf '%s\n' "$@")
SETTINGS
  {
    echo '#!/usr/bin/env bash'
    printf '%q ' exec "${as_owner[@]}" "$postgres_prefix/bin/pg_ctl" --silent --pgdata "$data" \
      --timeout 300 --log "$postgres_folder/log"
    echo '"$@"'
  } >"$postgres_control"
  chmod +x "$postgres_control"
  "$postgres_control" start || { cat "$postgres_folder/log" >&2 && return 1; }
  postgres_url=postgres://toolmill:$password@127.0.0.1:$port/postgres
}

stop_postgres() {
  if [[ -e $postgres_folder/data/postmaster.pid ]]; then
    "$postgres_control" stop --mode immediate || true
  fi
  rm -rf "$postgres_folder"
}
