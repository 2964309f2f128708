# Copy to .github/workflows/evals.yml. In `uses`, put the owner of your copy of fairdraw and a commit of it.
name: evals

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # No checkout: the service fetches the commit itself.
      - id: fairdraw
        uses: OWNER/fairdraw/config/ci@COMMIT
        with:
          url: ${{ vars.FAIRDRAW_URL }}
          token: ${{ secrets.FAIRDRAW_TOKEN }}
          # suite: evals/*.yaml  # several suites, in one check and one comment

      - if: ${{ !cancelled() && steps.fairdraw.outputs.reports }}
        uses: actions/upload-artifact@v7
        with:
          name: fairdraw-${{ github.run_attempt }}
          path: ${{ steps.fairdraw.outputs.reports }}
