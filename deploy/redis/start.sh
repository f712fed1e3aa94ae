#!/bin/sh
# Starts Redis in the working directory, with redis.conf and the users of acl.sh. Arguments go to Redis.
set -eu
umask 077
here=$(dirname "$0")
sh "$here/acl.sh" >users.acl.new
mv users.acl.new users.acl
server=${REDIS_SERVER:-redis-server}

# A crash can leave half a script in the append-only file, which Redis would apply at the start after
# this one. A rewrite drops it. $$ is the server, once this shell has become it.
if [ -d appendonlydir ]; then
    while sleep 0.2 && kill -0 $$ 2>/dev/null; do
        REDISCLI_AUTH=$REDIS_ADMIN_PASSWORD "${server%server}cli" -s admin.sock --user admin bgrewriteaof 2>&1 |
            grep -qi 'background append' && break
    done &
fi
exec "$server" "$here/redis.conf" --aclfile "$PWD/users.acl" --unixsocket admin.sock --unixsocketperm 700 "$@"
