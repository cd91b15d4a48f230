-- Takes up to ARGV[1] values from the counter KEYS[1]. With zero, it fails where a request would,
-- and changes nothing.
--
-- ARGV[2] is the counter's kind: plain, hybrid, or stored to let its value decide.
-- ARGV[3] is yes if a plain counter is safe here.
-- ARGV[4] says when a hybrid counter is safe: never, near the clock, or always.
-- ARGV[5] is yes if a missing key starts as a hybrid counter.
--
-- Returns {old value, count} for a plain counter, and {old value, step, count} for a hybrid counter
-- that the clock protects. Lua's numbers are rounded above 2^53, so the client computes the new value.
local key, count, kind = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local text = redis.call('GET', key)
local last = tonumber(text or 0)
if not last then
  return redis.error_reply('ERR value is not an integer')
elseif not text and ARGV[5] ~= 'yes' then
  return redis.error_reply('REFUSED missing')
elseif kind == 'stored' then
  local is_large = last > 2 ^ 58 or last == 2 ^ 58 and text >= '288230376151711744'
  kind = (is_large or not text) and 'hybrid' or 'plain'
end

if kind == 'hybrid' then
  -- The rounding error is less than the clock advances in a microsecond.
  local time = redis.call('TIME')
  local lead = last - (time[1] * 1e6 + time[2]) * 262.144
  if ARGV[4] == 'never' or ARGV[4] == 'near' and lead > 262144000 then
    return redis.error_reply(string.format('REFUSED %.0f', lead))
  elseif lead <= 262144000 then
    local step
    if text then
      -- Stay within half a millisecond of the clock. The clock advances by 512 values before a
      -- script can finish, so that many are always safe.
      count = math.min(count, math.max(131072 - math.max(lead, 0), 512))
      step = count - math.min(lead, 0)
    else
      -- The key may have been deleted just now, so it restarts a millisecond ahead.
      count = math.min(count, 512)
      step = count - lead + 262144
    end
    -- A test writes too, so that it needs the same permissions and replicas as a request.
    redis.call('INCRBY', key, count == 0 and text and 0 or string.format('%.0f', step))
    if count == 0 and not text then
      redis.pcall('DEL', key)
    end
    return {text or 0, step, count}
  end
elseif ARGV[3] ~= 'yes' then
  return redis.error_reply('REFUSED plain')
end
redis.call('INCRBY', key, ARGV[1])
return {text, count}
