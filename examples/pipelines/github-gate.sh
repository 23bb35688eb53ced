#!/usr/bin/env bash
# The GitHub Action's script: runs the check, keeps one comment up to date, and exits as the check did.
set -euo pipefail

token=${TOKEN?}
# A chart's renderer has no use for it.
unset TOKEN

key=${KEY:-$GITHUB_JOB}
# A leg is known by its values. Its index would shift when a matrix gains or loses another.
leg=$(jq --compact-output --sort-keys 'select(length > 0)' <<< "${MATRIX:-null}")
if [ -z "$KEY" ] && [ -n "$leg" ]; then
  key+=" $(cksum <<< "$leg" | cut -d ' ' -f 1)"
fi
# Either would end the HTML comment.
key=${key//-->/--%3E}
key=${key//--!>/--!%3E}
marker="<!-- crdsafe $key -->"
issues="/repos/$GITHUB_REPOSITORY/issues"

api() {
  curl --silent --show-error --fail --max-time 60 --request "$1" "$GITHUB_API_URL$2" \
    --header "Authorization: Bearer $token" --header "Content-Type: application/json" "${@:3}"
}

# Anyone can write the marker, and could later edit a report that was put in their comment.
own_comment() {
  local login page=1 comments
  login=$(api GET /user 2>/dev/null | jq --raw-output .login) || true
  while comments=$(api GET "$issues/$NUMBER/comments?per_page=100&page=$page"); do
    jq --exit-status --arg marker "$marker" --arg login "$login" \
      'first(.[] | select(.user.type == "Bot" or .user.login == $login) | select(.body | startswith($marker))).id' \
      <<< "$comments" && return
    [ "$(jq length <<< "$comments")" = 100 ] || return 0
    page=$((page + 1))
  done
  return 1
}

comment() {
  local id request=(POST "$issues/$NUMBER/comments")
  id=$(own_comment) || return
  [ -z "$id" ] || request=(PATCH "$issues/comments/$id")
  printf '%s\n%s\n' "$marker" "$1" | jq --raw-input --slurp '{body: .}' | api "${request[@]}" --data @- > /dev/null
}

words=$(xargs printf '%s\n' <<< "$ARGS")
arguments=()
while IFS= read -r word; do arguments+=("$word"); done <<< "$words"

code=0
report=$(kubectl-crdsafe diff "${arguments[@]}" --output markdown) || code=$?
# An earlier verdict must not stand for a commit that was not checked.
report=${report:-"### crdsafe: Not checked. The job's log says why."}
printf '%s\n' "$report" | tee -a "$GITHUB_STEP_SUMMARY"

if [ -n "$NUMBER" ] && ! comment "$report"; then
  echo "::warning::crdsafe could not comment. The token needs pull-requests: write, which a fork's never has."
fi
exit "$code"
