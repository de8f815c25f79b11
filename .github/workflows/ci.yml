name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions: {}
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    # The tests fetch Debian 12's hipcc, Chromium and nvcc 11.8, and start containers and sandboxes.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume /var/lib/containers --volume /usr/local/lib/android:/spare
    steps:
      - run: rm -rf /spare/*
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
