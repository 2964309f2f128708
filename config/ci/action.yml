name: fairdraw
description: Gate a commit on an LLM eval whose verdict a re-run cannot change

inputs:
  url:
    description: The fairdraw service. Leave it out, and set data-dir, to evaluate in this job
  token:
    description: A token of the service with the role ci
  repo:
    description: The repository's name in the service settings, if it differs from its name on GitHub
  data-dir:
    description: With no service, the folder of the database. It must outlive the job
  suite:
    description: The suite file. For several, one path or glob on each line
    default: fairdraw.yaml
  repeats:
    description: Repeats of every case, if more than the suite asks for
  github-token:
    description: Writes the pull-request comment. Set it to "" for none
    default: ${{ github.token }}

outputs:
  reports:
    description: A folder with report.md, report.html and junit.xml
    value: ${{ steps.evaluate.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.13"
        update-environment: false # the job's own Python stays first on PATH

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # Outside GitHub's own runners, this Python has to be told where its library is.
        "$PYTHON" -c '' 2>/dev/null || export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        source="$GITHUB_ACTION_PATH/../.."
        "$PYTHON" -I -m venv "$RUNNER_TEMP/fairdraw-venv"
        "$RUNNER_TEMP/fairdraw-venv/bin/pip" install --quiet --constraint "$source/constraints.txt" "$source"

    - id: evaluate
      shell: bash
      env: # inputs reach the shell as variables, never as its text
        PYTHON: ${{ steps.python.outputs.python-path }}
        FAIRDRAW_URL: ${{ inputs.url }}
        FAIRDRAW_TOKEN: ${{ inputs.token }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        REPO: ${{ inputs.repo }}
        DATA_DIR: ${{ inputs.data-dir }}
        SUITE: ${{ inputs.suite }}
        REPEATS: ${{ inputs.repeats }}
      run: |
        "$PYTHON" -c '' 2>/dev/null || export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        reports=$(mktemp -d "$RUNNER_TEMP/fairdraw-reports.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        # The report quotes a model, whose text the runner must not take for its own commands.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
        echo "::stop-commands::$pause"
        trap 'echo "::$pause::"' EXIT
        suites=()
        while read -r suite; do
          [ -z "$suite" ] || suites+=(--suite "$suite")
        done <<< "$SUITE"
        "$RUNNER_TEMP/fairdraw-venv/bin/fairdraw" run "${suites[@]}" \
          ${REPO:+--repo "$REPO"} ${DATA_DIR:+--data-dir "$DATA_DIR"} ${REPEATS:+-k "$REPEATS"} \
          --markdown "$reports/report.md" --html "$reports/report.html" --junit "$reports/junit.xml"
