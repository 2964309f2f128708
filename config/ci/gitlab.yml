# Add to .gitlab-ci.yml, and set these CI/CD variables:
#   FAIRDRAW_SOURCE  git+https://HOST/OWNER/fairdraw.git@COMMIT
#   FAIRDRAW_URL     the service
#   FAIRDRAW_TOKEN   a token of the service with the role ci (masked)
#   GITLAB_TOKEN     optional: a project access token with the scope api, for the note (masked)
evals:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_STRATEGY: none # the service fetches the commit itself
    FAIRDRAW_SUITE: fairdraw.yaml # or a glob, such as evals/*.yaml, for several suites in one check
  before_script:
    - venv=$(mktemp -d)
    - python3 -I -m venv "$venv"
    - '"$venv/bin/pip" install --quiet "$FAIRDRAW_SOURCE"'
    - PATH="$venv/bin:$PATH"
  script:
    - fairdraw run --url "$FAIRDRAW_URL" --suite "$FAIRDRAW_SUITE" --junit fairdraw.xml --html fairdraw.html
  artifacts:
    when: always
    expose_as: fairdraw report
    paths: [fairdraw.html]
    reports:
      junit: fairdraw.xml
