"""Lets bash call a launcher's stand-in, wherever the script's own changes to PATH put the real one.

A function beats PATH. But `command -v` and `type` find a function too, so one may exist only while its launcher does.
bash reads the file that BASH_ENV names before any script. Ours sets a DEBUG trap, which notices each change of PATH.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

# All of our names in the shell begin so.
PREFIX = "_hvd_timeline_"

# The trap prints nothing under `set -x`, and leaves $?, $_ and PIPESTATUS as they were.
# `set -T` lets it act inside functions. That would also hand a script's own RETURN or DEBUG trap down to them, so it
# ends when the script sets such a trap.
_STARTUP = r"""
_hvd_timeline_has() {
  local rest=$PATH: folder
  while [[ $rest ]]; do
    folder=${rest%%:*} rest=${rest#*:}
    [[ $folder != "$_hvd_timeline_folder/bin" && -f ${folder:-.}/$1 && -x ${folder:-.}/$1 ]] && return 0
  done
  return 1
}
_hvd_timeline_follow_path() {
  local name
  _hvd_timeline_path=${PATH-}
  for name in "${_hvd_timeline_names[@]}"; do
    if [[ ${PATH+set} ]] && _hvd_timeline_has "$name"; then
      declare -F "$name" >/dev/null && continue
      _hvd_timeline_defined+=" $name "
      eval "$name() {
        if [[ -x \$_hvd_timeline_folder/$name ]]; then \"\$_hvd_timeline_folder/$name\" \"\$@\"
        else command $name \"\$@\"; fi
      }"
    elif [[ $_hvd_timeline_defined == *" $name "* ]]; then
      _hvd_timeline_defined=${_hvd_timeline_defined/ $name /}
      unset -f "$name"
    fi
  done
  return 0
}
_hvd_timeline_stay_outside() { set +T; }
_hvd_timeline_defined= _hvd_timeline_path=
_hvd_timeline_follow_path
[[ $- == *T* ]] && _hvd_timeline_stay_outside() { :; }
set -T
trap '{
  case ${PATH-} in "$_hvd_timeline_path") ;; *) _hvd_timeline_follow_path "$_";; esac
  case $BASH_COMMAND in trap\ *RETURN*|trap\ *DEBUG*) _hvd_timeline_stay_outside "$_";; esac
} 2>/dev/null' DEBUG
"""


def startup_script(folder: Path, names: Sequence[str], users_own: str | None) -> str:
    """`folder` holds a stand-in of each name. `users_own` is the file that BASH_ENV named before, which runs first."""
    lines = []
    if users_own:
        lines.append(f'[[ ! -f "{users_own}" ]] || . "{users_own}"')  # bash too expands it as in double quotes
    variables = f"_hvd_timeline_folder={shlex.quote(str(folder))} _hvd_timeline_names=({shlex.join(names)})"
    lines.append(f"{{ {variables}{_STARTUP}}} 2>/dev/null\n")
    return "\n".join(lines)
