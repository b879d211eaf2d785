name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    # Clippy's findings and the compile-fail tests' messages depend on the release of Rust.
    container: rust:1.95-bookworm
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: "0"
      CARGO_PROFILE_DEV_DEBUG: "false"
    steps:
      - uses: actions/checkout@v5
      - name: Install Debian's packages and the Python linters
        run: |
          apt-get update
          xargs apt-get install --yes --no-install-recommends <.ci/debian-packages.txt
          python3 -m venv /opt/python
          /opt/python/bin/pip install --requirement .ci/requirements.txt
          echo /opt/python/bin >>"$GITHUB_PATH"
      - name: Install the Rust tools and the oldest supported Rust
        run: |
          rustup component add clippy rustfmt
          rustup toolchain install --profile minimal "$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)"
          cargo install --locked cargo-deny@0.19.0
      - run: cargo xtask ci
