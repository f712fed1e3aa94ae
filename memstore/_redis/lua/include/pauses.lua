-- K.limits holds a JSON record for each scope whose model has lately turned workers away.
-- No call starts before `resume_at`. Then one may, and each that is answered lets two more start.
--   kind, reason   why it was paused; `troubles` counts failures in a row that have not paused it yet
--   paused_at      a call that was admitted before this says nothing about the present
--   pauses         how many there have been with no answer in between
--   calls          how many may start; `admitted_at` is when the last did
--   answers        how many calls have been answered since the pause
--   forget_at      when the record no longer counts
--include base
--include clock
local LOST_AFTER = 10 -- Seconds without a call, after which one more may start: the last may have been killed.

local function decode_limit(stored)
  local ok, limit = pcall(cjson.decode, stored or '')
  if ok and type(limit) == 'table' and (tonumber(limit.forget_at) or 0) > now then return limit end
end

local function save_limit(scope, limit)
  redis.call('HSET', K.limits, scope, cjson.encode(limit))
  local ms = math.ceil((limit.forget_at - now) * 1000)
  if redis.call('PTTL', K.limits) < ms then redis.call('PEXPIRE', K.limits, ms) end
end

-- Gives how many calls may start now, and the seconds until one may.
local function allowance(limit)
  if now < limit.resume_at then return 0, limit.resume_at - now end
  if limit.calls > 0 then return limit.calls, 0 end
  local wait = limit.admitted_at + LOST_AFTER - now
  if wait > 0 then return 0, wait end
  return 1, 0
end
