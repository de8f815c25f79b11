# One round of Publish's jobs, each on a runner of its own.
name: Round
on:
  workflow_call:
    inputs:
      jobs:
        type: string
        required: true
permissions: {}
jobs:
  run:
    name: ${{ matrix.job.name }}
    runs-on: ubuntu-24.04
    environment: publish
    permissions:
      contents: read
      id-token: write
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.jobs) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          builds: "true"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600
      - run: wheelfarm ci run
        env:
          WHEELFARM_JOB: ${{ toJSON(matrix.job) }}
          WHEELFARM_STORE: ${{ vars.WHEELFARM_STORE }}
          WHEELFARM_SANDBOX: required
