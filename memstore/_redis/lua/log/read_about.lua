-- What a list of sessions shows of this one. Answers {'absent'}, or
-- {'ok', updated, stamp, count, title, meta, opening, rows}. `opening` is the stored start of the first
-- prompt, after a space. With neither that nor a title, `rows` are the first few, if those are sure to be small.
--include rows
--include opening
local refusal = read_state() or wrong_keys(K.about)
if refusal then return refusal end
if not S.format then return wrong_length() or {'absent'} end
local about = redis.call('HMGET', K.about, 'title', 'meta')
local v = redis.call('HMGET', K.state, 'updated', 'epoch', 'undo', 'opening', 'largest')
S.epoch, S.undo, S.opening, S.largest = v[2], v[3], v[4], v[5]
local opening = kept_opening()
local is_simple = number('largest') <= LARGE_ROW and number('retracted_tokens') == 0 and index_of(0)
local rows = not about[1] and opening == '' and is_simple and not wrong_length() and rows_between(0, math.min(3, number('count')))
return {'ok', v[1], stamp_of_log(), number('count'), about[1] or '', about[2] or '', opening, rows or {}}
