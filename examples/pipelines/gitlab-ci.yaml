# For .gitlab-ci.yml. The image needs crdsafe, kubectl, Helm, curl and jq.
# CRDSAFE_GITLAB_TOKEN is a masked variable with the api scope, since the job's own token cannot comment.
crds:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  # An older run must not overwrite a newer one's comment.
  interruptible: true
  script:
    - |
      code=0
      report=$(kubectl crdsafe diff charts/shop --release shop -n shop --output markdown) || code=$?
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
          --header "PRIVATE-TOKEN: $CRDSAFE_GITLAB_TOKEN" --header "Content-Type: application/json" "$@"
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
