#!/bin/sh
# Prints a Redis ACL file for memstore. It holds the passwords' hashes, never the passwords.
# Reads REDIS_AGENT_PASSWORD, REDIS_WORKER_PASSWORD, REDIS_OPERATOR_PASSWORD, REDIS_ADMIN_PASSWORD,
# and MEMSTORE_PREFIX and MEMSTORE_ARCHIVE_URL if they are set.
set -euf
export LC_ALL=C

fail() {
    echo "acl.sh: $1" >&2
    exit 2
}

# A password goes into a URL as it is, so it may hold nothing that needs escaping.
hash_of() {
    password=$(printenv "$1" || true)
    case $password in
    *[!A-Za-z0-9._~-]*) fail "$1 may hold only letters, digits and . _ ~ -; make one with \`openssl rand -hex 24\`" ;;
    esac
    [ "${#password}" -ge 16 ] || fail "set $1 to 16 characters or more; make one with \`openssl rand -hex 24\`"
    printf %s "$password" | sha256sum | cut -d ' ' -f 1
}

agent=$(hash_of REDIS_AGENT_PASSWORD)
worker=$(hash_of REDIS_WORKER_PASSWORD)
operator=$(hash_of REDIS_OPERATOR_PASSWORD)
admin=$(hash_of REDIS_ADMIN_PASSWORD)
[ "$(printf '%s\n' "$agent" "$worker" "$operator" "$admin" | sort -u | wc -l)" -eq 4 ] ||
    fail "give each user a password of its own"

prefix=${MEMSTORE_PREFIX:-memstore}
case $prefix in
*[!A-Za-z0-9_.:-]*) fail "MEMSTORE_PREFIX may hold only letters, digits and _ . : -" ;;
esac

# redis-py names itself with CLIENT SETINFO, which Redis 7.0 does not know and so would not load here.
# What is left of CLIENT without @admin concerns only the caller's own connection.
connection='-@all +client -@admin +ping +select +wait +cluster|slots +cluster|shards +command +asking'

# What the scripts and reads of a compaction need. The others need all of it too.
compacting='+eval +evalsha +time +type +exists +del +expire +pexpire +pexpireat +persist +pttl +get +set
    +hget +hmget +hgetall +hkeys +hrandfield +hset +hdel +llen +lindex +lrange +rpush
    +zadd +zrem +zcount +zrange +zrangebyscore +zrevrangebyscore'

# The rest of the library: appends, turns, undoing, copies, mail and owners. Only the first release blocks
# with BLPOP and XREAD.
sessions='+rename +unlink +hexists +hlen +hsetnx +lset +ltrim +lpush +blpop +zremrangebyscore +zrevrange
    +xadd +xack +xclaim +xdel +xgroup|create +xlen +xpending +xrange +xread +xreadgroup
    +zscore +zscan +hstrlen'

# Waking those who wait for mail or a turn, and watchers. Without it they poll. Workers only publish.
waking="+publish +subscribe +unsubscribe &$prefix:*"

# The sweep, the check of the server, and RQ. SCAN shows the name of every key, others' too.
working='+scan +zrandmember +zcard +info +multi +exec +blpop +sadd +srem +smembers +zremrangebyscore
    +xadd +zscore +zscan'
queue="~rq:queues ~rq:queue:$prefix ~rq:queue:$prefix:* ~rq:job:* ~rq:workers ~rq:workers:$prefix ~rq:worker:*
    ~rq:wip:$prefix ~rq:finished:$prefix ~rq:failed:$prefix ~rq:execution:* ~rq:executions:* ~rq:results:*
    %R~rq:suspended"

# Only with an archive may a worker take rows out of a log.
archiving=
[ -z "${MEMSTORE_ARCHIVE_URL:-}" ] ||
    archiving="(+ltrim +lpush +lset ~$prefix:*:messages ~$prefix:*:summaries ~$prefix:*:objects)"

# `memstore doctor`, `repair`, `rekey` and `top`.
# CONFIG GET also shows the passwords in redis.conf, if you add any.
inspecting='+scan +info +config|get +hscan +hincrby +strlen +zcard +zscore +smembers'
workers="~rq:queue:$prefix ~rq:workers:$prefix %R~rq:worker:* %R~rq:suspended"

# shellcheck disable=SC2086 # Unquoted, so that each user's rules come out on one line.
{
    # Redis 7.0 replays its append-only file with this user's rights, so it keeps them but cannot log in.
    echo user default off resetpass '~*' +@all
    echo user agent on "#$agent" "~$prefix:*" $connection $compacting $sessions $waking
    echo user worker on "#$worker" "~$prefix:*" $queue $connection $compacting $working +publish "&$prefix:*" $archiving
    echo user operator on "#$operator" "~$prefix:*" $workers $connection $compacting $sessions $waking $inspecting
    echo user admin on "#$admin" '~*' '&*' +@all
}
