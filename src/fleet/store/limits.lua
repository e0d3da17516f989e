-- A fleet's temporary limits. KEYS[1] is a hash from each subject to its limit's id, end and text.
-- ARGV: the most limits, then 'put' with the subject, id, seconds and text, or 'remove' with the id.
-- The answer has the seconds left and the text of each.
local time = redis.call('TIME')
local now, verb = time[1] + time[2] / 1e6, ARGV[2]
local fields, answer = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #fields, 2 do
  local id, ends, text = cmsgpack.unpack(fields[i + 1])
  if ends <= now or (verb == 'put' and fields[i] == ARGV[3]) or (verb == 'remove' and id == ARGV[3]) then
    redis.call('HDEL', KEYS[1], fields[i])
  else
    answer[#answer + 1] = { math.ceil(ends - now), text }
  end
end
if verb == 'put' then
  if #answer >= tonumber(ARGV[1]) then
    return redis.error_reply('ERR the fleet has ' .. ARGV[1] .. ' temporary limits already; remove one')
  end
  redis.call('HSET', KEYS[1], ARGV[3], cmsgpack.pack(ARGV[4], now + ARGV[5], ARGV[6]))
  answer[#answer + 1] = { tonumber(ARGV[5]), ARGV[6] }
end
return answer
