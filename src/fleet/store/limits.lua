-- A fleet's temporary limits: the same steps as limits.rs.
-- KEYS[1] is a hash from each subject to its limit's id, end and text, and when an operator set it.
-- KEYS[2] has the ids that the store has seen, by when. One of those that is not in the hash has ended, and is not lost.
-- ARGV[1]: JSON with the bounds, and with `put`, `remove`, or `restore` and `removed`.
-- The answer has the seconds left and the text of each.
local limits, known = KEYS[1], KEYS[2]
local call = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local answer = {}

local function remember(id)
  redis.call('ZADD', known, now, id)
  redis.call('ZREMRANGEBYRANK', known, 0, -call.max_known - 1)
  redis.call('EXPIRE', known, call.known_for)
end

local function add(limit, set_at)
  remember(limit.id)
  redis.call('HSET', limits, limit.subject, cmsgpack.pack(limit.id, now + limit.seconds, limit.text, set_at))
  answer[#answer + 1] = { limit.seconds, limit.text }
end

local fields = redis.call('HGETALL', limits)
for i = 1, #fields, 2 do
  local id, ends, text, set_at = cmsgpack.unpack(fields[i + 1])
  -- The first release noted neither the id nor the time.
  if not set_at and not redis.call('ZSCORE', known, id) then remember(id) end
  local removed_ago = call.removed and call.removed[id]
  local is_removed = id == call.remove or (removed_ago and (set_at or 0) < now - removed_ago)
  if is_removed or ends <= now or (call.put and fields[i] == call.put.subject) then
    redis.call('HDEL', limits, fields[i])
    remember(id)
  else
    answer[#answer + 1] = { math.ceil(ends - now), text }
  end
end

if call.remove then remember(call.remove) end
if call.put then
  if #answer >= call.max_limits then
    return redis.error_reply('ERR the fleet has ' .. call.max_limits .. ' temporary limits already; remove one')
  end
  add(call.put, now)
end
for _, limit in ipairs(call.restore or {}) do
  local has_room = #answer < call.max_limits and redis.call('HEXISTS', limits, limit.subject) == 0
  if has_room and not redis.call('ZSCORE', known, limit.id) then add(limit, 0) end
end
return answer
