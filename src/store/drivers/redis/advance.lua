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

local refusal = kind == 'plain' and ARGV[3] ~= 'yes' and 'REFUSED plain'
if kind == 'hybrid' then
  -- The rounding error is less than the clock advances in a microsecond.
  local time = redis.call('TIME')
  local lead = math.max(last, 0) - (time[1] * 1e6 + time[2]) * 262.144
  if ARGV[4] == 'never' or ARGV[4] == 'near' and lead > 262144000 then
    refusal = string.format('REFUSED %.0f', lead)
  elseif lead > 262144000 then
    count = math.min(count, 131072)
  else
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
    -- The step from a negative value could overflow. The first call fails unless it is an integer.
    if last < 0 and count > 0 then
      redis.call('INCRBY', key, 0)
      redis.call('SET', key, 0, 'KEEPTTL')
    end
    -- A test writes too, so that it needs the same permissions and replicas as a request.
    redis.call('INCRBY', key, count == 0 and text and 0 or string.format('%.0f', step))
    if count == 0 and not text then
      redis.pcall('DEL', key)
    end
    return {last > 0 and text or 0, step, count}
  end
end
-- Before a refusal, this only reports a key that holds no integer.
if text then
  redis.call('INCRBY', key, refusal and 0 or count)
end
return refusal and redis.error_reply(refusal) or {text, count}
