-- The epoch changes with a redaction, and with a mended summary. So that watchers can tell which, the field
-- `erasures` holds "EPOCH BASE COUNT SEQS...": there have been COUNT redactions from the epoch BASE up to EPOCH,
-- the last of them of SEQS. The first release changes the epoch alone, which then is a new base.
--include state
local function erasures()
  local epoch, base, count, seqs = string.match(S.erasures or '', '^(%S+) (%S+) (%d+)(.*)$')
  if epoch ~= S.epoch then return S.epoch, 0, '' end
  return base, tonumber(count), seqs
end

-- It voids caches, and stops a summary that is on its way. `seq` is the entry that was redacted, if any.
local function new_epoch(seq)
  local base, count, seqs = erasures()
  if seq then count, seqs = count + 1, seqs .. ' ' .. integer(seq) end
  if #seqs > 2000 then seqs = string.match(seqs, '^ %d+(.*)$') end
  set('erasures', CALL.op .. ' ' .. base .. ' ' .. integer(count) .. seqs)
  set('epoch', CALL.op)
end
