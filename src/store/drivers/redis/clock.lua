-- The start of the scripts for the hybrid counter KEYS[1]. Reads the counter and the clock.
-- Lua's numbers are wrong above 2^53, so each value is kept as high * 1e9 + low, or as text.
local key = KEYS[1]
local time, last = redis.call('TIME'), redis.call('GET', key)
local thousands = time[1] * 262144
local high, low = math.floor(thousands / 1e6), thousands % 1e6 * 1000 + math.floor(time[2] * 262.144)

-- How far the counter is ahead of the clock. A missing key may have been deleted just now, so it
-- restarts a millisecond ahead.
local lead = 262144
if last then
  lead = ((tonumber(last:sub(1, -10)) or 0) - high) * 1e9 + (tonumber(last:sub(-9)) or 0) - low
end
