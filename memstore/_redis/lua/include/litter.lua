-- Has the workers look at `time` whether the session still has its folder in the archive. See `litter.py`.
--include state
--include shared_sets
local function note_folder(time)
  change_shared('ZADD', K.litter, 'LT', string.format('%.3f', time), S.archive .. '/ ' .. CALL.id)
end
