-- One quota: the same steps as src/admission/fleet/pool.rs, where they are explained.
-- KEYS: the pool with its seats, the totals by hour, and what each run has added to one hour.
-- ARGV[1]: JSON with `report`, `used` or `draw`. The answer is three numbers as text, and 1 if an hour was begun.
local EVEN_PART, SWEEP_EVERY, SILENT_AFTER, REMEMBER_FOR, OUTSIDE_SPAN, MAX_SEATS = 0.1, 0.25, 1, 10, 0.5, 16384
local live, totals, counted = KEYS[1], KEYS[2], KEYS[3]
local call = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now = call.now or time[1] + time[2] / 1e6
local this_hour = math.floor(now / 3600)
local began_hour = 0

local function whole(number)
  return string.format('%.0f', number)
end

local function answer(a, b, c)
  return { string.format('%.17g', a), string.format('%.17g', b), string.format('%.17g', c), began_hour }
end

local function add(hour, count)
  if redis.call('HINCRBY', totals, whole(hour), whole(count)) == count then
    began_hour = 1
    for _, old in ipairs(redis.call('HKEYS', totals)) do
      if old + call.kept_hours < this_hour then redis.call('HDEL', totals, old) end
    end
    redis.call('EXPIRE', totals, call.kept_hours * 3600)
  end
end

local used = call.used
if used and math.abs(used.hour - this_hour) <= call.replay_hours then
  local before = tonumber(redis.call('HGET', counted, used.run)) or 0
  if used.total > before then
    redis.call('HSET', counted, used.run, whole(used.total))
    if before == 0 then redis.call('EXPIRE', counted, whole((used.hour + call.replay_hours + 2) * 3600 - now)) end
    add(used.hour, used.total - before)
  end
end

local report, draw = call.report, call.draw
if not report and not draw then return answer(0, 0, 0) end
local packed = redis.call('HMGET', live, 'pool', report and report.seat or 'pool')
if draw and not packed[1] and draw.known <= 0 then return answer(1, 0, 0) end
local quota, level, at, swept, demand, count, reserved, outside, seats = 0, 0, now, 0, 0, 0, 0, 0, 0
if packed[1] then quota, level, at, swept, demand, count, reserved, outside, seats = cmsgpack.unpack(packed[1]) end

-- A seat is a list.
local SEQUENCE, HOST, DEMAND, HELD, SILENT_AT, RESERVED_UNTIL, IS_SILENT = 1, 2, 3, 4, 5, 6, 7
local known = report and packed[2] and cmsgpack.unpack(packed[2])

local function capacity()
  return math.max(quota / 10, 1)
end

local function max_debt()
  return math.max(2 * quota, 64)
end

local function advance(new_quota)
  local passed, had_quota = math.max(now - at, 0), quota > 0
  quota, at, outside = new_quota, now, outside * math.exp(-passed / OUTSIDE_SPAN)
  level = had_quota and level + quota * math.max(1 - reserved, 0) * passed or math.huge
  level = math.min(math.max(level, -max_debt()), capacity())
end

local function count_seat(seat, sign)
  if seat[IS_SILENT] then
    reserved = reserved + sign * seat[HELD]
  else
    demand, count = demand + sign * seat[DEMAND], count + sign
  end
end

local function sweep()
  if math.abs(now - swept) < SWEEP_EVERY then return end
  local fields, silent, heard = redis.call('HGETALL', live), {}, {}
  swept, demand, count, reserved, seats = now, 0, 0, 0, 0
  for i = 1, #fields, 2 do
    local id = fields[i]
    local seat = id ~= 'pool' and cmsgpack.unpack(fields[i + 1])
    if seat and now >= seat[RESERVED_UNTIL] + REMEMBER_FOR then
      redis.call('HDEL', live, id)
      if report and id == report.seat then known = false end
    elseif seat and (seat[IS_SILENT] or now > seat[SILENT_AT]) then
      silent[id], seats = seat, seats + 1
    elseif seat then
      heard[seat[HOST]], seats = true, seats + 1
      count_seat(seat, 1)
    end
  end
  for id, seat in pairs(silent) do
    local held = (now > seat[RESERVED_UNTIL] or heard[seat[HOST]]) and 0 or seat[HELD]
    if not seat[IS_SILENT] or held ~= seat[HELD] then
      seat[IS_SILENT], seat[HELD] = true, held
      redis.call('HSET', live, id, cmsgpack.pack(seat))
    end
    if report and id == report.seat then known = seat end
    count_seat(seat, 1)
  end
  redis.call('EXPIRE', live, call.pool_life)
end

local function save(...)
  redis.call('HSET', live, 'pool', cmsgpack.pack(quota, level, at, swept, demand, count, reserved, outside, seats), ...)
  if not packed[1] then redis.call('EXPIRE', live, call.pool_life) end
end

if draw then
  sweep()
  advance((count > 0 or draw.known <= 0) and quota or draw.known)
  if quota > 0 and draw.hits > capacity() + max_debt() then
    save()
    return answer(0, quota, level)
  end
  outside = outside + draw.hits / OUTSIDE_SPAN
  local passed = quota <= 0 or level >= math.min(draw.hits, capacity())
  if passed then
    level = level - draw.hits
    if draw.is_tenant and draw.hits > 0 then add(this_hour, draw.hits) end
  end
  save()
  return answer(passed and 1 or 0, quota, level)
end

advance(report.quota)
sweep()
local seat = known
if not known or report.sequence > known[SEQUENCE] then
  if known then count_seat(known, -1) end
  local silent_at = now + report.next_in + SILENT_AFTER
  seat = { report.sequence, report.host, report.demand, 0, silent_at, silent_at + report.reserve_for, report.leaving }
  count_seat(seat, 1)
  level = level - report.admitted
end
local all, even = demand + outside, 1 / math.max(count, 1)
local by_demand = all > 1e-6 and math.min(seat[DEMAND] / all, 1) or even
local share = math.max(1 - reserved, 0) * ((1 - EVEN_PART) * by_demand + EVEN_PART * even)
if not seat[IS_SILENT] and report.reserve_for > 0 then seat[HELD] = math.max(share, report.holds) end
if known or seats < MAX_SEATS then
  if not known then seats = seats + 1 end
  save(report.seat, cmsgpack.pack(seat))
else
  count_seat(seat, -1)
  save()
end
return answer(share, level, all)
