# Restores the newest backup, starts PostgreSQL on it, and runs the query. The arguments are options for PostgreSQL.
# On success, the termination message is the backup's label and the seconds taken, and then what the query returned.
set -eu

fail() {
    echo "$*" >&2
    exit 1
}

# A shell handles no signal while a program runs in the foreground, and would be killed before it had cleaned up.
interruptibly() {
    "$@" &
    step=$!
    wait "$step"
}

[ "$(id -u)" != 0 ] || fail "PostgreSQL does not run as root: set pod.securityContext.runAsUser"
work=$(mktemp -d /scratch/restore.XXXXXX)
data=$work/data
trap 'kill -QUIT ${server:-} 2>/dev/null || true; kill ${step:-} 2>/dev/null || true; wait; rm -rf "$work"' EXIT
trap 'exit 143' TERM
began=$(date +%s)

# The copy must never archive into the repository, nor write where the original's tablespaces are.
mkdir -m 700 "$data"
interruptibly pgbackrest restore --stanza="$VERIFY_STANZA" ${VERIFY_REPO:+"--repo=$VERIFY_REPO"} \
    --pg1-path="$data" --reset-pg1-host --tablespace-map-all="$work/tablespaces" \
    --type=immediate --target-action=promote --archive-mode=off \
    --lock-path="$work/lock" --log-level-file=off --log-level-console=info >"$work/restore.log" 2>&1 ||
    fail "$(grep -E -A3 'ERROR' "$work/restore.log" | head -n 8 | grep . || tail -n 8 "$work/restore.log")"
cat "$work/restore.log"
label=$(sed -n 's/.*restore backup set \([0-9A-Z_-]*\).*/\1/p' "$work/restore.log")

version=$(cat "$data/PG_VERSION")
PATH=/usr/lib/postgresql/$version/bin:/usr/pgsql-$version/bin:$PATH
prepared=$(LC_ALL=C pg_controldata "$data" | sed -n 's/^max_prepared_xacts setting: *//p')
echo 'local all all trust' >"$work/pg_hba.conf"
: >"$work/postgresql.conf"
postgres -D "$data" -c config_file="$work/postgresql.conf" -c hba_file="$work/pg_hba.conf" \
    -c ident_file="$work/postgresql.conf" -c listen_addresses= -c port=5432 -c unix_socket_directories="$work" \
    -c ssl=off -c archive_mode=off -c hot_standby=off -c logging_collector=off -c synchronous_standby_names= \
    -c max_logical_replication_workers=0 -c fsync=off -c max_prepared_transactions="$prepared" "$@" \
    >"$work/postgres.log" 2>&1 &
server=$!
until [ "$(sed -n '8s/ *$//p' "$data/postmaster.pid" 2>/dev/null)" = ready ]; do
    kill -0 "$server" 2>/dev/null || fail "PostgreSQL did not start on the backup: $(tail -n 8 "$work/postgres.log")"
    sleep 0.2
done
seconds=$(($(date +%s) - began))

export PGHOST="$work" PGPORT=5432 PGDATABASE="$VERIFY_DATABASE" PGUSER="$VERIFY_USER" PGCLIENTENCODING=UTF8
printf '%s\n' "$VERIFY_QUERY" >"$work/query.sql"
interruptibly psql --no-psqlrc --quiet --no-align --tuples-only --set=ON_ERROR_STOP=1 \
    --file="$work/query.sql" >"$work/result"
result=$(cat "$work/result")
shown=$(printf '%s' "$result" | head -c 1000)
if [ -n "${VERIFY_EXPECT+given}" ]; then
    [ "$result" = "$VERIFY_EXPECT" ] || fail "the query returned '$shown' on backup $label, not '$VERIFY_EXPECT'"
else
    [ "${result:-f}" != f ] || fail "the query returned false, NULL or no row on backup $label"
fi
printf '%s %s\n%s' "$label" "$seconds" "$shown" | tee /dev/termination-log
