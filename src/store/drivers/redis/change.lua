-- Raises the counter KEYS[1] to ARGV[1]. A missing key first starts at ARGV[2], or a millisecond ahead
-- of the clock if that is the word hybrid.
local key, start = KEYS[1], ARGV[2]
if redis.call('GET', key) then
  start = 0
elseif start == 'hybrid' then
  local time = redis.call('TIME')
  start = string.format('%.0f', (time[1] * 1e6 + time[2]) * 262.144 + 262144)
end
-- This fails unless the key is missing or holds an integer.
redis.call('INCRBY', key, start)

-- Lua's numbers are rounded above 2^53, so values are compared in two parts.
local function parts(text)
  local sign, digits = text:match('^(-?)(%d+)$')
  sign = sign == '' and 1 or -1
  return sign * (tonumber(digits:sub(1, -10)) or 0), sign * tonumber(digits:sub(-9))
end
local high, low = parts(redis.call('GET', key))
local new_high, new_low = parts(ARGV[1])
if high < new_high or high == new_high and low < new_low then
  redis.call('SET', key, ARGV[1], 'KEEPTTL')
end
