-- A write that is too large for one script, which would hold up every other client of Redis.
--
-- Its data is first staged in small steps, any of which a full Redis refuses. One script then makes all
-- the checks and commits it, by moving the data to the key `bulk` and noting in the state what is left to
-- do. Until `carry_on.lua` has done that, every script of the session answers {'unfinished'}, and its
-- caller carries on first. So nobody sees a part, and a writer that dies holds nobody up.
-- Meanwhile the session has the feature `bulk`, so the first release refuses to touch it.
--include state
local function is_staged(staged) return redis.call('LLEN', session_key(staged.list)) == staged.length end

local function begin_bulk(from, work)
  redis.call('RENAME', from, session_key('bulk'))
  if not S.expires_ms then redis.call('PERSIST', session_key('bulk')) end
  set_feature('bulk', true)
  set('bulk', cjson.encode(work))
  unfinished = 1
end
