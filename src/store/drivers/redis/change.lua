-- Raises the counter KEYS[1] to ARGV[1]. Lua's numbers are wrong above 2^53, so this works on text.
local function parts(text)
  local sign, digits = text:match('^(-?)(%d+)$')
  sign = sign == '' and 1 or -1
  return sign * (tonumber(digits:sub(1, -10)) or 0), sign * tonumber(digits:sub(-9))
end

-- This fails unless the key holds an integer, and sets a missing key to zero.
redis.call('INCRBY', KEYS[1], 0)
local high, low = parts(redis.call('GET', KEYS[1]))
local new_high, new_low = parts(ARGV[1])
if high < new_high or high == new_high and low < new_low then
  redis.call('SET', KEYS[1], ARGV[1], 'KEEPTTL')
end
