name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-go@v7
        with:
          go-version-file: go.mod
      - uses: actions/setup-java@v6
        with:
          distribution: temurin
          java-version: 25
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/cache@v5
        with:
          path: ~/.cache/mountfs-test
          key: tools-${{ hashFiles('.ci/run', 'scripts/lib/tools.sh', 'scripts/lib/jars.txt') }}
      # As root, since some tests act as other users and make mount namespaces.
      - run: sudo --preserve-env=HOME,JAVA_HOME env "PATH=$PATH" .ci/run
      - run: sudo chown -R "$USER" "$HOME/.cache" "$HOME/go"
