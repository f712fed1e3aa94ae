-- What tells whether a search index that has the entries before A.position still holds for this session.
-- Answers {'absent'}, or 'ok' and the fields of `Source`.
--include rows
--include erasures
--include weight
local refusal = open_session()
if refusal then return refusal end
if not S.format then return {'absent'} end
owned_by = owner() or ''
local count, base, erased, seqs = number('count'), erasures()
local head = A.position > count and '' or index_of(A.position - 1) and head_before(A.position) or 'archived'
return {'ok', S.created, count, weight(number('tokens'), count), head, base, erased, seqs}
