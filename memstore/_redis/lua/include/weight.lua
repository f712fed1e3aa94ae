-- How much reading a log costs a search that has no index: its tokens, and some for each row.
local INDEX_FROM, INDEX_STEP = $index_from, $index_step
local function weight(tokens, count) return tokens + $row_weight * count end

-- Whether workers should look at the session's index, or its owner's, as its weight rises from `was` to `is`.
local function passes_a_step(was, is, has_owner)
  return (has_owner or is >= INDEX_FROM) and math.floor(is / INDEX_STEP) > math.floor(was / INDEX_STEP)
end
