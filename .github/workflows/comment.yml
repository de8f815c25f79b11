# Posts the summary that Recipes wrote. It may write, so it checks nothing out and runs nothing of the pull request's.
name: Comment
on:
  workflow_run:
    workflows: [Recipes]
    types: [completed]
permissions: {}
jobs:
  comment:
    if: github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      actions: read
      pull-requests: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
      RUN: ${{ github.event.workflow_run.id }}
      COMMIT: ${{ github.event.workflow_run.head_sha }}
    steps:
      - run: |
          gh run download "$RUN" --name summary --dir "$RUNNER_TEMP/summary"
          number=$(gh pr list --limit 1000 --json number,headRefOid --jq 'map(select(.headRefOid == env.COMMIT))[0].number // empty')
          [ -z "$number" ] || gh pr comment "$number" --edit-last --create-if-none --body-file "$RUNNER_TEMP/summary/summary.md"
