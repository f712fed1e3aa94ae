#!/bin/sh
# Starts Redis in the working directory, with redis.conf and the users of acl.sh. Arguments go to Redis.
set -eu
umask 077
here=$(dirname "$0")
sh "$here/acl.sh" >users.acl.new
mv users.acl.new users.acl
exec "${REDIS_SERVER:-redis-server}" "$here/redis.conf" --aclfile "$PWD/users.acl" "$@"
