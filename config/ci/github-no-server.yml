# Copy to .github/workflows/evals.yml. In `uses`, put the owner of your copy of fairdraw and a commit of it.
# The database lives in the Actions cache. docs/ci.md says what that can and cannot promise.
name: evals

on:
  pull_request:
  push:
    branches: [main] # main's database, with its outputs, is where each new pull request starts

permissions:
  contents: read
  pull-requests: write

# One run at a time for each cache scope: of two side by side, only the later database would be used again.
concurrency:
  group: fairdraw-${{ github.ref }}
  cancel-in-progress: false

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # Entries cannot be overwritten, so each attempt saves its own, and the prefix finds the latest.
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/fairdraw-ledger
          key: fairdraw-ledger-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: fairdraw-ledger-

      - id: ledger
        name: Refuse a re-run whose ledger is lost
        env:
          LEDGER: ${{ runner.temp }}/fairdraw-ledger
        run: |
          if [ "$GITHUB_RUN_ATTEMPT" != 1 ] && ! grep -qsx "$GITHUB_RUN_ID" "$LEDGER/ci-runs"; then
            echo "::error::The results of this run's first attempt are not in the cache, so a re-run could change the verdict."
            exit 2
          fi
          [ -d "$LEDGER" ] || echo "::warning::No results in the cache: earlier verdicts are forgotten."
          mkdir -p "$LEDGER"
          echo "$GITHUB_RUN_ID" >> "$LEDGER/ci-runs"

      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # the baseline is the merge-base
          persist-credentials: false

      - name: Name the trusted branch
        env:
          BRANCH: ${{ github.event.repository.default_branch }}
        run: git remote set-head origin "$BRANCH"

      - uses: OWNER/fairdraw/config/ci@COMMIT
        with:
          data-dir: ${{ runner.temp }}/fairdraw-ledger
          # suite: evals/*.yaml  # several suites, in one check and one comment
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

      # Also after a red or a cancel: those are the outputs that someone would like to lose.
      - if: ${{ always() && steps.ledger.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/fairdraw-ledger
          key: fairdraw-ledger-${{ github.run_id }}-${{ github.run_attempt }}
