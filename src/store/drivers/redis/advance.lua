-- Follows clock.lua. Takes up to ARGV[1] values, and returns {last value, count}.
local count = tonumber(ARGV[1])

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
