"""The Lua that makes each read and write of a shard atomic.

A shard's keys share a stem, which stands for them among a script's declared keys:

- `head`, `fields` and `index` are what the interface calls them; `ticks` is a stream that wakes those who wait.
- `values` maps a key's name to its JSON, or to `+` for a list that grows in `list:<name>`.
- `keys` sorts those names for prefix reads. It may hold names that are absent.
- `overlay` is a stage that was taken over by renaming it, which takes the same time at any size. It shadows
  `values`, where an empty string means absent, until each key is settled.

Positions travel as strings, because Lua prints only 14 digits. Redis may run a script twice, so each is safe to repeat.
"""

READING = """
local stem = KEYS[1]
local overlaid = redis.call('EXISTS', stem .. 'overlay') == 1

local function head()
  return redis.call('HMGET', stem .. 'head', 'position', 'round', 'ready_at', 'kept')
end

local function value(name, shallow)
  local data = overlaid and redis.call('HGET', stem .. 'overlay', name)
  if data then return data ~= '' and data end
  data = redis.call('HGET', stem .. 'values', name)
  if data ~= '+' then return data end
  if shallow then return '[]' end
  return '[' .. table.concat(redis.call('LRANGE', stem .. 'list:' .. name, 0, -1), ',') .. ']'
end
"""

_WRITING = """
local stem = KEYS[1]

-- `unpack` fails at 8,000 values.
local function bulk(command, key, items)
  local total = 0
  for first = 1, #items, 2000 do
    total = total + redis.call(command, key, unpack(items, first, math.min(first + 1999, #items)))
  end
  return total
end

local function sort_in(key, items, step)
  local scored, count = {}, 0
  for i = 1, #items, step do
    scored[count + 1], scored[count + 2], count = '0', items[i], count + 2
  end
  bulk('ZADD', key, scored)
end

local function remove(name)
  redis.call('HDEL', stem .. 'values', name)
  redis.call('ZREM', stem .. 'keys', name)
  redis.call('UNLINK', stem .. 'list:' .. name)
end

local function settle(name)
  local data = redis.call('HGET', stem .. 'overlay', name)
  if not data then return end
  redis.call('HDEL', stem .. 'overlay', name)
  if data == '' then return remove(name) end
  redis.call('HSET', stem .. 'values', name, data)
  redis.call('UNLINK', stem .. 'list:' .. name)
end
"""

VALUES = (
    READING
    + """
local found = {}
for i = 2, #ARGV do found[i - 1] = value(ARGV[i], ARGV[1] == '1') end
return {head(), found}
"""
)

SCAN = (
    READING
    + """
local names = redis.call('ZRANGEBYLEX', stem .. 'keys', ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])
local found = {}
for i, name in ipairs(names) do found[i] = value(name) end
return {head(), names, found}
"""
)

_GATHERING = """
local asked, answers = cmsgpack.unpack(ARGV[1]), {}
for i, stem in ipairs(KEYS) do
  answers[i] = {redis.call('HGET', stem .. 'head', 'position'), answer(stem, asked[i])}
end
return answers
"""

FIELDS = (
    """
local function answer(stem, names)
  return redis.call('HMGET', stem .. 'fields', unpack(names))
end
"""
    + _GATHERING
)

RANGES = (
    """
local function answer(stem, ranges)
  local index, found = stem .. 'index', {}
  for i, range in ipairs(ranges) do
    if range[3] > 0 then
      found[i] = redis.call('ZRANGEBYLEX', index, '[' .. range[1], '(' .. range[2], 'LIMIT', 0, range[3])
    else
      found[i] = redis.call('ZREVRANGEBYLEX', index, '(' .. range[2], '[' .. range[1], 'LIMIT', 0, -range[3])
    end
  end
  return cmsgpack.pack(found)
end
"""
    + _GATHERING
)

COMMIT = (
    _WRITING
    + """
local start, position, round, ready_at, kept, stage, stage_writes,
  sets, deletes, tails, fields, index, dropped_fields, dropped_lines =
  unpack((cmsgpack.unpack(ARGV[1])))
if (redis.call('HGET', stem .. 'head', 'position') or '') ~= start then return 'moved' end

if stage ~= '' then
  local key = stem .. 'stage:' .. stage
  if redis.call('HGET', key, '#') ~= stage_writes then return 'unstaged' end
  for _, name in ipairs(redis.call('HKEYS', stem .. 'overlay')) do settle(name) end
  redis.call('RENAME', key, stem .. 'overlay')
  redis.call('PERSIST', stem .. 'overlay')
  redis.call('HDEL', stem .. 'overlay', '#')
end
if redis.call('EXISTS', stem .. 'overlay') == 1 then
  for i = 1, #sets, 2 do settle(sets[i]) end
  for i = 1, #tails, 2 do settle(tails[i]) end
  for i = 1, #deletes do settle(deletes[i]) end
end

if bulk('HSET', stem .. 'values', sets) > 0 then sort_in(stem .. 'keys', sets, 2) end
for i = 1, #deletes do remove(deletes[i]) end
for i = 1, #tails, 2 do
  local list, data = stem .. 'list:' .. tails[i], redis.call('HGET', stem .. 'values', tails[i]) or '[]'
  if data ~= '+' then
    redis.call('UNLINK', list)
    if #data > 2 then redis.call('RPUSH', list, string.sub(data, 2, -2)) end
    redis.call('HSET', stem .. 'values', tails[i], '+')
  end
  redis.call('RPUSH', list, tails[i + 1])
end
bulk('HSET', stem .. 'fields', fields)
for i = 2, #ARGV, 2 do
  redis.call('HSET', stem .. 'fields', ARGV[i], (redis.call('HGET', stem .. 'fields', ARGV[i]) or '') .. ARGV[i + 1])
end
sort_in(stem .. 'index', index, 1)
bulk('HDEL', stem .. 'fields', dropped_fields)
bulk('ZREM', stem .. 'index', dropped_lines)
redis.call('HSET', stem .. 'head', 'position', position, 'round', round, 'ready_at', ready_at, 'kept', kept)
redis.pcall('XADD', stem .. 'ticks', 'MAXLEN', 1, position .. '-1', 'at', position)
return 'done'
"""
)

STAGE = (
    _WRITING
    + """
local key, done, total, values = stem .. 'stage:' .. ARGV[1], ARGV[2], ARGV[3], cmsgpack.unpack(ARGV[4])
if (redis.call('HGET', key, '#') or '0') ~= done then return end
bulk('HSET', key, values)
sort_in(stem .. 'keys', values, 2)
redis.call('HSET', key, '#', total)
redis.call('EXPIRE', key, 3600)
"""
)

SETTLE = (
    _WRITING
    + """
for _, name in ipairs(redis.call('HRANDFIELD', stem .. 'overlay', 250)) do settle(name) end
return redis.call('EXISTS', stem .. 'overlay')
"""
)

ALL = (VALUES, SCAN, FIELDS, RANGES, COMMIT, STAGE, SETTLE)
