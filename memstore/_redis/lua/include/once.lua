-- Makes a script safe to repeat.
--include ops
--include state

-- Opens the session. Gives a refusal, or the first answer if this operation has run before.
local function open_once(...)
  local refusal = open_session(...)
  if refusal then return refusal end
  local last, first_answer = last_operation()
  if type(last) == 'table' then return wrong_type(K.ops, 'hash') or last end
  if last == nonce then
    remembered = 1
    return confirmed(cjson.decode(first_answer))
  end
  if last and last ~= CALL.last_op then return {'superseded'} end
end

local function remember(answer) return record_operation(answer, S.expires_ms) end
