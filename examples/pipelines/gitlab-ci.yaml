# For .gitlab-ci.yml. The image needs crdsafe, git, kubectl, Helm, curl and jq.
# CRDSAFE_GITLAB_TOKEN is a masked variable with the api scope, since the job's own token cannot comment.
# Have CODEOWNERS cover this file and any policy file, since a merge request is checked by its own copy of both.
crds:
  # A merge train's pipeline is such an event too. No `changes` filter: the gate finds what a change reaches.
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  # An older run must not overwrite a newer one's comment.
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  script:
    - |
      token=${CRDSAFE_GITLAB_TOKEN:-}
      # A chart's renderer has no use for it.
      unset CRDSAFE_GITLAB_TOKEN
      check() {
        # Every branch and tag, since a release may be deployed from one.
        git fetch --quiet --prune origin '+refs/heads/*:refs/remotes/origin/*' '+refs/tags/*:refs/tags/*' || return
        # The runner's URL holds the job's token.
        git remote set-url origin "$CI_PROJECT_URL.git" || return
        kubectl crdsafe diff --gitops clusters/prod --base "origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" --output markdown
      }
      code=0
      report=$(check) || code=$?
      # An earlier verdict must not stand for a commit that was not checked.
      report=${report:-"### crdsafe: Not checked. The job's log says why."}
      printf '%s\n' "$report"

      key=$CI_JOB_NAME_SLUG
      # Legs of a matrix can share a slug, which drops case and punctuation and ends at 63 characters.
      [ -z "${CI_NODE_INDEX:-}" ] || key="$key $(printf '%s' "$CI_JOB_NAME" | cksum | cut -d ' ' -f 1)"
      marker="<!-- crdsafe $key -->"
      notes="/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      api() {
        path=$1 && shift
        curl --silent --show-error --fail --max-time 60 "$CI_API_V4_URL$path" \
          --header "PRIVATE-TOKEN: $token" --header "Content-Type: application/json" "$@"
      }
      comment() {
        user=$(api /user) || return
        page=1 id=""
        while [ -z "$id" ]; do
          listed=$(api "$notes?per_page=100&page=$page") || return
          id=$(printf '%s' "$listed" | jq --arg marker "$marker" --argjson user "$user" \
            'first(.[] | select(.author.id == $user.id and (.body | startswith($marker)))).id') || return
          [ "$(printf '%s' "$listed" | jq length)" = 100 ] || break
          page=$((page + 1))
        done
        if [ -n "$id" ]; then set -- "$notes/$id" --request PUT; else set -- "$notes"; fi
        printf '%s\n%s\n' "$marker" "$report" | jq --raw-input --slurp '{body: .}' | api "$@" --data @- > /dev/null
      }
      comment || echo "crdsafe could not comment. Check CRDSAFE_GITLAB_TOKEN." >&2
      exit "$code"
