"""Everything that a Redis holds, for tests that show that something is unchanged, or gone."""


def contents(db, pattern="*"):
    read = {
        "string": db.get,
        "list": lambda key: db.lrange(key, 0, -1),
        "hash": db.hgetall,
        "set": lambda key: sorted(db.smembers(key)),
        "zset": lambda key: db.zrange(key, 0, -1, withscores=True),
        "stream": db.xrange,
        "none": lambda key: None,
    }
    return {key: read[db.type(key)](key) for key in db.scan_iter(pattern, count=1000)}


def keys_holding(db, text):
    return sorted(key for key, value in contents(db).items() if text in f"{key} {value}")
