# What jq 1.7 has and jaq lacks or does differently. These come after jaq's
# definitions, so they hide them. The rest is in natives.rs.

def _create(paths): reduce path(paths) as $path (.; _create_path($path));
def _assign(paths; $value): _create(paths) | paths = $value;
def _unless_null(f): if . == null then . else f end;

def setpath($path; $value): _create_path($path) | getpath($path) = $value;
def del(paths): delpaths([path(paths)]);
def pick(paths): . as $whole | reduce path(paths) as $path (null; setpath($path; $whole | getpath($path)));
def leaf_paths: paths(scalars);

# Adding extends the object in place, where `.[$key] = ...` would copy it each time.
def _merge(objects): reduce objects as $object ({}; . + $object);
def from_entries:
  _merge(.[] | {
    (.key // .k // .name // .Name // .K // .Key | tostring):
      (if has("value") then .value elif has("v") then .v else .Value end)
  });
def with_entries(f): to_entries | map(f) | from_entries;

def ltrimstr($prefix): if isstring and ($prefix | isstring) and startswith($prefix) then .[$prefix | length:] end;
def rtrimstr($suffix): if isstring and ($suffix | isstring) and endswith($suffix) then .[:length - ($suffix | length)] end;

def @base64d: tostring | . + "==="[:(4 - length % 4) % 4] | decode_base64;

def IN(candidates): . as $wanted | any(candidates; . == $wanted);
def IN(source; candidates): any(source | IN(candidates); .);
def INDEX(rows; key): _merge(rows | {(key | tostring): .});
def INDEX(key): INDEX(.[]; key);

# A filter has nowhere to print.
def debug: .;
def debug(message): .;
def stderr: .;
