-- Follows clock.lua. Writes nothing, and returns {lead, clock}. From Redis 7 on, it also checks the
-- permissions that a write needs.
local may = redis.acl_check_cmd
if may and not (may('INCRBY', key, '1') and may('SET', key, '1', 'KEEPTTL')) then
  return redis.error_reply('NOPERM this user may not write the key')
end
return {math.min(math.max(lead, 0), 2 ^ 62), string.format('%d%09d', high + math.floor(low / 1e9), low % 1e9)}
