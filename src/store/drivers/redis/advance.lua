-- Takes up to ARGV[1] values from the hybrid counter KEYS[1], and returns {last value, count}.
-- Lua's numbers are wrong above 2^53, so each value is kept as high * 1e9 + low, or as text.
local key, count = KEYS[1], tonumber(ARGV[1])
local time, last = redis.call('TIME'), redis.call('GET', key)
local thousands = time[1] * 262144
local high, low = math.floor(thousands / 1e6), thousands % 1e6 * 1000 + math.floor(time[2] * 262.144)

-- How far the counter is ahead of the clock. A missing key may have been deleted just now, so it
-- restarts a millisecond ahead.
local lead = 262144
if last then
  lead = ((tonumber(last:sub(1, -10)) or 0) - high) * 1e9 + (tonumber(last:sub(-9)) or 0) - low
end
-- A count of zero writes nothing, and returns {lead, clock}. From Redis 7 on, it also checks the
-- permissions that a write needs.
if count == 0 then
  local may = redis.acl_check_cmd
  if may and not (may('INCRBY', key, '1') and may('SET', key, '1', 'KEEPTTL')) then
    return redis.error_reply('NOPERM this user may not write the key')
  end
  return {math.min(math.max(lead, 0), 2 ^ 62), string.format('%d%09d', high + math.floor(low / 1e9), low % 1e9)}
end

-- Stay within half a millisecond of the clock. The clock advances by 512 values before a script can
-- finish, so that many are always safe.
-- The clock no longer protects a counter that is over a second ahead, so that counter gets as many
-- values as a counter that is not ahead at all.
local used = lead > 262144000 and 0 or math.max(lead, 0)
count = math.min(count, math.max(131072 - used, 512))
-- INCRBY fails if the key holds no integer, or would overflow. If the step up to the clock fits in a
-- Lua number, one INCRBY does it all.
if last and lead > -2 ^ 52 then
  redis.call('INCRBY', key, string.format('%.0f', count - math.min(lead, 0)))
else
  redis.call('INCRBY', key, count)
  low = low + math.max(lead, 0) + count
  redis.call('SET', key, string.format('%d%09d', high + math.floor(low / 1e9), low % 1e9), 'KEEPTTL')
end
return {redis.call('GET', key), count}
